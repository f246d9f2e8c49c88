// A tile in memory: in the block's own, or where it lies in a tensor.
#pragma once

#include "compiler/lower/emitter.h"
#include "compiler/lower/loops/lanes.h"

namespace tile::lower {

class StoredTile {
 public:
  // `place` is its address and then, if it may have gaps, a stride for each axis (i64, bytes).
  StoredTile(Emitter& emitter, const ir::Type& type, const Items& place);
  // A value that has been defined. Its items are its place.
  static StoredTile of(Emitter& emitter, const ir::Value* tile);
  // Defines a result of the op as its part of the op's scratch.
  static StoredTile result_of(Emitter& emitter, const ir::Op& op, size_t result = 0);

  // Lanes for which `wanted` is false may be outside the tile, and give garbage.
  llvm::Value* read(const Lanes& lanes, llvm::Value* wanted = nullptr) const;
  // The lanes must be consecutive elements.
  void write(const Lanes& lanes, llvm::Value* value) const;
  llvm::Value* address(const Lanes& lanes) const;  // Of the first lane.

 private:
  // Of the first `count` elements. The vector's width is the next power of two.
  llvm::Value* load_first(llvm::Value* pointer, int count) const;
  void store_first(llvm::Value* vector, llvm::Value* pointer, int count) const;
  llvm::Value* read_nearby(const Lanes& lanes, llvm::Value* wanted) const;
  llvm::Value* gather(const Lanes& lanes, llvm::Value* wanted) const;
  std::optional<Offsets> distances(const Lanes& lanes) const;

  Emitter& emitter_;
  Builder& builder_;
  ScalarType type_;
  llvm::Type* element_;
  llvm::Align alignment_;
  llvm::Value* start_;
  Items strides_;
};

// Whether any access can be masked at no cost, as with AVX-512.
bool has_masks(Emitter& emitter);
// Row-major, in bytes.
Items dense_strides(Builder& builder, const ir::Type& type);
llvm::Value* scratch_of(Emitter& emitter, const ir::Op& op);

// As LLVM numbers them.
enum class CacheLevel : uint8_t { Second = 2, First = 3 };
// The address need not be valid.
void emit_prefetch(Builder& builder, llvm::Value* pointer, CacheLevel level);

}  // namespace tile::lower
