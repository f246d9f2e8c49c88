// Lowers the ops that make a tile's items, or give them new names, without moving them.
#include <map>

#include "compiler/lower/ops.h"

namespace tile::lower {

void lower_iota(Emitter& emitter, const ir::Op& op) {
  Builder& builder = emitter.builder();
  const Layout& layout = *op.result()->layout;
  const int axis = ir::axis_of(op);
  llvm::Type* type = emitter.type_of(op.result()->type.element);
  llvm::Value* own = builder.CreateZExt(emitter.thread_coordinate(layout, axis), type);
  Items items;
  for (int64_t item = 0; item < layout.item_count(); ++item) {
    items.push_back(
        builder.CreateNSWAdd(own, llvm::ConstantInt::get(type, layout.coordinate(0, item)[axis])));
  }
  emitter.define(op.result(), std::move(items));
}

void lower_broadcast(Emitter& emitter, const ir::Op& op) {
  const ir::Value* source = ir::source_of(op);
  const Shape held = source->layout->shape();
  std::map<Shape, llvm::Value*> by_coordinate;
  for (int64_t item = 0; item < source->layout->item_count(); ++item) {
    by_coordinate[source->layout->coordinate(0, item)] = emitter.items(source)[item];
  }
  Items items;
  for (int64_t item = 0; item < op.result()->layout->item_count(); ++item) {
    Shape coordinate = op.result()->layout->coordinate(0, item);
    for (size_t axis = 0; axis < held.size(); ++axis) coordinate[axis] %= held[axis];
    items.push_back(by_coordinate.at(coordinate));
  }
  emitter.define(op.result(), std::move(items));
}

void lower_local(Emitter& emitter, const ir::Op& op) {
  const ir::Value* tile = ir::source_of(op);
  llvm::Value* zero = emitter.constant({tile->type.element, 0});
  for (int64_t item = 0; item < std::ssize(op.results); ++item) {
    llvm::Value* value = emitter.items(tile)[item];
    llvm::Value* holds = emitter.holds_element(*tile->layout, tile->type.shape, item);
    emitter.define(op.results[item],
                   {holds ? emitter.builder().CreateSelect(holds, value, zero) : value});
  }
}

void lower_assemble(Emitter& emitter, const ir::Op& op) {
  Items items;
  for (const ir::Value* operand : op.operands) items.push_back(emitter.scalar(operand));
  emitter.define(op.result(), std::move(items));
  share_results(emitter, op);
}

}  // namespace tile::lower
