#pragma once

#include <memory>
#include <optional>
#include <variant>

#include "compiler/ir/ir.h"

namespace tile::check {

// A number that has no type yet: it takes the one that its context needs. Arithmetic on literals
// is exact and gives a literal.
struct Literal {
  bool is_float = false;
  __int128_t integer = 0;  // From the least i64 to the greatest u64.
  double real = 0;
  bool truncated = false;         // It comes from an integer division, so it never becomes a float.
  bool is_mask = false;           // It comes from `~`, so an unsigned type takes its low bits.
  bool written_negative = false;  // It was written as `-1`, and not computed.

  double as_double() const { return is_float ? real : static_cast<double>(integer); }
};

struct Recipe;

// A scalar or a tile. Only scalars are ever known at compile time.
class Number {
 public:
  Number(Literal literal) : content_(literal) {}
  Number(Scalar constant) : content_(constant) {}
  Number(ir::Value* value) : content_(value) {}
  static Number integer(int64_t value) { return Literal{.integer = value}; }
  static Number real(double value) { return Literal{.is_float = true, .real = value}; }
  static Number boolean(bool value) { return Scalar::from_bool(value); }

  // Exactly one of these is not null.
  const Literal* literal() const { return std::get_if<Literal>(&content_); }
  const Scalar* constant() const { return std::get_if<Scalar>(&content_); }
  ir::Value* run_time() const;

  Number with_recipe(Recipe recipe) const;
  // With its type for good, but for a wider one, in which `exact` is computed instead.
  Number standing_for(const Number& exact) const;
  Number without_recipe() const;
  const Recipe* recipe() const { return recipe_.get(); }
  bool is_of_literals() const { return literal() || recipe(); }
  bool is_settled() const;
  bool is_untyped() const { return is_of_literals() && !is_settled(); }

  bool is_known() const { return run_time() == nullptr; }
  bool is_tile() const { return !is_known() && run_time()->type.is_tile(); }
  // A literal's is the one that it takes with no context.
  ScalarType type() const;
  const Shape& shape() const;
  const std::optional<Layout>& layout() const;  // The stated one.

  // A known integer, clamped to the range of an i64.
  std::optional<int64_t> known_integer() const;
  bool is_true() const { return constant() && *constant() == Scalar::from_bool(true); }
  bool is_false() const { return constant() && *constant() == Scalar::from_bool(false); }

  // Whether the two are sure to be the same.
  bool operator==(const Number& other) const;

  // When a `var` got it, in the checker's steps. That tells a part that a branch left alone from
  // one to which it gave the same value again.
  int64_t assigned_at = 0;
  // It is computed from literals, and its type could not hold one of them exactly.
  bool is_rounded = false;

 private:
  std::variant<Literal, Scalar, ir::Value*> content_;
  std::shared_ptr<const Recipe> recipe_;
};

using Numbers = std::vector<Number>;

// `where(c, 1, 0)`, `1 << n` and `full(shape, 0.1)` have no more of a type than their literals.
// Each is computed in the one that those have with no context, and can be computed again in
// another. After `let w = 2 * pi`, w and what follows from it are settled: they are f32 beside an
// f16, and are computed again only for an f64.
struct Recipe {
  std::optional<ScalarOp> op;  // None for a broadcast, or to stand for the operand.
  Numbers operands;
  bool integers_only = false;  // It has integer arithmetic, which floats would do differently.
  bool is_settled = false;
  int size = 1;                     // With the recipes of its operands.
  std::optional<double> tiny = {};  // One of its literals that is 0 as an f32.

  // Whether the result has this operand's type: a condition or a shift count has its own.
  bool passes_type(size_t operand) const;
};

// Whether it is not 0, but would be in the float type.
bool vanishes(double number, ScalarType type);

// Of a known number.
std::string to_string(const Number& number);

}  // namespace tile::check
