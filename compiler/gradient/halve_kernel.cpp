// A kernel's forward half is the kernel with stores to its tapes.
#include <algorithm>

#include <utility>
#include "compiler/analysis/uniformity.h"
#include "compiler/gradient/derive.h"
#include "compiler/gradient/forward.h"
#include "compiler/gradient/replay/memory_plan.h"
#include "compiler/gradient/replay/saved_values.h"
#include "compiler/transform/dead_code.h"
#include "compiler/transform/regrid.h"

namespace tile::gradient {
namespace {

constexpr size_t kMostSaved = 48;  // Each is a parameter, and a GPU takes 4 KB of those.

// Leaves the writes that a tape depends on, and gives their buffers.
std::set<int> keep_writes_for_tapes(Kernel& writer, int first_tape) {
  Kernel unchanged = clone(writer);
  const std::set<int> changing = MemoryPlan(unchanged).changing_buffers();
  std::set<int> read;
  const auto is_root = [&](const Op& op) {
    if (!writes_memory(op)) return is_declaration(op);
    return read.contains(buffer_of(op)) || writer.buffers[buffer_of(op)].parameter >= first_tape;
  };
  for (size_t before = SIZE_MAX; std::exchange(before, read.size()) != read.size();) {
    Kernel trial = clone(writer);
    keep_only(trial, is_root);
    walk(trial.body, [&](const Op& op) {
      if (op.kind == OpKind::Load && changing.contains(buffer_of(op))) read.insert(buffer_of(op));
    });
  }
  keep_only(writer, is_root);
  return read;
}

}  // namespace

Kernel only_saving(Kernel writer, int first_tape) {
  const std::set<int> written = keep_writes_for_tapes(writer, first_tape);
  writer.in_place.clear();
  Kernel pipeline = empty_pipeline(writer);
  PipelineBuilder host(pipeline);
  std::vector<LaunchOperand> arguments;
  for (int i = 0; i < std::ssize(writer.parameters); ++i) {
    LaunchOperand& argument = arguments.emplace_back(host.parameter(i));
    if (i >= first_tape) continue;
    pipeline.parameters[i].permission = Permission::Read;
    const bool is_written = written.contains(argument.buffer);
    writer.parameters[i].permission = is_written ? Permission::Mut : Permission::Read;
    if (!is_written) continue;
    const LaunchOperand copy = host.scratch(writer.parameters[i].type, argument.extents);
    host.copy(std::exchange(argument, copy), copy);
  }
  writer.name = pipeline.name = adjoint_name(writer.name + ".save");
  analyze_uniformity(writer);
  offer_auto_sizes(writer);
  if (pipeline.launched.empty()) return writer;
  launch_with_sizes(host, std::move(writer), arguments);
  host.prune();
  return pipeline;
}

std::optional<Halves> halve_kernel(const Kernel& primal, const Wanted& wanted,
                                   const AdjointSettings& settings, Halves::Purpose purpose) {
  const bool trains = purpose == Halves::Purpose::Training;
  const int first_tape = static_cast<int>(wanted.size());
  if (!trains && !contains(primal.body, OpKind::For)) return std::nullopt;
  // Only the adjoint tells which of the values are needed, and a second one is then without the
  // rest.
  for (SavingPolicy policy{.saves = true, .trains = trains};;) {
    Prepared prepared = prepare(primal, wanted, policy);
    if (prepared.saved.empty()) return std::nullopt;
    Wanted with_tapes = wanted;
    with_tapes.resize(prepared.kernel.parameters.size(), Gradient::None);
    Kernel backward =
        derive_prepared(std::move(prepared.kernel), prepared.unmasked, with_tapes, settings);

    std::set<int> needed;
    bool gains = false;
    for (int i = 0; i < std::ssize(prepared.saved); ++i) {
      if (!reads_parameter(backward, first_tape + i)) continue;
      needed.insert(prepared.numbers[i]);
      gains |= prepared.gainful.contains(prepared.numbers[i]);
    }
    if (!gains || needed.size() > kMostSaved) return std::nullopt;
    if (needed.size() < prepared.saved.size() && !policy.only) {
      policy.only = needed;
      continue;
    }
    Kernel& writer = prepared.writer;
    if (trains) offer_auto_sizes(writer);
    return Halves{trains ? std::move(writer) : only_saving(silent_forward(writer), first_tape),
                  std::move(backward), wanted.size(), std::move(prepared.saved)};
  }
}

}  // namespace tile::gradient
