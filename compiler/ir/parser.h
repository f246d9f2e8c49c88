// Reads the text that the printer writes, so that a pass can be run on a few lines of IR.
//
//   kernel twice<N>(x: tensor<f32>[N], y: out tensor<f32>[N]) <blocks> {
//     %n: launch i32 = size N
//     grid 1
//     %v: f32[64] = load x[0 +: 64 of %n by 4:i64] 0:f32
//     %w: f32[64] = add %v, %v
//     store y[0 +: 64 of %n by 4:i64] %w
//   }
//
// An op is one line: its results, its name, its attribute, its operands, any fields that are not at
// their defaults (text_fields.h), those of its `plan`, and its regions. A constant stands where it
// is used, and is an i32 or a bool unless it names a type. An access has, for each axis, a
// position, a window's length, the extent and the stride in bytes. Buffers that are no parameters
// are declared after the signature, as `@0: f32[256]`.
//
// The text leaves out source positions, remarks, and the routes of exchanges and reductions, which
// follow from their layouts. A pipeline's does not hold the kernels that it launches, so it cannot
// be read.
#pragma once

#include "compiler/ir/scheduled.h"

namespace tile::ir {

// Throws a CompileError. The ops' spans point into the file. The caller verifies the result.
ScheduledKernel parse_kernel(const SourceFile& file);

}  // namespace tile::ir
