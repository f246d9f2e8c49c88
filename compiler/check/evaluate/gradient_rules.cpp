// `fn f(...) grad NAME`: a call becomes its result, detached, with a call of NAME beside it.
#include <algorithm>

#include "compiler/check/evaluate/clauses.h"
#include "compiler/check/evaluate/evaluator.h"
#include "compiler/check/values/conversions.h"
#include "compiler/check/values/structure.h"
#include "compiler/check/values/tiles.h"

namespace tile::check {
namespace {

bool holds_floats(const Value& value) {
  if (const Aggregate* aggregate = as_aggregate(value))
    return std::ranges::any_of(aggregate->members, holds_floats);
  const std::optional<ScalarType> type = element_type(value);
  return type && is_float(*type);
}

// A gradient could reach these by a way that the rule does not show.
bool hides_floats(const Value& value) {
  if (const Aggregate* aggregate = as_aggregate(value))
    return std::ranges::any_of(aggregate->members, hides_floats);
  if (const auto* function = value.as<Function>()) {
    return std::ranges::any_of(function->captures, [](const Function::Capture& capture) {
      return hides_floats(capture.value) ||
             (holds_floats(capture.value) && !run_time_parts(capture.value).empty());
    });
  }
  return value.is<View>() && holds_floats(value);
}

// One for each argument; nothing for those that have no gradient.
std::vector<Value> gradients_in(const Emitter& out, const Operand& given,
                                const Arguments& arguments) {
  const auto has_one = [](const Argument& argument) {
    return holds_floats(argument.operand.value);
  };
  const auto count = static_cast<size_t>(std::ranges::count_if(arguments, has_one));
  const auto* tuple = given.as<Tuple>();
  if (tuple && arguments.size() > 1 && tuple->members.size() == arguments.size())
    return tuple->members;
  const std::vector<Value> members = tuple && count > 1 ? tuple->members : std::vector{given.value};
  if (members.size() != count) {
    throw error("bad-gradient-rule", given.span,
                "`{}` must give {}, one for each floating-point argument, but it gives {}",
                given.span.text(), count_of(count, "gradient"), out.describe(given.value));
  }
  std::vector<Value> gradients;
  auto next = members.begin();
  for (const Argument& argument : arguments)
    gradients.push_back(has_one(argument) ? *next++ : Value());
  return gradients;
}

// Yields the gradient of each run-time float in the argument, and gives those floats.
Numbers yield_gradients(Emitter& out, const Value& argument, const Operand& gradient) {
  Numbers inputs;
  bool fits = true;
  const auto pair = [&](const Number& input, const Number& g, Role) {
    if (input.is_known() || !is_float(input.type())) return input;
    // A function that broadcasts an argument may leave it to the compiler to sum its gradient.
    const Shape both = common_shape({input, g}, gradient.span);
    fits &= (both == input.shape() || both == g.shape()) && (g.literal() || is_float(g.type()));
    inputs.push_back(input);
    out.region->yields.push_back(out.materialize(g.literal() ? cast(out, g, input.type()) : g));
    return input;
  };
  if (argument.is<Number>() && gradient.as<Number>()) {
    pair(*argument.as<Number>(), *gradient.as<Number>(), Role::Data);
  } else if (!zip(argument, gradient.value, pair)) {
    fits = false;
  }
  if (fits) return inputs;
  throw error("bad-gradient-rule", gradient.span, "`{}` gives {} as the gradient of {}",
              gradient.span.text(), out.describe(gradient.value), out.describe(argument));
}

}  // namespace

std::optional<Evaluator::Rule> Evaluator::find_rule() {
  const ast::Function& function = *frame_->function;
  const ast::Clause* clause = find_clause(function, "grad");
  if (!clause) return std::nullopt;
  const auto& name = *clause->arguments[0].value->as<ast::Name>();
  Rule rule{{look_up(name, true), at(name.span)}};
  const auto bound = [&](std::string_view own) { return scope().value_of(*scope().find(own)); };
  for (const ast::Parameter& parameter : function.parameters) {
    rule.arguments.push_back({{}, {bound(parameter.pattern.name()), out.span}});
    if (!hides_floats(rule.arguments.back().operand.value)) continue;
    throw error("bad-gradient-rule", out.span,
                "`{}` has a `grad` clause, so it can take floats only as values, but `{}` is {}",
                function.name.text, parameter.pattern.name(),
                out.describe(rule.arguments.back().operand.value))
        .note("pass what is loaded or captured as an argument of its own");
  }
  const auto* callee = rule.function.as<Function>();
  for (const ast::Generic& generic : function.generics) {
    const Value value = bound(generic.name.text);
    if (hides_floats(value) || (holds_floats(value) && !run_time_parts(value).empty())) {
      throw error("bad-gradient-rule", out.span,
                  "`{}` has a `grad` clause, so `{}` must be a compile-time value",
                  function.name.text, generic.name.text);
    }
    const auto declares_it = [&](Definition definition) {
      return std::ranges::any_of(definition.function->generics, [&](const ast::Generic& other) {
        return other.name.text == generic.name.text;
      });
    };
    if (callee && std::ranges::any_of(callee->overloads, declares_it))
      rule.generics.push_back({generic.name, {value, out.span}});
  }
  return rule;
}

Value Evaluator::attach(const Rule& rule, const Value& returned) {
  // Its type must not depend on whether the kernel is differentiated.
  Value result = transform(settle(returned, out.span),
                           [](const Number& number, Role) { return number.without_recipe(); });
  const bool has_inputs = std::ranges::any_of(rule.arguments, [](const Argument& argument) {
    return holds_floats(argument.operand.value) && !run_time_parts(argument.operand.value).empty();
  });
  // The library's functions keep literals exact, as the builtins do.
  if (!has_inputs && frame_->module->is_library) return returned;
  if (hides_floats(result)) {
    throw error("bad-gradient-rule", rule.function.span,
                "a function with a `grad` clause can give floats only as values, but this gives {}",
                out.describe(result));
  }
  if (!out.differentiated || !has_inputs) return result;
  if (!holds_floats(result)) {
    throw error("bad-gradient-rule", rule.function.span,
                "this rule would never run: the function gives {}, which has no gradient",
                out.describe(result))
        .note("convert the result to a float inside the function");
  }

  ir::Region region;
  Numbers operands;
  std::vector<ir::Type> types;
  {
    const Restore into(out.region, &region);
    const Restore first_order(out.differentiated, false);
    const Restore in_rule(out.in_rule, true);
    const Restore effects(out.effects, out.effects);
    const Value seed = transform(result, [&](const Number& number, Role) -> Number {
      if (!is_float(number.type())) return broadcast(out, Scalar{number.type(), 0}, number.shape());
      operands.push_back(number);
      types.push_back({number.type(), number.shape()});
      const ScalarType type = is_float8(number.type()) ? ScalarType::F32 : number.type();
      return region.arguments.emplace_back(out.kernel.new_value({type, number.shape()}));
    });
    Arguments arguments = rule.arguments;
    arguments.push_back({{}, {seed, out.span}});
    arguments.insert(arguments.end(), rule.generics.begin(), rule.generics.end());
    const Nested nested(*this, rule.function.span);
    const std::vector<Value> gradients =
        gradients_in(out, {invoke(rule.function, arguments), rule.function.span}, rule.arguments);
    for (size_t i = 0; i < gradients.size(); ++i) {
      const Value& argument = rule.arguments[i].operand.value;
      if (holds_floats(argument))
        std::ranges::copy(yield_gradients(out, argument, {gradients[i], rule.function.span}),
                          std::back_inserter(operands));
    }
  }
  ir::Op& op = out.add(ir::OpKind::Detach, operands, types);
  op.regions.push_back(std::move(region));
  auto next = op.results.begin();
  return transform(result, [&](const Number& number, Role) -> Number {
    if (!is_float(number.type())) return number;
    (*next)->layout = number.layout();
    return *next++;
  });
}

}  // namespace tile::check
