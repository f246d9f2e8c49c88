#include "compiler/check/program/struct_parameters.h"

#include <algorithm>

#include "compiler/check/evaluate/types.h"
#include "compiler/check/limits.h"
#include "compiler/check/values/fields.h"
#include "compiler/check/values/structure.h"
#include "compiler/syntax/parse.h"

namespace tile::check {
namespace {

struct Substitution {
  const ast::Expr* value;  // Null for a constant of the struct's file that the kernel hides.
  bool is_default;         // Then it may name the struct's other parameters.
};
using Substitutions = std::map<std::string_view, Substitution>;

constexpr size_t kDeepestStruct = 8;

// A size that a type names twice doubles with each struct or default that hands it on.
void count_term(Program& program, Span span, int depth = 0) {
  if (++program.struct_terms <= kMaxStructTerms && depth <= kMaxDepth) return;
  throw error("bad-kernel-parameter", span,
              "written out, the kernels' structs have more than {} terms, or terms nested more "
              "than {} deep",
              kMaxStructTerms, kMaxDepth);
}

ast::ExprPtr substitute(Program& program, const ast::Expr* expr, const Substitutions& names,
                        int depth = 0) {
  if (expr == nullptr) return nullptr;
  count_term(program, expr->span, depth);
  const auto copy = [&](const ast::ExprPtr& part) {
    return substitute(program, part.get(), names, depth + 1);
  };
  const auto make = [&](ast::Expr::Node node) {
    return std::make_unique<ast::Expr>(expr->span, std::move(node));
  };
  if (const auto* name = expr->as<ast::Name>()) {
    if (!names.contains(name->text)) return make(*name);
    const Substitution& found = names.at(name->text);
    if (found.value == nullptr) {
      throw error("bad-kernel-parameter", expr->span,
                  "a kernel that takes this struct has another `{}`: rename one of the two",
                  name->text);
    }
    Substitutions others = found.is_default ? names : Substitutions();
    others.erase(name->text);
    return substitute(program, found.value, others, depth + 1);
  }
  if (const auto* literal = expr->as<ast::IntegerLiteral>()) return make(*literal);
  if (const auto* binary = expr->as<ast::Binary>())
    return make(ast::Binary{binary->op, copy(binary->left), copy(binary->right)});
  if (const auto* call = expr->as<ast::Call>()) {
    ast::Call result{copy(call->callee), {}};
    for (const ast::Argument& argument : call->arguments)
      result.arguments.push_back({argument.name, copy(argument.value)});
    return make(std::move(result));
  }
  throw error("bad-kernel-parameter", expr->span,
              "in a kernel's struct, a type can have only names, integers, operators and calls");
}

ast::Type substitute(Program& program, const ast::Type& type, const Substitutions& names) {
  ast::Type copy{.kind = type.kind,
                 .span = type.span,
                 .container = type.container,
                 .element = substitute(program, type.element.get(), names),
                 .has_leading_axes = type.has_leading_axes};
  if (type.shape) copy.shape.emplace();
  for (size_t axis = 0; type.shape && axis < type.shape->size(); ++axis)
    copy.shape->push_back(substitute(program, (*type.shape)[axis].get(), names));
  for (const ast::ExprPtr& argument : type.more_arguments)
    copy.more_arguments.push_back(substitute(program, argument.get(), names));
  return copy;
}

class Expander {
 public:
  Expander(Program& program, const Module& home, const ast::Function& kernel)
      : program_(program), home_(home), kernel_(kernel) {}

  void add(ast::Parameter parameter, const Module& module, std::vector<Definition> around) {
    const Definition structure =
        parameter.type ? struct_named_by(*parameter.type, module) : Definition();
    if (structure.function ? around.size() == kDeepestStruct
                           : !around.empty() && ++fields_ > kMaxArguments) {
      throw error("bad-kernel-parameter", parameter.span,
                  "a kernel's structs may be nested {} deep, and have {} fields in all",
                  kDeepestStruct, kMaxArguments);
    }
    if (!structure.function) return parameters.push_back(std::move(parameter));
    if (parameter.default_value)
      throw error("bad-kernel-parameter", parameter.default_value->span,
                  "a struct parameter has no default");
    Substitutions names = substitutions_for(*parameter.type, *structure.function);
    for (const auto& [name, symbol] : structure.module->visible) {
      if (symbol.constant && is_hidden(name, symbol))
        names.emplace(name, Substitution{nullptr, false});
    }
    around.push_back(structure);
    for (const ast::Parameter& field : structure.function->parameters) {
      if (!field.type) {
        throw error("bad-kernel-parameter", parameter.span,
                    "each field of a kernel's struct needs a type")
            .note(field.span, "this one has none");
      }
      count_term(program_, parameter.span);
      const SourceFile& name = program_.field_names.emplace_back(
          fmt::format("{}.{}", parameter.pattern.name(), field.pattern.name()), around);
      const bool is_scalar = field.type->kind == ast::Type::Kind::named &&
                             !struct_named_by(*field.type, *structure.module).function;
      add({.span = parameter.span,
           .pattern = {.span = {&name, 0, static_cast<uint32_t>(name.text.size())}},
           .access = is_scalar ? ast::Parameter::Access::read : parameter.access,
           .type = substitute(program_, *field.type, names)},
          *structure.module, around);
    }
  }

  std::vector<ast::Parameter> parameters;

 private:
  // The fields' types are evaluated among the kernel's names.
  bool is_hidden(std::string_view name, const Symbol& symbol) const {
    const auto is_generic = [&](const ast::Generic& generic) { return generic.name.text == name; };
    const auto seen = home_.visible.find(name);
    return std::ranges::any_of(kernel_.generics, is_generic) ||
           (seen != home_.visible.end() && seen->second.constant != symbol.constant);
  }

  static Substitutions substitutions_for(const ast::Type& type, const ast::Function& structure) {
    check_struct_arguments(type, structure);
    const std::vector<const ast::Expr*> arguments = arguments_of(type);
    Substitutions names;
    for (const ast::Generic& generic : structure.generics) {
      const bool is_default = names.size() >= arguments.size();
      const ast::Expr* value = is_default ? generic.default_value.get() : arguments[names.size()];
      if (value == nullptr) {
        throw error("bad-kernel-parameter", type.span,
                    "this must say what `{0}` is, as in `{1}<{0}>`", generic.name.text,
                    structure.name.text);
      }
      names.emplace(generic.name.text, Substitution{value, is_default});
    }
    return names;
  }

  Program& program_;
  const Module& home_;  // The kernel's file.
  const ast::Function& kernel_;
  int fields_ = 0;
};

using Parameters = std::span<const ast::Parameter>;

// The part of a name such as `now.x` that starts at `from`.
std::string_view word_at(const ast::Parameter& parameter, size_t from) {
  const std::string_view rest = parameter.pattern.name().substr(from);
  return rest.substr(0, rest.find('.'));
}

bool ends_with_word_at(const ast::Parameter& parameter, size_t from) {
  return parameter.pattern.name().find('.', from) == std::string_view::npos;
}

// The first parameter, with those after it that are fields of the same struct.
Parameters first_group(Parameters parameters, size_t from) {
  const auto is_other = [&](const ast::Parameter& parameter) {
    return word_at(parameter, from) != word_at(parameters[0], from);
  };
  return {parameters.begin(), std::ranges::find_if(parameters, is_other)};
}

Value gathered(Parameters group, size_t from, const Scope& scope) {
  if (ends_with_word_at(group[0], from))
    return scope.value_of(*scope.find(group[0].pattern.name()));
  const auto& name = static_cast<const FieldName&>(*group[0].pattern.span.file);
  const Definition type = name.structs[std::ranges::count(name.text.substr(0, from), '.')];
  from += word_at(group[0], from).size() + 1;
  const Span span = group[0].span;
  std::vector<std::string_view> fields;
  std::vector<Value> members;
  while (!group.empty()) {
    const Parameters field = first_group(group, from);
    fields.push_back(word_at(field[0], from));
    members.push_back(gathered(field, from, scope));
    if (members.back().is<Poison>()) return Poison{};
    group = group.subspan(field.size());
  }
  // A struct of numbers keeps its operators. One of tensors has no name, as its elements have none.
  const bool has_numbers = std::ranges::all_of(members, [](const Value& member) {
    return holds_only(member, [](const Number&) { return true; });
  });
  return make_struct(std::move(fields), std::move(members), has_numbers ? type : Definition(),
                     span);
}

}  // namespace

void expand_struct_parameters(Program& program, const Module& module, ast::Function& kernel) {
  Expander expander(program, module, kernel);
  for (ast::Parameter& parameter : kernel.parameters)
    expander.add(std::move(parameter), module, {});
  kernel.parameters = std::move(expander.parameters);
}

void declare_struct_parameters(const ast::Function& kernel, Scope& scope) {
  for (Parameters rest = kernel.parameters; !rest.empty();) {
    const Parameters group = first_group(rest, 0);
    rest = rest.subspan(group.size());
    if (ends_with_word_at(group[0], 0)) continue;
    const Span whole = group[0].span;
    const Span name{whole.file, whole.begin,
                    whole.begin + static_cast<uint32_t>(word_at(group[0], 0).size())};
    scope.declare(name, Scope::Kind::Parameter, gathered(group, 0, scope));
  }
}

Arguments expand_struct_arguments(Emitter& out, const ast::Function& kernel,
                                  const Arguments& arguments) {
  const Parameters parameters = kernel.parameters;
  Arguments expanded;
  for (const Argument& argument : arguments) {
    const bool is_named = !argument.name.text.empty();
    const auto has_name = [&](const ast::Parameter& parameter) {
      return word_at(parameter, 0) == argument.name.text;
    };
    const Parameters rest =
        is_named ? Parameters(std::ranges::find_if(parameters, has_name), parameters.end())
                 : parameters.subspan(std::min(expanded.size(), parameters.size()));
    if (rest.empty() || ends_with_word_at(rest[0], 0)) {
      expanded.push_back(argument);
      continue;
    }
    for (const ast::Parameter& parameter : first_group(rest, 0)) {
      Operand field = argument.operand;
      for (size_t from = 0; !ends_with_word_at(parameter, from);) {
        from += word_at(parameter, from).size() + 1;
        if (!field.as<Struct>()) {
          throw error("argument-type", field.span,
                      "parameter `{}` of `{}` wants a struct, but this is {}",
                      word_at(parameter, 0), kernel.name.text, out.describe(field.value));
        }
        field.value = field_of(out, field, {word_at(parameter, from), field.span});
      }
      expanded.push_back(
          {is_named ? ast::Name{parameter.pattern.name(), argument.name.span} : ast::Name(),
           field});
    }
  }
  return expanded;
}

}  // namespace tile::check
