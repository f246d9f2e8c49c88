// What the elements that pad a window become under elementwise math.
#pragma once

#include <variant>

#include "compiler/analysis/samples.h"

namespace tile {

// Computed from constants and scalar parameters, as `clamp(0, -d, d)` is.
struct KnownAtLaunch {
  ir::Value* value;  // Of the LaunchValues.
  bool operator==(const KnownAtLaunch&) const = default;
};

// Anything, a constant, that, or the element of another value, which the padding left unchanged.
using PaddingValue = std::variant<std::monostate, Scalar, KnownAtLaunch, const ir::Value*>;

struct PaddingContext {
  const ir::Kernel& kernel;
  const ir::Nesting& nesting;
  LaunchValues& host;
};

// Of an operand that has no padding there.
PaddingValue unpadded(const ir::Value* value);

// Data is taken to be finite, so zero times anything is zero.
PaddingValue fold_padding(const PaddingContext& context, ScalarOp op, ScalarType result,
                          std::span<const PaddingValue> operands);

// Whether combining it with the tile's other elements changes nothing.
bool is_neutral(const ir::Nesting& nesting, ScalarOp op, const PaddingValue& padding,
                const ir::Value* tile);

// An infinity, or a number so large that it can only be meant to lose a comparison.
bool is_extreme(const PaddingValue& padding);

// For a value that the author chose: whether it is known to change the result. Any may lose to the
// data in a minimum or a maximum, unless no data could beat it.
bool spoils(const ir::Nesting& nesting, ScalarOp op, const PaddingValue& padding,
            const ir::Value* tile);

// Whether every element of the value wins that minimum or maximum against the constant, or ties.
bool always_beats(const ir::Nesting& nesting, ScalarOp op, const ir::Value* value, Scalar constant);

// A bool of the host: whether it is neutral in this launch. Null if that is not known.
ir::Value* is_neutral_at_launch(const PaddingContext& context, ScalarOp op,
                                const PaddingValue& padding, const ir::Value* tile);

// The op that an atomic applies, if it is one of those that accumulate.
std::optional<ScalarOp> accumulating_op(const ir::Op& write);

// What a `map` does with padded elements.
struct MappedPadding {
  std::vector<PaddingValue> results;
  const ir::Op* harmful_write = nullptr;  // Its position is computed from the padding.
};
MappedPadding map_padding(const PaddingContext& context, const ir::Op& map,
                          std::span<const PaddingValue> elements);

// Whether writing that value changes nothing, as adding zero does not.
bool is_idle_write(const ir::Op& write, const PaddingValue& value);

}  // namespace tile
