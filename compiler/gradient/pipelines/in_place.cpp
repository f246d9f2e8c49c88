#include "compiler/gradient/pipelines/in_place.h"

#include <fmt/format.h>

#include <algorithm>

#include "compiler/gradient/replay/memory_plan.h"
#include "compiler/transform/normalize.h"

namespace tile::gradient {
namespace {

using enum ScalarOp;

// Gives whether the kernel used the first parameter.
bool merge(Kernel& kernel, int other, int written) {
  const int from = buffer_of_parameter(kernel, other);
  const int to = buffer_of_parameter(kernel, written);
  bool is_used = false;
  walk(kernel.body, [&](Op& op) {
    const auto move = [&](int& buffer, bool is_use) {
      is_used |= is_use && buffer == from;
      if (buffer == from) buffer = to;
    };
    if (is_access(op)) move(std::get<Access>(op.attribute).buffer, true);
    if (op.kind == OpKind::Stride) move(std::get<Axes>(op.attribute)[0], false);
    if (op.kind == OpKind::Address) move(std::get<int>(op.attribute), false);
    if (op.kind != OpKind::Launch) return;
    for (int& buffer : std::get<Callee>(op.attribute).buffers) move(buffer, true);
  });
  kernel.parameters[other].permission = Permission::Read;
  kernel.parameters[written].permission = Permission::Mut;
  return is_used;
}

// Such a launch is refused, which it would not be with one parameter. A pipeline's own launches
// still have both.
bool may_race(const Kernel& merged, int other, int written) {
  if (merged.is_pipeline || std::ranges::count(merged.in_place, std::pair(other, written)) > 0 ||
      std::ranges::count(merged.in_place, std::pair(written, other)) > 0)
    return false;
  Kernel plain = clone(merged);
  normalize(plain);
  Accesses reads = accesses_to(plain, buffer_of_parameter(plain, written));
  Accesses writes = reads;
  std::erase_if(reads, [](const Op* op) { return op->results.empty(); });
  std::erase_if(writes, [](const Op* op) { return !writes_memory(*op); });
  return !Footprints(plain).meet_only_within_blocks(reads, writes);
}

}  // namespace

bool may_be_one(const Kernel& kernel, int other, int written) {
  const Parameter& a = kernel.parameters[other];
  const Parameter& b = kernel.parameters[written];
  return other != written && a.is_tensor && b.permission != Permission::Read && a.type == b.type &&
         a.shape.size() == b.shape.size();
}

bool works_in_place(const Kernel& kernel, int input, int output) {
  if (kernel.parameters[input].permission != Permission::Read) return false;
  Kernel merged = clone(kernel);
  if (!merge(merged, input, output)) return true;
  // Only the library's pipelines can have the clause.
  if (kernel.is_pipeline) return std::ranges::count(kernel.in_place, std::pair(input, output)) > 0;
  normalize(merged);
  return !MemoryPlan(merged).changing_buffers().contains(buffer_of_parameter(kernel, output));
}

void merge_launches_in_place(Kernel& pipeline) {
  walk(pipeline.body, [&](Op& op) {
    if (op.kind != OpKind::Launch || callee_of(pipeline, op).adjoint) return;
    const std::vector<LaunchOperand> arguments = arguments_of(pipeline, op);
    for (int i = 0; i < std::ssize(arguments); ++i) {
      for (int j = 0; j < std::ssize(arguments); ++j) {
        const Kernel& callee = callee_of(pipeline, op);
        if (arguments[i] != arguments[j] || !may_be_one(callee, i, j) ||
            works_in_place(callee, i, j))
          continue;
        Kernel merged = clone(callee);
        merge(merged, i, j);
        if (may_race(merged, i, j)) continue;
        std::get<Callee>(op.attribute).kernel = static_cast<int>(pipeline.launched.size());
        pipeline.launched.push_back(std::make_shared<const Kernel>(std::move(merged)));
      }
    }
  });
}

void require_separate_tensors(const Builder& host, const Kernel& kernel) {
  const auto address_of = [&](int parameter) {
    return host.value(OpKind::Address, {}, {ScalarType::I64},
                      buffer_of_parameter(kernel, parameter));
  };
  for (int i = 0; i < std::ssize(kernel.parameters); ++i) {
    for (int j = 0; j < std::ssize(kernel.parameters); ++j) {
      if (!may_be_one(kernel, i, j) || works_in_place(kernel, i, j)) continue;
      Value* apart = host(Ne, {address_of(i), address_of(j)});
      for (const int index : {i, j}) {
        for (Value* extent : extents_of(host.kernel(), buffer_of_parameter(kernel, index)))
          apart = host(Or, {apart, host(Eq, {extent, host.number_like(extent, 0)})});
      }
      host.add(OpKind::Require, {apart}, {},
               fmt::format("there is no derivative: `{}` may read or write `{}` after it writes "
                           "`{}`, and they are one tensor",
                           kernel.name, kernel.parameters[i].name, kernel.parameters[j].name));
    }
  }
}

}  // namespace tile::gradient
