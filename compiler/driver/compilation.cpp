#include "compiler/driver/compilation.h"

#include <cstdlib>
#include <filesystem>

#include "runtime/abi/manifest_text.h"
#include "runtime/support/files.h"

namespace tile {
namespace {

void dump(const std::filesystem::path& folder, const std::string& name, const Generated& code) {
  std::error_code reported_by_the_write;
  std::filesystem::create_directories(folder, reported_by_the_write);
  write_file(folder / (name + ".ir"), code.ir);
  write_file(folder / (name + ".ll"), code.llvm);
  if (!code.ptx.empty()) write_file(folder / (name + ".ptx"), ptx_with_manifest(code));
}

}  // namespace

Compilation::Compilation(const Source& source, Sink sink) : sink_(std::move(sink)) {
  program_ = run_stage([&](Diagnostics& diagnostics) {
    if (!source.bundle.empty()) return load_bundle(source.bundle, diagnostics);
    return source.text
               ? load_program_text(source.path, *source.text, source.include_folders, diagnostics)
               : load_program(source.path, source.include_folders, diagnostics);
  });
}

Compilation Compilation::fork(Sink sink) const {
  Compilation other(std::move(sink));
  other.program_ = program_;
  return other;
}

void Compilation::finish_stage() {
  while (delivered_ < diagnostics_.all().size()) sink_(diagnostics_.all()[delivered_++]);
  if (diagnostics_.has_errors()) throw CompilationFailed();
}

ir::Kernel Compilation::check(const std::string& kernel, const Bindings& bindings) {
  return run_stage([&](Diagnostics& diagnostics) {
           return check_kernel(*program_, kernel, bindings, diagnostics);
         })
      .value();
}

KernelManifest Compilation::describe(const ir::Kernel& kernel) {
  return run_stage([&](Diagnostics&) { return describe_interface(kernel); });
}

Generated Compilation::generate(std::span<const KernelRequest> kernels, GenerateOptions options) {
  const char* folder = dump_folder();
  const bool dumping = folder && !options.image && !kernels.empty();
  if (dumping) options.keep_ir = options.keep_llvm = true;
  Generated generated = run_stage([&](Diagnostics&) { return tile::generate(kernels, options); });
  if (dumping) dump(folder, kernels.front().kernel->name, generated);
  return generated;
}

const char* dump_folder() {
  const char* folder = std::getenv("TILE_DUMP");
  return folder && *folder ? folder : nullptr;
}

std::string ptx_with_manifest(const Generated& generated) {
  return generated.ptx + manifest_comment(generated.manifest);
}

}  // namespace tile
