#include "compiler/check/values/number.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>

namespace tile::check {
namespace {

void inherit(Recipe& recipe, const Number& operand) {
  if (const Recipe* inner = operand.recipe()) {
    recipe.integers_only |= inner->integers_only;
    recipe.is_settled |= inner->is_settled;
    if (inner->tiny) recipe.tiny = inner->tiny;
  } else if (const Literal* literal = operand.literal()) {
    if (vanishes(literal->real, ScalarType::F32)) recipe.tiny = literal->real;
  }
}

}  // namespace

bool vanishes(double number, ScalarType type) {
  return number != 0 && Scalar::from_double(type, number).as_double() == 0;
}

ir::Value* Number::run_time() const {
  const auto* value = std::get_if<ir::Value*>(&content_);
  return value ? *value : nullptr;
}

Number Number::with_recipe(Recipe recipe) const {
  constexpr int kLargestRecipe = 1000;
  // A count of bits would change with the type in which it was computed again.
  if (recipe.op == ScalarOp::Popcount || recipe.op == ScalarOp::Clz || recipe.op == ScalarOp::Ctz)
    return *this;
  for (size_t i = 0; i < recipe.operands.size(); ++i) {
    const Number& operand = recipe.operands[i];
    if (!recipe.passes_type(i)) continue;
    if (!operand.is_of_literals()) return *this;
    inherit(recipe, operand);
    if (!operand.recipe()) continue;
    // A large table is a shallow tree of choices, and the limit on ops bounds its width.
    const int size = operand.recipe()->size;
    const bool chooses_at_run_time = recipe.op == ScalarOp::Select && !is_known();
    recipe.size = chooses_at_run_time ? std::max(recipe.size, size + 1) : recipe.size + size;
  }
  if (type() == ScalarType::Bool || recipe.size > kLargestRecipe) return *this;
  recipe.integers_only |= is_integer(type()) && recipe.op && recipe.op != ScalarOp::Select;
  Number result = *this;
  result.recipe_ = std::make_shared<const Recipe>(std::move(recipe));
  return result;
}

Number Number::standing_for(const Number& exact) const {
  Number result = *this;
  result.recipe_ = exact.recipe_;
  if (exact.is_settled()) return result;
  const auto recipe = std::make_shared<Recipe>(Recipe{.operands = {exact}, .is_settled = true});
  inherit(*recipe, exact);
  if (exact.recipe()) recipe->size += exact.recipe()->size;
  result.recipe_ = recipe;
  return result;
}

bool Number::is_settled() const { return recipe_ && recipe_->is_settled; }

Number Number::without_recipe() const {
  Number result = *this;
  result.recipe_ = nullptr;
  return result;
}

bool Recipe::passes_type(size_t operand) const {
  if (op == ScalarOp::Shl || op == ScalarOp::Shr) return operand == 0;
  return op != ScalarOp::Select || operand > 0;
}

ScalarType Number::type() const {
  if (literal()) return literal()->is_float ? ScalarType::F32 : ScalarType::I32;
  return constant() ? constant()->type : run_time()->type.element;
}

const Shape& Number::shape() const {
  static const Shape scalar;
  return is_known() ? scalar : run_time()->type.shape;
}

const std::optional<Layout>& Number::layout() const {
  static const std::optional<Layout> none;
  return is_known() ? none : run_time()->layout;
}

std::optional<int64_t> Number::known_integer() const {
  if (!is_known() || !is_integer(type())) return std::nullopt;
  if (constant() && is_signed(type())) return constant()->as_int();
  return static_cast<int64_t>(
      std::min<__int128_t>(literal() ? literal()->integer : constant()->bits, INT64_MAX));
}

bool Number::operator==(const Number& other) const {
  if (content_.index() != other.content_.index()) return false;
  if (constant()) {
    return *constant() == *other.constant() &&
           (recipe_ == other.recipe_ || (!is_untyped() && !other.is_untyped()));
  }
  if (!literal()) return run_time() == other.run_time();
  const auto key = [](const Literal& value) {
    return std::tuple(value.is_float, value.integer, std::bit_cast<uint64_t>(value.real));
  };
  return key(*literal()) == key(*other.literal());
}

std::string to_string(const Number& number) {
  if (number.constant()) return to_string(*number.constant());
  const Literal& literal = *number.literal();
  if (!literal.is_float) return fmt::to_string(literal.integer);
  const std::string text = fmt::to_string(literal.real);
  return text.find_first_of(".en") == std::string::npos ? text + ".0" : text;
}

}  // namespace tile::check
