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
constexpr int64_t kMostLinesOfRows = 256;

// It starts as 0 in each block.
Value* new_variable(const Builder& builder) {
  llvm::BasicBlock& first = builder.GetInsertBlock()->getParent()->getEntryBlock();
  Builder at_start(&first, first.begin());
  Value* variable = at_start.CreateAlloca(at_start.getInt64Ty());
  at_start.CreateStore(at_start.getInt64(0), variable);
  return variable;
}

int64_t lines_of_row(const ir::Type& matrix) {
  return ceil_div(matrix.shape[1] * byte_size(matrix.element), kLineBytes);
}

// The line has a row-major number.
void prefetch_line(Builder& builder, Value* start, Value* row_stride, int64_t lines_of_row,
                   Value* line) {
  Value* row = builder.CreateUDiv(line, builder.getInt64(lines_of_row));
  Value* column = builder.CreateURem(line, builder.getInt64(lines_of_row));
  Value* offset = builder.CreateAdd(builder.CreateMul(row, row_stride),
                                    builder.CreateMul(column, builder.getInt64(kLineBytes)));
  emit_prefetch(builder, builder.CreatePtrAdd(start, offset), CacheLevel::Second);
}

// Whether a position follows from that axis of the grid, by a little arithmetic.
bool follows_grid(const ir::Value* position, int axis, int depth = 4) {
  if (ir::is_defined_by(position, ir::OpKind::Tid))
    return ir::axis_of(*position->definition) == axis;
  return depth > 0 && ir::is_defined_by(position, ir::OpKind::Compute) &&
         llvm::any_of(position->definition->operands, [&](const ir::Value* operand) {
           return follows_grid(operand, axis, depth - 1);
         });
}

// Whether the next block's window lies further down, and no further along.
bool moves_down(const ir::ScheduledKernel& kernel, const ir::Op& load) {
  const ir::AccessOp access(load);
  const int last = static_cast<int>(ir::grid_of(kernel).operands.size()) - 1;
  const int fastest = kernel.fastest_axis >= 0 ? kernel.fastest_axis : last;
  return llvm::all_of(llvm::enumerate(access.axes()), [&](const auto& axis) {
    return follows_grid(access.position(axis.index()), fastest) == (axis.value().tile_axis == 0);
  });
}

}  // namespace

void prefetch_next_rows(Emitter& emitter, const ir::Op& load) {
  Builder& builder = emitter.builder();
  const Items& place = emitter.items(load.result());
  const ir::Type& type = load.result()->type;
  if (type.rank() != 2 || place.size() == 1 || !moves_down(emitter.kernel(), load)) return;
  const int64_t lines = type.shape[0] * lines_of_row(type);
  if (lines > kMostLinesOfRows || ir::contains(emitter.kernel().body, ir::OpKind::Matmul)) return;
  Value* next =
      builder.CreatePtrAdd(place[0], builder.CreateMul(place[1], builder.getInt64(type.shape[0])));
  count(builder, builder.getInt64(0), builder.getInt64(lines),
        [&](Value* line) { prefetch_line(builder, next, place[1], lines_of_row(type), line); });
}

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
  const int64_t lines_of_step = ceil_div(type.shape[0] * lines_of_row(type), steps_);
  if (place.size() == 1 || lines_of_step > kMostLinesOfStep) return;
  Value* variable = new_variable(builder_);
  Value* address = builder_.CreatePtrToInt(place[0], builder_.getInt64Ty());
  Value* moved = builder_.CreateSub(address, builder_.CreateLoad(address->getType(), variable));
  builder_.CreateStore(address, variable);
  windows_.push_back({builder_.CreatePtrAdd(place[0], moved), place[1], type.shape[0],
                      lines_of_row(type), lines_of_step});
}

void Lookahead::prefetch(Value* step) const {
  for (const Window& window : windows_) {
    Value* first = builder_.CreateMul(step, builder_.getInt64(window.lines_of_step));
    const auto prefetch_one = [&](Value* line) {
      prefetch_line(builder_, window.start, window.row_stride, window.lines_of_row, line);
    };
    Value* lines = builder_.getInt64(window.rows * window.lines_of_row);
    emitter_.when(builder_.CreateICmpULT(first, lines), [&] {
      count(builder_, first, builder_.CreateAdd(first, builder_.getInt64(window.lines_of_step)),
            prefetch_one);
      return Items();
    });
  }
}

}  // namespace tile::lower
