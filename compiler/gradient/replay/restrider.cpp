#include "compiler/gradient/replay/restrider.h"

#include <fmt/format.h>

#include "compiler/gradient/refusal.h"

namespace tile::gradient {

Restrider::Restrider(const Kernel& primal, const Flow& flow) {
  walk(primal.body, [&](const Op& op) {
    if (op.kind == OpKind::Stride) from_strides_.emplace(op.result());
  });
  from_strides_ = flow.reached_from(from_strides_);
}

Value* Restrider::translate(Builder& out, const ValueMap& now, const Value* value,
                            BufferPair counterpart) const {
  ValueMap done;
  const std::function<Value*(const Value*)> visit = [&](const Value* primal) {
    if (done.contains(primal)) return done.at(primal);
    const Op* op = primal->definition;
    Value* result = now.at(primal);
    if (is_defined_by(primal, OpKind::Stride)) {
      if (buffer_of(*op) == counterpart.first)
        result =
            out.value(OpKind::Stride, {}, primal->type, Axes{counterpart.second, axis_of(*op)});
    } else if (is_defined_by(primal, OpKind::Compute)) {
      Values operands;
      bool differs = false;
      for (const Value* operand : op->operands)
        differs |= operands.emplace_back(visit(operand)) != now.at(operand);
      if (differs) result = out.value(op->kind, operands, primal->type, op->attribute);
    } else if (from_strides_.contains(primal)) {
      throw refusal(
          out.span(), "this view is chosen from several at run time",
          "choose a position in one view, as in `s[side]`, or put the accesses in the branches");
    }
    return done[primal] = result;
  };
  return visit(value);
}

Value* Restrider::stride(Builder& out, const ValueMap& now, const Value* stride,
                         BufferPair counterpart) const {
  if (!from_strides_.contains(stride) && constant_int(stride) != 0) {
    throw refusal(out.span(), "this view is a `bitcast` to another width",
                  "use the tensor in its own type");
  }
  return translate(out, now, stride, counterpart);
}

void Restrider::require(Builder& out, const ValueMap& now, const Op& requirement,
                        BufferPair counterpart) const {
  const Value* condition = requirement.operands[0];
  Value* own = translate(out, now, condition, counterpart);
  if (own == now.at(condition)) return;
  out.add(OpKind::Require, {own}, {},
          fmt::format("for `{}`, {}", out.kernel().buffers[counterpart.second].name,
                      requirement.get<std::string>()));
}

}  // namespace tile::gradient
