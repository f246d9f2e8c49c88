#pragma once

#include <llvm/ADT/STLExtras.h>
#include <llvm/IR/OptBisect.h>

#include <vector>

namespace tile {

// Set on a context, it keeps some passes of LLVM's code generator from running.
class SkippedPasses final : public llvm::OptPassGate {
 public:
  SkippedPasses(std::initializer_list<llvm::StringRef> names) : names_(names) {}

  bool shouldRunPass(llvm::StringRef pass, llvm::StringRef /*where*/) const override {
    return !llvm::is_contained(names_, pass);
  }
  bool isEnabled() const override { return true; }

 private:
  std::vector<llvm::StringRef> names_;
};

}  // namespace tile
