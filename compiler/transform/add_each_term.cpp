#include "compiler/transform/add_each_term.h"

#include <algorithm>

#include "compiler/analysis/backward_slice.h"
#include "compiler/analysis/footprints.h"
#include "compiler/ir/rewrite.h"
#include "compiler/transform/dead_code.h"

namespace tile {
namespace {

using namespace ir;
using enum ScalarOp;

// The product that each iteration adds to the loop's one result.
Value* term_of(const Op& op, const std::unordered_map<const Value*, int>& uses) {
  if (!runs_to_its_end(op) || op.results.size() != 1) return nullptr;
  const ForOp loop(op);
  if (!is_zero_tile(loop.initial()[0]) || !is_computed_by(loop.next()[0], Add)) return nullptr;
  const Values& sides = loop.next()[0]->definition->operands;
  Value* term = sides[sides[0] == loop.carried()[0] ? 1 : 0];
  const bool sums = std::ranges::count(sides, loop.carried()[0]) == 1 &&
                    uses.at(loop.carried()[0]) == 1 && uses.at(loop.next()[0]) == 1;
  return sums && is_defined_by(term, OpKind::Matmul) &&
                 byte_size(MatmulOp(*term->definition).a()->type.element) == 2
             ? term
             : nullptr;
}

bool only_adds_to(const Op& loop, const std::set<int>& buffers) {
  bool only = has_effects(loop);
  walk(loop.regions[0], [&](const Op& op) {
    if (op.regions.empty() && has_effects(op))
      only &= is_access(op) && buffers.contains(buffer_of(op));
  });
  return only;
}

// The sweep leaves these, and only the sign of a zero tells them from nothing.
void drop_added_zeros(Kernel& kernel) {
  ValueMap same;
  walk(kernel.body, [&](const Op& op) {
    for (size_t side = 0; computes(op, Add) && side < 2; ++side) {
      const Value* zero = op.operands[side];
      if ((is_zero_tile(zero) || constant_of(zero) == Scalar{zero->type.element, 0}) &&
          is_defined_by(op.operands[1 - side], OpKind::For) &&
          op.operands[1 - side]->type == op.result()->type)
        same[op.result()] = op.operands[1 - side];
    }
  });
  replace_uses(kernel.body, same);
  remove_dead_code(kernel);
}

bool move_into_loop(Kernel& kernel, const Op& add, const std::set<int>& others) {
  const auto uses = count_uses(kernel);
  std::vector<const Op*> chain{&add};  // The add, and the scalings on the way to it.
  const Value* sum = AccessOp(add).written();
  while (uses.at(sum) == 1 && is_computed_by(sum, Mul) &&
         is_finite_constant(sum->definition->operands[1])) {
    chain.insert(chain.begin(), sum->definition);
    sum = source_of(*sum->definition);
  }
  const Op* found = sum->definition;
  Value* term = found != nullptr && uses.at(sum) == 1 ? term_of(*found, uses) : nullptr;
  const Nesting nesting(kernel.body);
  if (term == nullptr || !only_adds_to(*found, others) ||
      nesting.of(*found).region != nesting.of(add).region)
    return false;

  BackwardSlice rest(kernel.body);
  for (const Op* link : chain) {
    for (const Value* operand : link == &add ? address_of(add) : Values{link->operands[1]})
      rest.add(operand);
  }
  const auto [region, loop] = nesting.cursor_in(*nesting.of(add).region, *found);
  std::vector<Position> early;
  for (auto op = loop; &*op != &add; ++op) {
    if (!rest.contains(*op)) continue;
    if (is_access(*op) || !op->regions.empty()) return false;
    early.push_back(op);
  }
  for (const Position op : early) region->ops.splice(loop, region->ops, op);
  Region& body = ForOp(*loop).body();
  for (const Op* link : chain)
    body.ops.splice(body.ops.end(), region->ops, nesting.cursor_in(*region, *link).op);
  replace_uses(body, {{sum, term}});
  remove_dead_code(kernel);
  return true;
}

}  // namespace

std::optional<int> add_each_term(Kernel& kernel, const std::set<int>& others,
                                 const std::set<int>& candidates) {
  drop_added_zeros(kernel);
  for (const int buffer : candidates) {
    const Accesses adds = accesses_to(kernel, buffer);
    if (adds.size() == 1 && move_into_loop(kernel, *adds[0], others)) return buffer;
  }
  return std::nullopt;
}

}  // namespace tile
