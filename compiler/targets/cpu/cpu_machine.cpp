// From LLVM IR to machine code in this process.
#include <llvm/ExecutionEngine/Orc/LLJIT.h>
#include <llvm/Support/TargetSelect.h>

#include "compiler/diagnostics/diagnostic.h"
#include "compiler/targets/cpu/cpu_primitives.h"
#include "compiler/targets/machine.h"
#include "compiler/targets/optimize.h"
#include "compiler/targets/skipped_pass.h"

namespace tile {
namespace {

constexpr std::string_view kFastPasses =
    "always-inline,function(sroa,early-cse,instcombine<no-verify-fixpoint>,simplifycfg,"
    "loop-mssa(licm,indvars),loop-vectorize,instcombine<no-verify-fixpoint>,simplifycfg)";
// A GPU's lowering runs here to be tested, on small data, so compile time is what counts.
constexpr std::string_view kQuickPasses = "always-inline,function(early-cse,dce)";

constexpr unsigned kLargeModule = 5000;  // Instructions.

template <class T>
T take(llvm::Expected<T> result) {
  if (!result) throw InternalError(llvm::toString(result.takeError()));
  return std::move(*result);
}

// LLVM schedules a block in time that grows with the square of its length, or worse.
void split_long_blocks(llvm::Module& module) {
  constexpr int kLongestBlock = 200;
  for (llvm::Function& function : module) {
    for (llvm::BasicBlock& block : function) {
      int length = 0;
      const auto cut = std::find_if(block.getFirstNonPHIIt(), block.end(),
                                    [&](const auto&) { return ++length > kLongestBlock; });
      if (cut != block.end()) block.splitBasicBlock(cut);
    }
  }
}

class JitCode final : public CpuCode {
 public:
  explicit JitCode(std::unique_ptr<llvm::orc::LLJIT> jit) : jit_(std::move(jit)) {}
  CpuEntry find(const std::string& symbol) override {
    return take(jit_->lookup(symbol)).toPtr<CpuEntry>();
  }

 private:
  std::unique_ptr<llvm::orc::LLJIT> jit_;
};

llvm::orc::JITTargetMachineBuilder describe_host(const Target& target) {
  [[maybe_unused]] static const bool failed =
      llvm::InitializeNativeTarget() || llvm::InitializeNativeTargetAsmPrinter();
  auto host = take(llvm::orc::JITTargetMachineBuilder::detectHost());
  host.setCodeGenOptLevel(target.arch ? llvm::CodeGenOptLevel::None : llvm::CodeGenOptLevel::Less);
  return host;
}

class CpuMachine final : public Machine {
 public:
  explicit CpuMachine(const Target& target)
      : target_(target),
        host_(describe_host(target)),
        machine_(take(host_.createTargetMachine())) {}

  void prepare(llvm::Module& module) override {
    module.setTargetTriple(machine_->getTargetTriple());
    module.setDataLayout(machine_->createDataLayout());
  }

  std::unique_ptr<lower::Primitives> primitives(const ir::Kernel& kernel, llvm::Module& module,
                                                lower::Builder& builder) override {
    return cpu_primitives(kernel, target_, module, builder);
  }

  void compile(std::unique_ptr<llvm::LLVMContext> context, std::unique_ptr<llvm::Module> module,
               Generated& result) override {
    optimize(*module, *machine_, target_.arch ? kQuickPasses : kFastPasses);
    if (target_.arch) split_long_blocks(*module);
    // Its time grows with the square of the number of branches.
    static SkippedPass skipped("codegenprepare");
    if (module->getInstructionCount() > kLargeModule) context->setOptPassGate(skipped);
    auto jit = take(llvm::orc::LLJITBuilder()
                        .setJITTargetMachineBuilder(host_)
                        .setPlatformSetUp(llvm::orc::setUpInactivePlatform)
                        .create());
    jit->getMainJITDylib().addToLinkOrder(*jit->getProcessSymbolsJITDylib());
    llvm::cantFail(jit->addIRModule({std::move(module), std::move(context)}));
    result.cpu_code = std::make_shared<JitCode>(std::move(jit));
  }

 private:
  Target target_;
  llvm::orc::JITTargetMachineBuilder host_;
  std::unique_ptr<llvm::TargetMachine> machine_;
};

}  // namespace

std::unique_ptr<Machine> cpu_machine(const Target& target) {
  return std::make_unique<CpuMachine>(target);
}

}  // namespace tile
