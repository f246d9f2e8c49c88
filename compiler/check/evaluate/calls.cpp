#include <algorithm>

#include "compiler/check/evaluate/clauses.h"
#include "compiler/check/evaluate/constraints.h"
#include "compiler/check/evaluate/evaluator.h"
#include "compiler/check/evaluate/types.h"
#include "compiler/check/limits.h"
#include "compiler/check/values/arithmetic.h"
#include "compiler/check/values/conversions.h"

namespace tile::check {
namespace {

constexpr Builtin kConversion{"", "x", nullptr};

// Points at the declaration, or quotes it if it is the library's.
void note_definition(CompileError& failure, Definition definition, const std::string& remark) {
  const ast::Function& function = *definition.function;
  if (definition.module->is_library) {
    failure.note(fmt::format("`{}` {}", signature_of(function), remark));
  } else {
    failure.note(function.name.span, "this " + remark);
  }
}

// What a library function infers, or keeps private, is not for its callers to name.
void check_offered(const ast::Function& function, const Arguments& arguments) {
  for (const Argument& argument : arguments) {
    const std::string_view name = argument.name.text;
    const auto is_inferred = [&](const ast::Generic& generic) {
      return generic.name.text == name && !generic.default_value;
    };
    if (is_private(name) || std::ranges::any_of(function.generics, is_inferred))
      throw error("unknown-parameter", argument.name.span, "`{}` has no parameter `{}`",
                  function.name.text, name);
  }
}

}  // namespace

Value Evaluator::call(const ast::Call& node, size_t names_bound) {
  const auto* name = node.callee->as<ast::Name>();
  const Operand callee =
      name ? Operand{look_up(*name, true), at(name->span)} : operand(*node.callee);
  const auto* function = callee.as<Function>();
  const bool takes_place = function && function->builtin && function->builtin->takes_place;
  Arguments arguments;
  for (const ast::Argument& argument : node.arguments) {
    const bool is_place =
        takes_place &&
        (argument.name.text.empty() ? arguments.empty() : argument.name.text == "place");
    arguments.push_back({{argument.name.text, at(argument.name.span)},
                         is_place ? place(*argument.value) : operand(*argument.value)});
  }
  return invoke(callee, arguments, names_bound);
}

Value Evaluator::invoke(const Operand& callee, const Arguments& arguments, size_t names_bound) {
  if (const auto* type = callee.as<ScalarType>()) return convert(*type, arguments);
  const auto* function = callee.as<Function>();
  if (!function) {
    CompileError failure =
        error("not-callable", callee.span, "{} cannot be called", out.describe(callee.value));
    throw callee.as<View>() || callee.as<Array>() ? failure.note("indices go in square brackets")
                                                  : failure;
  }
  if (!function->builtin) return inline_call(*function, resolve(*function, arguments), arguments);
  const Builtin& builtin = *function->builtin;
  const auto call_back = [this](const Operand& f, Operands operands) {
    Arguments unnamed;
    for (Operand& operand : operands) unnamed.push_back({{}, std::move(operand)});
    const Nested nested(*this, out.span);
    return invoke(f, unnamed);
  };
  Call call{out,
            builtin,
            subject(builtin.name),
            match_arguments(builtin, arguments, out.span, frame_->module->is_library),
            call_back,
            frame_->in_kernel,
            names_bound};
  return builtin.run(call);
}

Value Evaluator::convert(ScalarType type, const Arguments& arguments) {
  Builtin conversion = kConversion;
  conversion.name = name_of(type);
  return elementwise(out, match_arguments(conversion, arguments, out.span, false),
                     subject(conversion.name),
                     [&](Numbers numbers) { return cast(out, numbers[0], type); });
}

// Tries each overload's parameters, and throws away the ops that takes.
Definition Evaluator::resolve(const Function& function, const Arguments& arguments) {
  if (function.overloads.size() == 1) return function.overloads[0];
  CompileError none =
      error("no-overload", out.span, "no overload of `{}` takes these arguments", function.name);
  // Of two that cost the same, the one with more constraints is the more particular.
  std::multimap<std::pair<int, int>, Definition> viable;
  for (const Definition& candidate : function.overloads) {
    Frame frame{candidate.module, candidate.function, false, frame_, out.span};
    ir::Region unused;
    const Restore current(frame_, &frame);
    const Restore region(out.region, &unused);
    const Restore effects(out.effects, out.effects);
    try {
      const int cost =
          bind_parameters(function, match_arguments(*candidate.function, arguments, out.span));
      viable.emplace(std::pair(cost, -count_constraints(*candidate.function)), candidate);
    } catch (const CompileError& failure) {
      out.spend(kStepsToGiveUp);
      note_definition(none, candidate, "does not fit: " + failure.diagnostic.message);
    }
  }
  if (viable.empty()) throw CompileError(none);
  const auto [first, last] = viable.equal_range(viable.begin()->first);
  if (std::next(first) == last) return first->second;
  CompileError tie = error("ambiguous-overload", out.span,
                           "several overloads of `{}` fit equally well", function.name);
  std::for_each(first, last,
                [&](const auto& entry) { note_definition(tie, entry.second, "fits"); });
  throw tie.note("convert an argument to say which is meant");
}

// Declares the current frame's parameters, and gives the cost of converting the arguments.
int Evaluator::bind_parameters(const Function& function, const Operands& operands) {
  const ast::Function& callee = *frame_->function;
  for (const Function::Capture& capture : function.captures)
    scope().declare(capture.name, Scope::Kind::Capture, capture.value);
  Inference inference(*this, callee);
  TypeMatcher matcher(*this);
  for (size_t i = 0; i < callee.parameters.size(); ++i) {
    const auto& type = callee.parameters[i].type;
    if (!type || !operands[i].is_given() || operands[i].as<None>()) continue;
    if (!is_same_kind(*type, operands[i].value) || type->has_leading_axes)
      matcher.conform(*type, operands[i]);
    inference.learn(*type, operands[i].value);
  }
  const auto cannot_infer = [&](std::string_view name) {
    return error("cannot-infer", frame_->call, "the arguments do not tell what `{}` is", name)
        .note(fmt::format("give it by name: `{}(..., {} = ...)`", callee.name.text, name));
  };
  for (size_t i = 0; i < callee.generics.size(); ++i) {
    const ast::Generic& generic = callee.generics[i];
    Operand given = operands[callee.parameters.size() + i];
    if (!given.is_given()) {
      const std::optional<Value> inferred = inference.find(generic);
      if (!inferred && !generic.default_value) throw cannot_infer(generic.name.text);
      given = inferred ? Operand{*inferred, frame_->call} : operand(*generic.default_value);
    }
    check_constraint(out, generic, *frame_->module, given);
    scope().declare(generic.name.span, Scope::Kind::Parameter, given.value);
  }
  for (const Span size : inference.sizes()) {
    const Value* inferred = inference.find(size.text());
    if (!inferred && std::ranges::none_of(callee.parameters, is_optional))
      throw cannot_infer(size.text());
    scope().declare(size, Scope::Kind::Parameter, inferred ? *inferred : Value(out.index(0)));
  }
  for (size_t i = 0; i < callee.parameters.size(); ++i) {
    const ast::Parameter& parameter = callee.parameters[i];
    const Operand given = operands[i].is_given() || !parameter.default_value
                              ? operands[i]
                              : operand(*parameter.default_value);
    // A tensor in a struct keeps its permission.
    const bool is_typed_field = callee.is_struct && parameter.type && !given.as<None>();
    bind(parameter.pattern, Scope::Kind::Parameter,
         {is_typed_field ? matcher.conform(*parameter.type, given)
                         : matcher.conform(parameter, given),
          given.span});
  }
  return matcher.cost();
}

Value Evaluator::inline_call(const Function& function, Definition definition,
                             const Arguments& arguments) {
  const ast::Function& callee = *definition.function;
  check_call_depth(callee);
  check_clauses(callee);
  const bool enters_library = definition.module->is_library && !frame_->module->is_library;
  Frame frame{definition.module, &callee, function.in_kernel, frame_, out.span};
  const Restore current(frame_, &frame);
  try {
    if (enters_library && !callee.is_struct) check_offered(callee, arguments);
    bind_parameters(function, match_arguments(callee, arguments, out.span));
  } catch (CompileError& failure) {
    if (definition.module->is_library) {
      failure.note(fmt::format("it is called as `{}`", signature_of(callee)));
    } else {
      failure.note(callee.name.span, callee.is_struct ? "the struct is declared here"
                                                      : "the function is declared here");
    }
    throw;
  }
  if (callee.is_struct) return make_struct();
  try {
    const std::optional<Rule> rule = find_rule();
    const ast::Clause* assembly = find_clause(callee, "asm");
    const Value result = assembly ? run_beside_assembly(*assembly) : run_body();
    return rule ? attach(*rule, result) : result;
  } catch (CompileError& failure) {
    if (enters_library) failure.note(fmt::format("it is called as `{}`", signature_of(callee)));
    throw;
  }
}

// What a message calls an operation: inside the library, by the function that the user called.
std::string Evaluator::subject(std::string_view name) const {
  for (const Frame* frame = frame_; frame && frame->module->is_library; frame = frame->caller) {
    if (frame->function && frame->function->kind != ast::Function::Kind::lambda)
      name = frame->function->name.text;
  }
  return fmt::format("`{}`", name);
}

Value Evaluator::run_body() {
  run(frame_->function->body.statements);
  if (frame_->failed) throw AlreadyReported{};
  const Flow& flow = scope().state.flow;
  const bool gives_value =
      frame_->function->result || (flow.result && !flow.result->value.is<Nothing>());
  if (!gives_value) return {};
  if (flow.skipping.is_true() && flow.result) return flow.result->value;
  const Span body = frame_->function->body.span;
  CompileError failure = error("missing-return", at({body.file, body.end - 1, body.end}),
                               "the function can reach its end without returning a value");
  throw flow.result ? failure.note(flow.result->span, "it returns one here")
                    : failure.note("a result is given with `return x;`");
}

void Evaluator::check_call_depth(const ast::Function& function) const {
  int depth = 0;
  for (const Frame* frame = frame_; frame; frame = frame->caller) ++depth;
  if (depth <= kMaxCallDepth) return;
  throw LimitReached{error("recursion-too-deep", out.span,
                           "calls of `{}` are nested more than {} deep", function.name.text,
                           kMaxCallDepth)
                         .note("every call is inlined, so a recursion must end on a compile-time "
                               "value; at run time, use a loop")};
}

}  // namespace tile::check
