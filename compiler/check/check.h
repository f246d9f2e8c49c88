// The front end: source files in, tile IR out.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "compiler/diagnostics/diagnostic.h"
#include "compiler/ir/ir.h"

namespace tile {

// A parsed file with all that it imports. It owns the sources that spans point into.
class Program;

// On an error these report to `diagnostics`, which keeps the sources it needs alive, and give null.
std::shared_ptr<Program> load_program(const std::string& path,
                                      const std::vector<std::string>& include_folders,
                                      Diagnostics& diagnostics);
std::shared_ptr<Program> load_program_text(const std::string& path, const std::string& text,
                                           const std::vector<std::string>& include_folders,
                                           Diagnostics& diagnostics);

std::string print_ast(const Program& program);
// The text of the file, then of each one that it imports.
std::vector<std::string_view> source_texts(const Program& program);
// Those of the main file, in order, pipelines included.
std::vector<std::string> kernel_names(const Program& program);
std::vector<std::string> pipeline_names(const Program& program);
// Whether another of the main file launches it, or names it with `grad`.
bool serves_another(const Program& program, const std::string& kernel);
// All but those that get a compile-time parameter only from the pipelines that launch them.
std::vector<std::string> standalone_kernel_names(const Program& program,
                                                 const std::map<std::string, std::string>& defines);

// What is known of an argument before its kernel is compiled.
struct ArgumentType {
  ScalarType element = ScalarType::F32;
  // Typed-in and generated values take the type that the kernel wants. Their `element` binds a
  // compile-time parameter only if no other argument does.
  bool flexible = false;
  Shape shape;
};

// A `tune(...)`: a compile-time parameter's default ("BM") or a hint's value ("hint.stages").
struct Tunable {
  std::string name;
  std::vector<std::string> candidates;  // As they are written.
};

// The place of a candidate in each Tunable, by its name. One that is left out takes its first.
// For an `auto` parameter it holds the size itself.
using Choice = std::map<std::string, size_t>;

// Where a kernel's compile-time parameters come from, before their defaults.
struct Bindings {
  // -D NAME=VALUE; VALUE is a Tile expression. It may also fix a run-time size, or be `none` for an
  // optional tensor.
  std::map<std::string, std::string> defines;
  std::map<std::string, ArgumentType> arguments;
  Choice choice;
  bool differentiated = false;  // It is checked for its adjoint: see driver/adjoint.h.
  bool checks_indices = false;  // Of tiles and arrays, for --check.
};

// The names in a kernel's <...>.
std::vector<std::string> compile_time_parameters(const Program& program, const std::string& kernel);

std::vector<std::string> run_time_sizes(const Program& program, const std::string& kernel);
// Those whose default is `auto`, and that no -D overrides.
std::vector<std::string> auto_sizes(const Program& program, const std::string& kernel,
                                    const Bindings& bindings);

// What a caller settles of a kernel, in the same form whether it comes by name or from an argument.
struct FixedValues {
  std::map<std::string, std::string> parameters;  // Compile-time ones, in place of their defaults.
  std::map<std::string, int64_t> sizes;
};

// `integers` are the sizes and scalars that were given by name. A scalar counts as a size if a
// shape or a clause uses it. Nothing is checked.
FixedValues fixed_values(const Program& program, const std::string& kernel,
                         const Bindings& bindings, const std::map<std::string, int64_t>& integers);

// Those that no -D and no argument overrides, in the order of the source.
std::vector<Tunable> tunables(const Program& program, const std::string& kernel,
                              const Bindings& bindings);

// Ignores bindings that the kernel has no use for. Arguments only bind compile-time parameters
// (the first that names one wins): the launch checks and converts them.
std::optional<ir::Kernel> check_kernel(const Program& program, const std::string& kernel,
                                       const Bindings& bindings, Diagnostics& diagnostics);

}  // namespace tile
