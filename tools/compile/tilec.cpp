#include "tools/compile/tilec.h"

#include <filesystem>
#include <ostream>

#include "compiler/check/unknown_names.h"
#include "compiler/driver/c_header.h"
#include "compiler/driver/compilation.h"
#include "compiler/driver/object_file.h"
#include "compiler/driver/ptxas.h"
#include "runtime/support/paths.h"
#include "tools/cli/selection.h"
#include "tools/compile/combinations.h"
#include "tools/compile/derivatives.h"
#include "tools/compile/format_files.h"
#include "tools/compile/outputs.h"
#include "tools/editor/server.h"
#include "tools/reference/reference.h"

namespace tile {
namespace {

constexpr std::string_view kStandardOutput = "-";

bool emits_code(Emit emit) {
  return emit == Emit::Ptx || emit == Emit::Cubin || emit == Emit::Object;
}

const Arch& arch_of(const CompileOptions& options) {
  return options.arch ? *options.arch : default_arch();
}

// Code goes beside the source, and what people read goes to the terminal.
std::string output_path(const CompileOptions& options) {
  if (options.output) return *options.output;
  if (!emits_code(options.emit)) return std::string(kStandardOutput);
  if (is_stream(*options.file)) {
    if (options.emit == Emit::Ptx) return std::string(kStandardOutput);
    throw UsageError("a source from a pipe gives the output no name: give one with -o");
  }
  const char* extension = options.emit == Emit::Ptx     ? "ptx"
                          : options.emit == Emit::Cubin ? "cubin"
                                                        : "o";
  return std::filesystem::path(*options.file).replace_extension(extension);
}

struct Compiled {
  Generated generated;
  ObjectFile object;
};

Compiled compile_kernels(Compilation& compilation, const CompileOptions& options) {
  std::vector<std::string> names = kernel_names(compilation.program());
  if (names.empty() && options.emit == Emit::None && !options.kernel) return {};
  if (options.kernel || names.empty()) {
    names = {names[choose_kernel(names, {}, options)]};
  } else {
    names = standalone_kernel_names(compilation.program(), options.defines);
  }
  check_defines(compilation.program(), names, options.defines);

  const Bindings bindings{.defines = options.defines, .checks_indices = options.check};
  std::vector<ir::Kernel> kernels;
  for (const std::string& name : names) {
    for (const Bindings& each : each_combination(compilation.program(), name, bindings))
      kernels.push_back(compilation.check(name, each));
  }
  const std::string saved = add_derivatives(compilation, options, bindings, kernels);
  const Target target{.arch = &arch_of(options), .check = options.check, .for_lists = options.each};
  std::vector<KernelRequest> requests;
  for (const ir::Kernel& kernel : kernels) {
    requests.push_back({&kernel, ahead_of_time_forms(kernel, target)});
  }
  const bool counts_registers = options.explain && !kernels.empty() && has_ptxas();
  Compiled compiled{
      compilation.generate(requests, {.target = target,
                                      .keep_ir = options.emit == Emit::Ir,
                                      .keep_llvm = options.emit == Emit::Llvm,
                                      .explain = options.explain,
                                      .emit_code = emits_code(options.emit) || counts_registers,
                                      .for_any_context = emits_code(options.emit)})};
  compilation.run_stage([&](Diagnostics&) {
    check_assembly(kernels, compiled.generated.ptx, arch_of(options));
    return true;
  });
  if (options.explain) compiled.generated.explanation += saved;
  if (counts_registers)
    compiled.generated.explanation += describe_registers(compiled.generated.ptx, arch_of(options));
  if (options.emit == Emit::Object) {
    const std::string name = std::filesystem::path(output_path(options)).stem();
    compiled.object =
        make_object_file(compilation, requests, compiled.generated, name, options.check);
  }
  return compiled;
}

std::string output_of(const Compilation& compilation, const Compiled& compiled,
                      const CompileOptions& options) {
  const Generated& generated = compiled.generated;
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
      return assemble_cubin(generated.ptx, arch_of(options));
    case Emit::Object:
      return compiled.object.object;
    case Emit::None:
      break;
  }
  return "";
}

void compile(const CompileOptions& options, const Console& console) {
  const std::string path = output_path(options);
  if (path == kStandardOutput && (options.emit == Emit::Object || options.depfile)) {
    throw UsageError("--emit object and --depfile need an output that is a file");
  }
  Compilation compilation({*options.file, {}, options.include_folders},
                          [&](const Diagnostic& diagnostic) { console.show(diagnostic); });
  const bool parse_only = options.emit == Emit::Ast && !options.explain;
  const Compiled compiled = parse_only ? Compiled() : compile_kernels(compilation, options);
  if (!parse_only) {
    for (const Diagnostic& warning : unknown_names(compilation.program())) console.show(warning);
  }
  const std::string output = output_of(compilation, compiled, options);
  if (path == kStandardOutput) {
    console.out << output;
  } else {
    std::vector<Output> files{{path, output}};
    if (options.emit == Emit::Object) {
      const std::string header = std::filesystem::path(path).replace_extension("h");
      check_may_replace_header(header);
      files.push_back({header, compiled.object.header, true});
    }
    if (options.depfile) files.push_back({*options.depfile, depfile(path, compilation.program())});
    write_outputs(files, compilation.program());
  }
  const bool out_is_taken = path == kStandardOutput && !output.empty();
  (out_is_taken ? console.err : console.out) << compiled.generated.explanation;
}

}  // namespace

Generated generate_as_tilec(Compilation& compilation, const CompileOptions& options) {
  return compile_kernels(compilation, options).generated;
}

int tilec(const std::vector<std::string>& arguments, Console& console) {
  return report_failures(console, "tilec", [&]() -> int {
    using enum CompileOptions::Job;
    const CompileOptions options = parse_compile_options(arguments);
    if (options.reply) {
      console.out << *options.reply;
    } else if (options.job == Format) {
      return format_files(options, console);
    } else if (options.job == ServeEditor) {
      return serve_editor(options.include_folders);
    } else if (options.job == PrintReference) {
      console.out << reference_page();
    } else {
      compile(options, console);
    }
    return kSuccess;
  });
}

}  // namespace tile
