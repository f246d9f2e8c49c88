// Where each of a thread's items of an access lies, and whether it may be touched.
#pragma once

#include <map>
#include <optional>

#include "compiler/lower/emitter.h"

namespace tile::lower {

llvm::Value* buffer_start(Emitter& emitter, int buffer);

class Addresses {
 public:
  Addresses(Emitter& emitter, const ir::Op& op);

  const Layout& layout() const { return layout_; }
  llvm::Value* pointer(int64_t item);
  // Whether the item is an element of the tile, and not excess.
  llvm::Value* in_tile(int64_t item);
  // Whether it is inside the tensor. Once `window_inside` holds, only gathered axes need a test.
  // With a `run`, it is enough that one of that many neighbours, from the item on, is inside.
  llvm::Value* in_tensor(int64_t item, bool window_is_inside = false, int64_t run = 1);
  // Whether all the neighbours from one item to another are inside the tensor.
  llvm::Value* run_in_tensor(int64_t first, int64_t last);
  // Null if that is known.
  llvm::Value* window_inside();
  // Makes the tests that follow share nothing with earlier ones. See Primitives::opaque.
  void hide_positions();

 private:
  llvm::Value* offset(llvm::Value* position, size_t axis);
  void narrow_test(size_t axis, llvm::Value* own);
  void step_through_rows();
  llvm::Value* tested_position(size_t axis, int64_t item);
  int64_t item_coordinate(int64_t item, size_t axis) const;
  bool needs_test(size_t axis) const {
    return axes_[axis].bounded && !ir::plan_of<ir::AccessPlan>(op_).is_proven(axis);
  }
  bool needs_test(size_t axis, int64_t item) const;

  Emitter& emitter_;
  Builder& builder_;
  const ir::Op& op_;
  const std::vector<ir::AccessAxis>& axes_;
  const Shape& shape_;
  Layout layout_;
  // By axis, for tests: the position of this thread's item 0 (null if gathered), and the extent.
  Items firsts_;
  Items extents_;
  llvm::Value* base_;
  llvm::Type* offset_type_;
  // `base_` moved to each of the items' coordinates along an axis whose stride is not known.
  std::optional<size_t> row_axis_;
  std::map<int64_t, llvm::Value*> rows_;
};

}  // namespace tile::lower
