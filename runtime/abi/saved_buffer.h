// `k.forward` and `k.backward` have one more parameter than `k` and `k.grad`: a dense tensor of
// bytes, with rows of kScratchAlignment, for the values that the first saves for the second.
#pragma once

#include <span>
#include <string_view>

#include "runtime/abi/manifest.h"

namespace tile {

constexpr std::string_view kForwardSuffix = ".forward";
constexpr std::string_view kBackwardSuffix = ".backward";

inline bool has_saved_buffer(const KernelManifest& kernel) {
  return !kernel.parameters.empty() &&
         (kernel.name.ends_with(kForwardSuffix) || kernel.name.ends_with(kBackwardSuffix));
}

// A C caller gives that buffer among the options.
inline std::span<const Parameter> parameters_of_c_call(const KernelManifest& kernel) {
  return std::span(kernel.parameters)
      .first(kernel.parameters.size() - (has_saved_buffer(kernel) ? 1 : 0));
}

}  // namespace tile
