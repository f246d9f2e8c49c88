#include <algorithm>
#include <array>
#include <utility>

#include "compiler/arch/arch.h"
#include "compiler/check/builtins/builtin.h"
#include "compiler/check/values/arithmetic.h"
#include "compiler/check/values/arrays.h"
#include "compiler/check/values/conversions.h"
#include "compiler/check/values/expect.h"
#include "compiler/check/values/tiles.h"

namespace tile::check {
namespace {

// As `_sum_type` in stdlib/types.tile.
ScalarType accumulator_type(ScalarType operand) {
  if (byte_size(operand) >= 4) return operand;
  return is_float(operand) ? ScalarType::F32 : ScalarType::I32;
}

Value refuse_tf32(Call& call) {
  throw error("bad-precision", call.out.span, "`tf32` is a precision, not a type or a function")
      .note("write `matmul(a, b, precision = tf32)` on `f32` tiles");
}

bool asks_for_tf32(const Call& call, ScalarType operand) {
  const Operand& precision = call[3];
  if (precision.as<Absent>()) return false;
  const auto* function = precision.as<Function>();
  const bool tf32 = function && function->builtin && function->builtin->run == refuse_tf32;
  const auto* type = precision.as<ScalarType>();
  if (!tf32 && (!type || *type != ScalarType::F32))
    throw error("bad-precision", precision.span, "the precision is `f32` or `tf32`");
  return tf32 && operand == ScalarType::F32;
}

// The tensor cores multiply u8 by i8, and one 8-bit float by the other.
bool multiply_as_they_are(const Number& a, const Number& b) {
  const auto is_byte = [](ScalarType type) { return is_integer(type) && byte_size(type) == 1; };
  return !a.is_untyped() && !b.is_untyped() &&
         ((is_byte(a.type()) && is_byte(b.type())) || (is_float8(a.type()) && is_float8(b.type())));
}

// Every product has the form [..., M, K] by [..., K, N], with one rank on both sides.
class Product {
 public:
  Product(Emitter& out, const Numbers& factors, const Shape& batch, ir::Product precision)
      : out_(out), a_(factors[0]), b_(factors[1]), precision_(precision), shape_(batch) {
    const bool has_rows = a_.shape().size() > 1;
    const bool has_columns = b_.shape().size() > 1;
    has_vector_ = !has_rows || !has_columns;
    if (!has_columns) b_ = reshape(out, b_, {b_.shape()[0], 1});
    for (Number* factor : {&a_, &b_}) {
      Shape shape = factor->shape();
      shape.insert(shape.begin(), batch.size() + 2 - shape.size(), 1);
      *factor = reshape(out, *factor, shape);
    }
    shape_.insert(shape_.end(), {a_.shape().end()[-2], b_.shape().back()});
    result_ = batch;
    if (has_rows) result_.push_back(shape_.end()[-2]);
    if (has_columns) result_.push_back(shape_.back());
  }

  ScalarType type() const { return accumulator_type(a_.type()); }

  // `start` is of that type.
  Number add_to(const std::optional<Number>& start) {
    const Number first = start ? *start : Number(Scalar{type(), 0});
    const Number accumulator = broadcast(out_, first, result_);
    if (has_vector_ || is_batch_of_small_matrices())
      return start ? compute(out_, ScalarOp::Add, {accumulator, sum_of_terms()}) : sum_of_terms();
    if (shape_.size() == 2) return multiply(a_, b_, accumulator);
    const Number result = element_count(b_.shape()) == depth() * shape_.back()
                              ? as_one_matrix(accumulator)
                              : matrix_by_matrix(accumulator, 0, batch_size());
    return noted_as_batch(reshape(out_, result, shape_), accumulator);
  }

 private:
  int64_t depth() const { return a_.shape().back(); }
  int64_t batch_size() const { return element_count(Shape(shape_.begin(), shape_.end() - 2)); }

  // Tensor cores would mostly multiply padding, and each matrix would have to be moved to them.
  bool is_batch_of_small_matrices() const {
    constexpr int64_t kWorkOfInstruction = int64_t{kFragmentRows} * kFragmentColumns * 16;
    constexpr int64_t kMostTerms = 65536;
    const int64_t terms = element_count(shape_) * depth();
    return shape_.size() > 2 && terms < batch_size() * kWorkOfInstruction && terms <= kMostTerms;
  }

  Number multiply(const Number& a, const Number& b, const Number& accumulator) const {
    return out_.value(ir::OpKind::Matmul, {a, b, accumulator}, accumulator.run_time()->type,
                      precision_);
  }

  // The sum over K of a tile [..., M, K, N], without the axes that a vector lacks.
  Number sum_of_terms() const {
    const bool has_column = shape_.back() == 1;
    Shape left = a_.shape();
    Shape right = b_.shape();
    if (has_column) {
      std::swap(right.end()[-2], right.back());
    } else {
      left.push_back(1);
      right.insert(right.end() - 2, 1);
    }
    const Number terms = compute(out_, ScalarOp::Mul,
                                 {reshape(out_, cast(out_, a_, type()), left),
                                  reshape(out_, cast(out_, b_, type()), right)});
    if (result_.empty())
      return reduce_with(out_, ScalarOp::Add, reshape(out_, terms, {depth()}), 0);
    const int summed = static_cast<int>(shape_.size()) - 1;
    return reshape(out_, reduce_with(out_, ScalarOp::Add, terms, summed), result_);
  }

  // Matrices that share b are the rows of one.
  Number as_one_matrix(const Number& accumulator) const {
    const int64_t rows = element_count(shape_) / shape_.back();
    return multiply(reshape(out_, a_, {rows, depth()}), reshape(out_, b_, {depth(), shape_.back()}),
                    reshape(out_, accumulator, {rows, shape_.back()}));
  }

  // The tile's matrix for this position in the batch, counted in row-major order.
  Number matrix(const Number& tile, int64_t position) const {
    Shape origin(shape_.size(), 0);
    Shape part = tile.shape();
    for (size_t axis = shape_.size() - 2; axis-- > 0; position /= shape_[axis])
      origin[axis] = position % shape_[axis] % std::exchange(part[axis], 1);
    return reshape(out_, slice(out_, tile, literals_of(origin), part),
                   {part.end()[-2], part.back()});
  }

  // The products from `first` on, one below the other. They are joined by halves, since each join
  // costs an operation on its whole result.
  Number matrix_by_matrix(const Number& accumulator, int64_t first, int64_t count) const {
    if (count > 1) {
      return concat(out_,
                    {matrix_by_matrix(accumulator, first, count / 2),
                     matrix_by_matrix(accumulator, first + count / 2, count - count / 2)},
                    0);
    }
    const Number a = matrix(a_, first);
    const Number b = matrix(b_, first);
    const ir::Op* source = accumulator.run_time()->definition;
    if (source == nullptr || source->kind != ir::OpKind::Splat)
      return multiply(a, b, matrix(accumulator, first));
    return multiply(a, b, broadcast(out_, source->operands[0], {a.shape()[0], b.shape()[1]}));
  }

  Number noted_as_batch(const Number& result, const Number& accumulator) const {
    const auto whole = [&](const Number& factor) {
      Shape shape = factor.shape();
      std::copy(shape_.begin(), shape_.end() - 2, shape.begin());
      return broadcast(out_, factor, shape).run_time();
    };
    // The padding is followed in order, so the result must come after these.
    const BatchedProduct operands{whole(a_), whole(b_), accumulator.run_time()};
    const Number noted = out_.value(ir::OpKind::Reshape, {result}, result.run_time()->type);
    out_.padding.batched_products.emplace(noted.run_time(), operands);
    return noted;
  }

  Emitter& out_;
  Number a_;
  Number b_;
  ir::Product precision_;
  Shape shape_;   // [..., M, N]
  Shape result_;  // Without the axes that a vector lacks.
  bool has_vector_ = false;
};

Shape batch_axes(const Shape& shape) {
  return {shape.begin(), shape.end() - std::min<int64_t>(std::ssize(shape), 2)};
}

std::string kind_of(const Shape& shape) {
  return fmt::format("a {} {}", shape_text(shape),
                     shape.size() == 1   ? "vector"
                     : shape.size() == 2 ? "matrix"
                                         : "batch");
}

// Gives the result's batch axes.
Shape check_shapes(const Call& call, const Shape& a, const Shape& b) {
  const int64_t rows = b.size() == 1 ? b[0] : b.end()[-2];
  const std::optional<Shape> batch = broadcast_shapes(batch_axes(a), batch_axes(b));
  if (a.back() == rows && batch) return *batch;
  CompileError failure =
      error("shape-mismatch", call.out.span, "{} does not multiply {}", kind_of(a),
            a.size() == b.size() ? fmt::format("a {} one", shape_text(b)) : kind_of(b));
  if (a.back() == rows) {
    throw failure.note(fmt::format("the batch axes {} and {} do not broadcast",
                                   shape_text(batch_axes(a)), shape_text(batch_axes(b))));
  }
  const std::string_view advice = a.back() != b.back() ? ""
                                  : b.size() == 2      ? "; `transpose` would make it fit"
                                  : b.size() == 3
                                      ? "; `permute(t, [0, 2, 1])` would make it fit"
                                      : "; `permute(t, [0, 1, 3, 2])` would make it fit";
  throw failure
      .note(call[0].span, "this has " + count_of(a.back(), a.size() == 1 ? "element" : "column"))
      .note(call[1].span, fmt::format("this has {}{}",
                                      count_of(rows, b.size() == 1 ? "element" : "row"), advice));
}

Value matmul(Call& call) {
  Emitter& out = call.out;
  if (call[0].as<Array>() || call[1].as<Array>()) {
    const Value product = multiply(out, call[0], call[1]);
    return call[2].is_given() ? apply(out, ScalarOp::Add, {call[2], {product, out.span}}, call.what)
                              : product;
  }
  Numbers factors{expect_tile(out, call[0], call.what), expect_tile(out, call[1], call.what)};
  if (!multiply_as_they_are(factors[0], factors[1])) factors = unify(out, factors);
  const Shape batch = check_shapes(call, factors[0].shape(), factors[1].shape());
  Product product(out, factors, batch, {.tf32 = asks_for_tf32(call, factors[0].type())});
  if (call[2].as<Absent>()) return product.add_to({});
  const Number start = expect<Number>(out, call[2], call.what, "a scalar or a tile");
  return product.add_to(coerce(out, start, product.type(), call[2].span));
}

constexpr auto kBuiltins = std::to_array<Builtin>({
    {"matmul", "a, b, acc?, precision?", matmul},
    {"tf32", "x", refuse_tf32},
});

}  // namespace

Builtins matrix_builtins() { return kBuiltins; }

}  // namespace tile::check
