// A gradient has its tensor's shape but strides of its own. A view's strides are arithmetic on the
// tensor's, so the same arithmetic on the twin's gives the same view of that.
#pragma once

#include "compiler/gradient/flow.h"

namespace tile::gradient {

class Restrider {
 public:
  // A buffer of the primal, and the one that takes its place.
  using Twin = std::pair<int, int>;

  Restrider(const Kernel& primal, const Flow& flow);

  // `now` has the adjoint's value for each of the primal's.
  Value* translate(Writer& out, const ValueMap& now, const Value* value, Twin twin) const;
  Value* stride(Writer& out, const ValueMap& now, const Value* stride, Twin twin) const;
  // What a view demands of a tensor's strides, it demands of the twin's too.
  void require(Writer& out, const ValueMap& now, const Op& requirement, Twin twin) const;

 private:
  Flow::Nodes from_strides_;
};

}  // namespace tile::gradient
