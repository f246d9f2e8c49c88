// Computes one part of a tile, by repeating on smaller tiles the ops that made it.
#pragma once

#include <map>

#include "compiler/ir/builder.h"
#include "compiler/ir/query.h"

namespace tile {

// Of the tiles that a Reduce or an access takes.
const Shape& sink_shape(const ir::Op& sink);

// A reduction's operand, with the identity in place of the elements that do not count.
ir::Value* counted_elements(const ir::Builder& at, const ir::Op& reduce, Scalar identity);

class TileParts {
 public:
  // Whether a Load, Map or Reduce may be repeated. `direct`: each of its elements reaches only its
  // own coordinate.
  using MayRepeat = std::function<bool(const ir::Op& op, bool direct)>;

  // Where the part may reach past the tile.
  enum class Overhang : uint8_t { None, End, BothEnds };

  // The part is `length` long and starts at the i32 `offset`.
  TileParts(ir::Kernel& kernel, ir::Value* offset, int64_t length, Overhang overhang,
            MayRepeat may_repeat);

  // Repeats an op with tile operands, before `position`, on their part along `axis`.
  ir::Op& apply(const ir::Op& op, int axis, ir::Region& region, ir::Position position);
  // Makes that part of one tile.
  ir::Value* take(ir::Value* tile, int axis, ir::Region& region, ir::Position position);

 private:
  ir::Value* part_of(ir::Value* value, int axis, bool direct);
  ir::Value* repeat(const ir::Op& op, int axis, bool direct);
  ir::Value* slice(ir::Value* value, int axis);
  ir::Op& copy(const ir::Op& op, int axis, int operand_axis, bool direct);
  void move_window(ir::Op& access, int axis, int64_t whole);
  void narrow_range(ir::Op& reduce, int axis, int64_t whole);
  ir::Value* coordinates(const Shape& shape, int axis, ScalarType type);
  ir::Builder builder() const { return {kernel_, *region_, position_}; }

  ir::Kernel& kernel_;
  ir::Value* offset_;
  int64_t length_;
  Overhang overhang_;
  MayRepeat may_repeat_;
  int depth_ = 0;  // Of part_of.
  ir::Region* region_ = nullptr;
  ir::Position position_;
  std::map<std::tuple<const ir::Value*, int, bool>, ir::Value*> parts_;
};

}  // namespace tile
