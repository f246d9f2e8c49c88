// A gradient has its tensor's shape but strides of its own. A view's strides are arithmetic on the
// tensor's, so the same arithmetic on the counterpart's gives the same view of that.
#pragma once

#include "compiler/gradient/flow.h"

namespace tile::gradient {

class Restrider {
 public:
  // A buffer of the primal, and the one that takes its place.
  using BufferPair = std::pair<int, int>;

  Restrider(const Kernel& primal, const Flow& flow);

  // `now` has the adjoint's value for each of the primal's.
  Value* translate(Builder& out, const ValueMap& now, const Value* value,
                   BufferPair counterpart) const;
  Value* stride(Builder& out, const ValueMap& now, const Value* stride,
                BufferPair counterpart) const;
  // What a view demands of a tensor's strides, it demands of the counterpart's too.
  void require(Builder& out, const ValueMap& now, const Op& requirement,
               BufferPair counterpart) const;

 private:
  Flow::Nodes from_strides_;
};

}  // namespace tile::gradient
