#include "tools/compile/tilec.h"

#include <fmt/format.h>

#include <filesystem>
#include <ostream>

#include "compiler/driver/compilation.h"
#include "compiler/driver/ptxas.h"
#include "runtime/support/files.h"
#include "runtime/support/user_error.h"
#include "tools/cli/selection.h"

namespace tile {
namespace {

constexpr std::string_view kStandardOutput = "-";

bool emits_code(Emit emit) { return emit == Emit::Ptx || emit == Emit::Cubin; }

const Arch& arch_of(const CompileOptions& options) {
  return options.arch ? *options.arch : default_arch();
}

// Code goes beside the source, and what people read goes to the terminal.
std::string output_path(const CompileOptions& options) {
  if (options.output) return *options.output;
  if (!emits_code(options.emit)) return std::string(kStandardOutput);
  return std::filesystem::path(*options.file)
      .replace_extension(options.emit == Emit::Ptx ? "ptx" : "cubin");
}

Generated compile_kernels(Compilation& compilation, const CompileOptions& options) {
  std::vector<std::string> names = kernel_names(compilation.program());
  if (names.empty() && options.emit == Emit::None && !options.kernel) return {};
  if (options.kernel || names.empty()) names = {names[choose_kernel(names, options)]};
  check_defines(compilation.program(), names, options.defines);

  std::vector<ir::Kernel> kernels;
  for (const std::string& name : names) {
    kernels.push_back(compilation.check(name, {options.defines, {}}));
  }
  std::vector<KernelRequest> requests;
  for (const ir::Kernel& kernel : kernels) {
    requests.push_back({&kernel, ahead_of_time_variants(kernel)});
  }
  return compilation.generate(requests, {.target = {false, &arch_of(options), options.check},
                                         .keep_ir = options.emit == Emit::Ir,
                                         .keep_llvm = options.emit == Emit::Llvm,
                                         .explain = options.explain,
                                         .emit_code = emits_code(options.emit)});
}

std::string output_of(const Compilation& compilation, const Generated& generated,
                      const CompileOptions& options) {
  switch (options.emit) {
    case Emit::Ptx:
      return ptx_with_manifest(generated);
    case Emit::Ast:
      return print_ast(compilation.program());
    case Emit::Ir:
      return generated.ir;
    case Emit::Llvm:
      return generated.llvm;
    case Emit::Cubin:
      return run_ptxas(generated.ptx, arch_of(options));
    case Emit::None:
      break;
  }
  return "";
}

void compile(const CompileOptions& options, const Console& console) {
  const std::string path = output_path(options);
  if (std::error_code missing; std::filesystem::equivalent(path, *options.file, missing)) {
    throw UserError(fmt::format("the output would replace the source, {}", path));
  }
  Compilation compilation({*options.file, {}, options.include_folders},
                          [&](const Diagnostic& diagnostic) { console.show(diagnostic); });
  const bool parse_only = options.emit == Emit::Ast && !options.explain;
  const Generated generated = parse_only ? Generated() : compile_kernels(compilation, options);
  const std::string output = output_of(compilation, generated, options);
  if (path == kStandardOutput) {
    console.out << output;
  } else {
    write_file(path, output);
  }
  const bool out_is_taken = path == kStandardOutput && !output.empty();
  (out_is_taken ? console.err : console.out) << generated.explanation;
}

}  // namespace

int tilec(const std::vector<std::string>& arguments, Console& console) {
  return report_failures(console, "tilec", [&] {
    const CompileOptions options = parse_compile_options(arguments);
    if (options.reply) {
      console.out << *options.reply;
    } else {
      compile(options, console);
    }
    return kSuccess;
  });
}

}  // namespace tile
