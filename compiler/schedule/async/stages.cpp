#include "compiler/schedule/async/stages.h"

#include <algorithm>

#include "compiler/analysis/host_values.h"
#include "compiler/schedule/async/run_time_views.h"
#include "runtime/abi/tensor_map.h"

namespace tile {
namespace {

using namespace ir;

// A kernel's parameters have room for 4 KB, and each tensor map takes 128 bytes.
constexpr int kMostTensorMaps = 16;
constexpr int kNarrowestCopy = 4;  // Of cp.async.

}  // namespace

int add_stages(ScheduledKernel& kernel, Span span, const Stages& stages) {
  const int buffer = static_cast<int>(kernel.buffers.size());
  kernel.buffers.push_back({.name = "matmul's operand", .element = ScalarType::U8, .span = span});
  kernel.stages[buffer] = stages;
  set_stage_count(kernel, buffer, stages.count);
  return buffer;
}

void set_stage_count(ScheduledKernel& kernel, int buffer, int count) {
  kernel.stages.at(buffer).count = count;
  kernel.buffers[buffer].shape = {count, kernel.stages.at(buffer).tile.bytes()};
}

void leave_to_first_thread(Kernel& kernel, Region& region, Position op) {
  const Builder out(kernel, region, op);
  Value* thread = out.thread_index();
  Value* is_first = out(ScalarOp::Eq, {thread, out.number_like(thread, 0)});
  thread->level = is_first->level = Level::Thread;
  out.guard(is_first, op);
}

Why why_not_async(const Kernel& kernel, const Op& access, const PassContext& context) {
  const auto& axes = AccessOp(access).axes();
  const auto& plan = plan_of<AccessPlan>(access);
  if (context.target.check) return {Obstacle::Checking};
  if (kernel.buffers[buffer_of(access)].is_shared()) return {Obstacle::InSharedMemory};

  if (std::ranges::any_of(
          axes, [](const AccessAxis& axis) { return axis.tile_axis >= 0 && !axis.bounded; }))
    return {Obstacle::UnboundedView};
  const Type& type = AccessOp(access).value()->type;
  if (plan.unit_axis < 0)
    return {std::ranges::any_of(axes, &AccessAxis::gathered) ? Obstacle::Gathered
                                                             : Obstacle::NoUnitAxis};
  const int bytes = plan.width * byte_size(type.element);
  if (bytes < kNarrowestCopy) return {Obstacle::Misaligned, bytes};
  if (type.shape[plan.unit_axis] * byte_size(type.element) % SharedTile::kNarrowestPanel != 0)
    return {Obstacle::ShortRows, SharedTile::kNarrowestPanel};
  return {};
}

Why why_not_tma(const ScheduledKernel& kernel, const Op& access, const PassContext& context) {
  const AccessOp window(access);
  const auto& plan = plan_of<AccessPlan>(access);
  if (!is_box(access)) return {Obstacle::Gathered};
  if (plan.narrow) return plan.narrow;
  if (kernel.index_type != ScalarType::I32) return {Obstacle::WideIndices};
  const auto& assumed = context.assumptions.parameters;
  if (assumed.empty() || !assumed[kernel.buffers[buffer_of(access)].parameter].forward)
    return {Obstacle::BackwardStride};
  const auto view = find_run_time_view(kernel, access, context.assumptions);
  if (std::ranges::count(window.axes(), true, &AccessAxis::bounded) + view.has_value() >
      TensorMap::kMostAxes)
    return {Obstacle::TooManyAxes};
  if (std::ranges::count_if(kernel.stages, [](const auto& entry) {
        return entry.second.uses_tma();
      }) >= kMostTensorMaps)
    return {Obstacle::TooManyTensorMaps};
  for (int i = 0; i < std::ssize(window.axes()); ++i) {
    const AccessAxis& axis = window.axes()[i];
    if (!host_can_compute(window.stride(i)) ||
        (!view && !host_can_compute(axis.bounded ? window.extent(i) : window.position(i))))
      return {Obstacle::RunTimeBounds};
    // A picked position makes up for an odd stride in an address, but not in a tensor map.
    if (axis.bounded && axis.tile_axis != plan.unit_axis &&
        std::ranges::count(plan.aligned_strides, i) == 0)
      return {Obstacle::UnalignedStride};
  }
  return {};
}

bool is_box(const Op& access) {
  return AccessOp(access).value()->type.rank() == 2 &&
         std::ranges::none_of(AccessOp(access).axes(), &AccessAxis::gathered);
}

Values make_tma_box(const Builder& builder, const Op& access, const PassContext& context) {
  const auto view = find_run_time_view(builder.kernel(), access, context.assumptions);
  if (!view) return make_box(builder, access);
  Region unused;
  ValueMap map;
  Op& bounded = Builder(builder.kernel(), unused).copy(access, map);
  bound_on_host(builder, bounded, *view);
  return make_box(builder, bounded);
}

Values make_box(const Builder& builder, const Op& access, Value* row_offsets) {
  const AccessOp window(access);
  Values box{builder.integer(ScalarType::I64, 0)};
  const auto add_axes = [&](int tile_axis) {
    for (size_t i = 0; i < window.axes().size(); ++i) {
      if (window.axes()[i].tile_axis != tile_axis) continue;
      if (window.axes()[i].bounded) {
        box.insert(box.end(), {window.position(i), window.extent(i), window.stride(i)});
        continue;
      }
      Value* position = builder.convert(window.position(i), ScalarType::I64);
      box[0] =
          builder(ScalarOp::Add, {box[0], builder(ScalarOp::Mul, {position, window.stride(i)})});
    }
  };
  const int unit_axis = plan_of<AccessPlan>(access).unit_axis;
  add_axes(unit_axis);
  if (row_offsets != nullptr) {
    box.insert(box.end(), {row_offsets, builder.integer(builder.kernel().index_type, 0),
                           builder.integer(ScalarType::I64, 1)});
  } else {
    add_axes(1 - unit_axis);
  }
  add_axes(-1);
  return box;
}

}  // namespace tile
