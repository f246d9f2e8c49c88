// An accumulator's rows are spread over lanes in runs of two, which store poorly. So each warp
// writes its 16 rows to shared memory, a panel at a time, and the copy engine takes them from there
// while the warp starts on its next tile.
#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "compiler/ir/query.h"
#include "compiler/passes/matrix/fragments.h"
#include "compiler/passes/matrix/matrix_passes.h"
#include "compiler/passes/matrix/staging.h"

namespace tile {
namespace {

using namespace ir;

constexpr int kSlotsOfWarp = 2;

class Sender {
 public:
  Sender(Kernel& kernel, const PassContext& context) : kernel_(kernel), context_(context) {
    walk(kernel.body, [&](const Op& op) {
      if (is_access(op)) ++accesses_[op.get<Access>().buffer];
      if (op.kind == OpKind::Await) layouts_.emplace(op.result()->type.shape, *op.result()->layout);
    });
  }

  // Sends are not ordered with each other, so none may be in a loop.
  void visit(Region& region) {
    for (auto op = region.ops.begin(); op != region.ops.end(); ++op) {
      if (op->kind == OpKind::If) std::ranges::for_each(op->regions, [&](Region& r) { visit(r); });
      if (op->kind != OpKind::Store || !layouts_.contains(accessed_value(*op)->type.shape))
        continue;
      const std::string why = why_not(*op);
      if (why.empty()) {
        rewrite(Builder(kernel_, region, op), *op);
      } else {
        kernel_.remarks.emplace_back(op->span, "the store does not use TMA, because " + why);
      }
    }
  }

 private:
  // With no slots if there is no room.
  Staging staging_for(const Op& store) const {
    const Type& type = accessed_value(store)->type;
    const SharedTile whole{kFragmentRows, type.shape[1] * byte_size(type.element)};
    const SharedTile slot{kFragmentRows, whole.panel_width()};
    const int warps = kernel_.threads / kWarpSize;
    const int64_t room =
        context_.target.arch->shared_bytes - kSpareSharedBytes - bytes_of_shared_buffers(kernel_);
    const int64_t each = std::clamp<int64_t>(room / warps / slot.bytes(), 0, kSlotsOfWarp);
    return {.feed = Feed::Outgoing,
            .tile = slot,
            .tensor = store.get<Access>().buffer,
            .slots = warps * static_cast<int>(each)};
  }

  std::string why_not(const Op& store) const {
    const auto& access = store.get<Access>();
    if (context_.target.check) return "`--check` watches each access";
    if (std::string why = why_not_in_pieces(kernel_, store); !why.empty()) return why;
    if (std::string why = why_not_in_bulk(kernel_, store, context_); !why.empty()) return why;
    if (access.plan.unit_axis != 1) return "its rows are not contiguous";
    if (!context_.assumptions.disjoint || accesses_.at(access.buffer) > 1 ||
        contains(kernel_.body, OpKind::Atomic))
      return "it must keep its order with other accesses";
    return staging_for(store).slots == 0
               ? "there would be no room for it if all shared buffers were live at once"
               : "";
  }

  void rewrite(Builder builder, Op& store) {
    const int buffer = add_staging(kernel_, store.span, staging_for(store));
    Value* stored = store.operands.back();
    Value* tile = builder.value(OpKind::Exchange, {stored}, stored->type);
    tile->layout = layouts_.at(stored->type.shape);
    store.operands = make_box(builder, store);
    store.operands.push_back(tile);
    store.kind = OpKind::Send;
    store.attribute = buffer;
  }

  Kernel& kernel_;
  const PassContext& context_;
  std::map<int, int> accesses_;      // By buffer.
  std::map<Shape, Layout> layouts_;  // Of the warpgroups' accumulators.
};

}  // namespace

void send_results(Kernel& kernel, const PassContext& context) {
  if (contains(kernel.body, OpKind::Await)) Sender(kernel, context).visit(kernel.body);
}

}  // namespace tile
