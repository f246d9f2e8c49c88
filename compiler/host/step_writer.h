// Appends steps to a host program. Values are register numbers.
#pragma once

#include "runtime/abi/manifest.h"

namespace tile {

class StepWriter {
 public:
  StepWriter(std::vector<Step>& steps, int& registers) : steps_(steps), registers_(registers) {}

  int new_register() { return registers_++; }
  int add(Step step) {
    step.result = new_register();
    return steps_.emplace_back(std::move(step)).result;
  }
  void act(Step step) { steps_.push_back(std::move(step)); }
  int constant(Scalar value) { return add({.type = value.type, .immediate = value.bits}); }
  int wide(int64_t value) { return constant(Scalar::from_int(ScalarType::I64, value)); }
  int compute(ScalarOp op, ScalarType type, std::vector<int> operands) {
    return add(
        {.kind = Step::Kind::Compute, .type = type, .op = op, .operands = std::move(operands)});
  }
  int test(ScalarOp op, int a, int b) { return compute(op, ScalarType::Bool, {a, b}); }
  void copy(int to, int from) {
    steps_.push_back({.kind = Step::Kind::Copy, .result = to, .operands = {from}});
  }
  void require(int condition, std::string message) {
    steps_.push_back(
        {.kind = Step::Kind::Require, .operands = {condition}, .message = std::move(message)});
  }

  size_t here() const { return steps_.size(); }
  void jump_to(size_t step) {
    steps_.push_back({.kind = Step::Kind::Jump, .index = static_cast<int>(step)});
  }
  // Forward jumps go to where `land` is called for them.
  size_t jump() {
    jump_to(0);
    return here() - 1;
  }
  size_t jump_unless(int condition) {
    steps_.push_back({.kind = Step::Kind::JumpUnless, .operands = {condition}});
    return here() - 1;
  }
  void land(size_t jump) { steps_[jump].index = static_cast<int>(here()); }

 private:
  std::vector<Step>& steps_;
  int& registers_;
};

}  // namespace tile
