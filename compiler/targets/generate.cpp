#include "compiler/targets/generate.h"

#include <fmt/format.h>
#include <llvm/IR/Module.h>
#include <llvm/IR/Verifier.h>

#include "compiler/diagnostics/diagnostic.h"
#include "compiler/ir/printer.h"
#include "compiler/ir/query.h"
#include "compiler/lower/entry.h"
#include "compiler/passes/explain.h"
#include "compiler/passes/host_program.h"
#include "compiler/passes/passes.h"
#include "compiler/targets/machine.h"

namespace tile {
namespace {

// The prefix keeps a kernel's name apart from PTX's words, the C library and its own variants.
std::string symbol_of(const ir::Kernel& kernel, size_t variant) {
  return fmt::format("tile{}_{}", variant == 0 ? "" : std::to_string(variant), kernel.name);
}

// Races are between a GPU's threads, which the lowering that suits a CPU would merge.
Target with_threads_to_check(Target target) {
  if (target.check && !target.arch) target.arch = &default_arch();
  return target;
}

class Generator {
 public:
  explicit Generator(const GenerateOptions& options)
      : options_(options),
        target_(with_threads_to_check(options.target)),
        machine_(target_.cpu ? cpu_machine(target_, options.image) : nvptx_machine(target_)) {
    machine_->prepare(*module_);
    if (target_.arch) result_.manifest.arch = target_.arch->name;
  }

  void add(const KernelRequest& request) {
    std::vector<HostVariant> variants;
    std::vector<Entry> entries;
    std::vector<Site> sites;
    for (const Assumptions& assumptions : request.variants) {
      ir::Kernel kernel = ir::clone(*request.kernel);
      run_passes(kernel, {target_, assumptions});
      if (options_.keep_ir) result_.ir += ir::to_string(kernel);
      if (options_.explain && variants.empty()) result_.explanation += explain(kernel, assumptions);
      if (options_.emit_code || options_.keep_llvm)
        entries.push_back(lower(kernel, symbol_of(kernel, variants.size()), sites));
      variants.push_back({assumptions, std::move(kernel)});
    }
    KernelManifest& manifest = result_.manifest.kernels.emplace_back(
        write_host_program(*request.kernel, target_, variants));
    manifest.entries = std::move(entries);
    manifest.sites = std::move(sites);
  }

  Generated finish() {
    std::string faults;
    if (llvm::raw_string_ostream stream(faults); llvm::verifyModule(*module_, &stream)) {
      throw InternalError("the lowering made invalid LLVM IR: " + faults);
    }
    if (options_.keep_llvm) llvm::raw_string_ostream(result_.llvm) << *module_;
    if (options_.emit_code) machine_->compile(std::move(context_), std::move(module_), result_);
    return std::move(result_);
  }

 private:
  Entry lower(const ir::Kernel& kernel, const std::string& symbol, std::vector<Site>& sites) {
    lower::Builder builder(*context_);
    return lower::lower_entry(kernel, target_, symbol, builder,
                              *machine_->primitives(kernel, *module_, builder), sites);
  }

  const GenerateOptions& options_;
  Target target_;
  std::unique_ptr<Machine> machine_;
  std::unique_ptr<llvm::LLVMContext> context_ = std::make_unique<llvm::LLVMContext>();
  std::unique_ptr<llvm::Module> module_ = std::make_unique<llvm::Module>("tile", *context_);
  Generated result_;
};

}  // namespace

KernelManifest describe_interface(const ir::Kernel& kernel) {
  return write_host_program(kernel, {}, {});
}

Generated generate(std::span<const KernelRequest> kernels, const GenerateOptions& options) {
  Generator generator(options);
  for (const KernelRequest& request : kernels) generator.add(request);
  return generator.finish();
}

}  // namespace tile
