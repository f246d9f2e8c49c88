#include "compiler/check/written_adjoint.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "compiler/check/auto_sizes.h"
#include "compiler/check/evaluate/types.h"
#include "compiler/check/values/structure.h"
#include "compiler/check/whole_kernel.h"
#include "runtime/launch/arguments.h"

namespace tile::check {
namespace {

// It gets the values of the compile-time parameters that the two have in common.
GivenGenerics common_generics(Evaluator& evaluator, Span name) {
  GivenGenerics given;
  for (const ast::Generic& generic : evaluator.frame().function->generics) {
    const Value value = evaluator.scope().value_of(*evaluator.scope().find(generic.name.text));
    if (!run_time_parts(value).empty()) {
      throw error(
          "bad-adjoint", name,
          "a kernel with a `grad` clause cannot take a lambda that captures run-time values")
          .note("make them parameters of the kernel");
    }
    given.emplace(generic.name.text, value);
  }
  return given;
}

// A generic kernel may be given integers, for which its adjoint has no meaning.
bool has_floats_to_pass(const ir::Kernel& kernel) {
  const auto has_float_but = [&](Permission permission) {
    return std::ranges::any_of(kernel.parameters, [&](const Parameter& parameter) {
      return is_float(parameter.type) && parameter.permission != permission;
    });
  };
  return has_float_but(Permission::Out) && has_float_but(Permission::Read);
}

std::vector<Parameter> parameters_wanted(const ir::Kernel& kernel) {
  std::vector<Parameter> wanted = kernel.parameters;
  for (Parameter& parameter : wanted) parameter.permission = Permission::Read;
  for (const Parameter& parameter : kernel.parameters) {
    if (!is_float(parameter.type)) continue;
    const bool is_seed = parameter.permission == Permission::Out;
    wanted.push_back({"d_" + parameter.name, parameter.type, true,
                      is_seed ? Permission::Read : Permission::Mut, parameter.shape});
  }
  return wanted;
}

std::string declaration_of(const Parameter& parameter) {
  return fmt::format("{}: {}", parameter.name, declared_type(parameter));
}

// Names count too, since two tensors of one type are easily swapped.
void check_parameters(const ir::Kernel& kernel, const ir::Kernel& adjoint,
                      const ast::Function& source, Span clause) {
  const std::vector<Parameter> wanted = parameters_wanted(kernel);
  const auto fits = [&](const Parameter& want, const Parameter& have) {
    const auto primal = std::ranges::find(kernel.parameters,
                                          want.name.substr(std::min<size_t>(2, want.name.size())),
                                          &Parameter::name);
    const bool may_set =
        want.permission == Permission::Mut && primal->permission == Permission::Read;
    return want.name == have.name && want.type == have.type && want.is_tensor == have.is_tensor &&
           want.shape.size() == have.shape.size() &&
           (want.permission == have.permission || (may_set && have.permission == Permission::Out));
  };
  const auto [want, have] = std::ranges::mismatch(wanted, adjoint.parameters, fits);
  if (want == wanted.end() && have == adjoint.parameters.end()) return;
  const Span place = have == adjoint.parameters.end()
                         ? source.name.span
                         : source.parameters[have - adjoint.parameters.begin()].span;
  std::vector<std::string> all;
  std::ranges::transform(wanted, std::back_inserter(all), declaration_of);
  throw error("bad-adjoint", place, "as the adjoint of `{}`, `{}` must take {} {}", kernel.name,
              adjoint.name,
              want == wanted.end() ? "nothing more" : fmt::format("`{}`", declaration_of(*want)),
              have == adjoint.parameters.end() ? "too" : "here")
      .note(clause, "it is named here")
      .note(fmt::format("its parameters are ({}); an input's gradient is `mut` to add to it, or "
                        "`out` to set all of it",
                        fmt::join(all, ", ")));
}

std::shared_ptr<ir::Kernel> check_adjoint(Evaluator& evaluator, const Definition& definition,
                                          Span name, const Program* program,
                                          const Bindings& bindings, bool differentiated,
                                          Diagnostics& diagnostics) {
  const ast::Function& source = *definition.function;
  const Span span = evaluator.at(name);
  const GivenGenerics common = common_generics(evaluator, span);
  const auto is_fixed = [&](std::string_view size) {
    return common.contains(size) || bindings.defines.contains(std::string(size));
  };
  const auto check_once = [&](GivenGenerics given,
                              Diagnostics& found) -> std::optional<ir::Kernel> {
    given.insert(common.begin(), common.end());
    ir::Kernel adjoint{.name = std::string(source.name.text),
                       .span = definition.module->is_library ? span : source.name.span,
                       .is_pipeline = source.kind == ast::Function::Kind::pipeline};
    Emitter out(adjoint, found);
    out.span = span;
    out.differentiated = differentiated;
    out.checks_indices = evaluator.out.checks_indices;
    Frame frame{definition.module, &source, !adjoint.is_pipeline, &evaluator.frame(), span};
    Evaluator inner(out, frame);
    if (!declare_signature(inner, program, bindings, given)) return std::nullopt;
    check_parameters(evaluator.out.kernel, adjoint, source, span);
    inner.run(source.body.statements);
    if (frame.failed || !check_whole_kernel(out)) return std::nullopt;
    return adjoint;
  };
  std::optional<ir::Kernel> adjoint =
      check_with_auto_sizes(definition, is_fixed, false, check_once, diagnostics);
  if (!adjoint) throw AlreadyReported{};
  return std::make_shared<ir::Kernel>(std::move(*adjoint));
}

}  // namespace

bool check_written_adjoint(Evaluator& evaluator, const Program* program, const Bindings& bindings) {
  const std::vector<ast::Clause>& clauses = evaluator.frame().function->clauses;
  const auto clause = std::ranges::find_if(
      clauses, [](const ast::Clause& each) { return each.name.text == "grad"; });
  if (clause == clauses.end()) return true;
  return evaluator.attempt([&] {
    const auto& name = *clause->arguments[0].value->as<ast::Name>();
    const Definition definition = evaluator.find_kernel(name);
    if (!evaluator.out.differentiated || !has_floats_to_pass(evaluator.out.kernel)) return;
    if (std::ranges::any_of(evaluator.frame().function->parameters, is_optional)) {
      throw error("bad-adjoint", name.span,
                  "a kernel with a `grad` clause cannot have optional tensors")
          .note("give it a compile-time flag that says whether to use the tensor");
    }
    const auto check = [&](bool differentiated, Diagnostics& diagnostics) {
      return check_adjoint(evaluator, definition, name.span, program, bindings, differentiated,
                           diagnostics);
    };
    const std::shared_ptr<ir::Kernel> adjoint = check(false, evaluator.out.diagnostics);
    evaluator.out.kernel.adjoint = adjoint;
    // An adjoint may launch the kernel that names it.
    for (const Frame* frame = &evaluator.frame(); frame != nullptr; frame = frame->caller) {
      if (frame->function == definition.function) return;
    }
    Diagnostics unheard;
    try {
      adjoint->adjoint = check(true, unheard);
    } catch (const CompileError&) {     // NOLINT(bugprone-empty-catch)
    } catch (const AlreadyReported&) {  // NOLINT(bugprone-empty-catch)
    } catch (const LimitReached&) {     // NOLINT(bugprone-empty-catch)
    }
  });
}

}  // namespace tile::check
