#include "compiler/check/evaluate/arguments.h"

#include <fmt/ranges.h>

#include <algorithm>

namespace tile::check {
namespace {

struct Formal {
  std::string_view name;
  bool is_optional;
  bool by_name_only;
};

class Matcher {
 public:
  Matcher(std::string callee, std::vector<Formal> formals, Span call)
      : callee_(std::move(callee)), formals_(std::move(formals)), call_(call) {}

  Operands match(const Arguments& arguments) const {
    std::vector<const Argument*> given(formals_.size());
    bool after_named = false;
    for (size_t i = 0; i < arguments.size(); ++i) {
      const Argument& argument = arguments[i];
      const bool is_named = !argument.name.text.empty();
      if (after_named && !is_named)
        throw error("positional-after-named", argument.operand.span,
                    "an argument without a name cannot follow a named one");
      after_named = is_named;
      const size_t index = is_named ? by_name(argument.name) : by_position(i, arguments);
      if (given[index])
        throw error("argument-given-twice", argument.name.span, "`{}` is given twice",
                    argument.name.text)
            .note(given[index]->operand.span, "it is first given here");
      given[index] = &argument;
    }
    Operands operands;
    for (size_t i = 0; i < formals_.size(); ++i) {
      if (!given[i] && !formals_[i].is_optional)
        throw error("missing-argument", call_, "{} needs the argument `{}`", callee_,
                    formals_[i].name);
      operands.push_back(given[i] ? given[i]->operand : Operand{Absent{}, call_});
    }
    return operands;
  }

 private:
  size_t by_position(size_t index, const Arguments& arguments) const {
    if (index < formals_.size() && !formals_[index].by_name_only) return index;
    const size_t most = index;
    const size_t offered =
        std::count_if(formals_.begin(), formals_.begin() + most,
                      [](const Formal& formal) { return !is_private(formal.name); });
    CompileError failure =
        error("too-many-arguments", arguments[index].operand.span, "{} takes {}, but this gives {}",
              callee_, count_of(offered, "argument"), arguments.size());
    if (most < formals_.size() && formals_[most].name == "axis")
      failure.note("an axis is given by name: `axis = 0`");
    throw CompileError(failure);
  }

  size_t by_name(const ast::Name& name) const {
    const auto found = std::ranges::find(formals_, name.text, &Formal::name);
    if (found != formals_.end()) return found - formals_.begin();
    CompileError failure =
        error("unknown-parameter", name.span, "{} has no parameter `{}`", callee_, name.text);
    std::vector<std::string_view> names;
    for (const Formal& formal : formals_) names.push_back(formal.name);
    if (name.text == "mask" || name.text == "other") {
      failure.note(
          "accesses need no mask: outside the tensor a load gives 0, or `fill`, and a store is "
          "dropped");
    } else if (name.text == "dim" && std::ranges::count(names, "axis") > 0) {
      failure.note("did you mean `axis`?");
    } else {
      suggest(failure, name.text, names);
    }
    throw CompileError(failure);
  }

  std::string callee_;
  std::vector<Formal> formals_;
  Span call_;
};

std::vector<Formal> formals_of(const Builtin& builtin, size_t argument_count, bool from_library) {
  if (builtin.parameters.ends_with("..."))
    return std::vector(argument_count, Formal{"", true, false});
  std::vector<Formal> formals;
  for (std::string_view rest = builtin.parameters; !rest.empty();) {
    std::string_view name = rest.substr(0, rest.find(','));
    rest.remove_prefix(std::min(rest.size(), name.size() + 2));
    const bool is_optional = name.ends_with('?');
    name.remove_suffix(is_optional ? 1 : 0);
    const bool is_hidden = is_private(name) && !from_library;
    formals.push_back({is_hidden ? "" : name, is_optional, is_hidden});
  }
  return formals;
}

std::string usage_of(const Builtin& builtin) {
  std::vector<std::string> parts;
  for (const Formal& formal : formals_of(builtin, 0, false)) {
    if (!formal.name.empty())
      parts.push_back(fmt::format("{}{}", formal.name, formal.is_optional ? " = ..." : ""));
  }
  return fmt::format("it is called as `{}({})`", builtin.name, fmt::join(parts, ", "));
}

}  // namespace

Operands match_arguments(const Builtin& builtin, const Arguments& arguments, Span call,
                         bool from_library) {
  try {
    return Matcher(fmt::format("`{}`", builtin.name),
                   formals_of(builtin, arguments.size(), from_library), call)
        .match(arguments);
  } catch (CompileError& failure) {
    if (!builtin.parameters.ends_with("...")) failure.note(usage_of(builtin));
    throw;
  }
}

Operands match_arguments(const ast::Function& function, const Arguments& arguments, Span call) {
  std::vector<Formal> formals;
  for (const ast::Parameter& parameter : function.parameters)
    formals.push_back({parameter.pattern.name(), parameter.default_value != nullptr, false});
  for (const ast::Generic& generic : function.generics)
    formals.push_back({generic.name.text, true, true});
  const bool is_lambda = function.kind == ast::Function::Kind::lambda;
  return Matcher(is_lambda ? "the lambda" : fmt::format("`{}`", function.name.text),
                 std::move(formals), call)
      .match(arguments);
}

std::string signature_of(const ast::Function& function) {
  std::vector<std::string> parts;
  const auto add = [&](std::string_view name, const ast::ExprPtr& default_value) {
    if (is_private(name)) return;
    const std::string_view value = default_value ? default_value->span.text() : "";
    parts.push_back(
        fmt::format("{}{}{}", name, value.empty() ? "" : " = ", is_private(value) ? "..." : value));
  };
  for (const ast::Parameter& parameter : function.parameters)
    add(parameter.pattern.name(), parameter.default_value);
  for (const ast::Generic& generic : function.generics) {
    if (generic.default_value) add(generic.name.text, generic.default_value);
  }
  return fmt::format("{}({})", function.name.text, fmt::join(parts, ", "));
}

}  // namespace tile::check
