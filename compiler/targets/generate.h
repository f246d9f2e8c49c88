// The back end: tile IR in, code and its manifest out. No LLVM type shows here.
// Faults in the user's program throw CompileError.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "compiler/analysis/assumptions.h"
#include "compiler/ir/ir.h"
#include "runtime/abi/cpu_abi.h"
#include "runtime/abi/manifest.h"

namespace tile {

// Enough of a kernel's manifest to bind arguments and size outputs: all but its entries,
// its sites and, unless it is a pipeline, its launch_steps.
KernelManifest describe_interface(const ir::Kernel& kernel);

struct KernelRequest {
  const ir::Kernel* kernel = nullptr;
  Variants variants;
};

// The fast variant and the general one.
Variants ahead_of_time_variants(const ir::Kernel& kernel);
// The same, and the other forms that some launches are faster in.
Variants ahead_of_time_forms(const ir::Kernel& kernel, const Target& target);

// Asks for CPU code that runs on any x86-64, in the object of runtime/abi/module_image.h.
struct ImageRequest {
  std::string symbol;
  std::string ptx;
};

struct GenerateOptions {
  Target target;
  bool keep_ir = false;
  bool keep_llvm = false;
  bool explain = false;
  bool emit_code = true;
  bool for_any_context = false;  // Adds variants for a GPU that has no room for the clusters.
  const ImageRequest* image = nullptr;
};

// Machine code in this process. It lives as long as this object.
class CpuCode {
 public:
  virtual ~CpuCode() = default;
  virtual CpuEntry find(const std::string& symbol) = 0;
};

std::shared_ptr<CpuCode> load_cpu_object(std::string_view object);

struct Generated {
  Manifest manifest;
  std::string ptx;  // Without the manifest.
  std::string cpu_object;
  std::shared_ptr<CpuCode> cpu_code;  // That object, loaded, unless it has an image.
  std::string ir;                     // After all passes.
  std::string llvm;                   // Before inlining.
  std::string explanation;
};

Generated generate(std::span<const KernelRequest> kernels, const GenerateOptions& options);

}  // namespace tile
