#include "compiler/lower/loops/lookahead.h"

#include "compiler/layout/rounding.h"
#include "compiler/lower/loops/stored_tile.h"
#include "compiler/schedule/loops/storage.h"

namespace tile::lower {
namespace {

using llvm::Value;

constexpr int64_t kLineBytes = 64;
// A core has only so many misses under way, and more would stall the product.
constexpr int64_t kMostLinesOfStep = 16;

// It starts as 0 in each block.
Value* new_variable(const Builder& builder) {
  llvm::BasicBlock& first = builder.GetInsertBlock()->getParent()->getEntryBlock();
  Builder at_start(&first, first.begin());
  Value* variable = at_start.CreateAlloca(at_start.getInt64Ty());
  at_start.CreateStore(at_start.getInt64(0), variable);
  return variable;
}

}  // namespace

Lookahead::Lookahead(Emitter& emitter, const ir::Op& product, int64_t steps)
    : emitter_(emitter), builder_(emitter.builder()), steps_(steps) {
  for (const ir::Value* factor : ir::MatmulOp(product).factors()) follow(factor);
}

void Lookahead::follow(const ir::Value* tile) {
  const ir::Op* op = tile->definition;
  if (op == nullptr || !seen_.insert(tile).second) return;
  if (op->kind == ir::OpKind::Load && tile->type.rank() == 2 && may_have_gaps(*op)) add(tile);
  if (op->kind != ir::OpKind::Exchange && !is_fused(*op)) return;
  for (const ir::Value* operand : op->operands) follow(operand);
}

void Lookahead::add(const ir::Value* loaded) {
  const Items& place = emitter_.items(loaded);
  const ir::Type& type = loaded->type;
  const int64_t lines_of_row = ceil_div(type.shape[1] * byte_size(type.element), kLineBytes);
  const int64_t lines_of_step = ceil_div(type.shape[0] * lines_of_row, steps_);
  if (place.size() == 1 || lines_of_step > kMostLinesOfStep) return;
  Value* variable = new_variable(builder_);
  Value* address = builder_.CreatePtrToInt(place[0], builder_.getInt64Ty());
  Value* moved = builder_.CreateSub(address, builder_.CreateLoad(address->getType(), variable));
  builder_.CreateStore(address, variable);
  windows_.push_back({builder_.CreatePtrAdd(place[0], moved), place[1], type.shape[0], lines_of_row,
                      lines_of_step});
}

void Lookahead::prefetch(Value* step) const {
  for (const Window& window : windows_) {
    Value* first = builder_.CreateMul(step, builder_.getInt64(window.lines_of_step));
    const auto prefetch_line = [&](Value* line) {
      Value* row = builder_.CreateUDiv(line, builder_.getInt64(window.lines_of_row));
      Value* column = builder_.CreateURem(line, builder_.getInt64(window.lines_of_row));
      Value* offset = builder_.CreateAdd(builder_.CreateMul(row, window.row_stride),
                                         builder_.CreateMul(column, builder_.getInt64(kLineBytes)));
      emit_prefetch(builder_, builder_.CreatePtrAdd(window.start, offset), CacheLevel::Second);
    };
    Value* lines = builder_.getInt64(window.rows * window.lines_of_row);
    emitter_.when(builder_.CreateICmpULT(first, lines), [&] {
      count(builder_, first, builder_.CreateAdd(first, builder_.getInt64(window.lines_of_step)),
            prefetch_line);
      return Items();
    });
  }
}

}  // namespace tile::lower
