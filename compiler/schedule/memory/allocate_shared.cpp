#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "compiler/analysis/aliasing.h"
#include "compiler/analysis/resources.h"
#include "compiler/diagnostics/diagnostic.h"
#include "compiler/ir/query.h"
#include "compiler/schedule/memory/allocate_shared.h"

namespace tile {
namespace {

using namespace ir;

// Reusing bytes costs a barrier, so small scratches get their own while there is room.
constexpr int64_t kSmallScratch = 1024;
constexpr int64_t kRoomForSmall = 8 * 1024;
// A row of banks: plans that avoid conflicts assume that they start one.
constexpr int64_t kAlignment = 128;
struct Request {
  int64_t* offset;
  int64_t bytes;
  int first, last;  // The ops, numbered in program order, between which it is alive.
  Span span;
  std::string what;
  bool is_scratch = false;
  // Other blocks, TMA or a producer use it, at times that no barrier bounds.
  bool remote = false;
  int64_t alignment = kAlignment;

  bool meets(const Request& other) const { return first <= other.last && other.first <= last; }
};

class Lifetimes {
 public:
  explicit Lifetimes(ScheduledKernel& kernel) : kernel_(kernel) { visit(kernel.body); }

  std::vector<Request> requests;
  int clock = 0;

 private:
  void visit(Region& region) {
    for (Op& op : region.ops) {
      const int start = ++clock;
      if (scratch_of(op).bytes > 0) {
        requests.push_back({&edit_plan(op).scratch.offset, scratch_of(op).bytes, start, start,
                            op.span, fmt::format("this {}", name_of(op.kind)), true,
                            scratch_of(op).scope == Scope::Cluster});
      }
      const size_t own = requests.size();
      if (op.kind == OpKind::Barrier && plan_of<BarrierPlan>(op).cause == BarrierCause::StageMemory)
        stages_fenced_at_ = clock;
      if (is_access(op) || op.kind == OpKind::Clear || uses_stages(op)) use(buffer_of(op));
      for (Region& inner : op.regions) visit(inner);
      if (scratch_of(op).bytes > 0) requests[own - 1].last = clock;
      if (is_loop(op) || op.kind == OpKind::Map) extend_over(start);
    }
  }

  void use(int index) {
    const Buffer& buffer = kernel_.buffers[index];
    if (!buffer.is_shared()) return;
    const auto [entry, is_new] = tensors_.try_emplace(index, requests.size());
    if (is_new) {
      requests.push_back({&kernel_.offsets[index], round_up(bytes_of(buffer), kWidestAccess), clock,
                          clock, buffer.span,
                          kernel_.stages.contains(index) ? "this operand" : "this shared tensor"});
      if (kernel_.stages.contains(index)) note_stages(kernel_.stages.at(index));
    }
    Request& request = requests[entry->second];
    request.last = clock;
    if (filled_from_.contains(index)) request.first = filled_from_.at(index);
  }

  void note_stages(Stages& stages) {
    Request& request = requests.back();
    request.alignment = SharedTile::kAlignment;
    request.remote = stages.uses_tma() || stages.has_producer;
    // Only the barrier before its loop orders cp.async with other uses of its bytes.
    if (stages.copy == CopyMethod::CpAsync) request.first = stages_fenced_at_.value_or(clock);
    if (!stages.has_barriers()) return;
    requests.push_back({&stages.barriers, 2 * stages.count * kMbarrierBytes, clock, clock,
                        request.span, "counting its stages", false, true, kMbarrierBytes});
  }

  // A tensor that a loop uses must last through all of its iterations, if it is also used before
  // the loop or after it.
  void extend_over(int start) {
    for (const auto& [index, request] : tensors_) {
      Request& tensor = requests[request];
      if (tensor.first < start && tensor.last >= start) tensor.last = clock;
      if (tensor.first > start) filled_from_[index] = start;
    }
  }

  ScheduledKernel& kernel_;
  std::optional<int> stages_fenced_at_;
  std::map<int, size_t> tensors_;
  std::map<int, int>
      filled_from_;  // The start of the last finished loop around a tensor's first use.
};

int64_t lowest_free_offset(const Request& request, std::span<const Request> placed) {
  std::vector<std::pair<int64_t, int64_t>> taken;
  for (const Request& other : placed) {
    if (other.meets(request)) taken.emplace_back(*other.offset, *other.offset + other.bytes);
  }
  std::ranges::sort(taken);
  int64_t offset = 0;
  for (const auto& [start, end] : taken) {
    if (offset + request.bytes <= start) break;
    offset = std::max(offset, round_up(end, request.alignment));
  }
  return offset;
}

int64_t place(std::vector<Request> requests, int end_of_time, int64_t room_for_small) {
  for (Request& request : requests) {
    const bool small =
        request.is_scratch && request.bytes <= std::min(kSmallScratch, room_for_small);
    if (!small && !request.remote) continue;
    room_for_small -= round_up(request.bytes, kAlignment);
    request.first = 0;
    request.last = end_of_time;
  }
  std::ranges::stable_sort(requests, std::greater(), [](const Request& request) {
    return std::pair(request.alignment, request.bytes);
  });
  int64_t total = 0;
  for (size_t i = 0; i < requests.size(); ++i) {
    *requests[i].offset = lowest_free_offset(requests[i], std::span(requests).first(i));
    total = std::max(total, *requests[i].offset + requests[i].bytes);
  }
  return total;
}

[[noreturn]] void refuse(const std::vector<Request>& requests, int64_t total, int64_t limit,
                         std::string_view device) {
  const Request& highest = *std::ranges::max_element(
      requests, {}, [](const Request& request) { return *request.offset + request.bytes; });
  CompileError error(
      "shared-memory-full", highest.span,
      fmt::format("the kernel needs {} bytes of shared memory here, but a block on {} has {}",
                  total, device, limit));
  for (const Request& request : requests) {
    if (request.meets(highest)) {
      error.note(request.span, fmt::format("{} takes {} bytes", request.what, request.bytes));
    }
  }
  throw CompileError(error);
}

}  // namespace

int64_t unallocated_shared_bytes(ScheduledKernel& kernel, const Target& target) {
  Lifetimes lifetimes(kernel);
  std::erase_if(lifetimes.requests,
                [](const Request& request) { return request.alignment == kMbarrierBytes; });
  return target.shared_bytes() - place(lifetimes.requests, lifetimes.clock, 0);
}

void allocate_shared(ScheduledKernel& kernel, const PassContext& context) {
  const Lifetimes lifetimes(kernel);
  const Arch* arch = context.target.arch;
  const int64_t limit = context.target.shared_bytes();
  kernel.shared_bytes = place(lifetimes.requests, lifetimes.clock, kRoomForSmall);
  if (kernel.shared_bytes > limit)
    kernel.shared_bytes = place(lifetimes.requests, lifetimes.clock, 0);
  if (kernel.shared_bytes > limit) {
    const std::string_view device = arch == nullptr ? "the CPU"
                                    : arch == &default_arch()
                                        ? "some of the GPUs that code without --arch is for"
                                        : arch->name;
    refuse(lifetimes.requests, kernel.shared_bytes, limit, device);
  }
}

}  // namespace tile
