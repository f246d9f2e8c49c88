// Which of a launch's tensors share memory, and whether the kernel can take that.
#pragma once

#include "runtime/launch/arguments.h"
#include "runtime/support/user_error.h"

namespace tile {

enum class Overlap : uint8_t { None, SameView, Partial };

// Interleaved views, such as x[:, :2] and x[:, 2:], give None. The general problem is NP-hard, so
// strides that are too tangled to decide quickly give Partial.
Overlap overlap_of(const TensorArgument& a, const TensorArgument& b);

// Whether two of its own elements share memory, as in an expanded tensor.
bool overlaps_itself(const TensorArgument& tensor);

// Whether no written tensor shares an element with another tensor.
bool written_tensors_are_disjoint(const KernelManifest& kernel,
                                  std::span<const LaunchArgument> values);

// A caller that can copy the inputs need not give up.
class OverlapError : public UserError {
 public:
  explicit OverlapError(const UserError& error) : UserError(error) {}
};

// Throws an OverlapError if the result would depend on the order in which blocks run.
void check_overlap(const KernelManifest& kernel, std::span<const LaunchArgument> values);

// Throws a UserError if one launch of a list writes what another reads or writes.
void check_apart(const KernelManifest& kernel, std::span<const LaunchArguments> launches);

// The read-only parameters that share an element with a written one.
std::vector<size_t> overwritten_inputs(const KernelManifest& kernel,
                                       std::span<const LaunchArgument> values);

}  // namespace tile
