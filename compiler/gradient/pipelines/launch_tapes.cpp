#include "compiler/gradient/pipelines/launch_tapes.h"

#include <algorithm>

#include "compiler/transform/tape.h"

namespace tile::gradient {

using enum ScalarOp;
using enum ScalarType;

bool LaunchTapes::can_count_iterations(const Kernel& primal, const Nesting& nesting) {
  Kernel unused;
  HostBounds bounds(nesting, Builder(unused, unused.body));
  bool can = true;
  walk(primal.body, [&](const Op& op) { can &= !is_loop(op) || bounds.most_iterations(op); });
  return can;
}

LaunchTapes::Tape LaunchTapes::declare(const PipelineUses::Use& use) const {
  constexpr int kAlignment = 64;  // Elements. Each slot then suits the widest accesses.
  PipelineBuilder front(adjoint_, adjoint_.body, adjoint_.body.ops.begin());
  front.set_span(use.launch->span);
  HostBounds bounds(nesting_, front);
  Tape tape{};
  Value* slots = front.integer(I64, 1);
  for (const Op* loop = nesting_.enclosing_loop(*use.launch); loop;
       loop = nesting_.enclosing_loop(*loop))
    slots =
        saturating_product(front, slots, tape.counts.emplace_back(bounds.most_iterations(*loop)));
  Value* elements = front.integer(I64, 1);
  for (const Value* extent : use.view.extents)
    elements = saturating_product(front, elements,
                                  front(Max, {bounds.most(extent), front.integer(I64, 0)}));
  Value* runs = front(Div, {front(Add, {elements, front.integer(I64, kAlignment - 1)}),
                            front.integer(I64, kAlignment)});
  const Values extents{as_extent(front, slots), as_extent(front, runs),
                       front.integer(adjoint_.index_type, kAlignment)};
  require_addressable(front, extents);
  tape.buffer = front.scratch(use.type, extents).buffer;
  return tape;
}

LaunchOperand LaunchTapes::slot(const PipelineBuilder& host, const ValueMap& now,
                                const PipelineUses::Use& use) {
  const std::pair key(use.launch, use.parameter);
  if (!tapes_.contains(key)) tapes_.emplace(key, declare(use));
  const Tape& tape = tapes_.at(key);
  Value* offset = host.integer(I64, 0);
  Value* stride = host.value(OpKind::Stride, {}, {I64}, Axes{tape.buffer, 0});
  const Op* loop = use.launch;
  for (Value* count : tape.counts) {
    loop = nesting_.enclosing_loop(*loop);
    offset =
        host(Add, {offset, host(Mul, {host.convert(now.at(ForOp(*loop).index()), I64), stride})});
    stride = host(Mul, {stride, count});
  }
  Values extents;
  for (const Value* extent : use.view.extents) extents.push_back(now.at(extent));
  return host.row_major(tape.buffer, offset, use.type, extents);
}

bool LaunchTapes::holds(int buffer) const {
  return std::ranges::any_of(tapes_,
                             [&](const auto& each) { return each.second.buffer == buffer; });
}

}  // namespace tile::gradient
