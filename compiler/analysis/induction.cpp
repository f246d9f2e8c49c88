#include "compiler/analysis/induction.h"

#include <algorithm>

#include "compiler/analysis/affine.h"
#include "compiler/analysis/host_values.h"

namespace tile {

using namespace ir;
using enum ScalarOp;

std::optional<Induction> induction_of(const Nesting& nesting, const Value* argument) {
  const Op* loop = argument->definition == nullptr ? nesting.of(argument).owner : nullptr;
  if (loop == nullptr || loop->kind != OpKind::For) return std::nullopt;
  const ForOp view(*loop);
  if (argument == view.index()) return Induction{loop, view.start(), view.step()};
  const auto slot = std::ranges::find(view.carried(), argument) - view.carried().begin();
  Value* start = view.initial()[slot];
  const Value* next = view.next()[slot];
  if (next == argument) return Induction{loop, start, nullptr};
  const bool subtracts = is_computed_by(next, Sub);
  if (!is_integer(next->type.element) || (!subtracts && !is_computed_by(next, Add)))
    return std::nullopt;
  const Values& terms = next->definition->operands;
  if (terms[0] != argument && (subtracts || terms[1] != argument)) return std::nullopt;
  Value* step = terms[terms[0] == argument ? 1 : 0];
  if (nesting.is_defined_in(step, *loop) && !host_can_compute(step)) return std::nullopt;
  return Induction{loop, start, step, subtracts};
}

std::optional<int64_t> change_per_iteration(const Nesting& nesting, const Value* value,
                                            const Op& loop) {
  if (!nesting.is_defined_in(value, loop)) return 0;
  if (loop.kind == OpKind::For && value == ForOp(loop).index())
    return small_constant(ForOp(loop).step());
  const auto carried = LoopOp(loop).carried();
  const auto found = std::ranges::find(carried, value);
  if (found == carried.end()) return std::nullopt;
  Affine change =
      affine_form(LoopOp(loop).next()[found - carried.begin()], Affine::Wrapping::Possible);
  change.add(value, -1);
  const bool is_small = std::abs(change.constant) <= 1 << 20;
  return change.terms.empty() && is_small ? std::optional(change.constant) : std::nullopt;
}

}  // namespace tile
