// Making structs, and their operators.
#include <algorithm>

#include "compiler/check/evaluate/evaluator.h"
#include "compiler/check/evaluate/struct_arithmetic.h"
#include "compiler/check/values/arithmetic.h"

namespace tile::check {

Value Evaluator::make_struct() {
  std::vector<std::string_view> fields;
  std::vector<Value> members;
  for (const ast::Parameter& field : frame_->function->parameters) {
    fields.push_back(field.pattern.name());
    members.push_back(scope().value_of(*scope().find(field.pattern.name())));
  }
  return check::make_struct(std::move(fields), std::move(members),
                            {frame_->function, frame_->module}, out.span);
}

Value Evaluator::apply_to_structs(ast::Operator op, ScalarOp meaning, const Operands& operands) {
  using enum ScalarOp;
  const std::string_view spelling = ast::spelling(op);
  if (const std::vector<Definition> defined = operators_for(spelling, operands); !defined.empty()) {
    Arguments arguments;
    for (const Operand& operand : operands) arguments.push_back({{}, operand});
    return invoke({Function{.name = spelling, .overloads = defined}, out.span}, arguments);
  }
  const bool scales = (meaning == Mul && operands[0].as<Number>()) ||
                      ((meaning == Mul || meaning == Div) && operands[1].as<Number>());
  const bool adds = (meaning == Add || meaning == Sub) &&
                    std::ranges::all_of(operands, as_aggregate, &Operand::value);
  if (scales || adds || meaning == Neg)
    return apply_to_members(out, meaning, operands, subject(spelling));
  CompileError failure =
      error("no-operator", out.span, "`{}` is not defined for these operands", spelling);
  mark_operands(out, failure, operands);
  throw failure.note(
      "structs add, subtract and scale field by field; the file of one can define more, as in `fn "
      "*(a: Complex, b: Complex)`");
}

}  // namespace tile::check
