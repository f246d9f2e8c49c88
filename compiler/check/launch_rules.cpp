#include "compiler/check/launch_rules.h"

#include <algorithm>
#include <cctype>

#include "compiler/analysis/combiners.h"
#include "compiler/analysis/overflow.h"
#include "compiler/analysis/padding.h"
#include "compiler/analysis/padding_values.h"
#include "compiler/analysis/uniformity.h"
#include "compiler/ir/rows.h"

namespace tile::check {
namespace {

using enum ScalarOp;
using ir::OpKind;

// The function that the user called, which for the library's is not the op.
std::string_view name_of_use(const ir::Op& use) {
  const std::string_view text = use.span.text();
  const auto end = std::ranges::find_if(
      text, [](unsigned char letter) { return std::isalnum(letter) == 0 && letter != '_'; });
  return end != text.end() && *end == '(' ? std::string_view(text.begin(), end) : name_of(use.kind);
}

std::string mask_with(std::string_view value) {
  return fmt::format("mask its operand, as in `where(inside(w), OPERAND, {})`", value);
}

std::string fix_for(const ir::Op& use) {
  const std::string_view name = name_of_use(use);
  if (name == "softmax" || name == "logsumexp") return "give the load `fill = -inf`";
  if (name == "topk") return "give the load a `fill` that never wins";
  if (name == "histogram") return "give the load a `fill` that is in no bin";
  if (name == "mean" || name == "variance") return "divide a masked `sum` by the true count";
  if (name == "sort" || name == "argsort") return "give the load a `fill` that sorts last";
  if (name == "argmin" || name == "argmax") return "give the load a `fill` that never wins";
  if (use.kind == OpKind::Matmul) return mask_with("0");
  if (use.kind != OpKind::Reduce && use.kind != OpKind::Scan)
    return "make their positions -1, or their updates neutral, by a `fill` or a `where`";
  const auto op = simple_combiner(use);
  const ScalarType type = use.operands[0]->type.element;
  if (op == Min || op == Max) {
    const std::string neutral = to_string(op == Min ? Scalar::highest(type) : Scalar::lowest(type));
    return ir::is_defined_by(use.operands[0], OpKind::Load)
               ? fmt::format("give the load `fill = {}`", neutral)
               : mask_with(neutral);
  }
  if (op == Add || op == Mul || op == And || op == Or)
    return mask_with(to_string(Scalar::from_int(type, op == Mul ? 1 : op == And ? -1 : 0)));
  return mask_with("NEUTRAL");
}

std::string advice_for(const HarmfulPadding& harm) {
  if (harm.replacement) return fix_for(*harm.use);
  const std::string meant = ", or write `load(w, fill = 0)` if they are meant to count";
  // A condition on the real elements comes of a mask whose own value is to blame.
  const std::vector<Condition>& conditions = harm.overhang.conditions;
  if (!conditions.empty() &&
      std::ranges::count(conditions, Condition::Place::Nearest, &Condition::place) == 0)
    return "the mask here does not keep them out, so " + fix_for(*harm.use) + meant;
  return fix_for(*harm.use) + meant;
}

std::string effect_of(const HarmfulPadding& harm) {
  const std::string padding = harm.replacement
                                  ? fmt::format("its padding, as {},", to_string(*harm.replacement))
                                  : "the zeros that pad it";
  return fmt::format("{} would count in the `{}` at {}:{}", padding, name_of_use(*harm.use),
                     harm.use->span.line(), harm.use->span.column());
}

class PaddingRules {
 public:
  PaddingRules(Emitter& out, LaunchValues& host)
      : out_(out), host_(host), nesting_(out.kernel.body) {}

  void add() {
    for (const HarmfulPadding& harm :
         find_harmful_padding({out_.kernel, nesting_, host_}, out_.padding)) {
      const ir::Op& load = *harm.overhang.outside.front().access;
      const std::string& tensor = out_.kernel.buffers[ir::buffer_of(load)].name;
      const std::string effect = effect_of(harm);
      const std::string message = fmt::format("this window hangs over the edge of `{}`, and {}: {}",
                                              tensor, effect, advice_for(harm));
      if (ir::Value* found = occurs(harm, out_.kernel, nesting_, host_)) {
        ir::Value* harmless = harm.harmless_if ? harm.harmless_if : host_.boolean(false);
        host_.require(out_.kernel, host_(Or, {host_(Not, {found}), harmless}), load.span, message);
        continue;
      }
      if (!harm.overhang.conditions.empty()) continue;
      out_.diagnostics.warning(
          "unfilled-load", load.span,
          fmt::format("if this window hangs over the edge of `{}`, {}", tensor, effect),
          {{{}, advice_for(harm)},
           {{}, "its position is known only on the device, where `--check` tests it"}});
      // One iteration cannot tell whether all of them hang over.
      if (out_.checks_indices && !harm.harmless_if && !ir::is_row(load.result()->type.shape) &&
          !harm.overhang.outside.front().throughout)
        assert_absent(harm, message);
    }
    if (!asserts_.empty()) insert_asserts();
  }

 private:
  bool sees(const ir::Op& op, const ir::Op& earlier) const {
    for (const ir::Op* inner = &op; inner != nullptr; inner = nesting_.of(*inner).owner) {
      if (nesting_.of(*inner).region == nesting_.of(earlier).region)
        return nesting_.of(earlier).first <= nesting_.of(*inner).first;
    }
    return false;
  }

  static ir::Value* is_outside(ir::Builder& out, const Edge& edge) {
    ir::Value* position = ir::AccessOp(*edge.access).position(edge.axis);
    const int64_t last = edge.end == End::Last ? length_of(edge) - 1 : 0;
    if (position->type.is_tile()) {
      ir::Values operands{position};
      for (const int64_t length : position->type.shape)
        operands.push_back(out.number(ScalarType::I32, last == 0 ? 0 : length - 1));
      position = out.value(OpKind::Extract, operands, {position->type.element});
    } else {
      const int64_t offset = edge.end == End::Last ? last - edge.cut : edge.cut;
      position = out(Add, {position, out.number_like(position, offset)});
    }
    return out(Or, {out(Lt, {position, out.number_like(position, 0)}),
                    out(Ge, {position, ir::AccessOp(*edge.access).extent(edge.axis)})});
  }

  // At the use, or at the load if that lies in a region which has ended by then.
  void assert_absent(const HarmfulPadding& harm, const std::string& message) {
    const ir::Op& load = *harm.overhang.outside.front().access;
    const ir::Op& place = sees(*harm.use, load) ? *harm.use : load;
    ir::Builder out(out_.kernel, asserts_[&place], load.span);
    ir::Value* absent = out.boolean(false);
    for (const Edge& edge : harm.overhang.outside) {
      if (sees(place, *edge.access)) absent = out(Or, {absent, out(Not, {is_outside(out, edge)})});
    }
    for (const Edge& edge : harm.overhang.inside) {
      if (sees(place, *edge.access)) absent = out(Or, {absent, is_outside(out, edge)});
    }
    out.add(OpKind::Assert, {absent}, {}, message);
  }

  void insert_asserts() {
    ir::rewrite(out_.kernel.body, [&](ir::Region& region, ir::Position op) {
      if (const auto found = asserts_.find(&*op); found != asserts_.end())
        region.ops.splice(op, found->second.ops);
    });
    analyze_uniformity(out_.kernel);
  }

  Emitter& out_;
  LaunchValues& host_;
  ir::Nesting nesting_;
  std::map<const ir::Op*, ir::Region> asserts_;  // By the op that they go before.
};

}  // namespace

void add_launch_rules(Emitter& out) {
  LaunchValues host;
  for (const Overflow& overflow : find_overflows(out.kernel, host)) {
    host.require(out.kernel, overflow.fits, overflow.op->span,
                 fmt::format("this does not fit an i32; add the clause `index(i64)` to the {}",
                             out.kernel.is_pipeline ? "pipeline" : "kernel"));
  }
  if (out.kernel.has_blocks) PaddingRules(out, host).add();
}

}  // namespace tile::check
