// A parameter [...M, N] takes a tensor with any axes before N, even none. The kernel sees them as
// one.
#pragma once

#include <list>
#include <map>

#include "runtime/launch/arguments.h"

namespace tile {

inline bool has_leading_axes(const Parameter& parameter) {
  return !parameter.shape.empty() && parameter.shape[0].is_leading;
}

// Serves one launch, and must outlive the arguments that it gives.
class LeadingAxes {
 public:
  // Refuses a tensor whose leading axes differ from an earlier one's, or have no common stride.
  void merge(std::span<const Parameter> parameters, std::span<LaunchArgument> values);
  // The shape to allocate for a parameter, from the one that the kernel sees.
  std::vector<int64_t> restored(const Parameter& parameter, std::vector<int64_t> shape) const;

 private:
  struct Given {
    std::vector<int64_t> shape;
    std::string parameter;
  };

  TensorArgument merged(const Parameter& parameter, const TensorArgument& tensor);

  std::map<std::string, Given> by_size_;
  std::list<std::vector<int64_t>> kept_;
};

}  // namespace tile
