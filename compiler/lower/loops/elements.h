// Computes a tile's elements where they are used, through the ops that are fused into that loop.
#pragma once

#include <llvm/ADT/DenseMap.h>

#include "compiler/lower/loops/stored_tile.h"

namespace tile::lower {

// The elements at some lanes, of any tiles of one shape. Each is computed once.
class Elements {
 public:
  Elements(Emitter& emitter, Lanes lanes)
      : emitter_(emitter), builder_(emitter.builder()), lanes_(std::move(lanes)) {}

  // A scalar if every lane has the same one. A scalar value stands for every element.
  llvm::Value* of(const ir::Value* value);
  // Always as wide as the lanes.
  llvm::Value* vector_of(const ir::Value* value);
  Items vectors_of(std::span<ir::Value* const> values);

 private:
  llvm::Value* evaluate(const ir::Op& op);
  llvm::Value* relabel(const ir::Op& op);
  llvm::Value* slice(const ir::Op& op);
  llvm::Value* gather(const ir::Op& op);

  Emitter& emitter_;
  Builder& builder_;
  Lanes lanes_;
  llvm::SmallDenseMap<const ir::Value*, llvm::Value*> known_;
};

// The elements of a stored tile at coordinates that may be outside it, where they are `fill`.
llvm::Value* read_or_fill(Emitter& emitter, const ir::Value* tile, const Lanes& lanes,
                          const ir::Axes& unsure_axes, llvm::Value* fill);

// Whether a region of scalars only computes, and so can run on vectors, spare lanes included.
bool runs_on_vectors(const ir::Region& region);
// Emits such a region on vectors of that width, or any region on scalars.
Items apply_to_lanes(Emitter& emitter, const ir::Region& region, const Items& arguments, int width);

}  // namespace tile::lower
