#pragma once

#include <string_view>

namespace llvm {
class Module;
class TargetMachine;
}  // namespace llvm

namespace tile {

// Runs a list of LLVM passes, written as for `opt -passes`.
void optimize(llvm::Module& module, llvm::TargetMachine& machine, std::string_view passes);

}  // namespace tile
