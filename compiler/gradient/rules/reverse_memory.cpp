// Loads, stores and atomics.
#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "compiler/analysis/aliasing.h"
#include "compiler/analysis/ranges.h"
#include "compiler/gradient/rules/extreme_atomics.h"
#include "compiler/gradient/sweep.h"

namespace tile::gradient {

using enum ScalarOp;

int Sweep::new_shared(const Type& type) {
  const int buffer = static_cast<int>(kernel_.buffers.size());
  kernel_.buffers.push_back(
      {fmt::format("gradient{}", buffer), type.element, -1, type.shape, out_.span()});
  return buffer;
}

// It is cleared before the reversal of the op that the tile's own region has reached.
int Sweep::shadow_of(const Value* tile) {
  if (shadows_.contains(tile)) return shadows_.at(tile);
  const int buffer = shadows_[tile] = new_shared(wide(tile->type));
  Builder(kernel_, *reversals_.at(nesting_.of(tile).region), out_.span())
      .add(OpKind::Clear, {}, {}, buffer);
  return buffer;
}

// A shared one is cleared as a shadow is, and lasts until its own `Clear` is reversed.
int Sweep::gradient_buffer(int buffer) {
  if (buffers_.gradients.contains(buffer)) return buffers_.gradients.at(buffer);
  const Buffer primal = kernel_.buffers[buffer];
  const int counterpart = buffers_.gradients[buffer] =
      new_shared({wide(primal.element), primal.shape});
  kernel_.buffers[counterpart].name = "d_" + primal.name;
  walk(kernel_.body, [&](const Op& op) {
    if (op.kind != OpKind::Clear || buffer_of(op) != buffer) return;
    Builder(kernel_, *reversals_.at(nesting_.of(op).region), op.span)
        .add(OpKind::Clear, {}, {}, counterpart);
  });
  return counterpart;
}

Address Sweep::address_in(int counterpart, const Op& access) {
  Address address{now(address_of(access)), access.get<Access>()};
  const int buffer = std::exchange(address.access.buffer, counterpart);
  if (counterpart == buffer) return address;
  for (size_t axis = 0; axis < address.access.axes.size(); ++axis) {
    const Value* primal = AccessOp(access).stride(axis);
    Value*& stride = address.operands[3 * axis + 2];
    if (kernel_.buffers[buffer].is_shared()) {
      const int growth = byte_size(kernel_.buffers[counterpart].element) /
                         byte_size(kernel_.buffers[buffer].element);
      stride = out_(Mul, {stride, out_.number_like(stride, growth)});
    } else {
      stride = restrider_.stride(out_, now_, primal, {buffer, counterpart});
    }
  }
  return address;
}

Value* Sweep::atomic(AtomicOp op, Address address, Value* data, bool per_thread) {
  address.access.atomic = op;
  address.access.in_order = op == AtomicOp::Exchange;
  Op& access =
      out_.add(OpKind::Atomic, joined(address.operands, {data}), {data->type}, address.access);
  access.per_thread = per_thread;
  return access.result();
}

void Sweep::reverse_load(const Op& op, Value* g) {
  if (needed_.contains(buffer_of(op)))
    atomic(AtomicOp::Add, address_in(gradient_buffer(buffer_of(op)), op), g, op.per_thread);
  if (!needs(AccessOp(op).fill())) return;
  Value* filled = out_(Not, {is_inside(out_, op, now(address_of(op)))});
  give(AccessOp(op).fill(), out_.where(filled, g), op.per_thread);
}

void Sweep::reverse_write(const Op& op) {
  const int buffer = buffer_of(op);
  if (!writes_memory(op) || !needed_.contains(buffer) || !is_float(kernel_.buffers[buffer].element))
    return;
  if (op.kind == OpKind::Clear) return;
  const Value* data = AccessOp(op).written();
  const Type type = wide(data->type);
  const AtomicOp kind = op.kind == OpKind::Store ? AtomicOp::Store : op.get<Access>().atomic;
  const Address address = address_in(gradient_buffer(buffer), op);
  if (kind == AtomicOp::Add) {
    Op& load = out_.add(OpKind::Load, joined(address.operands, {out_.zero({type.element})}), {type},
                        address.access);
    load.per_thread = op.per_thread;
    return give(data, load.result(), op.per_thread);
  }
  if (kind != AtomicOp::Store && kind != AtomicOp::Exchange) {
    throw refusal(op.span, "nothing records which value this atomic kept", kExtremeAdvice);
  }
  // Whatever was there before has no part in the result, and of two threads that store, one wins.
  give(data, atomic(AtomicOp::Exchange, address, out_.zero(type), op.per_thread), op.per_thread);
  if (nesting_.of(op).owner == nullptr && memory_.is_only_write(op) &&
      buffers_.seeds.contains(address.access.buffer) && Ranges(kernel_, nesting_).is_inside(op) &&
      !infinite_.contains(data))
    unmasked_.insert(data);
}

}  // namespace tile::gradient
