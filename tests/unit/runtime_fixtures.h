// Manifests written by hand, so that the runtime is tested without the compiler.
#pragma once

#include <gmock/gmock.h>

#include "runtime/abi/manifest.h"
#include "runtime/support/user_error.h"

namespace tile {

inline auto FailsWith(const std::string& fragment) {
  return testing::ThrowsMessage<UserError>(testing::HasSubstr(fragment));
}

inline Step constant_step(int result, ScalarType type, uint64_t bits) {
  return {.kind = Step::Kind::Constant, .result = result, .type = type, .immediate = bits};
}

inline Step input_step(Step::Kind kind, int result, int index) {
  return {.kind = kind, .result = result, .index = index};
}

inline Step compute_step(int result, ScalarOp op, ScalarType type, std::vector<int> operands) {
  return {Step::Kind::Compute, result, type, op, std::move(operands)};
}

// kernel pad(a: f32, x: tensor<f32>[N], y: out tensor<f32>[N + 1]) blocks(N) { require(N > 1); }
// Its entry takes a, the address and stride of x, and whether the tensors are disjoint.
inline KernelManifest pad_manifest() {
  using enum Step::Kind;
  using enum ScalarType;
  return {.name = "pad",
          .parameters = {{"a", F32},
                         {"x", F32, true, Permission::Read, {{"N", 0, 0}}},
                         {"y", F32, true, Permission::Out, {{"N + 1", -1, 2}}}},
          .sizes = {"N"},
          .registers = 9,
          .shape_steps = {input_step(Size, 0, 0), constant_step(1, I32, 1),
                          compute_step(2, ScalarOp::Add, I32, {0, 1})},
          .launch_steps = {compute_step(3, ScalarOp::Gt, Bool, {0, 1}),
                           {.kind = Require, .operands = {3}, .message = "a:b.tile:3:5: too short"},
                           compute_step(4, ScalarOp::Convert, I64, {0}),
                           input_step(Argument, 5, 0),
                           input_step(Address, 6, 1),
                           input_step(Stride, 7, 1),
                           input_step(Disjoint, 8, 0),
                           {.kind = Launch, .operands = {4, 5, 6, 7, 8}}},
          .entries = {{"pad_0"}}};
}

}  // namespace tile
