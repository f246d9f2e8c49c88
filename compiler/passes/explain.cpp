#include "compiler/passes/explain.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <bit>
#include <map>
#include <set>

#include "compiler/ir/query.h"
#include "compiler/layout/shared_access.h"
#include "compiler/passes/aliasing.h"
#include "compiler/passes/lane_addresses.h"
#include "compiler/passes/matrix/staging.h"
#include "compiler/passes/plan_accesses.h"
#include "compiler/passes/plan_movement.h"
#include "compiler/passes/reduction_plan.h"

namespace tile {
namespace {

using namespace ir;

constexpr int64_t kSectorBytes = 32;

std::string counted(int64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string describe(const Value& tile) {
  return fmt::format("{}[{}] in {}", name_of(tile.type.element), fmt::join(tile.type.shape, ", "),
                     to_string(*tile.layout));
}

// How many adjacent elements the first warp moves in one instruction.
int64_t contiguous_run(const Layout& layout, int axis, int64_t width) {
  std::vector<Shape> starts;
  for (int64_t lane = 0; lane < std::min<int64_t>(kWarpSize, layout.thread_count()); ++lane)
    starts.push_back(layout.coordinate(lane, 0));
  Shape next(layout.rank());
  while (std::ranges::count(starts, next) > 0) next[axis] += width;
  return next[axis];
}

std::string describe_window_access(const Op& op, bool is_shared) {
  const Value& tile = *accessed_value(op);
  const AccessPlan& plan = op.get<Access>().plan;
  const int width = access_width(op, *tile.layout);
  const int element = byte_size(tile.type.element);
  std::string text =
      fmt::format("{} of {} a thread", counted(tile.layout->item_count() / width, "instruction"),
                  counted(int64_t{width} * element, "byte"));
  if (plan.unit_axis >= 0 && !is_shared) {
    const int64_t run = contiguous_run(*tile.layout, plan.unit_axis, width) * element;
    text += fmt::format("; {}, in runs of {}", run >= kSectorBytes ? "coalesced" : "not coalesced",
                        counted(run, "byte"));
  }
  if (!plan.why_narrow.empty()) return text + "; narrow because " + plan.why_narrow;
  if (width < plan.width)
    return text + fmt::format("; narrow because the layout gives a thread runs of {}",
                              counted(width, "element"));
  return plan.whole_groups
             ? text
             : text + "; a vector that the tensor's edge cuts moves an element at a time";
}

// How well the first warp's addresses fit the banks of shared memory, or the sectors of global
// memory.
std::string describe_lanes(const Kernel& kernel, const Op& op) {
  auto addresses = lane_addresses(kernel, op);
  if (!addresses) return "; how the lanes' addresses fall is known only when it runs";
  const Value& moved = *accessed_value(op);
  const int element = byte_size(moved.type.element);
  const int lanes = std::min(kernel.threads, kWarpSize);
  const int64_t lowest = std::ranges::min(*addresses);
  std::set<int64_t> elements;
  std::set<int64_t> sectors;
  for (int64_t& address : *addresses) {
    sectors.insert((address - lowest) / kSectorBytes);
    address = (address - lowest) / element;
    elements.insert(address);
  }
  if (kernel.buffers[buffer_of(op)].is_shared()) {
    const int width = moved.layout ? access_width(op, *moved.layout) : 1;
    const int64_t ways = ceil_div(count_wavefronts(*addresses, lanes, width, element),
                                  least_wavefronts(lanes, width * element));
    return ways > 1 ? fmt::format("; {}-way bank conflicts", ways) : "; no bank conflicts";
  }
  const bool coalesced =
      std::ssize(sectors) <= ceil_div(std::ssize(elements) * element, kSectorBytes);
  return fmt::format("; {}coalesced, in {} a warp", coalesced ? "" : "not ",
                     counted(std::ssize(sectors), "sector"));
}

std::string describe_access(const Kernel& kernel, const Op& op) {
  const bool is_shared = kernel.buffers[buffer_of(op)].is_shared();
  if (involves_tiles(op))
    return describe_window_access(op, is_shared) + (is_shared ? describe_lanes(kernel, op) : "");
  const std::string size = counted(byte_size(accessed_value(op)->type.element), "byte");
  if (kernel.has_blocks && !op.per_thread) return size + " for each block";
  return size + " for each thread" + describe_lanes(kernel, op);
}

std::string describe_reduction(const Kernel& kernel, const Op& op) {
  const ReductionPlan plan = plan_reduction(op, *op.operands[0]->layout, kernel.cluster);
  int64_t items = 1;
  int64_t lanes = 1;
  for (const Digit& digit : plan.local) (digit.owner == Owner::Item ? items : lanes) *= digit.size;
  std::string text = fmt::format("{} in registers", counted(items, "item"));
  if (lanes > 1)
    text += fmt::format(", {} lanes by {}", lanes,
                        counted(std::countr_zero(static_cast<uint64_t>(lanes)), "shuffle"));
  if (plan.partials == 1) return text;
  return text + fmt::format(", {} partial results through {}shared memory", plan.partials,
                            op.get<Reduction>().across_cluster ? "the cluster's " : "");
}

std::string describe_copy(const Kernel& kernel, const Op& op) {
  const Staging& staging = staging_of(kernel, op);
  const std::string& name = kernel.buffers[staging.tensor].name;
  if (staging.feed == Feed::Outgoing) return fmt::format(" `{}`: TMA, from each warp", name);
  return fmt::format(" `{}`: {}, {} of {}{}", name,
                     staging.feed == Feed::Bulk ? "TMA, by a producer warp" : "cp.async",
                     counted(staging.slots, "stage"), counted(staging.tile.bytes(), "byte"),
                     staging.multicast ? ", multicast" : "");
}

std::string_view name_of_scope(Scope scope) { return scope == Scope::Warp ? "warp" : "block"; }

class Explainer {
 public:
  explicit Explainer(const Kernel& kernel) : kernel_(kernel) {
    for (const auto& [span, remark] : kernel.remarks) say(span, remark);
    walk(kernel.body, [&](const Op& op) { visit(op); });
    for (const Buffer& buffer : kernel.buffers) {
      if (buffer.is_shared())
        say(buffer.span,
            fmt::format("shared memory: {}",
                        counted(element_count(buffer.shape) * byte_size(buffer.element), "byte")));
    }
  }

  std::string text() const {
    std::string text;
    for (const auto& [place, line] : lines_) {
      std::string_view source = line.span.file->line_text(place.second);
      source.remove_prefix(std::min(source.find_first_not_of(" \t"), source.size()));
      text += fmt::format("{}:{}: {}\n", place.first, place.second, source);
      for (const auto& [fact, times] : line.facts)
        text += fmt::format("    {}{}\n", fact, times > 1 ? fmt::format(" ({} times)", times) : "");
    }
    return text;
  }

 private:
  struct Line {
    Span span;
    std::vector<std::pair<std::string, int>> facts;
  };

  void say(Span span, const std::string& fact, bool counts = true) {
    if (!span || fact.empty()) return;
    Line& line = lines_[{span.file->path, span.line()}];
    line.span = span;
    const auto known = std::ranges::find(line.facts, fact, &std::pair<std::string, int>::first);
    if (known == line.facts.end()) {
      line.facts.emplace_back(fact, 1);
    } else if (counts) {
      ++known->second;
    }
  }

  void visit(const Op& op) {
    for (const Value* result : op.results) {
      if (result->type.is_tile()) say(op.span, describe(*result), false);
    }
    if (const std::string detail = detail_of(op); !detail.empty())
      say(op.span, fmt::format("{}{}", name_of(op.kind), detail));
    if (op.scratch.scope == Scope::Cluster) {
      say(op.span, fmt::format("shared memory: {}, which the cluster's blocks write",
                               counted(op.scratch.bytes, "byte")));
    } else if (op.scratch.bytes > 0) {
      say(op.span, fmt::format("shared memory: {}, with a {} barrier between its writes and reads",
                               counted(op.scratch.bytes, "byte"), name_of_scope(op.scratch.scope)));
    }
  }

  std::string detail_of(const Op& op) const {
    if (is_access(op)) {
      return fmt::format(" `{}`: {}", kernel_.buffers[buffer_of(op)].name,
                         describe_access(kernel_, op));
    }
    if (op.kind == OpKind::Fetch || op.kind == OpKind::Send) return describe_copy(kernel_, op);
    if (op.kind == OpKind::Reduce) return ": " + describe_reduction(kernel_, op);
    if (op.kind == OpKind::Barrier)
      return fmt::format(" of the {}: {}", name_of_scope(op.get<Sync>().scope),
                         op.get<Sync>().reason);
    const std::string movement = op.plan ? describe_movement(op) : "";
    return movement.empty() ? "" : ": " + movement;
  }

  const Kernel& kernel_;
  std::map<std::pair<std::string, int>, Line> lines_;
};

}  // namespace

std::string explain(const Kernel& kernel, const Assumptions& assumptions) {
  std::string text =
      fmt::format("kernel {}: {} a block, {} of shared memory", kernel.name,
                  counted(kernel.threads, "thread"), counted(kernel.shared_bytes, "byte"));
  if (has_feed(kernel, Feed::Bulk)) text += ", and a producer warpgroup";
  if (kernel.cluster > 1 && !kernel.persistent)
    text += fmt::format(", tiles spread over a cluster of {} blocks", kernel.cluster);
  if (kernel.registers > 0)
    text += fmt::format(", at most {} registers a thread", kernel.registers);
  text += '\n';
  if (kernel.fastest_axis >= 0 && kernel.fastest_axis + 1 < std::ssize(grid_of(kernel).operands)) {
    text += fmt::format(
        "Blocks start in order along axis {}, so that neighbours write the same rows.\n",
        kernel.fastest_axis);
  }
  if (assumptions.disjoint && std::ranges::any_of(kernel.parameters, &Parameter::is_tensor)) {
    text += "This is the variant for aligned tensors that do not overlap.\n";
  }
  return text + Explainer(kernel).text();
}

}  // namespace tile
