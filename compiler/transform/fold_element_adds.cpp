#include "compiler/transform/fold_element_adds.h"

#include <utility>

#include "compiler/analysis/footprints.h"
#include "compiler/analysis/loop_range.h"
#include "compiler/transform/combine_atomics.h"

namespace tile {
namespace {

using namespace ir;
using enum ScalarOp;

constexpr size_t kMostAdds = 16;

bool counts_all_windows(const Value* count, const Value* extent, int64_t length) {
  const auto range = range_behind(count);
  return range && range->low == nullptr && range->high == extent && range->step == length;
}

// Whether the windows of `row` hold the element once. They are those of `loop`, or there is one.
bool covers(const Op& row, const Op& element, const Op* loop) {
  const AccessOp windows(row);
  const AccessOp one(element);
  if (!windows.value()->type.is_tile() || windows.axes().size() != one.axes().size()) return false;
  for (size_t axis = 0; axis < one.axes().size(); ++axis) {
    const AccessAxis& form = windows.axes()[axis];
    if (form.gathered || form.bounded != one.axes()[axis].bounded ||
        windows.extent(axis) != one.extent(axis) || windows.stride(axis) != one.stride(axis))
      return false;
    const int64_t length = windows.length(axis);
    const Affine origin = affine_form(windows.position(axis), Affine::Wrapping::RuledOut);
    const auto extent = constant_int(one.extent(axis));
    if (form.tile_axis < 0) {
      if (windows.position(axis) != one.position(axis)) return false;
    } else if (loop != nullptr && origin == Affine{{{ForOp(*loop).index(), length}}}) {
      const Value* count = ForOp(*std::exchange(loop, nullptr)).stop();
      const bool is_enough = extent && constant_int(count).value_or(0) * length >= *extent;
      if (!is_enough && !counts_all_windows(count, one.extent(axis), length)) return false;
    } else if (origin != Affine{} || !extent || *extent > length) {
      return false;
    }
  }
  return loop == nullptr;
}

void fold(const Builder& out, Op& row, const Op& element) {
  const AccessOp windows(row);
  const Shape shape = windows.value()->type.shape;
  Value* added = AccessOp(element).written();
  for (size_t axis = 0; axis < windows.axes().size(); ++axis) {
    const int tile_axis = windows.axes()[axis].tile_axis;
    if (tile_axis < 0) continue;
    Value* own = out(Sub, {AccessOp(element).position(axis), windows.position(axis)});
    added = out.where(out(Eq, {out.iota(shape, tile_axis, out.kernel().index_type), own}), added);
  }
  windows.written() = out(Add, {windows.written(), added});
}

// Gives whether it found a row for one element.
bool fold_one(Kernel& kernel, const Accesses& adds) {
  const Nesting nesting(kernel.body);
  for (const Op* element : adds) {
    if (involves_tiles(*element) || element->per_thread) continue;
    const Nesting::Place& place = nesting.of(*element);
    for (const Op* row : adds) {
      const Op* loop = nesting.of(*row).region == place.region ? nullptr : nesting.of(*row).owner;
      const bool is_beside = loop == nullptr ? nesting.of(*row).region == place.region
                                             : runs_to_its_end(*loop) &&
                                                   nesting.of(*loop).region == place.region &&
                                                   nesting.of(*loop).first > place.first;
      if (!is_beside || !covers(*row, *element, loop)) continue;
      const Cursor one = nesting.cursor_in(*place.region, *element);
      const Cursor all = nesting.cursor_in(*nesting.of(*row).region, *row);
      if (nesting.of(*row).first < place.first)
        one.region->ops.splice(one.op, one.region->ops, all.op);
      fold({kernel, *all.region, all.op}, *all.op, *element);
      one.region->ops.erase(one.op);
      return true;
    }
  }
  return false;
}

}  // namespace

void fold_element_adds(Kernel& kernel) {
  for (const int buffer : summed_buffers(kernel)) {
    for (Accesses adds = accesses_to(kernel, buffer);
         adds.size() <= kMostAdds && fold_one(kernel, adds);)
      adds = accesses_to(kernel, buffer);
  }
}

}  // namespace tile
