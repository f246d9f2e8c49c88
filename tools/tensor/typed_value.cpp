#include "tools/tensor/typed_value.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cmath>
#include <numbers>
#include <utility>

#include "runtime/support/user_error.h"
#include "tools/tensor/text_cursor.h"

namespace tile {
namespace {

constexpr int kDeepestNesting = 32;
constexpr std::string_view kForms =
    "a value is a number, true, false, a list such as [[1, 2], [3, 4]], FILE.npy, "
    "FILE.safetensors:NAME, or one of zeros(...), ones(...), arange(...), rand(...), randn(...) "
    "and reshape(VALUE, ...)";

// As the library's parser wants it: no plus sign, no underscores between digits, and an ASCII
// minus.
std::string plain_number(std::string_view word) {
  constexpr std::string_view kMinus = "\u2212";
  std::string plain = word.starts_with(kMinus) ? "-" : "";
  if (word.starts_with(kMinus)) {
    word.remove_prefix(kMinus.size());
  } else if (word.starts_with('+') && !word.starts_with("+-")) {
    word.remove_prefix(1);
  }
  const auto is_digit = [&](size_t i) {
    return i < word.size() && word[i] >= '0' && word[i] <= '9';
  };
  for (size_t i = 0; i < word.size(); ++i) {
    if (word[i] != '_' || !is_digit(i - 1) || !is_digit(i + 1)) plain += word[i];
  }
  return plain;
}

std::optional<Scalar> parse_scalar(std::string_view typed) {
  for (const std::string_view truth : {"true", "True", "TRUE", "false", "False", "FALSE"}) {
    if (typed == truth) return Scalar::from_bool(truth.size() == 4);
  }
  const std::string word = plain_number(typed);
  if (word.starts_with("0x")) {
    const auto number = parse_number<uint64_t>(std::string_view(word).substr(2), 16);
    if (!number) return {};
    return Scalar{std::in_range<int64_t>(*number) ? ScalarType::I64 : ScalarType::U64, *number};
  }
  if (const auto number = parse_number<int64_t>(word)) {
    return Scalar::from_int(ScalarType::I64, *number);
  }
  if (const auto number = parse_number<uint64_t>(word)) return Scalar{ScalarType::U64, *number};
  if (const auto number = parse_number<double>(word)) {
    return Scalar::from_double(ScalarType::F64, *number);
  }
  return {};
}

// "float32" or "torch.bfloat16", as NumPy and PyTorch print it.
std::optional<ScalarType> type_of_dtype(std::string_view dtype) {
  dtype.remove_prefix(dtype.rfind('.') + 1);
  const size_t bits = dtype.find_first_of("0123456789");
  const std::string_view kind = dtype.substr(0, bits);
  if (kind == "bool") return ScalarType::Bool;
  if (bits == dtype.npos ||
      (kind != "float" && kind != "bfloat" && kind != "int" && kind != "uint"))
    return {};
  return scalar_type_named(
      fmt::format("{}{}", kind.substr(0, kind == "bfloat" ? 2 : 1), dtype.substr(bits)));
}

// As for the language's literals: f32 or i32, but wider if an integer needs it.
ScalarType default_type(std::span<const Scalar> values) {
  const auto any = [&](auto test) { return std::ranges::any_of(values, test); };
  if (values.empty() || any([](Scalar v) { return is_float(v.type); })) return ScalarType::F32;
  if (!any([](Scalar v) { return v.type != ScalarType::Bool; })) return ScalarType::Bool;
  if (any([](Scalar v) { return v.type == ScalarType::U64; })) return ScalarType::U64;
  const bool wide = any([](Scalar v) { return !std::in_range<int32_t>(v.as_int()); });
  return wide ? ScalarType::I64 : ScalarType::I32;
}

template <class Element>
TensorSource generated(ScalarType type, Shape shape, const Element& element) {
  return {type, std::move(shape), "", [element](HostTensor& tensor, Converter& converter) {
            for (int64_t i = 0; i < tensor.size(); ++i) {
              const Scalar value = element(i, tensor.type());
              tensor.set(i, is_float(value.type) ? converter.nearest(value) : converter(value));
            }
          }};
}

void fill_with_ones(HostTensor& tensor, Converter& /*converter*/) {
  const Scalar one = Scalar::from_int(tensor.type(), 1);
  for (int64_t i = 0; i < tensor.size(); ++i) tensor.set(i, one);
}

// SplitMix64's output for one counter, as a number in [0, 1).
double uniform(uint64_t seed, uint64_t counter) {
  uint64_t bits = seed + (counter + 1) * 0x9e3779b97f4a7c15;
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
  return static_cast<double>((bits ^ (bits >> 31)) >> 11) * 0x1p-53;
}

TensorSource uniform_values(Shape shape, uint64_t seed) {
  return generated(ScalarType::F32, std::move(shape), [seed](int64_t i, ScalarType type) {
    const Scalar value =
        Scalar::from_double(is_float(type) ? type : ScalarType::F64, uniform(seed, i));
    // Rounding must not reach 1.
    return value.as_double() < 1 ? value : Scalar{value.type, value.bits - 1};
  });
}

TensorSource normal_values(Shape shape, uint64_t seed) {
  return generated(ScalarType::F32, std::move(shape), [seed](int64_t i, ScalarType type) {
    const double radius = std::sqrt(-2 * std::log(1 - uniform(seed, 2 * i)));
    const double angle = 2 * std::numbers::pi * uniform(seed, 2 * i + 1);
    return Scalar::from_double(is_float(type) ? type : ScalarType::F64, radius * std::cos(angle));
  });
}

double range_length(ScalarType type, Scalar start, Scalar stop, Scalar step) {
  // A long double holds every 64-bit integer.
  const auto exact = [](Scalar value) -> long double {
    if (is_unsigned(value.type)) return value.bits;
    return value.as_int();
  };
  if (is_float(type)) return std::ceil((stop.as_double() - start.as_double()) / step.as_double());
  return static_cast<double>(std::ceil((exact(stop) - exact(start)) / exact(step)));
}

TensorSource range_values(std::vector<Scalar> bounds) {
  if (bounds.empty() || bounds.size() > 3) {
    throw UserError("arange takes (stop) or (start, stop, step); for a matrix, reshape it");
  }
  if (bounds.size() == 1) bounds.insert(bounds.begin(), Scalar{ScalarType::I64, 0});
  if (bounds.size() == 2) bounds.push_back(Scalar{ScalarType::I64, 1});
  const ScalarType type = default_type(bounds);
  const Scalar start = bounds[0];
  const Scalar step = bounds[2];
  const double length = range_length(type, start, bounds[1], step);
  if (!(std::abs(length) < 0x1p62)) throw UserError("this arange never ends");
  return generated(
      type, {std::max<int64_t>(static_cast<int64_t>(length), 0)}, [=](int64_t i, ScalarType) {
        if (is_float(type)) {
          return Scalar::from_double(ScalarType::F64, start.as_double() + i * step.as_double());
        }
        return Scalar{is_signed(type) ? ScalarType::I64 : ScalarType::U64,
                      start.bits + i * step.bits};
      });
}

class ValueParser {
 public:
  ValueParser(std::string_view text, uint64_t seed) : cursor_(text), seed_(seed) {}

  TensorSource parse() {
    TensorSource source = value(0);
    if (!cursor_.rest().empty()) expected("the end");
    return source;
  }

 private:
  [[noreturn]] void expected(std::string_view what) {
    throw UserError(cursor_.rest().empty()
                        ? fmt::format("expected {} at the end", what)
                        : fmt::format("expected {} before `{}`", what, cursor_.rest()));
  }

  template <class TakeItem>
  void list(char close, const TakeItem& take_item) {
    if (!cursor_.take_list(close, take_item)) expected(fmt::format("`,` or `{}`", close));
  }

  // Up to the closing bracket. Commas or spaces lie between the items, but not both, since then
  // [1,5 2,5] would be four numbers.
  template <class TakeItem>
  void row_of(const TakeItem& take_item) {
    std::optional<bool> has_commas;
    while (!cursor_.take(']')) {
      take_item();
      if (cursor_.take(']')) return;
      if (cursor_.rest().empty()) expected("`,` or `]`");
      const bool is_comma = cursor_.take(',');
      if (has_commas.value_or(is_comma) != is_comma) {
        throw UserError(fmt::format(
            "a list has commas between all its items or between none, and a fraction has a point: "
            "look before `{}`",
            cursor_.rest()));
      }
      has_commas = is_comma;
    }
  }

  TensorSource value(int depth) {
    if (depth > kDeepestNesting) throw UserError("it is nested too deeply");
    TextCursor after_name = cursor_;
    const std::string_view name = after_name.take_word();
    if (!name.empty() && after_name.take('(')) {
      cursor_ = after_name;
      return call(name, depth);
    }
    std::vector<Scalar> elements;
    Shape shape = literal(elements, depth);
    return generated(default_type(elements), std::move(shape),
                     [elements](int64_t i, ScalarType) { return elements[i]; });
  }

  Shape literal(std::vector<Scalar>& elements, int depth) {
    if (depth > kDeepestNesting) throw UserError("it is nested too deeply");
    if (!cursor_.take('[')) {
      elements.push_back(scalar());
      return {};
    }
    int64_t count = 0;
    Shape shape;
    row_of([&] {
      const Shape row = literal(elements, depth + 1);
      if (count++ > 0 && row != shape) {
        throw UserError(fmt::format("its rows differ in shape: [{}] and [{}]",
                                    fmt::join(shape, ", "), fmt::join(row, ", ")));
      }
      shape = row;
    });
    shape.insert(shape.begin(), count);
    return shape;
  }

  Scalar scalar() {
    const std::string_view word = cursor_.take_word();
    if (word.empty()) expected("a number");
    if (const std::optional<Scalar> value = parse_scalar(word)) return *value;
    if (word == "...")
      throw UserError("`...` stands for elements that were not printed: save the tensor to a file");
    throw UserError(fmt::format("cannot read `{}`: {}", word, kForms));
  }

  // Up to the closing parenthesis. They may also be in brackets of their own, as NumPy has them.
  Shape extents() {
    Shape shape;
    const auto take_extent = [&] {
      const Scalar extent = scalar();
      if (extent.type != ScalarType::I64 || extent.as_int() < 0) {
        throw UserError(fmt::format("{} is not a size", to_string(extent)));
      }
      shape.push_back(extent.as_int());
    };
    const char close = cursor_.take('[') ? ']' : cursor_.take('(') ? ')' : '\0';
    list(close != '\0' ? close : ')', take_extent);
    if (close != '\0' && !cursor_.take(')')) expected("`)`");
    return shape;
  }

  TensorSource call(std::string_view name, int depth) {
    if (name == "zeros") return {ScalarType::F32, extents(), "", [](HostTensor&, Converter&) {}};
    if (name == "ones") return {ScalarType::F32, extents(), "", fill_with_ones};
    if (name == "rand") return uniform_values(extents(), seed_);
    if (name == "randn") return normal_values(extents(), seed_);
    if (name == "reshape") return reshaped(depth);
    if (name == "array" || name == "tensor") return printed_array(depth);
    if (name != "arange") throw UserError(fmt::format("there is no {}(...): {}", name, kForms));
    std::vector<Scalar> bounds;
    list(')', [&] { bounds.push_back(scalar()); });
    return range_values(std::move(bounds));
  }

  // array([1., 2.], dtype=float32), or tensor([1., 2.], device='cuda:0', grad_fn=<MulBackward0>).
  TensorSource printed_array(int depth) {
    TensorSource source = value(depth + 1);
    while (cursor_.take(',')) {
      cursor_.rest();
      const std::string_view keyword = cursor_.take_until("=)");
      if (!cursor_.take('=')) expected("`=`");
      const std::string_view setting = cursor_.take_until(",)");
      const std::optional<ScalarType> type = type_of_dtype(setting);
      if (keyword == "dtype" && type) {
        source.type = *type;
      } else if (keyword != "device" && keyword != "grad_fn" && keyword != "requires_grad") {
        throw UserError(fmt::format("cannot read `{}={}`", keyword, setting));
      }
    }
    if (!cursor_.take(')')) expected("`)`");
    return source;
  }

  TensorSource reshaped(int depth) {
    TensorSource source = value(depth + 1);
    if (!cursor_.take(',')) expected("`,` and a shape");
    const Shape shape = extents();
    if (tensor_bytes(shape, 1) != tensor_bytes(source.shape, 1)) {
      throw UserError(fmt::format("cannot reshape [{}] to [{}]", fmt::join(source.shape, ", "),
                                  fmt::join(shape, ", ")));
    }
    source.shape = shape;
    return source;
  }

  TextCursor cursor_;
  uint64_t seed_;
};

}  // namespace

TensorSource parse_typed_value(std::string_view text, uint64_t seed) {
  return ValueParser(text, seed).parse();
}

}  // namespace tile
