// From LLVM IR to an object, and from there to machine code in this process.
#include <llvm/ExecutionEngine/Orc/CompileUtils.h>
#include <llvm/ExecutionEngine/Orc/LLJIT.h>
#include <llvm/Support/CommandLine.h>
#include <llvm/Support/TargetSelect.h>

#include <mutex>

#include "compiler/diagnostics/diagnostic.h"
#include "compiler/targets/cpu/cpu_primitives.h"
#include "compiler/targets/cpu/module_image.h"
#include "compiler/targets/machine.h"
#include "compiler/targets/optimize.h"
#include "compiler/targets/skipped_pass.h"

namespace tile {
namespace {

constexpr std::string_view kFastPasses =
    "function(sroa,early-cse,instcombine<no-verify-fixpoint>,simplifycfg,"
    "loop-mssa(licm,indvars),loop-vectorize,instcombine<no-verify-fixpoint>,simplifycfg)";
// The loop passes take time that grows with the cube of a loop's blocks.
constexpr std::string_view kPassesForManyBlocks =
    "function(sroa,early-cse,instcombine<no-verify-fixpoint>,simplifycfg)";
constexpr size_t kManyBlocks = 600;
// A GPU's lowering runs here to be tested, on small data, so compile time is what counts. So it is
// for a function that would take many seconds to optimize.
constexpr std::string_view kQuickPasses = "function(early-cse,dce)";
constexpr unsigned kHugeFunction = 60'000;  // Instructions.

constexpr unsigned kLargeModule = 5000;  // Instructions.

template <class T>
T take(llvm::Expected<T> result) {
  if (!result) throw InternalError(llvm::toString(result.takeError()));
  return std::move(*result);
}

bool is_huge(const llvm::Function& function) {
  return function.getInstructionCount() > kHugeFunction || function.size() > 5 * kManyBlocks;
}

bool has_many_blocks(const llvm::Function& function) { return function.size() > kManyBlocks; }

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

void set_up_llvm() {
  llvm::InitializeNativeTarget();
  llvm::InitializeNativeTargetAsmPrinter();
  llvm::InitializeNativeTargetAsmParser();
  // In a loop that is marked parallel, interleaving reorders even one trip's own accesses.
  llvm::cl::getRegisteredOptions()["enable-interleaved-mem-accesses"]->addOccurrence(0, "",
                                                                                     "false");
}

llvm::orc::JITTargetMachineBuilder this_machine() {
  static std::once_flag once;
  std::call_once(once, set_up_llvm);
  return take(llvm::orc::JITTargetMachineBuilder::detectHost());
}

std::unique_ptr<llvm::TargetMachine> make_machine(const Target& target, bool portable) {
  auto builder = this_machine();
  if (portable) builder.setCPU("x86-64").setFeatures("");
  builder.setRelocationModel(llvm::Reloc::PIC_).setCodeModel(llvm::CodeModel::Small);
  builder.setCodeGenOptLevel(target.arch ? llvm::CodeGenOptLevel::None
                                         : llvm::CodeGenOptLevel::Less);
  return take(builder.createTargetMachine());
}

class CpuMachine final : public Machine {
 public:
  CpuMachine(const Target& target, const ImageRequest* image)
      : target_(target), image_(image), machine_(make_machine(target, image != nullptr)) {}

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
    optimize(*module, *machine_, "always-inline");
    if (target_.arch || llvm::any_of(*module, is_huge)) {
      optimize(*module, *machine_, kQuickPasses);
      split_long_blocks(*module);
      machine_->setOptLevel(llvm::CodeGenOptLevel::None);
    } else {
      optimize(*module, *machine_,
               llvm::any_of(*module, has_many_blocks) ? kPassesForManyBlocks : kFastPasses);
    }
    // Its time grows with the square of the number of branches.
    static SkippedPass skipped("codegenprepare");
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
  llvm::cantFail(jit->addObjectFile(llvm::MemoryBuffer::getMemBufferCopy(object)));
  return std::make_shared<JitCode>(std::move(jit));
}

}  // namespace tile
