#include "compiler/check/evaluate/types.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "compiler/check/evaluate/constraints.h"
#include "compiler/check/values/arithmetic.h"
#include "compiler/check/values/conversions.h"
#include "compiler/check/values/expect.h"
#include "compiler/check/values/structure.h"
#include "compiler/check/values/tiles.h"
#include "compiler/check/values/views.h"
#include "compiler/syntax/walk.h"

namespace tile::check {
namespace {

using Kind = ast::Type::Kind;

// An overload that names the type beats a generic one, which beats one that names no type, which
// beats any conversion. Of those, the one to the nearest type wins.
constexpr int kCostOfGeneric = 2;
constexpr int kCostOfNoShape = 1;
constexpr int kCostOfNoType = 4;
constexpr int kCostOfConversion = 100;

int conversion_cost(const Number& number, ScalarType to) {
  const ScalarType from = number.type();
  if (from == to) return 0;
  const int other_kind = is_float(from) != is_float(to)     ? 40
                         : is_signed(from) != is_signed(to) ? 1
                                                            : 0;
  const int growth = byte_size(to) - byte_size(from);
  return kCostOfConversion + other_kind + 2 * (growth < 0 ? 8 - growth : growth);
}

Numbers shape_of(const Emitter& out, const Value& value) {
  if (const auto* view = value.as<View>()) return shape_of(out, *view);
  if (const auto* array = value.as<Array>()) return literals_of(array->shape());
  return out.extents_of(value.as<Number>()->shape());
}

size_t rank_of(const Value& value) {
  if (const auto* view = value.as<View>()) return view->axes.size();
  return value.is<Array>() ? value.as<Array>()->shape().size() : value.as<Number>()->shape().size();
}

std::string_view container_of(const Value& value) {
  if (const auto* view = value.as<View>()) return view->is_window() ? "window" : "tensor";
  return value.is<Array>() ? "array" : is_tile(value) ? "tile" : "";
}

// What a type would call a struct, if it named one.
std::string_view head_of(const ast::Type& type) {
  if (type.kind == Kind::container) return type.container.text;
  return type.element && type.element->as<ast::Name>() ? type.element->span.text() : "";
}

bool is_scalar_type(std::string_view name) {
  const Value* builtin = find_builtin(name);
  return builtin && builtin->is<ScalarType>();
}

bool holds_literals(const Value& value) {
  if (const auto* array = value.as<Array>())
    return array->elements.empty() || array->elements[0].literal();
  return value.is<Number>() && value.as<Number>()->is_untyped();
}

}  // namespace

Definition struct_named_by(const ast::Type& type, const Module& module) {
  const auto found = module.visible.find(head_of(type));
  if (found == module.visible.end() || found->second.overloads.empty()) return {};
  return found->second.overloads[0].function->is_struct ? found->second.overloads[0] : Definition();
}

std::vector<const ast::Expr*> arguments_of(const ast::Type& type) {
  if (type.kind != Kind::container) return {};
  std::vector<const ast::Expr*> arguments{type.element.get()};
  for (const ast::ExprPtr& argument : type.more_arguments) arguments.push_back(argument.get());
  return arguments;
}

Permission permission_of(const ast::Parameter& parameter) {
  using Access = ast::Parameter::Access;
  return parameter.access == Access::read  ? Permission::Read
         : parameter.access == Access::out ? Permission::Out
                                           : Permission::Mut;
}

bool is_optional(const ast::Parameter& parameter) {
  const auto* name = parameter.default_value ? parameter.default_value->as<ast::Name>() : nullptr;
  return name && name->text == "none";
}

void check_container(const ast::Type& type) {
  const std::vector<std::string_view> containers{"tile", "tensor", "window", "array"};
  if (std::ranges::count(containers, type.container.text) == 0) {
    CompileError failure =
        error("unknown-type", type.container.span, "unknown type `{}`", type.container.text);
    throw suggest(failure, type.container.text, containers)
        ? failure
        : failure.note("the types that hold elements are `tensor`, `tile`, `window` and `array`");
  }
  if (!type.more_arguments.empty())
    throw error("unknown-type", type.more_arguments[0]->span, "`{}` takes one element type",
                type.container.text);
  if (type.layout && type.container.text != "tile" && type.container.text != "window") {
    throw error("misplaced-layout", type.layout->span, "only a tile or a window has a layout");
  }
}

void check_struct_arguments(const ast::Type& type, const ast::Function& structure) {
  if (arguments_of(type).size() <= structure.generics.size() && !type.shape) return;
  throw error("unknown-type", type.span, "`{}` takes {} in angle brackets, and no shape",
              structure.name.text, count_of(structure.generics.size(), "argument"));
}

bool is_same_kind(const ast::Type& type, const Value& value) {
  if (const auto* structure = value.as<Struct>(); structure && type.kind != Kind::tuple)
    return structure->name().empty() || structure->name() == head_of(type);
  if (type.kind == Kind::named) return value.is<Number>() && !is_tile(value);
  if (type.kind == Kind::container)
    return container_of(value) == type.container.text &&
           (!type.shape || type.shape->size() == rank_of(value) ||
            (type.has_leading_axes && type.shape->size() - 1 <= rank_of(value)));
  return as_aggregate(value) &&
         std::ranges::equal(type.members, as_aggregate(value)->members, is_same_kind);
}

Inference::Inference(const Evaluator& evaluator, const ast::Function& function)
    : out_(evaluator.out), module_(*evaluator.frame().module) {
  for (const ast::Generic& generic : function.generics) guesses_[generic.name.text];
  for (const ast::Parameter& parameter : function.parameters) {
    if (parameter.type) add_sizes(evaluator, *parameter.type);
  }
  std::erase_if(sizes_, [&](Span size) {
    return std::ranges::any_of(function.parameters, [&](const ast::Parameter& parameter) {
      return parameter.pattern.name() == size.text();
    });
  });
}

void Inference::add_sizes(const Evaluator& evaluator, const ast::Type& type) {
  for (const ast::Type& member : type.members) add_sizes(evaluator, member);
  std::vector<const ast::Expr*> extents;
  if (struct_named_by(type, module_).function) extents = arguments_of(type);
  for (size_t i = 0; type.container.text == "tensor" && type.shape && i < type.shape->size(); ++i)
    extents.push_back((*type.shape)[i].get());
  std::set<const ast::Expr*> callees;
  for (const ast::Expr* extent : extents) {
    ast::walk(*extent, [&](const ast::Expr& expr) {
      if (const auto* call = expr.as<ast::Call>()) callees.insert(call->callee.get());
      const auto* name = expr.as<ast::Name>();
      if (!name || callees.contains(&expr) || evaluator.is_user_constant(name->text) ||
          evaluator.scope().find(name->text) || is_scalar_type(name->text))
        return;
      if (guesses_.try_emplace(name->text).second) sizes_.push_back(name->span);
    });
  }
}

void Inference::learn(const ast::Type& type, const Value& value) {
  if (!is_same_kind(type, value)) return;
  for (size_t i = 0; i < type.members.size(); ++i)
    learn(type.members[i], as_aggregate(value)->members[i]);
  if (type.kind == Kind::tuple) return;
  if (const auto* structure = value.as<Struct>()) return learn_arguments(type, *structure);
  guess(*type.element, *element_type(value),
        holds_literals(value) ? Strength::Literal
        : value.is<View>()    ? Strength::Container
                              : Strength::Scalar);
  if (type.shape) {
    Numbers shape = shape_of(out_, value);
    shape.insert(shape.begin(), Number::integer(1));
    shape.erase(shape.begin(), shape.end() - std::ssize(*type.shape));
    for (size_t axis = type.has_leading_axes ? 1 : 0; axis < shape.size(); ++axis) {
      const auto known = shape[axis].known_integer();
      guess(*(*type.shape)[axis], known ? Number::integer(*known) : shape[axis],
            known ? Strength::Container : Strength::Scalar);
    }
  }
  if (!type.layout || value.is<Array>()) return;
  if (const auto& layout =
          value.is<View>() ? value.as<View>()->layout : value.as<Number>()->layout())
    guess(*type.layout, *layout, Strength::Container);
}

// The struct's own parameters follow from its fields.
void Inference::learn_arguments(const ast::Type& type, const Struct& value) {
  const Definition structure = struct_named_by(type, module_);
  if (!structure.function || structure.function->parameters.size() != value.members.size()) return;
  Inference own(out_, structure);
  for (size_t i = 0; i < value.members.size(); ++i) {
    if (const auto& field = structure.function->parameters[i].type)
      own.learn(*field, value.members[i]);
  }
  const std::vector<const ast::Expr*> arguments = arguments_of(type);
  for (size_t i = 0; i < std::min(arguments.size(), structure.function->generics.size()); ++i) {
    if (const auto& found = own.guesses_.at(structure.function->generics[i].name.text))
      guess(*arguments[i], found->value, found->strength);
  }
}

Inference::Inference(const Emitter& out, Definition structure)
    : out_(out), module_(*structure.module) {
  for (const ast::Generic& generic : structure.function->generics) guesses_[generic.name.text];
}

void Inference::guess(const ast::Expr& expr, const Value& value, Strength strength) {
  const auto found =
      expr.as<ast::Name>() ? guesses_.find(expr.as<ast::Name>()->text) : guesses_.end();
  if (found == guesses_.end()) return;
  std::optional<Guess>& old = found->second;
  bool is_better = !old || strength > old->strength;
  if (old && old->value.is<ScalarType>() && value.is<ScalarType>() && strength == old->strength &&
      strength != Strength::Container) {
    const ScalarType type = *value.as<ScalarType>();
    is_better =
        strength == Strength::Literal ? is_float(type) : widens(*old->value.as<ScalarType>(), type);
  }
  if (is_better) old = Guess{value, strength};
}

const Value* Inference::find(std::string_view name) const {
  const std::optional<Guess>& guess = guesses_.at(name);
  return guess ? &guess->value : nullptr;
}

std::optional<Value> Inference::find(const ast::Generic& generic) const {
  const std::optional<Guess>& guess = guesses_.at(generic.name.text);
  if (!guess) return std::nullopt;
  const auto* type = guess->value.as<ScalarType>();
  const bool is_whole_literal = guess->strength == Strength::Literal && is_integer(*type);
  return is_whole_literal ? type_for_untyped(generic, *type) : guess->value;
}

ScalarType TypeMatcher::element_of(const ast::Type& type) {
  const auto* name = type.element->as<ast::Name>();
  if (type.kind == Kind::named && name && !evaluator_.scope().find(name->text) &&
      (name->text == "tensor" || name->text == "tile" || name->text == "array" ||
       name->text == "window")) {
    throw error("unknown-type", type.span,
                "`{0}` needs an element type and a shape, as in `{0}<f32>[N]`", name->text);
  }
  return expect<ScalarType>(out_, evaluator_.operand(*type.element), "this place",
                            "a type such as `f32`");
}

Value TypeMatcher::conform(const ast::Type& type, const Operand& operand) {
  if (const Definition structure = struct_named_by(type, *evaluator_.frame().module);
      structure.function)
    return conform_struct(type, structure, operand);
  if (type.kind == Kind::container) check_container(type);
  if (operand.as<Struct>() && type.kind != Kind::tuple) throw mismatch(type, operand);
  if (type.has_leading_axes) {
    throw error("bad-leading-axes", evaluator_.at(type.span),
                "only the tensors of a kernel or a pipeline can have `...`")
        .note("inside it they are one axis: write `[M, N]`");
  }
  if (!is_same_kind(type, operand.value)) throw mismatch(type, operand);
  if (type.kind == Kind::container) return conform_container(type, operand);
  if (type.kind == Kind::named)
    return conform_element(type, element_of(type), *operand.as<Number>(), operand.span);
  return each_member(
      operand, [&](const Operand& member, size_t i) { return conform(type.members[i], member); });
}

// It is made again from its fields, which converts and checks them.
Value TypeMatcher::conform_struct(const ast::Type& type, Definition structure,
                                  const Operand& operand) {
  const ast::Function& declared = *structure.function;
  const auto* given = operand.as<Struct>();
  const auto name_of_field = [](const ast::Parameter& field) { return field.pattern.name(); };
  if (!given || (given->type.function && given->type != structure) ||
      !std::ranges::equal(given->fields, declared.parameters, {}, {}, name_of_field))
    throw mismatch(type, operand);
  const std::vector<const ast::Expr*> written = arguments_of(type);
  check_struct_arguments(type, declared);
  if (given->type.function && written.empty()) return operand.value;
  Arguments arguments;
  for (const Value& member : given->members) arguments.push_back({{}, {member, operand.span}});
  for (size_t i = 0; i < written.size(); ++i)
    arguments.push_back({declared.generics[i].name, evaluator_.operand(*written[i])});
  return evaluator_.invoke(
      {Function{.name = declared.name.text, .overloads = {structure}}, operand.span}, arguments);
}

Value TypeMatcher::conform(const ast::Parameter& parameter, const Operand& operand) {
  if (!parameter.type) {
    cost_ += kCostOfNoType;
    return operand.value;
  }
  if (operand.as<None>() && is_optional(parameter)) return operand.value;
  Value value = conform(*parameter.type, operand);
  const Permission wanted = permission_of(parameter);
  const auto* given = value.as<View>();
  if (value.as<Struct>()) return value;
  if (!given && wanted != Permission::Read) {
    throw error("misplaced-permission", evaluator_.at(parameter.span),
                "only a tensor or a window can be `out` or `mut`")
        .note("a function cannot change its caller's variables: return the new value");
  }
  if (!given || (given->is_window() && wanted == Permission::Read)) return value;
  if (wanted != Permission::Out) check_readable(*given, operand.span);
  if (wanted != Permission::Read) check_writable(*given, operand.span);
  View view = *given;
  if (view.permission != wanted) view.declared = parameter.pattern.span;
  view.permission = wanted;
  return view;
}

Number TypeMatcher::conform_element(const ast::Type& type, ScalarType element, const Number& number,
                                    Span span) {
  cost_ += conversion_cost(number, element) +
           (type.element->span.text() == name_of(element) ? 0 : kCostOfGeneric);
  return coerce(out_, number, element, span);
}

Value TypeMatcher::conform_container(const ast::Type& type, const Operand& operand) {
  const ScalarType element = element_of(type);
  check_shape(type, operand, shape_of(out_, operand.value));
  if (const auto* given = operand.as<View>()) {
    if (given->element != element) throw mismatch(type, operand);
    conform_element(type, element, Scalar{element, 0}, operand.span);
    View view = *given;
    if (type.layout) view.layout = layout_of(type, view.lengths());
    return view;
  }
  if (const auto* given = operand.as<Array>()) {
    Array array = *given;
    if (!array.elements.empty()) conform_element(type, element, array.elements[0], operand.span);
    for (Number& number : array.elements) number = coerce(out_, number, element, operand.span);
    return array;
  }
  const Number tile = conform_element(type, element, *operand.as<Number>(), operand.span);
  return type.layout ? exchange(out_, tile, layout_of(type, tile.shape())) : tile;
}

void TypeMatcher::check_shape(const ast::Type& type, const Operand& operand, const Numbers& shape) {
  if (!type.shape) cost_ += kCostOfNoShape;
  for (size_t axis = 0; type.shape && axis < shape.size(); ++axis) {
    const Operand size = evaluator_.operand(*(*type.shape)[axis]);
    const Number wanted = expect_integer(out_, size, "a size");
    if (same_extent(wanted, shape[axis])) continue;
    if (type.container.text != "tensor") {
      known_integer(out_, size, "the size of a tile, window or array");
      known_integer(out_, {shape[axis], operand.span}, "the size of a tile, window or array");
    }
    if (wanted.is_known() && shape[axis].is_known())
      throw mismatch(type, operand)
          .note(fmt::format("axis {} must have the size {}", axis, to_string(wanted)));
    const Number equal = compute(out_, ScalarOp::Eq, {wanted, shape[axis]});
    out_.checkable_later.insert(equal.run_time());
    const Restore span(out_.span, operand.span);
    const Restore effects(out_.effects, out_.effects);
    out_.add(ir::OpKind::Require, {equal}, {},
             fmt::format("this tensor does not have the shape of `{}`", type.span.text()));
  }
}

Layout TypeMatcher::layout_of(const ast::Type& type, const Shape& shape) {
  const Operand layout = evaluator_.operand(*type.layout);
  return fit_layout(out_, expect<Layout>(out_, layout, "`in`", "a layout"), shape, layout.span);
}

CompileError TypeMatcher::mismatch(const ast::Type& type, const Operand& operand) {
  CompileError failure = error("argument-type", operand.span, "expected `{}`, but this is {}",
                               type.span.text(), out_.describe(operand.value));
  if (type.kind == Kind::named && is_tile(operand.value))
    failure.note(
        "`map(f, t)` calls a function on each element; a parameter with no type takes anything");
  if (type.container.text == "tile" && operand.as<View>()) failure.note("`load(...)` reads a tile");
  return failure;
}

}  // namespace tile::check
