#include "compiler/check/values/arrays.h"

#include <algorithm>
#include <utility>

#include <iterator>
#include "compiler/check/limits.h"
#include "compiler/check/values/arithmetic.h"
#include "compiler/check/values/conversions.h"
#include "compiler/check/values/expect.h"
#include "compiler/check/values/tiles.h"

namespace tile::check {
namespace {

Array shaped(Numbers elements, const Shape& shape) {
  return {std::move(elements), shape.size() > 1 ? shape : Shape()};
}

// The source's elements in the order of a result whose axes take those steps through them.
Numbers strided(const Numbers& source, const Shape& shape, const Shape& steps) {
  Numbers elements;
  for (int64_t flat = 0; flat < element_count(shape); ++flat) {
    int64_t rest = flat;
    int64_t place = 0;
    for (size_t axis = shape.size(); axis-- > 0; rest /= shape[axis])
      place += rest % shape[axis] * steps[axis];
    elements.push_back(source[place]);
  }
  return elements;
}

Shape steps_of(const Shape& shape) {
  Shape steps(shape.size(), 1);
  for (size_t axis = shape.size(); axis-- > 1;) steps[axis - 1] = steps[axis] * shape[axis];
  return steps;
}

Number summable(Emitter& out, const Number& number) {
  if (byte_size(number.type()) >= 4) return number;
  return cast(out, number, is_float(number.type()) ? ScalarType::F32 : ScalarType::I32);
}

}  // namespace

void check_array_shape(const Emitter& out, const Shape& shape) {
  if (shape.size() > kMaxTileRank)
    throw error("bad-rank", out.span, "an array may have at most {} axes, but this has {}",
                kMaxTileRank, shape.size());
  if (element_count(shape) > kMaxArrayLength)
    throw error("array-length", out.span, "an array may have at most {} elements, not {}",
                kMaxArrayLength, element_count(shape));
}

Value make_array(Emitter& out, const Shape& shape, Numbers elements) {
  if (shape.empty()) return elements[0];
  check_array_shape(out, shape);
  elements = unify(out, std::move(elements));
  if (const Shape of_tiles = common_shape(elements, out.span); !of_tiles.empty()) {
    for (Number& element : elements) element = broadcast(out, element, of_tiles);
  }
  return shaped(std::move(elements), shape);
}

Value array_of_rows(Emitter& out, const Operands& rows) {
  Shape shape = rows.empty() ? Shape() : array_shape(rows[0].value);
  Numbers elements;
  for (const Operand& row : rows) {
    if (!row.as<Number>() && !row.as<Array>())
      throw wrong_kind(out, row, "an array's element", "a scalar, a tile or an array");
    if (array_shape(row.value) != shape) {
      throw error("shape-mismatch", row.span, "an array's rows have one shape, but this is {}",
                  out.describe(row.value))
          .note(rows[0].span, "the first is " + out.describe(rows[0].value));
    }
    if (std::ssize(elements) <= kMaxArrayLength)
      std::ranges::copy(elements_for(row, shape), std::back_inserter(elements));
  }
  shape.insert(shape.begin(), std::ssize(rows));
  return make_array(out, shape, std::move(elements));
}

std::vector<Value> rows_of(const Array& array) {
  std::vector<Value> rows;
  if (array.axes.empty()) {
    std::ranges::copy(array.elements, std::back_inserter(rows));
    return rows;
  }
  const Shape shape(array.axes.begin() + 1, array.axes.end());
  const int64_t length = element_count(shape);
  for (int64_t row = 0; row < array.axes[0]; ++row) {
    const auto first = array.elements.begin() + row * length;
    rows.emplace_back(shaped({first, first + length}, shape));
  }
  return rows;
}

Shape array_shape(const Value& value) {
  return value.is<Array>() ? value.as<Array>()->shape() : Shape();
}

Numbers elements_for(const Operand& operand, const Shape& shape) {
  const auto* array = operand.as<Array>();
  if (!array) return Numbers(element_count(shape), *operand.as<Number>());
  Shape own = array->shape();
  if (own == shape) return array->elements;
  if (broadcast_shapes(own, shape) != shape) {
    throw error("shape-mismatch", operand.span, "an array of the shape {} does not broadcast to {}",
                shape_text(own), shape_text(shape));
  }
  own.insert(own.begin(), shape.size() - own.size(), 1);
  Shape steps = steps_of(own);
  for (size_t axis = 0; axis < own.size(); ++axis) steps[axis] *= own[axis] > 1 ? 1 : 0;
  return strided(array->elements, shape, steps);
}

std::vector<std::vector<size_t>> lines_along(const Shape& shape, int axis) {
  const int64_t inner = steps_of(shape)[axis];
  const int64_t outer = element_count({shape.begin(), shape.begin() + axis});
  std::vector<std::vector<size_t>> lines;
  for (int64_t line = 0; line < outer * inner; ++line) {
    std::vector<size_t>& places = lines.emplace_back();
    for (int64_t i = 0; i < shape[axis]; ++i)
      places.push_back((line / inner * shape[axis] + i) * inner + line % inner);
  }
  return lines;
}

Array change_lines(const Array& array, int axis, int64_t length,
                   const std::function<Numbers(const Numbers&)>& change) {
  if (array.axes.empty()) return {change(array.elements)};
  Shape shape = array.axes;
  shape[axis] = length;
  Numbers elements(element_count(shape), Number::integer(0));
  const auto targets = lines_along(shape, axis);
  auto target = targets.begin();
  for (const std::vector<size_t>& places : lines_along(array.axes, axis)) {
    Numbers line;
    for (const size_t place : places) line.push_back(array.elements[place]);
    line = change(line);
    for (int64_t i = 0; i < length; ++i) elements[(*target)[i]] = line[i];
    ++target;
  }
  return shaped(std::move(elements), shape);
}

Value permute(Emitter& out, const Array& array, const ir::Axes& order) {
  const Shape old_shape = array.shape();
  Shape shape;
  Shape steps;
  for (const int axis : order) {
    shape.push_back(old_shape[axis]);
    steps.push_back(steps_of(old_shape)[axis]);
  }
  return make_array(out, shape, strided(array.elements, shape, steps));
}

Value concat(Emitter& out, const Operands& arrays, int axis) {
  const Shape first = array_shape(arrays[0].value);
  Shape shape = first;
  shape[axis] = 0;
  for (const Operand& operand : arrays) {
    Shape own = expect<Array>(out, operand, "`concat`", "an array, as the first is").shape();
    const int64_t length = own.size() == first.size() ? std::exchange(own[axis], first[axis]) : 0;
    if (own != first) {
      throw error("shape-mismatch", operand.span,
                  "the shapes {} and {} may differ only along axis {}", shape_text(first),
                  shape_text(array_shape(operand.value)), axis);
    }
    shape[axis] += length;
  }
  check_array_shape(out, shape);
  const int64_t outer = element_count({shape.begin(), shape.begin() + axis});
  Numbers elements;
  for (int64_t part = 0; part < outer; ++part) {
    for (const Operand& operand : arrays) {
      const Numbers& source = operand.as<Array>()->elements;
      const int64_t length = std::ssize(source) / outer;
      elements.insert(elements.end(), source.begin() + part * length,
                      source.begin() + (part + 1) * length);
    }
  }
  return make_array(out, shape, std::move(elements));
}

Value multiply(Emitter& out, const Operand& a, const Operand& b) {
  const auto& left = expect<Array>(out, a, "`matmul`", "an array, as the other factor is");
  const auto& right = expect<Array>(out, b, "`matmul`", "an array, as the other factor is");
  const Shape rows = left.shape();
  const Shape columns = right.shape();
  if (rows.size() > 2 || columns.size() > 2 || rows.back() != columns[0] || columns[0] == 0) {
    throw error("shape-mismatch", out.span, "an array of the shape {} does not multiply one of {}",
                shape_text(rows), shape_text(columns));
  }
  Shape shape(rows.begin(), rows.end() - 1);
  shape.insert(shape.end(), columns.begin() + 1, columns.end());
  check_array_shape(out, shape);
  out.spend(element_count(shape) * columns[0]);
  Numbers sums;
  for (const auto& row : lines_along(rows, static_cast<int>(rows.size()) - 1)) {
    for (const auto& column : lines_along(columns, 0)) {
      const auto term = [&](size_t k) {
        return compute(
            out, ScalarOp::Mul,
            {summable(out, left.elements[row[k]]), summable(out, right.elements[column[k]])});
      };
      Number sum = term(0);
      for (size_t k = 1; k < row.size(); ++k) sum = compute(out, ScalarOp::Add, {sum, term(k)});
      sums.push_back(sum);
    }
  }
  return make_array(out, shape, std::move(sums));
}

}  // namespace tile::check
