// What is true of every op of a kind. The verifier, the printer, the parser and the passes all ask
// here, so a new op is described once.
#pragma once

#include <optional>
#include <string_view>

#include "compiler/ir/ir.h"

namespace tile::ir {

enum Trait : uint8_t {
  kPure = 0,
  kEffect = 1 << 0,       // It stays even when its results are unused, and is never merged.
  kLaunchInput = 1 << 1,  // It has no operands, and the host knows its value.
  kIndex = 1 << 2,        // It has no operands, and tells which block or thread runs it.
  kLanes = 1 << 3,        // Its result depends on the other threads of the warp.
  kScheduled = 1 << 4,    // It is not in Tile IR.
  kStages = 1 << 5,       // It works on a multi-stage buffer.
};

// Which member of Attribute it has. Several are an `int`, which indexes different lists.
enum class AttributeKind : uint8_t {
  None,
  Scalar,
  Number,
  Axis,
  Parameter,
  Size,
  Buffer,
  ScalarOp,
  Axes,
  TensorAxis,
  Text,
  Reduction,
  Access,
  Pieces,

  Product,
  Assembly,
  Callee,
};

struct Arity {
  static constexpr size_t kAny = SIZE_MAX;
  size_t least = 0;
  size_t most = least;

  bool allows(size_t count) const { return least <= count && count <= most; }
};

struct OpInfo {
  std::string_view name;
  int traits = kPure;
  AttributeKind attribute = AttributeKind::None;
  Arity operands;
  Arity results;
  Arity regions = {};
};

const OpInfo& info(OpKind kind);
std::optional<OpKind> op_named(std::string_view name);
// Whether it has any of them.
inline bool has_trait(const Op& op, int traits) { return (info(op.kind).traits & traits) != 0; }

// An attribute of that kind with default values.
Attribute default_attribute(AttributeKind kind);

}  // namespace tile::ir
