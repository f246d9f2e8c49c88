#include "compiler/transform/fuse.h"

#include <algorithm>
#include <unordered_set>
#include <utility>

#include "compiler/ir/builder.h"

namespace tile {
namespace {

using namespace ir;
using enum ScalarOp;

bool has_fma(ScalarType type) { return type == ScalarType::F32 || type == ScalarType::F64; }

// The host repeats what follows from the launch alone, and does not fuse. A sum with a `matmul`
// becomes its accumulator instead.
bool may_fuse(const Op& sum) {
  if (!computes(sum, Add) && !computes(sum, Sub)) return false;
  return has_fma(sum.result()->type.element) && sum.result()->level != Level::Launch &&
         std::ranges::none_of(
             sum.operands, [](const Value* term) { return is_defined_by(term, OpKind::Matmul); });
}

void fold_sums(Region& region, const std::unordered_map<const Value*, int>& uses) {
  std::unordered_map<const Value*, Op*> products;
  ValueMap folded_in_place;
  // Many products run at once, and ptxas would await them before it fills another's accumulator.
  const bool has_many = std::ranges::count(region.ops, OpKind::Matmul, &Op::kind) > 2;
  for (Op& op : region.ops) {
    for (Region& inner : op.regions) fold_sums(inner, uses);
    if (op.kind == OpKind::Matmul && is_zero_tile(MatmulOp(op).accumulator()) &&
        uses.at(op.result()) == 1)
      products[op.result()] = &op;
    if (!computes(op, Add)) continue;
    const size_t side = products.contains(op.operands[1]) ? 1 : 0;
    Value* addend = op.operands[1 - side];
    if (!products.contains(op.operands[side]) || !addend->type.is_tile() || op.result()->layout ||
        (has_many && is_defined_by(addend, OpKind::Broadcast)))
      continue;
    Op& product = *products.at(op.operands[side]);
    // There a product keeps its place, so that it starts early.
    if (has_many && addend->definition == nullptr) {
      MatmulOp(product).accumulator() = addend;
      folded_in_place[op.result()] = product.result();
      continue;
    }
    op.kind = OpKind::Matmul;
    op.operands = {MatmulOp(product).a(), MatmulOp(product).b(), addend};
    op.attribute = product.attribute;
  }
  if (!folded_in_place.empty()) replace_uses(region, folded_in_place);
}

class Fuser {
 public:
  explicit Fuser(Kernel& kernel) : kernel_(kernel), uses_(count_uses(kernel)) {}

  void visit(Region& region) {
    std::unordered_set<const Value*> own;
    for (auto op = region.ops.begin(); op != region.ops.end(); ++op) {
      for (Region& inner : op->regions) visit(inner);
      if (may_fuse(*op) && !fuse(region, op, 0, own)) fuse(region, op, 1, own);
      if (op->kind == OpKind::Reduce) offer_to_sum(*op);
      if (computes(*op, Mul) || computes(*op, Neg)) own.insert(op->result());
    }
  }

 private:
  void offer_to_sum(const Op& sum) {
    const Value* term = sum.operands[0];
    while (is_defined_by(term, OpKind::Reshape) && uses_.at(term) == 1)
      term = term->definition->operands[0];
    const ScalarType type = term->type.element;
    if (!is_computed_by(term, Mul) || uses_.at(term) != 1 || !has_fma(type) ||
        sum.results.size() != 1 || !is_computed_by(sum.regions[0].yields[0], Add))
      return;
    Builder top(kernel_, kernel_.body, kernel_.body.ops.begin());
    term->definition->operands.push_back(top.constant(Scalar::from_double(type, -0.0)));
    term->definition->attribute = Fma;
  }

  // A product from outside a loop, or of scalars that are then added to a tile, would be repeated.
  bool fuse(Region& region, Position sum, int side, const std::unordered_set<const Value*>& own) {
    const auto serves_only_sum = [&](const Value* value, ScalarOp op) {
      return own.contains(value) && is_computed_by(value, op) && uses_.at(value) == 1 &&
             value->type == sum->result()->type && value->level != Level::Launch;
    };
    const Value* product = sum->operands[side];
    const bool is_negated = serves_only_sum(product, Neg);
    if (is_negated) product = product->definition->operands[0];
    if (!serves_only_sum(product, Mul)) return false;

    Builder builder(kernel_, region, sum);
    const auto negate = [&](Value*& value) {
      const Value* before = std::exchange(value, builder(Neg, {value}));
      value->level = before->level;
    };
    Values operands = product->definition->operands;
    operands.push_back(sum->operands[1 - side]);
    const bool subtracts = computes(*sum, Sub);
    if (subtracts && side == 0) negate(operands[2]);
    if (is_negated != (subtracts && side == 1))
      negate(operands[operands[1]->type.is_tile() ? 0 : 1]);
    sum->operands = operands;
    sum->attribute = Fma;
    return true;
  }

  Kernel& kernel_;
  std::unordered_map<const Value*, int> uses_;
};

}  // namespace

void form_fmas(Kernel& kernel) { Fuser(kernel).visit(kernel.body); }

void fold_accumulators(Kernel& kernel) {
  if (contains(kernel.body, OpKind::Matmul)) fold_sums(kernel.body, count_uses(kernel));
}

}  // namespace tile
