// Decides which tiles are stored (storage.h), and puts an Exchange after each of those that would
// otherwise be fused or left in its tensor. The rest are computed inside their users' loops.
//
// A tile is stored if a user must find it in memory, or if fusing it would repeat real work: it has
// users in several loops, or one that reads each element many times.
#include <algorithm>
#include <ranges>
#include <unordered_set>

#include "compiler/ir/builder.h"
#include "compiler/ir/nesting.h"
#include "compiler/schedule/loops/storage.h"
#include "compiler/schedule/passes.h"

namespace tile {
namespace {

using namespace ir;

// So many simple instructions cost no more than a store and a load.
constexpr int kMostRepeatedWork = 3;
constexpr int kLongestFusedChain = 100;
// A product reads b again for each few rows of its result, and a for each few vectors of a row.
constexpr int64_t kRowsAtOnce = 6;
constexpr int64_t kColumnsAtOnce = 64;

// Where a user must find a tile. Each allows less than the one before.
enum class Need : uint8_t { Anywhere, InMemory, WithoutGaps, Copied };

struct Demand {
  Need need = Need::Anywhere;
  // The op whose coordinates its users read it at. Each element is computed once for each such op.
  const Op* reader = nullptr;
  bool is_repeated = false;
  int chain = 0;  // The most fused ops between it and a loop.

  void add(const Demand& use) {
    need = std::max(need, use.need);
    is_repeated |= use.is_repeated || (reader != nullptr && reader != use.reader);
    reader = use.reader;
    chain = std::max(chain, use.chain);
  }
};

Need need_of_factor(const Op& product, size_t side) {
  const Shape& shape = product.result()->type.shape;
  if (side == 0) return shape[1] > kColumnsAtOnce ? Need::Copied : Need::InMemory;
  return shape[0] > kRowsAtOnce ? Need::Copied : Need::Anywhere;
}

Need need_of(const Op& user, size_t operand) {
  switch (user.kind) {
    case OpKind::Matmul:
      return operand < 2 ? need_of_factor(user, operand) : Need::Anywhere;
    case OpKind::Reshape:
      return keeps_axes(user) ? Need::Anywhere : Need::WithoutGaps;
    case OpKind::Slice:
      return is_inner_part(user) ? Need::Anywhere : Need::InMemory;
    case OpKind::Gather:
    case OpKind::Extract:
      return operand == 0 ? Need::InMemory : Need::Anywhere;
    default:
      return Need::Anywhere;
  }
}

class Fuser {
 public:
  explicit Fuser(Kernel& kernel) : kernel_(kernel), nesting_(kernel.body) {
    walk(kernel.body, [&](const Op& op) { note_work(op); });
  }

  void run() {
    visit(kernel_.body);
    rewrite(kernel_.body, [&](Region& region, Position op) {
      if (op->results.empty() || !stored_.contains(op->result())) return;
      const Builder after = Builder::after(kernel_, region, op);
      const Type type = op->result()->type;
      after.intercept(op->results[0], type,
                      [&](Value* tile) { return after.value(OpKind::Exchange, {tile}, type); });
    });
  }

 private:
  void note_work(const Op& op) {
    if (!is_fused(op)) return;
    constexpr int kMuch = kMostRepeatedWork + 1;
    int work = op.kind == OpKind::Gather ? kMuch : 0;
    if (op.kind == OpKind::Compute) {
      const ScalarOp kind = op.get<ScalarOp>();
      work = kind > ScalarOp::Fma || kind == ScalarOp::Div || kind == ScalarOp::Rem ? kMuch : 1;
    }
    for (const Value* operand : op.operands) work += work_[operand];
    work_[op.result()] = std::min(work, kMuch);
  }

  // Backwards, so that a tile's users come before it.
  void visit(const Region& region) {
    // A branch or a loop passes on a tile in the block's own memory.
    for (const Value* tile : region.yields) demands_[tile].add({Need::Copied});
    for (const Op& op : std::views::reverse(region.ops)) {
      for (const Region& inner : op.regions) visit(inner);
      visit(op);
    }
  }

  void visit(const Op& op) {
    Demand use{.reader = &op};
    if (op.kind == OpKind::Load && op.result()->type.is_tile() && must_copy(op))
      stored_.insert(op.result());
    if (is_fused(op) && must_store(op)) {
      stored_.insert(op.result());
    } else if (is_fused(op)) {
      const Demand& own = demands_[op.result()];
      use = {.reader = op.kind == OpKind::Compute ? own.reader : &op,
             .is_repeated = own.is_repeated,
             .chain = own.chain + 1};
    }
    for (size_t i = 0; i < op.operands.size(); ++i) {
      const Value* tile = op.operands[i];
      if (!tile->type.is_tile()) continue;
      const bool is_position = is_access(op) && i < 3 * AccessOp(op).axes().size();
      demands_[tile].add(
          {need_of(op, i), use.reader,
           use.is_repeated || op.kind == OpKind::Broadcast || is_position || enters_loop(tile, op),
           use.chain});
    }
  }

  bool enters_loop(const Value* tile, const Op& user) const {
    const Op* loop = nesting_.enclosing_loop(user);
    return loop != nullptr && !nesting_.is_defined_in(tile, *loop);
  }

  bool must_copy(const Op& load) {
    // Gathered rows are always copied.
    if (std::ranges::any_of(AccessOp(load).axes(), &AccessAxis::gathered)) return false;
    const Need need = demands_[load.result()].need;
    return !plan_of<AccessPlan>(load).invariant || need == Need::Copied ||
           (need == Need::WithoutGaps && may_have_gaps(load));
  }

  bool must_store(const Op& op) {
    const Demand& demand = demands_[op.result()];
    if (axis_of_old_rows(op) || demand.chain >= kLongestFusedChain) return true;
    // It only reads its operand's memory in another shape.
    if (op.kind == OpKind::Reshape && !keeps_axes(op)) return demand.need == Need::Copied;
    return demand.need != Need::Anywhere ||
           (demand.is_repeated && work_[op.result()] > kMostRepeatedWork &&
            (op.kind == OpKind::Compute || op.kind == OpKind::Gather));
  }

  Kernel& kernel_;
  Nesting nesting_;
  std::unordered_map<const Value*, int> work_;  // For an element, were nothing before it stored.
  std::unordered_map<const Value*, Demand> demands_;
  std::unordered_set<const Value*> stored_;
};

// A factor is converted once, as it is packed.
void convert_factors(Kernel& kernel) {
  rewrite(kernel.body, [&](Region& region, Position op) {
    if (op->kind != OpKind::Matmul) return;
    for (Value*& factor : MatmulOp(*op).factors())
      factor = Builder(kernel, region, op).convert(factor, op->result()->type.element);
  });
}

}  // namespace

void fuse_tiles(ScheduledKernel& kernel, const PassContext& /*context*/) {
  convert_factors(kernel);
  Fuser(kernel).run();
}

}  // namespace tile
