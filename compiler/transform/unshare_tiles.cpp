#include "compiler/transform/unshare_tiles.h"

#include "compiler/analysis/affine.h"
#include "compiler/ir/builder.h"
#include "compiler/transform/dead_code.h"

namespace tile {
namespace {

using namespace ir;

bool is_pattern(const Value* value) {
  const Op* op = value->definition;
  return op != nullptr && (op->kind == OpKind::Splat || op->kind == OpKind::Iota ||
                           (keeps_ends(*op) && is_pattern(source_of(*op))));
}

void unshare(const Builder& out, Value*& value) {
  if (!is_pattern(value)) return;
  ValueMap copies;
  for (Value* source : value->definition->operands) unshare(out, copies[source] = source);
  value = out.copy(*value->definition, copies).result();
}

}  // namespace

void unshare_tiles(Kernel& kernel) {
  rewrite(kernel.body, [&](Region& region, Position op) {
    for (Value*& operand : op->operands) unshare({kernel, region, op}, operand);
    for (Region& inner : op->regions) {
      for (Value*& yield : inner.yields) unshare({kernel, inner, op->span}, yield);
    }
  });
  remove_dead_code(kernel);
}

}  // namespace tile
