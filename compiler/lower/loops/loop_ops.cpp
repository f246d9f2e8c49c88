// Sends each op to its loops, and lowers those that take only a few lines.
#include "compiler/lower/loops/loop_ops.h"

#include <llvm/Support/SaveAndRestore.h>

#include <bit>

#include "compiler/lower/loops/elements.h"
#include "compiler/schedule/loops/storage.h"

namespace tile::lower {
namespace {

using ir::OpKind;
using llvm::Value;

Value* element_number(const Lanes& lane, const Shape& shape) {
  Builder& builder = *lane.builder;
  Value* number = builder.getInt64(0);
  for (const auto [coordinate, extent] : llvm::zip(lane.axes, shape))
    number =
        builder.CreateAdd(builder.CreateMul(number, builder.getInt64(extent)), coordinate.base);
  return builder.CreateTrunc(number, builder.getInt32Ty());
}

// Each step swaps the off-diagonal blocks of one size.
void transpose_square(Builder& builder, Items& rows) {
  const int side = static_cast<int>(rows.size());
  for (int block = side / 2; block > 0; block /= 2) {
    llvm::SmallVector<int, kLanes> upper;
    llvm::SmallVector<int, kLanes> lower;
    for (int lane = 0; lane < side; ++lane) {
      upper.push_back((lane & block) == 0 ? lane : side + lane - block);
      lower.push_back(upper.back() + block);
    }
    for (int row = 0; row < side; ++row) {
      if ((row & block) != 0) continue;
      Value* first = std::exchange(rows[row], nullptr);
      rows[row] = builder.CreateShuffleVector(first, rows[row + block], upper);
      rows[row + block] = builder.CreateShuffleVector(first, rows[row + block], lower);
    }
  }
}

// Reads squares of the tile by its columns, which were the rows of what was permuted.
void copy_transposed(Emitter& emitter, const ir::Value* tile, int column_axis,
                     const StoredTile& to) {
  Builder& builder = emitter.builder();
  const Shape& shape = tile->type.shape;
  const int last = row_axis(shape);
  const int side = emitter.device().vector_registers().bytes / 4;
  const auto copy_square = [&](const Lanes& corner, int64_t rows, int64_t columns) {
    const auto line = [&](int axis, int64_t length, int across, int64_t place) {
      Lanes lanes = corner.along(axis, corner.axes[axis].base, length);
      lanes.width = side;
      Value*& base = lanes.axes[across].base;
      base = builder.CreateAdd(base, builder.getInt64(place));
      return lanes;
    };
    Items lines(side);
    for (int column = 0; column < side; ++column) {
      lines[column] = column < columns
                          ? Elements(emitter, line(column_axis, rows, last, column)).vector_of(tile)
                          : lines[0];
    }
    transpose_square(builder, lines);
    for (int64_t row = 0; row < rows; ++row)
      to.write(line(last, columns, column_axis, row), lines[row]);
  };
  ir::Axes others = all_axes(shape);
  std::erase_if(others, [&](int axis) { return axis == last || axis == column_axis; });
  for_each_box(
      Lanes(builder, shape.size()), shape, others, Shape(shape.size(), 1), [&](const Lanes& plane) {
        for_each_part(builder, shape[last], side, [&](Value* column, int64_t columns) {
          for_each_part(builder, shape[column_axis], side, [&](Value* row, int64_t rows) {
            copy_square(plane.along(column_axis, row, 1).along(last, column, 1), rows, columns);
          });
        });
      });
}

void copy(Emitter& emitter, const ir::Op& op) {
  const ir::Value* tile = ir::source_of(op);
  const StoredTile result = StoredTile::result_of(emitter, op);
  if (const auto axis = tile->definition ? axis_of_old_rows(*tile->definition) : std::nullopt)
    return copy_transposed(emitter, tile, *axis, result);
  for_each_vector(emitter.builder(), tile->type.shape, kLanes, [&](const Lanes& lanes) {
    result.write(lanes, Elements(emitter, lanes).of(tile));
  });
}

std::vector<StoredTile> results_of(Emitter& emitter, const ir::Op& op) {
  std::vector<StoredTile> results;
  results.reserve(op.results.size());
  for (size_t i = 0; i < op.results.size(); ++i)
    results.push_back(StoredTile::result_of(emitter, op, i));
  return results;
}

void map(Emitter& emitter, const ir::Op& op) {
  const Shape& shape = op.operands[0]->type.shape;
  const std::vector<StoredTile> results = results_of(emitter, op);
  const int most = runs_on_vectors(op.regions[0]) ? kLanes : 1;
  for_each_vector(emitter.builder(), shape, most, [&](const Lanes& lanes) {
    const llvm::SaveAndRestore element(emitter.context().element, element_number(lanes, shape));
    const Items values = apply_to_lanes(
        emitter, op.regions[0], Elements(emitter, lanes).vectors_of(op.operands), lanes.width);
    for (const auto [result, value] : llvm::zip(results, values)) result.write(lanes, value);
  });
}

// Of the elements with one rank, the last stays.
void scatter(Emitter& emitter, const ir::Op& op) {
  Builder& builder = emitter.builder();
  const ir::GatherOp scatter(op);
  const Shape& shape = op.result()->type.shape;
  const int axis = ir::axis_of(op);
  const StoredTile result = StoredTile::result_of(emitter, op);
  for_each_vector(builder, shape, kLanes,
                  [&](const Lanes& lanes) { result.write(lanes, emitter.scalar(scatter.fill())); });
  for_each_vector(builder, shape, 1, [&](const Lanes& lane) {
    Elements elements(emitter, lane);
    Value* rank = builder.CreateSExt(elements.of(scatter.indices()), builder.getInt64Ty());
    emitter.when(builder.CreateICmpULT(rank, builder.getInt64(shape[axis])), [&] {
      result.write(lane.along(axis, rank, 1), elements.of(scatter.tile()));
      return Items();
    });
  });
}

void extract(Emitter& emitter, const ir::Op& op) {
  Builder& builder = emitter.builder();
  const ir::Value* tile = ir::source_of(op);
  Lanes lane(builder, tile->type.shape.size());
  for (auto [coordinate, position] : llvm::zip(lane.axes, ir::origin_of(op)))
    coordinate.base = builder.CreateSExt(emitter.scalar(position), builder.getInt64Ty());
  emitter.define(op.result(), {read_or_fill(emitter, tile, lane, all_axes(tile->type.shape),
                                            emitter.constant({tile->type.element, 0}))});
}

}  // namespace

bool is_lowered_to_loops(const Emitter& emitter, const ir::Op& op) {
  if (!emitter.for_cpu() || op.kind == OpKind::If || ir::is_loop(op) || op.kind == OpKind::Print)
    return false;
  const auto lacks_layout = [](const ir::Value* value) {
    return value->type.is_tile() && !value->layout;
  };
  return llvm::any_of(op.operands, lacks_layout) || llvm::any_of(op.results, lacks_layout);
}

void lower_to_loops(Emitter& emitter, const ir::Op& op) {
  if (op.kind == OpKind::Reshape && !keeps_axes(op))
    return emitter.define(op.result(), emitter.items(ir::source_of(op)));
  if (is_fused(op)) return;
  switch (op.kind) {
    case OpKind::Exchange:
      return copy(emitter, op);
    case OpKind::Map:
      return map(emitter, op);
    case OpKind::Scatter:
      return scatter(emitter, op);
    case OpKind::Extract:
      return extract(emitter, op);
    case OpKind::Reduce:
      return reduce_in_loops(emitter, op);
    case OpKind::Scan:
      return scan_in_loops(emitter, op);
    case OpKind::Matmul:
      return multiply_in_loops(emitter, op);
    case OpKind::Load:
      return load_window(emitter, op);
    case OpKind::Store:
      return store_window(emitter, op);
    case OpKind::Atomic:
      return update_window(emitter, op);
    default:
      throw InternalError("an op that sees a block's threads has a tile without a layout");
  }
}

void for_each_element(Emitter& emitter, const ir::Value* tile,
                      const std::function<void(Value* number, Value* element)>& visit) {
  for_each_vector(emitter.builder(), tile->type.shape, 1, [&](const Lanes& lane) {
    visit(element_number(lane, tile->type.shape), Elements(emitter, lane).of(tile));
  });
}

}  // namespace tile::lower
