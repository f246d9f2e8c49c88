#include "compiler/transform/orient_products.h"

#include <algorithm>

#include "compiler/analysis/tile_axes.h"
#include "compiler/ir/builder.h"
#include "compiler/transform/dead_code.h"

namespace tile {
namespace {

using namespace ir;

// Writes the transpose of a matrix without moving its elements, from those of its sources.
class Transposer {
 public:
  explicit Transposer(Kernel& kernel) : kernel_(kernel), nesting_(kernel.body) {}

  bool is_computed_from_product(const Value* tile) {
    if (from_product_.contains(tile)) return from_product_.at(tile);
    const Op* op = tile->definition;
    bool found = is_defined_by(tile, OpKind::Matmul);
    if (op != nullptr && !found && tile->type.is_tile() && passes_through(*op)) {
      for (const Value* source : sources_of(tile)) found |= is_computed_from_product(source);
    }
    return from_product_[tile] = found;
  }

  Value* transposed(Value* tile) {
    if (!tile->type.is_tile()) return tile;
    if (done_.contains(tile)) return done_.at(tile);
    Value* turned = derive(tile);
    // It may become the factor of a product that is transposed in its turn.
    if (!nesting_.contains(turned)) done_[turned] = tile;
    return done_[tile] = turned;
  }

  // A factor that is needed both ways is computed once.
  Value* turned_back(Value* tile, const Op& user) {
    if (!done_.contains(tile) || !is_computed_from_product(tile)) return tile;
    const Cursor place = nesting_.cursor_in(*nesting_.of(user).region, user);
    return Builder(kernel_, *place.region, place.op).permute(done_.at(tile), {1, 0});
  }

 private:
  static bool passes_through(const Op& op) {
    return op.kind == OpKind::Compute || op.kind == OpKind::Broadcast || op.kind == OpKind::Splat ||
           op.kind == OpKind::If;
  }

  static Values sources_of(const Value* tile) {
    const Op& op = *tile->definition;
    if (op.kind != OpKind::If) return op.operands;
    const size_t place = std::ranges::find(op.results, tile) - op.results.begin();
    return {op.regions[0].yields[place], op.regions[1].yields[place]};
  }

  Builder after(const Value* tile) const {
    auto& region = const_cast<Region&>(*nesting_.of(tile).region);
    if (tile->definition == nullptr) return {kernel_, region, region.ops.begin()};
    return Builder::after(kernel_, region, nesting_.cursor_in(region, *tile->definition).op);
  }

  Value* derive(Value* tile) {
    Op* op = tile->definition;
    const Type type{tile->type.element, {tile->type.shape[1], tile->type.shape[0]}};
    if (op == nullptr || tile->layout) return after(tile).permute(tile, {1, 0});
    if (op->kind == OpKind::Permute) return source_of(*op);
    if (op->kind == OpKind::Iota)
      return after(tile).iota(type.shape, 1 - axis_of(*op), type.element);
    if (long_axes(type.shape).size() < 2) return after(tile).reshape(tile, type.shape);
    if (!passes_through(*op) && op->kind != OpKind::Matmul)
      return after(tile).permute(tile, {1, 0});

    Values sources = sources_of(tile);
    for (Value*& source : sources) source = transposed(source);
    if (op->kind == OpKind::If) {
      for (size_t side = 0; side < 2; ++side) op->regions[side].yields.push_back(sources[side]);
      return add_result(kernel_, *op, type);
    }
    if (op->kind == OpKind::Matmul) std::swap(sources[0], sources[1]);
    return after(tile).value(op->kind, sources, type, op->attribute);
  }

  Kernel& kernel_;
  Nesting nesting_;
  ValueMap done_;
  std::unordered_map<const Value*, bool> from_product_;
};

int count_products(const Kernel& kernel) {
  int count = 0;
  walk(kernel.body, [&](const Op& op) { count += op.kind == OpKind::Matmul ? 1 : 0; });
  return count;
}

}  // namespace

void orient_products(Kernel& kernel) {
  Kernel turned = clone(kernel);
  std::vector<Op*> products;
  walk(turned.body, [&](Op& op) {
    if (op.kind == OpKind::Matmul) products.push_back(&op);
  });
  Transposer transposer(turned);
  std::vector<Op*> others;
  for (Op* product : products) {
    Value*& left = MatmulOp(*product).a();
    if (is_defined_by(left, OpKind::Permute) &&
        transposer.is_computed_from_product(source_of(*left->definition)))
      left = transposer.transposed(source_of(*left->definition));
    else
      others.push_back(product);
  }
  for (Op* product : others) {
    Value*& left = MatmulOp(*product).a();
    left = transposer.turned_back(left, *product);
  }
  remove_dead_code(turned);
  // Where more than a factor is needed both ways, moving it is cheaper than a second product.
  if (count_products(turned) <= count_products(kernel)) kernel = std::move(turned);
}

}  // namespace tile
