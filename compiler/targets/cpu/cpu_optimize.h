// How much of LLVM's work a CPU's code gets.
//
// Several of its passes take time that grows with the square of a loop's length, a block's length
// or a function's branches. Each gets only inputs of a bounded size, so that compiling an unrolled
// program takes time in proportion to it.
#pragma once

namespace llvm {
class Module;
class TargetMachine;
}  // namespace llvm

namespace tile {

// It also sets the machine's level of optimization. A GPU's lowering runs on a CPU to be tested, on
// small data, so with `imitates_gpu` compile time is what counts.
void optimize_for_cpu(llvm::Module& module, llvm::TargetMachine& machine, bool imitates_gpu);

}  // namespace tile
