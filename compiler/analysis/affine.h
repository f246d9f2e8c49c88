// An integer as a constant plus multiples of other values.
//
//   (tid + 1) * 64 - k    is    64 + 64 * tid - k
//
// Whatever is no sum, or product with a constant, is a term of its own. So the form is always
// exact, modulo the integer's range, and two positions with equal terms are a known distance apart.
#pragma once

#include <map>

#include "compiler/ir/ir.h"

namespace tile {

struct Affine {
  // An i32 sum that may wrap is not the i64 sum of its terms.
  enum class Wrapping : uint8_t { Possible, RuledOut };

  std::map<const ir::Value*, int64_t> terms;
  int64_t constant = 0;

  void add(const ir::Value* value, int64_t factor, Wrapping wrapping = Wrapping::RuledOut);
  bool operator==(const Affine&) const = default;
};

Affine affine_form(const ir::Value* value, Affine::Wrapping wrapping);

// Only constants so small count, which keeps arithmetic on forms far from overflow.
std::optional<int64_t> small_constant(const ir::Value* value);

// Whether the op only lays its first operand's elements out again, with both ends where they were.
bool keeps_ends(const ir::Op& op);

}  // namespace tile
