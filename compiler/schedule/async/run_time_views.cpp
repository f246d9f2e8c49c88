#include "compiler/schedule/async/run_time_views.h"

#include "compiler/analysis/affine.h"
#include "compiler/analysis/divisibility.h"
#include "compiler/analysis/host_values.h"
#include "compiler/analysis/ranges.h"

namespace tile {
namespace {

using namespace ir;
using enum ScalarOp;

// Null if the host knows none.
Value* upper_bound(Value* value, const Ranges& ranges) {
  if (host_can_compute(value)) return value;
  const Op* op = value->definition;
  if (is_computed_by(value, Min)) {
    Value* bound = upper_bound(op->operands[1], ranges);
    return bound != nullptr ? bound : upper_bound(op->operands[0], ranges);
  }
  const bool shrinks = is_computed_by(value, Sub) && ranges.of(op->operands[0]).low >= 0 &&
                       ranges.of(op->operands[1]).low >= 0;
  return shrinks ? upper_bound(op->operands[0], ranges) : nullptr;
}

}  // namespace

bool never_straddles_start(const Value* position, int64_t length, const Ranges& ranges,
                           const Divisibility& divisibility) {
  if (ranges.of(position).low >= 0 || divisibility.of(position) % length == 0) return true;
  const Affine form = affine_form(position, Affine::Wrapping::Possible);
  return std::has_single_bit<uint64_t>(length) && form.constant % length == 0 &&
         std::ranges::all_of(form.terms, [&](const auto& term) {
           return term.second * divisibility.of(term.first) % length == 0;
         });
}

std::optional<RunTimeView> find_run_time_view(const Kernel& kernel, const Op& op,
                                              const Assumptions& assumptions) {
  const AccessOp access(op);
  std::vector<size_t> extents;
  std::vector<size_t> offsets;
  for (size_t i = 0; i < access.axes().size(); ++i) {
    const bool bounded = access.axes()[i].bounded;
    if (!host_can_compute(bounded ? access.extent(i) : access.position(i)))
      (bounded ? extents : offsets).push_back(i);
  }
  if (extents.size() != 1 || offsets.size() > 1 ||
      access.axes()[extents[0]].tile_axis == plan_of<AccessPlan>(op).unit_axis)
    return std::nullopt;

  const Nesting nesting(kernel.body);
  const Ranges ranges(kernel, nesting);
  Value* length = access.extent(extents[0]);
  RunTimeView view{.rows = extents[0], .stop = length, .max_rows = upper_bound(length, ranges)};
  if (!offsets.empty()) {
    view.start = offsets[0];
    if (!is_computed_by(length, Sub) ||
        length->definition->operands[1] != access.position(*view.start) ||
        access.stride(*view.start) != access.stride(view.rows))
      return std::nullopt;
    view.stop = length->definition->operands[0];
  }
  if (view.max_rows == nullptr ||
      !never_straddles_start(access.position(view.rows), access.length(view.rows), ranges,
                             Divisibility(kernel, assumptions)))
    return std::nullopt;
  return view;
}

void bound_on_host(const Builder& out, Op& op, const RunTimeView& view) {
  const AccessOp access(op);
  Value* position = access.position(view.rows);
  Value* length = access.extent(view.rows);
  Value* stride = access.stride(view.rows);
  Value* one = out.number_like(length, 1);
  Value* inside =
      out(And, {out(Ge, {position, out.number_like(length, 0)}), out(Lt, {position, length})});
  Value* moved = out(Add, {out(Sub, {view.max_rows, length}), position});
  access.position(view.rows) = out(Select, {inside, moved, view.max_rows});
  access.extent(view.rows) = view.max_rows;

  Value* back = out(Sub, {one, view.max_rows});
  Values more{out(Sub, {view.stop, one}), view.max_rows, stride};
  access.axes().push_back({});
  if (view.start) {
    access.position(*view.start) = back;
  } else {
    more = joined(more, {back, one, stride});
    access.axes().push_back({.bounded = false});
  }
  op.operands.insert(op.operands.end() - 1, more.begin(), more.end());
}

}  // namespace tile
