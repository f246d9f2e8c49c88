#pragma once

#include <llvm/IR/OptBisect.h>

namespace tile {

// Set on a context, it keeps one pass of LLVM's code generator from running.
class SkippedPass final : public llvm::OptPassGate {
 public:
  explicit SkippedPass(llvm::StringRef name) : name_(name) {}

  bool shouldRunPass(llvm::StringRef pass, llvm::StringRef /*where*/) const override {
    return pass != name_;
  }
  bool isEnabled() const override { return true; }

 private:
  llvm::StringRef name_;
};

}  // namespace tile
