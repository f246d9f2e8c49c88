#include "compiler/check/evaluate/struct_arithmetic.h"

#include <algorithm>
#include <array>
#include <utility>

#include "compiler/check/evaluate/types.h"
#include "compiler/check/values/structure.h"

namespace tile::check {
namespace {

using enum ScalarOp;

constexpr std::array<std::pair<ScalarOp, std::string_view>, 5> kDefinable = {
    {{Add, "+"}, {Sub, "-"}, {Mul, "*"}, {Div, "/"}, {Rem, "%"}}};

bool has_operator(const Definition& structure, std::string_view spelling) {
  const Module& module = *structure.module;
  if (!module.own.contains(spelling)) return false;
  const auto is_this_struct = [&](const ast::Parameter& parameter) {
    return parameter.type && struct_named_by(*parameter.type, module) == structure;
  };
  return std::ranges::any_of(module.own.at(spelling).overloads, [&](const Definition& overload) {
    return std::ranges::any_of(overload.function->parameters, is_this_struct);
  });
}

// A struct with operators is a kind of number: the `exp` of a Complex is not that of its fields.
bool is_unlike_its_fields(ScalarOp op, const Struct& structure, const Operands& operands) {
  if (!structure.type.function) return false;
  const bool scales = (op == Mul && operands[0].as<Number>()) ||
                      ((op == Mul || op == Div) && operands[1].as<Number>());
  const bool is_linear = op == Add || op == Sub || op == Neg || scales;
  return std::ranges::any_of(kDefinable, [&](const auto& definable) {
    const auto& [meaning, spelling] = definable;
    return is_linear ? meaning == op && !operators_for(spelling, operands).empty()
                     : has_operator(structure.type, spelling);
  });
}

}  // namespace

std::vector<Definition> operators_for(std::string_view spelling, const Operands& operands) {
  std::vector<Definition> found;
  for (const Operand& operand : operands) {
    const Module* module = operand.as<Struct>() ? operand.as<Struct>()->type.module : nullptr;
    if (!module || !module->own.contains(spelling)) continue;
    const auto takes = [&](const ast::Parameter& parameter, const Operand& given) {
      if (!parameter.type) return true;
      const bool wants_struct = struct_named_by(*parameter.type, *module).function != nullptr;
      return wants_struct == given.value.is<Struct>() && is_same_kind(*parameter.type, given.value);
    };
    for (const Definition& candidate : module->own.at(spelling).overloads) {
      if (std::ranges::equal(candidate.function->parameters, operands, takes) &&
          std::ranges::count(found, candidate) == 0)
        found.push_back(candidate);
    }
  }
  return found;
}

Value apply_to_members(Emitter& out, ScalarOp op, const Operands& operands, std::string_view what) {
  const auto first = std::ranges::find_if(operands, as_aggregate, &Operand::value);
  if (first == operands.end()) return apply(out, op, operands, what);
  const Operand* model = &*first;
  for (const Operand& operand : operands) {
    if (operand.as<Struct>() && operand.as<Struct>()->type.function) model = &operand;
    const bool scales = operand.as<Number>() && (op == Mul || op == Div);
    if (scales || have_same_members(operand.value, first->value)) continue;
    CompileError failure = error("struct-mismatch", out.span,
                                 "{} goes field by field, so its operands must be one kind of "
                                 "struct, with the same fields in the same order",
                                 what);
    mark_operands(out, failure, operands);
    throw CompileError(failure);
  }
  if (model->as<Struct>() && is_unlike_its_fields(op, *model->as<Struct>(), operands)) {
    throw error("no-operator", out.span,
                "{} would go field by field, but `{}` has operators of its own", what,
                model->as<Struct>()->name())
        .note("write those operators, as in `reduce(|a, b| a * b, t)`, or name the fields");
  }
  return each_member(*model, [&](const Operand&, size_t member) {
    Operands members = operands;
    for (Operand& operand : members) {
      if (const Aggregate* whole = as_aggregate(operand.value))
        operand.value = Value(whole->members[member]);
    }
    return apply_to_members(out, op, members, what);
  });
}

}  // namespace tile::check
