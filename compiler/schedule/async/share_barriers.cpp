// A wait at an mbarrier takes tens of cycles even if the stage is full, and a short product takes
// only a few hundred. So all that a loop of one product, or of many, prefetches goes round one ring
// of barriers.
//
//   %a = acquire @0; %b = acquire @1         %a = acquire @0 (waits for both); %b = acquire @1
//   mma %a, %b; ...                          mma %a, %b; ...
//   release @0; release @1                   release @0 (frees both)
#include <algorithm>

#include <ranges>
#include "compiler/ir/nesting.h"
#include "compiler/ir/rewrite.h"
#include "compiler/schedule/mma/operands.h"
#include "compiler/schedule/passes.h"

namespace tile {
namespace {

using namespace ir;

struct Stream {
  Position prefetch;
  Position acquire;
  int last_read = 0;
};

class RingMaker {
 public:
  explicit RingMaker(ScheduledKernel& kernel) : kernel_(kernel) {}

  void visit(Region& body) {
    if (std::ranges::count_if(body.ops, starts_product) != 1 && !has_many_products(body)) return;
    const Nesting nesting(kernel_.body);
    std::map<int, Stream> streams;
    for (const auto& [buffer, stages] : kernel_.stages) {
      if (const auto stream = stages.has_producer ? stream_of(buffer, body, nesting) : std::nullopt)
        streams[buffer] = *stream;
    }
    // A factor's stage is released last, when the product has ended.
    if (has_many_products(body)) {
      const auto last = std::ranges::find_if(body.ops.rbegin(), body.ops.rend(), [&](const Op& op) {
        return op.kind == OpKind::Release && streams.contains(buffer_of(op));
      });
      if (last != body.ops.rend()) join(buffer_of(*last), streams, body, nesting);
      return;
    }
    const auto factors = MatmulOp(*std::ranges::find_if(body.ops, starts_product)).factors();
    const auto leader = std::ranges::find_if(
        factors, [&](const Value* factor) { return streams.contains(factor->type.stage_of); });
    if (leader != factors.end()) join((*leader)->type.stage_of, streams, body, nesting);
  }

 private:
  // If the buffer is filled and read once in each iteration, and nowhere else.
  std::optional<Stream> stream_of(int buffer, Region& body, const Nesting& nesting) const {
    std::vector<Position> prefetches;
    std::vector<Position> acquires;
    Stream stream;
    bool is_plain = true;
    rewrite(kernel_.body, [&](Region& region, Position op) {
      const bool moves =
          (op->kind == OpKind::Prefetch || op->kind == OpKind::Acquire) && buffer_of(*op) == buffer;
      const bool reads = std::ranges::any_of(
          op->operands, [&](const Value* operand) { return operand->type.stage_of == buffer; });
      if (moves) (op->kind == OpKind::Prefetch ? prefetches : acquires).push_back(op);
      if (reads) stream.last_read = std::max(stream.last_read, nesting.of(*op).first);
      is_plain &= (!moves && !reads) || &region == &body;
      is_plain &= !reads || starts_product(*op) || op->kind == OpKind::ReadStage;
    });
    if (!is_plain || prefetches.size() != 1 || acquires.size() != 1 ||
        std::ranges::count(body.yields, acquires[0]->result()) > 0)
      return std::nullopt;
    stream.prefetch = prefetches[0];
    stream.acquire = acquires[0];
    return stream;
  }

  void join(int leader, std::map<int, Stream>& streams, Region& body, const Nesting& nesting) {
    int first_release = INT32_MAX;
    walk(body, [&](const Op& op) {
      if (op.kind == OpKind::Release && buffer_of(op) == leader)
        first_release = std::min(first_release, nesting.of(op).first);
    });
    std::erase_if(streams, [&](const auto& entry) {
      return entry.second.last_read > first_release ||
             kernel_.stages.at(entry.first).count != kernel_.stages.at(leader).count;
    });
    if (streams.size() < 2 || !streams.contains(leader)) return;

    const auto all = std::views::values(streams);
    const auto time = [&](Position op) { return nesting.of(*op).first; };
    const Position first_acquire =
        std::ranges::min(all, {}, [&](const Stream& each) { return time(each.acquire); }).acquire;
    const Position last_prefetch =
        std::ranges::max(all, {}, [&](const Stream& each) { return time(each.prefetch); }).prefetch;
    body.ops.splice(first_acquire, body.ops, streams.at(leader).acquire);
    // Lowering expects them in the order of their buffers.
    Region in_order;
    const auto place = std::next(last_prefetch);
    for (const auto& [buffer, stream] : streams) {
      in_order.ops.splice(in_order.ops.end(), body.ops, stream.prefetch);
      if (buffer != leader) kernel_.stages.at(buffer).leader = leader;
    }
    body.ops.splice(place, in_order.ops);
  }

  ScheduledKernel& kernel_;
};

}  // namespace

void share_barriers(ScheduledKernel& kernel, const PassContext& /*context*/) {
  if (!kernel.has_producer()) return;
  std::vector<Region*> bodies;
  walk(kernel.body, [&](Op& op) {
    if (is_loop(op)) bodies.push_back(&LoopOp(op).body());
  });
  for (Region* body : bodies) RingMaker(kernel).visit(*body);
  remove_ops(kernel.body, [&](const Op& op) {
    return op.kind == OpKind::Release && kernel.stages_of(op).leader >= 0;
  });
}

}  // namespace tile
