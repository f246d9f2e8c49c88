// From LLVM IR to an object, and from there to machine code in this process.
#include <llvm/ExecutionEngine/Orc/AbsoluteSymbols.h>
#include <llvm/ExecutionEngine/Orc/CompileUtils.h>
#include <llvm/ExecutionEngine/Orc/LLJIT.h>
#include <llvm/Support/CommandLine.h>
#include <llvm/Support/TargetSelect.h>

#include <mutex>

#include "compiler/diagnostics/diagnostic.h"
#include "compiler/targets/cpu/cpu_optimize.h"
#include "compiler/targets/cpu/cpu_primitives.h"
#include "compiler/targets/cpu/module_image.h"
#include "compiler/targets/machine.h"
#include "compiler/targets/skipped_passes.h"
#include "runtime/abi/module_image.h"

// By their symbols alone, since only their addresses matter here.
#define TILE_DECLARE(name) extern "C" void tile_helper_##name() asm(#name);
TILE_CPU_HELPERS(TILE_DECLARE)

namespace tile {
namespace {

constexpr unsigned kLargeModule = 5000;  // Instructions.

template <class T>
T take(llvm::Expected<T> result) {
  if (!result) throw InternalError(llvm::toString(result.takeError()));
  return std::move(*result);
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

void set_up_llvm() {
  llvm::InitializeNativeTarget();
  llvm::InitializeNativeTargetAsmPrinter();
  llvm::InitializeNativeTargetAsmParser();
  const auto set = [](const char* option, const char* value) {
    llvm::cl::getRegisteredOptions()[option]->addOccurrence(0, "", value);
  };
  // In a loop that is marked parallel, interleaving reorders even one iteration's own accesses.
  set("enable-interleaved-mem-accesses", "false");
  // In LLVM 22 that pass aborts on a masked load that has become a plain one.
  set("x86-disable-avoid-SFB", "true");
}

llvm::orc::JITTargetMachineBuilder this_machine() {
  static std::once_flag once;
  std::call_once(once, set_up_llvm);
  return take(llvm::orc::JITTargetMachineBuilder::detectHost());
}

std::unique_ptr<llvm::TargetMachine> make_machine(const Target& target,
                                                  std::optional<InstructionSet> limit) {
  auto builder = this_machine();
  if (limit) builder.setCPU(level_of(*limit).name).setFeatures("");
  builder.setRelocationModel(llvm::Reloc::PIC_).setCodeModel(llvm::CodeModel::Small);
  builder.setCodeGenOptLevel(target.arch ? llvm::CodeGenOptLevel::None
                                         : llvm::CodeGenOptLevel::Less);
  return take(builder.createTargetMachine());
}

// The process does not export those that come from libgcc, which convert f16 where a CPU cannot.
llvm::orc::SymbolMap helper_symbols(const llvm::orc::LLJIT& jit) {
#define TILE_SYMBOL(name)      \
  {jit.mangleAndIntern(#name), \
   llvm::orc::ExecutorSymbolDef::fromPtr(&tile_helper_##name, llvm::JITSymbolFlags::Exported)},
  return {TILE_CPU_HELPERS(TILE_SYMBOL)};
}

class CpuMachine final : public Machine {
 public:
  CpuMachine(const Target& target, const ImageRequest* image)
      : target_(target),
        image_(image),
        limit_(image ? InstructionSet::Sse2 : instruction_set_limit()),
        machine_(make_machine(target, limit_)) {}

  void prepare(llvm::Module& module) override {
    module.setTargetTriple(machine_->getTargetTriple());
    module.setDataLayout(machine_->createDataLayout());
  }

  std::unique_ptr<lower::Primitives> primitives(const ir::ScheduledKernel& kernel,
                                                llvm::Module& module,
                                                lower::Builder& builder) override {
    return cpu_primitives(kernel, target_, module, builder, limit_.value_or(best_instruction_set()),
                          false);
  }

  // Checked code is slow in any case. A thread with a few items has no use for the widest vectors.
  std::vector<std::unique_ptr<lower::Primitives>> other_primitives(
      const ir::ScheduledKernel& kernel, llvm::Module& module, lower::Builder& builder) override {
    std::vector<std::unique_ptr<lower::Primitives>> copies;
    if (!image_ || target_.arch) return copies;
    const auto add = [&](InstructionSet set) {
      copies.push_back(cpu_primitives(kernel, target_, module, builder, set, true));
    };
    add(InstructionSet::Avx2);
    if (kernel.has_blocks && kernel.threads == 1) add(InstructionSet::Avx512);
    return copies;
  }

  void compile(std::unique_ptr<llvm::LLVMContext> context, std::unique_ptr<llvm::Module> module,
               Generated& result) override {
    optimize_for_cpu(*module, *machine_, target_.arch != nullptr);
    // Its time grows with the square of the number of branches.
    static SkippedPasses skipped{"codegenprepare"};
    if (module->getInstructionCount() > kLargeModule) context->setOptPassGate(skipped);
    if (image_) add_module_image(*module, *image_, result.manifest);
    result.cpu_object = take(llvm::orc::SimpleCompiler(*machine_)(*module))->getBuffer();
    module.reset();  // Before its context.
    if (image_) return check_undefined_symbols(result.cpu_object);
    result.cpu_code = load_cpu_object(result.cpu_object);
  }

 private:
  Target target_;
  const ImageRequest* image_;
  std::optional<InstructionSet> limit_;  // Without one, the code is for this very CPU.
  std::unique_ptr<llvm::TargetMachine> machine_;
};

}  // namespace

std::unique_ptr<Machine> cpu_machine(const Target& target, const ImageRequest* image) {
  return std::make_unique<CpuMachine>(target, image);
}

std::shared_ptr<CpuCode> load_cpu_object(std::string_view object) {
  auto jit = take(llvm::orc::LLJITBuilder()
                      .setJITTargetMachineBuilder(this_machine())
                      .setPlatformSetUp(llvm::orc::setUpInactivePlatform)
                      .create());
  jit->getMainJITDylib().addToLinkOrder(*jit->getProcessSymbolsJITDylib());
  llvm::cantFail(
      jit->getProcessSymbolsJITDylib()->define(llvm::orc::absoluteSymbols(helper_symbols(*jit))));
  llvm::cantFail(jit->addObjectFile(llvm::MemoryBuffer::getMemBufferCopy(object)));
  return std::make_shared<JitCode>(std::move(jit));
}

}  // namespace tile
