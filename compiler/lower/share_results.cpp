// Hands results from the one thread that has them to those that hold copies, through shared memory.
#include "compiler/lower/ops.h"

namespace tile::lower {

void share_results(Emitter& emitter, const ir::Op& op) {
  if (ir::scratch_of(op).bytes == 0) return;
  Builder& builder = emitter.builder();
  const Layout layout = op.result()->layout.value_or(Layout::copies(1));
  const Items numbers = emitter.element_numbers(layout, layout.shape());
  const auto for_each_item = [&](const auto& visit) {
    int64_t start = 0;
    for (const ir::Value* result : op.results) {
      const int bytes = byte_size(result->type.element);
      Items items = emitter.items(result);
      for (size_t item = 0; item < items.size(); ++item) {
        llvm::Value* offset = builder.CreateAdd(
            builder.CreateMul(numbers[item], builder.getInt32(bytes)), builder.getInt32(start));
        visit(result->type.element, items[item], emitter.scratch_pointer(op, offset));
      }
      emitter.define(result, std::move(items));
      start += round_up(element_count(layout.shape()) * bytes, kWidestAccess);
    }
  };
  llvm::Value* is_first = emitter.is_first_copy(layout);
  for_each_item([&](ScalarType type, llvm::Value* item, llvm::Value* pointer) {
    emitter.store(type, item, pointer, is_first);
  });
  emitter.device().barrier(ir::scratch_of(op).scope);
  for_each_item([&](ScalarType type, llvm::Value*& item, llvm::Value* pointer) {
    item = emitter.load(type, 1, pointer)[0];
  });
}

}  // namespace tile::lower
