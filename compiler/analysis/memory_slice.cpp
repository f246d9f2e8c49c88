#include "compiler/analysis/memory_slice.h"

namespace tile {

using namespace ir;

BackwardSlice slice_through_memory(const Region& body, std::set<int>& read,
                                   const std::function<bool(const Op&)>& is_root) {
  BackwardSlice slice(body);
  for (bool again = true; again;) {
    again = false;
    walk(body, [&](const Op& op) {
      if (is_root(op)) slice.add(op);
    });
    walk(body, [&](const Op& op) {
      if (is_access(op) && !op.results.empty() && slice.contains(op.result()))
        again |= read.insert(buffer_of(op)).second;
    });
  }
  return slice;
}

}  // namespace tile
