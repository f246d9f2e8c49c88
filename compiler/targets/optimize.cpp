#include "compiler/targets/optimize.h"

#include <llvm/Passes/PassBuilder.h>

namespace tile {

void optimize(llvm::Module& module, llvm::TargetMachine& machine, std::string_view passes) {
  llvm::LoopAnalysisManager loops;
  llvm::FunctionAnalysisManager functions;
  llvm::CGSCCAnalysisManager call_graphs;
  llvm::ModuleAnalysisManager modules;
  llvm::PassBuilder builder(&machine);
  builder.registerModuleAnalyses(modules);
  builder.registerCGSCCAnalyses(call_graphs);
  builder.registerFunctionAnalyses(functions);
  builder.registerLoopAnalyses(loops);
  builder.crossRegisterProxies(loops, functions, call_graphs, modules);
  llvm::ModulePassManager list;
  llvm::cantFail(builder.parsePassPipeline(list, passes));
  list.run(module, modules);
}

}  // namespace tile
