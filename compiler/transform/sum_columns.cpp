#include "compiler/transform/sum_columns.h"

#include <algorithm>

#include "compiler/analysis/footprints.h"
#include "compiler/analysis/host_values.h"
#include "compiler/layout/rounding.h"
#include "compiler/transform/dead_code.h"
#include "compiler/transform/regrid.h"
#include "compiler/transform/tile_parts.h"

namespace tile {
namespace {

using namespace ir;
using enum ScalarOp;

constexpr int64_t kColumnsOfBlock = 16;
constexpr int64_t kElementsAtOnce = 4096;
constexpr int64_t kMostRowsAtOnce = 256;

// The load of row `index` that each iteration adds to one of the loop's results.
const Op* row_added_to(const ForOp<Op>& loop, size_t result, const Nesting& body) {
  const Value* next = loop.next()[result];
  if (!is_computed_by(next, Add) || source_of(*next->definition) != loop.carried()[result])
    return nullptr;
  const Op* load = next->definition->operands[1]->definition;
  if (load == nullptr || load->kind != OpKind::Load || load->result()->type != next->type ||
      !next->type.is_tile() || AccessOp(*load).axes().empty())
    return nullptr;
  const AccessOp row(*load);
  const Values address = address_of(*load);
  const bool takes_row = row.position(0) == loop.index() && row.axes()[0].tile_axis < 0 &&
                         row.axes()[0].bounded &&
                         constant_of(row.fill()) == Scalar{next->type.element, 0};
  return takes_row &&
                 std::ranges::count_if(address, [&](Value* v) { return body.contains(v); }) == 1
             ? load
             : nullptr;
}

class ColumnSummer {
 public:
  explicit ColumnSummer(Kernel& kernel) : kernel_(kernel) {}

  // The first row stands for each sum until `add_loops`, since TileParts can cut a load.
  bool remove_loops() {
    for (auto op = kernel_.body.ops.begin(); op != kernel_.body.ops.end();) {
      if (op->regions.empty()) {
        ++op;
        continue;
      }
      if (!runs_to_its_end(*op) || has_effects(*op) || !host_can_compute(ForOp(*op).stop()))
        return false;
      const ForOp loop(*op);
      const Nesting body(loop.body());
      const Builder out(kernel_, kernel_.body, op);
      Values sums;
      for (size_t i = 0; i < op->results.size(); ++i) {
        const Op* load = row_added_to(loop, i, body);
        if (load == nullptr || accesses_to(kernel_, buffer_of(*load)).size() != 1) return false;
        ValueMap first{{loop.index(), loop.start()},
                       {AccessOp(*load).fill(), out.zero({load->result()->type.element})}};
        sums.push_back(out(Add, {loop.initial()[i], out.copy(*load, first).result()}));
        counts_[buffer_of(*load)] = loop.stop();
      }
      op = replace_op(kernel_.body, op, sums);
    }
    return !counts_.empty();
  }

  bool cut_into_columns() {
    std::vector<Position> stores;
    for (auto op = kernel_.body.ops.begin(); op != kernel_.body.ops.end(); ++op) {
      if (!has_effects(*op) || is_declaration(*op)) continue;
      if (op->kind != OpKind::Store || !involves_tiles(*op) ||
          (!stores.empty() && sink_shape(*op) != sink_shape(*stores[0])))
        return false;
      stores.push_back(op);
    }
    if (stores.empty()) return false;
    const Shape shape = sink_shape(*stores[0]);
    const auto axis = static_cast<int>(std::ranges::max_element(shape) - shape.begin());
    if (shape[axis] <= kColumnsOfBlock) return true;
    const auto grid = std::ranges::find(kernel_.body.ops, OpKind::Grid, &Op::kind);
    grid->operands.push_back(
        Builder(kernel_, kernel_.body, grid)
            .integer(kernel_.index_type, ceil_div(shape[axis], kColumnsOfBlock)));
    const Builder out(kernel_, kernel_.body, stores[0]);
    Value* own = out.convert(out.tid(static_cast<int>(grid->operands.size()) - 1), ScalarType::I32);
    using enum TileParts::Overhang;
    TileParts parts(kernel_, out(Mul, {own, out.integer(ScalarType::I32, kColumnsOfBlock)}),
                    kColumnsOfBlock, shape[axis] % kColumnsOfBlock == 0 ? None : End,
                    [](const Op&, bool) { return true; });
    for (const Position store : stores) {
      parts.apply(*store, axis, kernel_.body, store);
      kernel_.body.ops.erase(store);
    }
    remove_dead_code(kernel_);
    return true;
  }

  void add_loops() {
    for (auto next = kernel_.body.ops.begin(); next != kernel_.body.ops.end();) {
      const Position op = next++;
      if (op->kind == OpKind::Load && counts_.contains(buffer_of(*op))) add_loop(op);
    }
  }

 private:
  void add_loop(Position load) {
    Builder out(kernel_, kernel_.body, load);
    Type type = load->result()->type;
    const Shape row = type.shape;
    const int64_t rows =
        std::clamp<int64_t>(kElementsAtOnce / element_count(row), 1, kMostRowsAtOnce);
    type.shape.insert(type.shape.begin(), rows);
    ValueMap copies;
    Value* count = copy_for_host(out, counts_.at(buffer_of(*load)), copies);
    Value* extent =
        out(Min, {AccessOp(*load).extent(0), out(Max, {count, out.number_like(count, 0)})});
    const Values bounds{out.number_like(count, 0), count,
                        out.number_like(count, static_cast<double>(rows))};
    const Op& loop = out.loop(bounds, {out.zero(type)}, [&](const Values& state) {
      Op& several = out.add(OpKind::Load, load->operands, {type}, load->attribute);
      const AccessOp window(several);
      for (AccessAxis& axis : window.axes()) axis.tile_axis += axis.tile_axis >= 0 ? 1 : 0;
      window.axes()[0].tile_axis = 0;
      window.position(0) = state[0];
      window.extent(0) = extent;
      return Values{out(Add, {state[1], several.result()})};
    });
    type.shape[0] = 1;
    replace_op(kernel_.body, load, {out.reshape(out.fit(loop.result(), type.shape), row)});
  }

  Kernel& kernel_;
  std::map<int, const Value*> counts_;  // Of the rows to add, by tape.
};

}  // namespace

void sum_by_columns(Kernel& kernel) {
  if (!has_interchangeable_blocks(kernel) || kernel.threads != 0) return;
  Kernel trial = clone(kernel);
  ColumnSummer summer(trial);
  if (!summer.remove_loops() || !summer.cut_into_columns()) return;
  summer.add_loops();
  kernel = std::move(trial);
}

}  // namespace tile
