// The rows of a dense [N, 3] are too short and too odd for wide accesses, but a window of them is
// one run of memory.
//
//   %v: f32[64, 3] = load x[%i +: 64 of %n by 12, 0 +: 3 of 3 by 4]
//
// becomes a load of f32[192] and a reshape. Elementwise math on such tiles stays flat.
#include <algorithm>
#include <bit>
#include <ranges>
#include <unordered_set>

#include "compiler/ir/builder.h"
#include "compiler/schedule/passes.h"

namespace tile {
namespace {

using namespace ir;
using enum ScalarOp;

// The axes of an access that make up a run, the outermost first. Only that one may be a part of the
// tensor's axis.
std::vector<size_t> run_of(const Op& op) {
  const AccessOp access(op);
  const Type& type = access.value()->type;
  std::vector<size_t> axes;
  int64_t bytes = byte_size(type.element);
  for (int tile_axis = type.rank() - 1; tile_axis >= 0; --tile_axis) {
    const size_t axis =
        std::ranges::find(access.axes(), tile_axis, &AccessAxis::tile_axis) - access.axes().begin();
    if (constant_int(access.stride(axis)) != bytes) break;
    axes.insert(axes.begin(), axis);
    bytes *= type.shape[tile_axis];
    if (bytes > kLongestShortStride || constant_int(access.position(axis)) != 0 ||
        constant_int(access.extent(axis)) != type.shape[tile_axis])
      break;
  }
  return axes;
}

bool is_worth_flattening(const Op& op, const std::vector<size_t>& run) {
  if (run.size() < 2) return false;
  const AccessOp access(op);
  const auto row_bytes = static_cast<uint64_t>(*constant_int(access.stride(run[0])));
  return !std::has_single_bit(row_bytes) && access.length(run[0]) >= kWarpSize;
}

// The run is counted from the window's first row that is not negative, so that nothing overflows.
Shape flatten_access(const Builder& out, Op& op, const std::vector<size_t>& run) {
  const AccessOp access(op);
  Shape shape = access.value()->type.shape;
  const int64_t rows = access.length(run[0]);
  const int64_t row_length = element_count(Shape(shape.end() - std::ssize(run) + 1, shape.end()));
  shape.resize(shape.size() - run.size());
  shape.push_back(rows * row_length);

  const auto number = [&](int64_t value) { return out.integer(out.kernel().index_type, value); };
  Value* origin = out(Max, {access.position(run[0]), number(-rows)});
  Value* start = out(Max, {origin, number(0)});
  Value* left = out(Max, {out(Sub, {access.extent(run[0]), start}), number(0)});
  Values operands{start,
                  number(0),
                  access.stride(run[0]),
                  out(Mul, {out(Sub, {origin, start}), number(row_length)}),
                  out(Mul, {out(Min, {left, number(rows)}), number(row_length)}),
                  access.stride(run.back())};
  std::vector<AccessAxis> axes{{.bounded = false}, {static_cast<int>(shape.size()) - 1}};
  for (size_t axis = 0; axis < access.axes().size(); ++axis) {
    if (std::ranges::count(run, axis) > 0) continue;
    axes.push_back(access.axes()[axis]);
    operands = joined(operands, {access.position(axis), access.extent(axis), access.stride(axis)});
  }
  operands.push_back(op.operands.back());
  op.operands = operands;
  access.axes() = axes;
  return shape;
}

// The tiles that are stored or taken apart, perhaps after elementwise math. One that is only summed
// down its columns does as well with a thread for each column, and then needs no exchange.
std::unordered_set<const Value*> tiles_used_by_rows(const Kernel& kernel) {
  std::vector<const Op*> ops;
  walk(kernel.body, [&](const Op& op) { ops.push_back(&op); });
  std::unordered_set<const Value*> used;
  for (const Op* op : std::views::reverse(ops)) {
    const bool sums_columns = op->kind == OpKind::Reduce &&
                              op->get<Reduction>().axes.back() + 1 < source_of(*op)->type.rank();
    if (op->kind == OpKind::Compute ? used.contains(op->result()) : !sums_columns)
      used.insert(op->operands.begin(), op->operands.end());
  }
  return used;
}

class Flattener {
 public:
  explicit Flattener(Kernel& kernel) : kernel_(kernel), used_by_rows_(tiles_used_by_rows(kernel)) {}

  void visit(Region& region, Position op) {
    if (op->kind == OpKind::Compute) return keep_flat(region, op);
    if ((op->kind != OpKind::Load && op->kind != OpKind::Store) || AccessOp(*op).value()->layout ||
        kernel_.buffers[buffer_of(*op)].is_shared() ||
        std::ranges::any_of(op->get<Access>().axes, &AccessAxis::gathered))
      return;
    const std::vector<size_t> run = run_of(*op);
    if (!is_worth_flattening(*op, run) || !used_by_rows_.contains(AccessOp(*op).value())) return;
    const Builder out(kernel_, region, op);
    const Shape shape = flatten_access(out, *op, run);
    if (op->kind == OpKind::Load) return give_flat_result(region, op, shape);
    Value*& written = AccessOp(*op).written();
    written =
        is_flat(written, shape) ? flat_form(out, written, shape) : out.reshape(written, shape);
  }

 private:
  bool is_flat(const Value* tile, const Shape& shape) const {
    return !tile->type.is_tile() || (is_defined_by(tile, OpKind::Splat) && !tile->layout) ||
           (unflattened_.contains(tile) && source_of(*tile->definition)->type.shape == shape);
  }

  static Value* flat_form(const Builder& out, Value* tile, const Shape& shape) {
    if (!tile->type.is_tile()) return tile;
    Value* source = source_of(*tile->definition);
    return source->type.is_tile() ? source
                                  : out.value(OpKind::Splat, {source}, {tile->type.element, shape});
  }

  void keep_flat(Region& region, Position op) {
    const auto loaded = std::ranges::find_if(
        op->operands, [&](const Value* operand) { return unflattened_.contains(operand); });
    if (loaded == op->operands.end() || op->result()->layout) return;
    const Shape shape = source_of(*(*loaded)->definition)->type.shape;
    if (!std::ranges::all_of(op->operands, [&](const Value* each) { return is_flat(each, shape); }))
      return;
    for (Value*& operand : op->operands) operand = flat_form({kernel_, region, op}, operand, shape);
    give_flat_result(region, op, shape);
  }

  void give_flat_result(Region& region, Position op, const Shape& shape) {
    const Value* whole = op->result();
    const Type type = whole->type;
    const Builder after = Builder::after(kernel_, region, op);
    after.intercept(op->results[0], {type.element, shape},
                    [&](Value* flat) { return after.reshape(flat, type.shape); });
    unflattened_.insert(whole);
  }

  Kernel& kernel_;
  std::unordered_set<const Value*> used_by_rows_;
  std::unordered_set<const Value*> unflattened_;  // Each is a reshape of a flat tile.
};

}  // namespace

// A product's operands are staged by their rows, and --check reports positions as they are written.
void flatten_dense_windows(ScheduledKernel& kernel, const PassContext& context) {
  if (context.target.check || contains(kernel.body, OpKind::Mma)) return;
  Flattener flattener(kernel);
  rewrite(kernel.body, [&](Region& region, Position op) { flattener.visit(region, op); });
}

}  // namespace tile
