#include "compiler/ir/views.h"

#include <fmt/format.h>

#include "compiler/diagnostics/diagnostic.h"
#include "compiler/ir/op_table.h"

namespace tile::ir {

void throw_wrong_kind(const Op& op) {
  throw InternalError(fmt::format("`{}` at {} was taken for another kind of op", info(op.kind).name,
                                  op.span.location()));
}

int buffer_of(const Op& op) {
  switch (info(op.kind).attribute) {
    case AttributeKind::Access:
      return op.get<Access>().buffer;
    case AttributeKind::Buffer:
      return op.get<int>();
    case AttributeKind::TensorAxis:
      return op.get<Axes>().front();
    default:
      throw_wrong_kind(op);
  }
}

int axis_of(const Op& op) {
  if (info(op.kind).attribute == AttributeKind::TensorAxis) return op.get<Axes>().back();
  if (info(op.kind).attribute != AttributeKind::Axis) throw_wrong_kind(op);
  return op.get<int>();
}

}  // namespace tile::ir
