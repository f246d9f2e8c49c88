// Runs the kernel's own ops inside its adjoint, without their effects.
#include <fmt/format.h>

#include "compiler/analysis/aliasing.h"
#include "compiler/gradient/sweep.h"

namespace tile::gradient {

Values Sweep::now(std::span<Value* const> primals) const {
  Values values;
  for (const Value* primal : primals) values.push_back(now(primal));
  return values;
}

void Sweep::bind(std::span<Value* const> primals, std::span<Value* const> values) {
  for (size_t i = 0; i < primals.size(); ++i) now_[primals[i]] = values[i];
}

void Sweep::run(const Region& region, Run how) {
  for (const Op& op : region.ops) {
    if (how == Run::First || !memory_.is_changing(op)) run(op, how);
  }
}

void Sweep::run(const Op& op, Run how) {
  out_.set_span(op.span);
  switch (op.kind) {
    case OpKind::Print:
    case OpKind::Assert:
      return;
    case OpKind::Require:
      return run_require(op);
    case OpKind::Detach:
      return bind(op.results, now(op.operands));
    case OpKind::Load:
      return run_load(op);
    case OpKind::Store:
    case OpKind::Atomic:
    case OpKind::Clear:
      return run_write(op, how);
    case OpKind::For:
    case OpKind::Loop:
      return layers_.run_loop(op, [&] { copy(op, how); });
    case OpKind::Local: {
      Value* tile = out_.exchange(now(op.operands[0]), *op.operands[0]->layout);
      return bind(op.results, out_.add(op.kind, {tile}, types_of(op.results)).results);
    }
    default:
      Op& again = copy(op, how);
      if (memory_.is_changing(op) && (op.kind == OpKind::If || op.kind == OpKind::Map))
        hand_out(op, again);
  }
}

Op& Sweep::copy(const Op& op, Run how) {
  std::vector<Region> regions(op.regions.size());
  for (size_t i = 0; i < regions.size(); ++i) {
    const Region& region = op.regions[i];
    out_.fill(regions[i], types_of(region.arguments), [&](const Values& arguments) {
      for (size_t j = 0; j < arguments.size(); ++j)
        arguments[j]->layout = region.arguments[j]->layout;
      bind(region.arguments, arguments);
      run(region, how);
      return now(region.yields);
    });
  }
  Op& again = out_.add(op.kind, now(op.operands), types_of(op.results), op.attribute);
  again.regions = std::move(regions);
  again.per_thread = op.per_thread;
  for (size_t i = 0; i < op.results.size(); ++i) again.results[i]->layout = op.results[i]->layout;
  bind(op.results, again.results);
  return again;
}

void Sweep::run_require(const Op& op) {
  if (reversing_) return;
  copy(op, Run::First);
  for (const auto* counterparts : {&buffers_.gradients, &buffers_.copies}) {
    for (const auto& counterpart : *counterparts) restrider_.require(out_, now_, op, counterpart);
  }
}

void Sweep::run_write(const Op& op, Run how) {
  const int buffer = buffer_of(op);
  if (how == Run::First && writes_memory(op) && replay_.rewritten.contains(buffer)) {
    const std::optional<int> layer = layers_.prepare_write(
        out_, op, [&](int other) { return address_in(other, op); },
        [&] { return load_latest(op, out_.zero({AccessOp(op).value()->type.element})); });
    if (!layer && kernel_.buffers[buffer].is_shared()) {
      copy(op, how);
    } else {
      const Address address = address_in(layer.value_or(replayed_buffer(op)), op);
      out_.add(op.kind, joined(address.operands, now(AccessOp(op).data())), types_of(op.results),
               address.access)
          .per_thread = op.per_thread;
    }
  }
  if (op.results.empty()) return;
  now_[op.result()] = unavailable(
      op.result()->type,
      std::make_exception_ptr(refusal(
          op.span, "it depends on what this atomic gives, which differs from run to run",
          "have one kernel store that in an `out` tensor of a pipeline, and the next one use it")));
}

void Sweep::run_load(const Op& op) {
  if (memory_.is_changing(op)) {
    now_[op.result()] = load_again(op, now(AccessOp(op).fill()));
  } else {
    copy(op, Run::First);
  }
}

int Sweep::replayed_buffer(const Op& access) const {
  const int buffer = buffer_of(access);
  return kernel_.buffers[buffer].is_shared() ? buffer : buffers_.copies.at(buffer);
}

Value* Sweep::load_again(const Op& load, Value* fill) {
  const int buffer = buffer_of(load);
  if (!replay_.lost.contains(buffer)) return load_latest(load, fill);
  const CompileError why =
      refusal(load.span,
              fmt::format("it depends on what this loop reads from `{}`, which is overwritten",
                          kernel_.buffers[buffer].name),
              "read from a tensor that the kernel does not write");
  return unavailable(load.result()->type, std::make_exception_ptr(LostMemory(why, buffer)));
}

Value* Sweep::load_latest(const Op& access, Value* fill) {
  const Address address = address_in(replayed_buffer(access), access);
  Op& again =
      out_.add(OpKind::Load, joined(address.operands, {fill}), {AccessOp(access).value()->type},
               Access{address.access.buffer, address.access.axes});
  again.per_thread = access.per_thread;
  return layers_.load(out_, access, again.result(),
                      [&](int other) { return address_in(other, access); });
}

Values Sweep::held_in(const Region& region) const {
  Values held;
  for (const Op& op : region.ops) {
    if (!memory_.is_changing(op)) continue;
    held.insert(held.end(), op.results.begin(), op.results.end());
    if (op.kind != OpKind::If && op.kind != OpKind::Map) continue;
    for (const Region& inner : op.regions) held = joined(std::move(held), held_in(inner));
  }
  return held;
}

// Makes what a branch or a map has loaded one of its results, for its second run.
void Sweep::hand_out(const Op& op, Op& copy) {
  for (size_t side = 0; side < op.regions.size(); ++side) {
    for (const Value* primal : held_in(op.regions[side])) {
      Type type = now(primal)->type;
      copy.regions[side].yields.push_back(now(primal));
      if (op.kind == OpKind::If) {
        Region& other = copy.regions[1 - side];
        other.yields.push_back(Builder(kernel_, other, op.span).zero(type));
      } else {
        type.shape = op.operands[0]->type.shape;
      }
      now_[primal] = add_result(kernel_, copy, type);
    }
  }
}

Value* Sweep::unavailable(const Type& type, std::exception_ptr why) {
  // Unlike a constant, it is not folded away.
  Value* stand_in = out_.value(OpKind::Processors, {}, type);
  unavailable_.emplace_back(stand_in, std::move(why));
  return stand_in;
}

}  // namespace tile::gradient
