#include "compiler/check/check.h"

#include <algorithm>

#include "compiler/check/auto_sizes.h"
#include "compiler/check/evaluate/types.h"
#include "compiler/check/program/program.h"
#include "compiler/check/signature.h"
#include "compiler/check/tuning.h"
#include "compiler/check/whole_kernel.h"
#include "compiler/syntax/print_ast.h"
#include "compiler/syntax/walk.h"

namespace tile {
namespace {

std::set<std::string_view> launched_names(const Program& program) {
  std::set<std::string_view> launched;
  for (const ast::Function& function : program.main().tree.functions) {
    for (const ast::Stmt& outermost : function.body.statements) {
      ast::walk_statements(outermost, [&](const ast::Stmt& statement) {
        const auto* launch = statement.as<ast::Launch>();
        if (launch && launch->callee.text != function.name.text)
          launched.insert(launch->callee.text);
      });
    }
  }
  return launched;
}

}  // namespace

std::shared_ptr<Program> load_program(const std::string& path,
                                      const std::vector<std::string>& include_folders,
                                      Diagnostics& diagnostics) {
  try {
    return load_program_text(path, check::read_source(path, {}), include_folders, diagnostics);
  } catch (const CompileError& failure) {
    diagnostics.report(failure.diagnostic);
    return nullptr;
  }
}

std::shared_ptr<Program> load_program_text(const std::string& path, const std::string& text,
                                           const std::vector<std::string>& include_folders,
                                           Diagnostics& diagnostics) {
  return check::load(check::SourceKind::File, path, text, include_folders, diagnostics);
}

std::string print_ast(const Program& program) { return print_ast(program.main().tree); }

std::vector<std::string_view> source_texts(const Program& program) {
  std::vector<std::string_view> texts;
  for (const check::Module& module : program.modules) texts.push_back(module.text);
  return texts;
}

std::vector<std::string> kernel_names(const Program& program) {
  std::vector<std::string> names;
  for (const ast::Function& function : program.main().tree.functions) {
    if (function.kind != ast::Function::Kind::fn) names.emplace_back(function.name.text);
  }
  return names;
}

std::vector<std::string> pipeline_names(const Program& program) {
  std::vector<std::string> names = kernel_names(program);
  std::erase_if(names, [&](const std::string& name) {
    return find_kernel(program, name).kind != ast::Function::Kind::pipeline;
  });
  return names;
}

bool serves_another(const Program& program, const std::string& kernel) {
  const auto names_it = [&](const ast::Clause& clause) {
    return clause.name.text == "grad" && clause.arguments[0].value->span.text() == kernel;
  };
  return launched_names(program).contains(kernel) ||
         std::ranges::any_of(program.main().tree.functions, [&](const ast::Function& function) {
           return function.kind != ast::Function::Kind::fn &&
                  std::ranges::any_of(function.clauses, names_it);
         });
}

std::vector<std::string> standalone_kernel_names(
    const Program& program, const std::map<std::string, std::string>& defines) {
  const auto is_unbound = [&](const ast::Generic& generic) {
    return !generic.default_value && !defines.contains(std::string(generic.name.text));
  };
  std::vector<std::string> names = kernel_names(program);
  std::erase_if(names, [&](const std::string& name) {
    return serves_another(program, name) &&
           std::ranges::any_of(find_kernel(program, name).generics, is_unbound);
  });
  return names.empty() ? kernel_names(program) : names;
}

std::vector<std::string> compile_time_parameters(const Program& program,
                                                 const std::string& kernel) {
  std::vector<std::string> names;
  for (const ast::Generic& generic : find_kernel(program, kernel).generics)
    names.emplace_back(generic.name.text);
  return names;
}

std::vector<std::string> run_time_sizes(const Program& program, const std::string& kernel) {
  ir::Kernel unused;
  Diagnostics none;
  check::Emitter out(unused, none);
  check::Frame frame{.module = &program.main(), .function = &find_kernel(program, kernel)};
  const check::Inference names(check::Evaluator(out, frame), *frame.function);
  std::vector<std::string> sizes;
  for (const Span size : names.sizes()) sizes.emplace_back(size.text());
  return sizes;
}

std::vector<std::string> auto_sizes(const Program& program, const std::string& kernel,
                                    const Bindings& bindings) {
  std::vector<std::string> names;
  const ast::Function& source = find_kernel(program, kernel);
  for (const ast::Generic& generic : source.generics) {
    const std::string name(generic.name.text);
    if (source.kind == ast::Function::Kind::kernel && check::is_auto(generic, program.main()) &&
        !bindings.defines.contains(name))
      names.push_back(name);
  }
  return names;
}

FixedValues fixed_values(const Program& program, const std::string& kernel,
                         const Bindings& bindings, const std::map<std::string, int64_t>& integers) {
  return check::fixed_values(find_kernel(program, kernel), bindings, integers);
}

std::vector<Tunable> tunables(const Program& program, const std::string& kernel,
                              const Bindings& bindings) {
  std::vector<Tunable> found;
  const auto consider = [&](std::string name, const ast::ExprPtr& value) {
    const ast::Call* tune = value ? check::as_tune(*value, program.main()) : nullptr;
    if (!tune || tune->arguments.empty()) return;
    Tunable& tunable = found.emplace_back(Tunable{std::move(name), {}});
    for (const ast::Argument& candidate : tune->arguments)
      tunable.candidates.emplace_back(candidate.value->span.text());
  };
  const ast::Function& source = find_kernel(program, kernel);
  const FixedValues fixed = check::fixed_values(source, bindings, {});
  for (const ast::Generic& generic : source.generics) {
    if (!fixed.parameters.contains(std::string(generic.name.text)))
      consider(std::string(generic.name.text), generic.default_value);
  }
  for (const ast::Clause& clause : source.clauses) {
    if (clause.name.text != "hint") continue;
    for (const ast::Argument& hint : clause.arguments)
      consider(check::tunable_name_of_hint(hint.name.text), hint.value);
  }
  return found;
}

std::optional<ir::Kernel> check_kernel(const Program& program, const std::string& kernel,
                                       const Bindings& bindings, Diagnostics& diagnostics) {
  const ast::Function& source = find_kernel(program, kernel);
  diagnostics.keep(program.shared_from_this());
  const auto check_once = [&](const check::GivenGenerics& given,
                              Diagnostics& reports) -> std::optional<ir::Kernel> {
    ir::Kernel result{.name = kernel,
                      .span = source.name.span,
                      .is_pipeline = source.kind == ast::Function::Kind::pipeline};
    check::Emitter out(result, reports);
    out.differentiated = bindings.differentiated;
    out.checks_indices = bindings.checks_indices;
    out.known_sizes = check::fixed_values(source, bindings, {}).sizes;
    check::Frame frame{
        .module = &program.main(), .function = &source, .in_kernel = !result.is_pipeline};
    check::Evaluator evaluator(out, frame);
    const bool succeeded = evaluator.run_to_limit([&] {
      if (check::declare_signature(evaluator, &program, bindings, given))
        evaluator.run(source.body.statements);
    });
    if (!succeeded || !check::check_whole_kernel(out)) return std::nullopt;
    return result;
  };
  const auto is_fixed = [&](std::string_view name) {
    return bindings.defines.contains(std::string(name)) ||
           bindings.choice.contains(std::string(name));
  };
  return check::check_with_auto_sizes({&source, &program.main()}, is_fixed,
                                      !bindings.differentiated, check_once, diagnostics);
}

}  // namespace tile
