#include "compiler/check/values/expect.h"
#include <algorithm>

#include "compiler/check/limits.h"
#include "compiler/check/values/conversions.h"
#include "compiler/ir/query.h"
#include "compiler/ir/rows.h"

namespace tile::check {
namespace {

using ir::OpKind;

// The first run-time input that the value is computed from.
const ir::Value* source_of(const ir::Value* value) {
  while (ir::is_defined_by(value, OpKind::Compute)) {
    const ir::Values& operands = value->definition->operands;
    value = *std::ranges::find_if(
        operands, [](const ir::Value* operand) { return !ir::constant_of(operand); });
  }
  return value;
}

void explain_source(const ir::Kernel& kernel, const ir::Value* source, CompileError& failure) {
  const ir::Op* op = source->definition;
  if (!op) {
    failure.note(
        "it changes from one iteration of a loop to the next; `const for` unrolls a loop and makes "
        "its "
        "index a compile-time value");
  } else if (op->kind == OpKind::Size || op->kind == OpKind::Argument) {
    const bool is_size = op->kind == OpKind::Size;
    const std::string& name =
        is_size ? kernel.sizes[op->get<int>()] : kernel.parameters[op->get<int>()].name;
    failure.note(op->span,
                 fmt::format("`{}` is a run-time {}", name, is_size ? "size" : "parameter"));
    failure.note(
        fmt::format("to compile the kernel for each value of it, declare `kernel {}<{}>(...)`",
                    kernel.name, name));
  } else if (op->span != failure.diagnostic.span) {
    failure.note(op->span, "it depends on this, which happens at run time");
  }
}

Operands sizes_in(const Emitter& out, const Operand& shape) {
  Operands sizes;
  for (const Number& size : expect_integers(out, shape, "a shape"))
    sizes.push_back({size, shape.span});
  return sizes;
}

}  // namespace

CompileError wrong_kind(const Emitter& out, const Operand& operand, std::string_view what,
                        std::string_view wanted) {
  CompileError failure = error("wrong-kind", operand.span, "{} needs {}, but this is {}", what,
                               wanted, out.describe(operand.value));
  const auto wants = [&](std::string_view word) {
    return wanted.find(word) != std::string_view::npos;
  };
  if (const auto* view = operand.as<View>();
      view && (wants("tile") || wants("scalar")) && !wants("tensor")) {
    if (view->is_window())
      return failure.note("a window is a place in memory: `load(w)` reads it as a tile");
    return failure.note(view->axes.empty() ? "`x[]` reads its one element"
                                           : "a tensor is a place in memory, not a pointer: `x[i]` "
                                             "reads an element, and `load(x[start +: 64])` a tile");
  }
  if (operand.as<None>())
    return failure.note(
        "an optional tensor is used under a test such as `if bias != none { ... }`");
  if (wanted.starts_with("an array") && (operand.as<Tuple>() || operand.as<Number>()))
    return failure.note("an array is written in square brackets: `[64]` or `[64, 32]`");
  return failure;
}

CompileError not_compile_time(const Emitter& out, const Number& number, Span span,
                              std::string_view what) {
  CompileError failure = error("not-compile-time", span, "{} must be known at compile time", what);
  explain_source(out.kernel, source_of(number.run_time()), failure);
  return failure;
}

bool is_tile(const Value& value) { return value.is<Number>() && value.as<Number>()->is_tile(); }

Number expect_scalar(const Emitter& out, const Operand& operand, std::string_view what) {
  if (!operand.as<Number>() || is_tile(operand.value))
    throw wrong_kind(out, operand, what, "a scalar");
  return *operand.as<Number>();
}

Number expect_tile(const Emitter& out, const Operand& operand, std::string_view what) {
  if (!is_tile(operand.value)) throw wrong_kind(out, operand, what, "a tile");
  expect_fixed(out, operand.as<Number>()->shape(), operand.span, what);
  return *operand.as<Number>();
}

Number expect_integer(const Emitter& out, const Operand& operand, std::string_view what) {
  const auto* number = operand.as<Number>();
  if (!number || number->is_tile() || !is_integer(number->type()))
    throw wrong_kind(out, operand, what, "an integer");
  return *number;
}

Number expect_integer_tile(const Emitter& out, const Operand& operand, std::string_view what) {
  if (!is_tile(operand.value) || !is_integer(operand.as<Number>()->type()))
    throw wrong_kind(out, operand, what, "a tile of integers");
  return *operand.as<Number>();
}

Number expect_condition(const Emitter& out, const Operand& operand) {
  const auto* number = operand.as<Number>();
  if (number && !number->is_tile() && number->type() == ScalarType::Bool) return *number;
  CompileError failure =
      error("not-a-condition", operand.span, "a condition is one `bool`, but this is {}",
            out.describe(operand.value));
  if (is_tile(operand.value) || operand.as<Array>()) {
    failure.note(
        "`where(condition, a, b)` chooses for each element; `any(...)` and `all(...)` give one "
        "answer");
  } else if (number) {
    failure.note("compare it: `x != 0`");
  }
  throw CompileError(failure);
}

Numbers expect_integers(const Emitter& out, const Operand& operand, std::string_view what) {
  const auto* array = operand.as<Array>();
  if (!array || !array->axes.empty() || array->holds_tiles() ||
      !is_integer(*element_type(operand.value)))
    throw wrong_kind(out, operand, what, "an array of integers");
  return array->elements;
}

int64_t known_integer(const Emitter& out, const Operand& operand, std::string_view what) {
  const Number number = expect_integer(out, operand, what);
  if (!number.is_known()) throw not_compile_time(out, number, operand.span, what);
  return *number.known_integer();
}

bool known_flag(const Emitter& out, const Operand& operand, std::string_view what) {
  if (!operand.is_given()) return false;
  const Number flag = expect_condition(out, operand);
  if (!flag.is_known()) throw not_compile_time(out, flag, operand.span, what);
  return flag.is_true();
}

int64_t known_size(const Emitter& out, const Operand& operand) {
  const int64_t size = known_integer(out, operand, "the size of a tile, window or layout");
  if (size < 1)
    throw error("size-not-positive", operand.span, "a size must be at least 1, but this is {}",
                size);
  if (size > kMaxTileElements)
    throw error("tile-too-large", operand.span,
                "this size is too large: a tile may have at most {} elements, not {}",
                kMaxTileElements, size);
  return size;
}

bool is_size(const Number& number) {
  return !number.is_known() && ir::is_defined_by(number.run_time(), OpKind::Size);
}

int64_t row_length_of(const Number& size) {
  return ir::row_length(ir::size_number_of(*size.run_time()->definition));
}

int64_t tile_length(const Emitter& out, const Operand& operand) {
  const auto* number = operand.as<Number>();
  return number && is_size(*number) ? row_length_of(*number) : known_size(out, operand);
}

void expect_fixed(const Emitter& out, const Shape& shape, Span span, std::string_view what) {
  if (!ir::is_row(shape)) return;
  throw not_compile_time(out, out.sizes[ir::size_of_row(std::ranges::max(shape))], span,
                         fmt::format("for {}, the shape", what));
}

Shape known_shape(const Emitter& out, const Operand& operand) {
  return known_shape(out, sizes_in(out, operand), operand.span);
}

Shape known_shape(const Emitter& out, const Operands& sizes, Span span) {
  for (const Operand& size : sizes) known_size(out, size);
  return tile_shape(out, sizes, span);
}

Shape tile_shape(const Emitter& out, const Operand& operand) {
  return tile_shape(out, sizes_in(out, operand), operand.span);
}

Shape tile_shape(const Emitter& out, const Operands& sizes, Span span) {
  if (sizes.size() > kMaxLayoutRank)
    throw error("bad-rank", span, "this shape has {} axes, which is too many", sizes.size());
  Shape shape;
  for (const Operand& size : sizes) shape.push_back(tile_length(out, size));
  double count = 1;
  for (const int64_t length : ir::fixed_part(shape)) count *= static_cast<double>(length);
  if (shape.empty()) throw error("bad-rank", span, "this shape needs at least one size");
  if (count > kMaxTileElements) {
    throw error(
        "tile-too-large", span,
        "this is too large: a tile may have at most {} elements, but the shape {} has {:.0f}",
        kMaxTileElements, shape_text(shape), count);
  }
  return shape;
}

int known_axis(const Emitter& out, const Operand& operand, size_t rank) {
  const auto count = static_cast<int64_t>(rank);
  const int64_t axis = operand.is_given() ? known_integer(out, operand, "an axis") : -1;
  if (axis < -count || axis >= count)
    throw error("no-such-axis", operand.span, "there is no axis {}: the operand has {}", axis,
                count_of(rank, "axis", "axes"));
  return static_cast<int>(axis < 0 ? axis + count : axis);
}

Number expect_fill(Emitter& out, const Operand& operand, ScalarType type) {
  if (!operand.is_given()) return Scalar{type, 0};
  const Number fill = expect_scalar(out, operand, "`fill`");
  return fill == Number::integer(0) ? Scalar{type, 0} : coerce(out, fill, type, operand.span);
}

}  // namespace tile::check
