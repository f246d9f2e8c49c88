// What a compiled module says about itself: its kernels' parameters, and for each kernel a small
// host program that turns arguments into launches.
//
// To launch, the runtime
//   1. checks each argument's kind, type and rank, and binds the run-time sizes: a size takes the
//      extent of the dimensions that name it, which must agree and fit the index type;
//   2. runs `shape_steps`, after which each Dimension's register holds the extent it must have
//      (so outputs can be allocated here, before any address or stride is known);
//   3. runs `launch_steps` over the same registers.
// A pipeline's steps call other kernels, each of which goes through all three. A dry run first
// makes every check, and finds how much workspace the caller must give.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "runtime/abi/report.h"
#include "runtime/abi/scalar.h"

namespace tile {

enum class Permission : uint8_t { Read, Out, Mut };

struct Dimension {
  std::string text;         // As declared: "N", "N + 1", "768".
  int size = -1;            // The run-time size that this dimension names alone, if any.
  int extent = -1;          // Register.
  bool is_leading = false;  // `...M`, which stands for any number of the argument's first axes.
};

struct Parameter {
  std::string name;
  ScalarType type = ScalarType::F32;
  bool is_tensor = false;
  Permission permission = Permission::Read;
  std::vector<Dimension> shape;
  // Of a written tensor: the parameters that must not be the same view, since one block may then
  // read through them what another writes.
  std::vector<int> races_with = {};
  // A module has a kernel of the same name for each combination of its optional tensors, and first
  // the one that has them all. Where one is `none`, a scalar that nothing reads keeps its place.
  bool is_optional = false;

  bool is_absent() const { return is_optional && !is_tensor; }
};

// One instruction. Registers hold Scalars and may be assigned more than once.
struct Step {
  enum class Kind : uint8_t {
    Constant,    // result = `immediate`, the bits of a `type`
    Argument,    // result = scalar parameter `index`
    Size,        // result = run-time size `index`
    Address,     // result (i64) = the address of tensor parameter `index`
    Stride,      // result (i64) = its stride in bytes along axis `immediate`; see stride_for_launch
    Disjoint,    // result (bool) = no written tensor shares an element with another tensor
    Processors,  // result (i32) = the device's multiprocessors, or the CPU's workers
    Report,      // result (i64) = the address of the report buffer
    FirstBlock,  // result (i64) = what this launch adds to its blocks' numbers in reports
    Copy,        // result = operands[0]
    Compute,     // result = evaluate(`op`, `type`, operands)
    Jump,        // go to step `index` of this list
    JumpUnless,  // the same, if operands[0] is false
    Require,     // unless operands[0], refuse the launch with `message` and the sizes' values
    Launch,  // run entry `index` on operands[0] (i64, a positive multiple of its cluster) blocks;
             // the other operands are its arguments
    // result (i64) = where a TensorMap is kept for this launch. The operands are its address, then
    // an extent, a stride and the box's length for each axis. An extent below 1 is taken as 1.
    TensorMap,
    // result (i64) = the address of operands[1] bytes, at the offset operands[0] in the workspace
    Scratch,
    Zero,  // zeroes operands[1] bytes at the address operands[0]
    // Runs `launched[index]`, whose workspace starts at the offset operands[0]. Then come its
    // arguments: a scalar, or a tensor's address, extents and strides (i64). Last come its sizes
    // (i64, negative if not given). `message` is where the source launches it, and is empty
    // where a kernel hands over to another form of itself.
    Call,
    ClusterLimit,  // result (i64) = the most blocks that a cluster may have; since version 2
    HasWorkspace,  // result (bool) = the caller gave all that a dry run asked for; since version 2
  };
  Kind kind = Kind::Constant;
  int result = -1;
  ScalarType type = ScalarType::I64;
  ScalarOp op = ScalarOp::Add;
  std::vector<int> operands;
  int index = 0;
  uint64_t immediate = 0;
  std::string message;  // Starts with "FILE:LINE:COLUMN: " where there is a source line.
};

// Callers give an axis of one element any stride, and no access multiplies it by anything but 0.
// Reading it as 0 keeps such tensors on the aligned paths.
inline int64_t stride_for_launch(int64_t extent, int64_t byte_stride) {
  return extent <= 1 ? 0 : byte_stride;
}

// A function in the module's code. On a GPU each argument is a kernel parameter of its register's
// width, and the grid and blocks are one-dimensional.
struct Entry {
  std::string symbol;
  int threads = 1;
  int cluster = 1;       // Blocks that run together. PTX entries declare it themselves.
  int shared_bytes = 0;  // Dynamic shared memory, to be aligned to 1024 bytes.
  // CPU only: whether each thread needs a fiber, and the stack that a call may use.
  bool fibers = false;
  int stack_bytes = 0;
  int tensor_maps = 0;  // The last arguments are results of TensorMap steps.
  int producers = 0;    // The last threads only prefetch, and join no block barrier.
  // It waits for the launch before it by itself, so it may start while that one runs.
  bool starts_early = false;
  // If not 0, it runs up to so many launches at once: see launch_list.h.
  int list_length = 0;
};

// Scratch tensors lie at multiples of this in the workspace.
constexpr int kScratchAlignment = 256;

struct KernelManifest {
  std::string name;
  ScalarType index_type = ScalarType::I32;
  std::vector<Parameter> parameters;
  std::vector<std::string> sizes;
  int registers = 0;
  std::vector<Step> shape_steps;
  std::vector<Step> launch_steps;
  // The kernels that a pipeline launches have none of their own, but index the outermost one's.
  std::vector<Entry> entries;
  std::vector<Site> sites;
  bool is_pipeline = false;
  std::vector<KernelManifest> launched = {};
};

struct Manifest {
  static constexpr int kVersion = 2;  // Every earlier one is read too.
  std::string arch;                   // "sm_80"; empty for the CPU's own lowering.
  std::vector<KernelManifest> kernels;
};

}  // namespace tile
