// Lowers Gather and Scatter, which both end by reading a staged tile at run-time positions.
//
// Storing each element at its rank would leave a race to decide between duplicates. So a scatter
// first finds, by an atomic maximum, the last position that names each rank, and gathers from
// there.
#include "compiler/ir/scheduled.h"
#include "compiler/lower/ops.h"
#include "compiler/lower/thread_values.h"

namespace tile::lower {
namespace {

class Rows {
 public:
  Rows(Emitter& emitter, const ir::Op& op)
      : emitter_(emitter),
        builder_(emitter.builder()),
        values_(emitter),
        op_(op),
        plan_(std::get<RowPlan>(op.plan->choice)),
        type_(op.result()->type.element),
        staged_(own_part()) {}

  void stage_tile() {
    store_own(plan_.source, type_, staged_, emitter_.items(ir::GatherOp(op_).tile()));
  }

  void synchronize() { emitter_.device().barrier(ir::scratch_of(op_).scope); }

  Items read_at(const Items& positions) {
    llvm::Value* fill = emitter_.scalar(ir::GatherOp(op_).fill());
    Items results;
    for (size_t item = 0; item < positions.size(); ++item) {
      llvm::Value* valid = is_valid(plan_.target, item, positions[item]);
      llvm::Value* pointer = element(plan_.target, item, positions[item], type_, staged_);
      results.push_back(emitter_.load(type_, 1, pointer, valid, fill).front());
    }
    return results;
  }

  // For each item of the result, the last position whose rank it is, or -1.
  Items find_winners(const Items& ranks) {
    llvm::Value* winners = values_.advance(staged_, type_, plan_.elements);
    Items found(plan_.target.own_place.item.size(), nullptr);
    store_own(plan_.target, ScalarType::I32, winners,
              Items(found.size(), llvm::Constant::getAllOnesValue(builder_.getInt32Ty())));
    synchronize();
    bid(ranks, winners);
    synchronize();
    values_.load(plan_.target.loads(4), ScalarType::I32,
                 base_of(plan_.target.own_place, ScalarType::I32, winners), found);
    fill_missing(found, builder_.getInt32Ty());
    return found;
  }

 private:
  llvm::Value* own_part() {
    int64_t parts = plan_.within_warp ? (emitter_.block_threads() - 1) / kWarpSize + 1 : 1;
    ThreadSum offset({{kWarpSize, parts, ir::scratch_of(op_).bytes / parts}});
    return emitter_.scratch_pointer(op_, values_.sum(offset));
  }

  llvm::Value* base_of(const Index& index, ScalarType type, llvm::Value* buffer) {
    return values_.advance(buffer, type, values_.sum(index.thread));
  }

  void store_own(const RowSide& side, ScalarType type, llvm::Value* buffer, const Items& items) {
    values_.store(side.stores(byte_size(type)), type, base_of(side.own_place, type, buffer), items);
  }

  llvm::Value* is_valid(const RowSide& side, size_t item, llvm::Value* position) {
    int64_t length = ir::GatherOp(op_).tile()->type.shape[ir::axis_of(op_)];
    llvm::Value* in_row = builder_.CreateICmpULT(position, builder_.getInt32(length));
    return emitter_.both(values_.guard(guard_for(side.bounds, item)), in_row);
  }

  llvm::Value* element(const RowSide& side, size_t item, llvm::Value* position, ScalarType type,
                       llvm::Value* buffer) {
    llvm::Value* along = builder_.CreateMul(position, builder_.getInt32(plan_.stride));
    llvm::Value* pointer = values_.advance(base_of(side.row_start, type, buffer), type, along);
    return values_.advance(pointer, type, side.row_start.item[item]);
  }

  void bid(const Items& ranks, llvm::Value* winners) {
    Index position = Index::along(*ir::GatherOp(op_).tile()->layout, ir::axis_of(op_));
    llvm::Value* writes = builder_.CreateIsNull(values_.sum(plan_.source.copy));
    for (size_t item = 0; item < ranks.size(); ++item) {
      llvm::Value* pointer = element(plan_.source, item, ranks[item], ScalarType::I32, winners);
      llvm::Value* own =
          builder_.CreateAdd(values_.sum(position.thread), builder_.getInt32(position.item[item]));
      emitter_.when(emitter_.both(writes, is_valid(plan_.source, item, ranks[item])), [&] {
        builder_.CreateAtomicRMW(llvm::AtomicRMWInst::Max, pointer, own, llvm::Align(4),
                                 llvm::AtomicOrdering::Monotonic);
        return Items();
      });
    }
  }

  Emitter& emitter_;
  Builder& builder_;
  ThreadValues values_;
  const ir::Op& op_;
  const RowPlan& plan_;
  ScalarType type_;
  llvm::Value* staged_;
};

}  // namespace

void lower_gather(Emitter& emitter, const ir::Op& op) {
  Rows rows(emitter, op);
  rows.stage_tile();
  rows.synchronize();
  emitter.define(op.result(), rows.read_at(emitter.items(ir::GatherOp(op).indices())));
}

void lower_scatter(Emitter& emitter, const ir::Op& op) {
  Rows rows(emitter, op);
  rows.stage_tile();
  emitter.define(op.result(),
                 rows.read_at(rows.find_winners(emitter.items(ir::GatherOp(op).indices()))));
}

}  // namespace tile::lower
