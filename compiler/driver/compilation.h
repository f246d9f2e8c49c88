// One source file's way through the compiler.
#pragma once

#include <functional>

#include "compiler/check/bundle.h"
#include "compiler/check/check.h"
#include "compiler/targets/generate.h"

namespace tile {

// Its diagnostics have already gone to the sink.
class CompilationFailed : public std::exception {};

struct Source {
  std::string path;
  std::optional<std::string> text;  // Read from `path` if there is none.
  std::vector<std::string> include_folders;
  Bundle bundle = {};  // If it has files, it takes the place of the rest.
};

// Diagnostics point into sources that this object owns, so each stage hands them to the sink before
// it returns or throws. Kernels must not outlive it either.
class Compilation {
 public:
  using Sink = std::function<void(const Diagnostic&)>;

  Compilation(const Source& source, Sink sink);
  // With no program, for kernels that come from elsewhere.
  explicit Compilation(Sink sink) : sink_(std::move(sink)) {}

  // One with the same program and none of its diagnostics, for work that may fail.
  Compilation fork(Sink sink) const;
  void show(const Diagnostic& diagnostic) const { sink_(diagnostic); }

  const Program& program() const { return *program_; }
  ir::Kernel check(const std::string& kernel, const Bindings& bindings);
  KernelManifest describe(const ir::Kernel& kernel);
  // With TILE_DUMP=DIR in the environment, it also saves the IR, LLVM IR and PTX there.
  Generated generate(std::span<const KernelRequest> kernels, GenerateOptions options);

  // Runs any other step that reports to a Diagnostics or throws CompileError.
  template <class Stage>
  auto run_stage(const Stage& stage) {
    std::optional<decltype(stage(diagnostics_))> result;
    try {
      result.emplace(stage(diagnostics_));
    } catch (const CompileError& error) {
      diagnostics_.report(error.diagnostic);
    }
    finish_stage();
    return std::move(*result);
  }

 private:
  void finish_stage();

  Sink sink_;
  Diagnostics diagnostics_;
  size_t delivered_ = 0;
  std::shared_ptr<Program> program_;
};

// TILE_DUMP, or null.
const char* dump_folder();

// A file that `tilerun` and any CUDA host can load.
std::string ptx_with_manifest(const Generated& generated);

}  // namespace tile
