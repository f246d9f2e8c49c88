#include "tools/tensor/typed_value.h"

#include <cmath>

#include "tests/unit/runtime_fixtures.h"

namespace tile {
namespace {

using enum ScalarType;

HostTensor read(std::string_view text, std::optional<ScalarType> type = {}, uint64_t seed = 0) {
  const TensorSource source = parse_typed_value(text, seed);
  Converter converter(type.value_or(source.type));
  return source.read(converter);
}

std::string show(std::string_view text, std::optional<ScalarType> type = {}) {
  return format_tensor("x", read(text, type));
}

void expect_refusal(std::string_view text, const std::string& fragment,
                    std::optional<ScalarType> type = {}) {
  EXPECT_THAT([&] { read(text, type); }, FailsWith(fragment)) << text;
}

TEST(TypedValue, TakesTheTypeOfALiteral) {
  EXPECT_EQ(show("2.5"), "x: f32[] = 2.5");
  EXPECT_EQ(show("[true, false,]"), "x: bool[2] = [true false]");
  EXPECT_EQ(show(" [[1, 2], [3, -4]] "), "x: i32[2, 2] =\n[[1 2]\n [3 -4]]");
  EXPECT_EQ(show("[1, -inf, nan, 1e3]"), "x: f32[4] = [1 -inf nan 1000]");
  EXPECT_EQ(show("[-9007199254740993]"), "x: i64[1] = [-9007199254740993]");
  EXPECT_EQ(show("18446744073709551615"), "x: u64[] = 18446744073709551615");
  EXPECT_EQ(show("[[], []]"), "x: f32[2, 0] = []");
}

TEST(TypedValue, ReadsWhatTileNumPyAndPyTorchPrint) {
  EXPECT_EQ(show("[[1 2 3] [4 5 6]]"), "x: i32[2, 3] =\n[[1 2 3]\n [4 5 6]]");
  EXPECT_EQ(show("[[[ 1. -2.]]\r\n\r\n [[ 1.e+03 nan]]]"),
            "x: f32[2, 1, 2] =\n[[[1 -2]]\n\n [[1000 nan]]]");
  EXPECT_EQ(show("[ True False]"), "x: bool[2] = [true false]");
  EXPECT_EQ(show("array([1., 2.], dtype=float16)"), "x: f16[2] = [1 2]");
  EXPECT_EQ(show("array([255], dtype=uint8)"), "x: u8[1] = [255]");
  EXPECT_EQ(show("tensor([1.], device='cuda:0', dtype=torch.bfloat16,\n  grad_fn=<MulBackward0>)"),
            "x: bf16[1] = [1]");
}

TEST(TypedValue, ReadsNumbersAsTheyAreTyped) {
  EXPECT_EQ(show("[+1, 1_000, 0xFF, \u22123]"), "x: i32[4] = [1 1000 255 -3]");
  EXPECT_EQ(show("[+.5, +inf, NaN, -Infinity, 1E+2]"), "x: f32[5] = [0.5 inf nan -inf 100]");
}

TEST(TypedValue, Generates) {
  EXPECT_EQ(show("zeros(2)", I8), "x: i8[2] = [0 0]");
  EXPECT_EQ(show("ones([1, 2])", BF16), "x: bf16[1, 2] =\n[[1 1]]");
  EXPECT_EQ(show("arange(9007199254740993, 9007199254740995)"),
            "x: i64[2] = [9007199254740993 9007199254740994]");
  EXPECT_EQ(show("arange(5, -1, -2)"), "x: i32[3] = [5 3 1]");
  EXPECT_EQ(show("arange(0, 1, 0.25)"), "x: f32[4] = [0 0.25 0.5 0.75]");
  EXPECT_EQ(show("reshape(arange(4), 2, 1, 2)"), "x: i32[2, 1, 2] =\n[[[0 1]]\n\n [[2 3]]]");
}

TEST(TypedValue, ALargeTensorPrintsInSummary) {
  EXPECT_EQ(show("reshape(arange(2000), 2, 1000)"),
            "x: i32[2, 1000] =\n[[0 1 2 ... 997 998 999]\n [1000 1001 1002 ... 1997 1998 1999]]");
}

TEST(TypedValue, RandomNumbersFollowTheSeedAndTheDistribution) {
  EXPECT_EQ(read("rand(1)", F32, 1).get(0), read("rand(1)", F32, 1).get(0));
  EXPECT_NE(read("rand(1)", F32, 1).get(0), read("rand(1)", F32, 2).get(0));
  const HostTensor uniform = read("rand(10000)", BF16);
  const HostTensor normal = read("randn(10000)");
  double mean = 0;
  double variance = 0;
  for (int i = 0; i < 10000; ++i) {
    ASSERT_LT(uniform.get(i).as_double(), 1);
    mean += uniform.get(i).as_double() / 10000;
    variance += std::pow(normal.get(i).as_double(), 2) / 10000;
  }
  EXPECT_NEAR(mean, 0.5, 0.02);
  EXPECT_NEAR(variance, 1, 0.05);
}

TEST(TypedValue, CoarseRandomNumbersKeepTheirMean) {
  const HostTensor uniform = read("rand(10000)", F8E5M2);
  double mean = 0;
  for (int i = 0; i < 10000; ++i) {
    ASSERT_LT(uniform.get(i).as_double(), 1);
    mean += uniform.get(i).as_double() / 10000;
  }
  EXPECT_NEAR(mean, 0.5, 0.02);
}

TEST(TypedValue, SaysWhatIsWrong) {
  expect_refusal("[1, 2", "expected `,` or `]` at the end");
  for (const char* mixed : {"[1,5 2,5]", "[1 000, 2 000]"})
    expect_refusal(mixed, "commas between all");
  expect_refusal("[1 - 2]", "cannot read `-`");
  expect_refusal("[1 2 ... 9]", "elements that were not printed");
  expect_refusal("array([1], dtype=complex64)", "cannot read `dtype=complex64`");
  for (const char* number : {"+-1", "1__0", "_1", "0x", "0x-1"})
    expect_refusal(number, "cannot read");
  expect_refusal("1,5", "expected the end before `,5`");
  expect_refusal("[[1], [2, 3]]", "rows differ in shape: [1] and [2]");
  expect_refusal("data.csv", "FILE.npy");
  expect_refusal("eye(3)", "there is no eye(...)");
  expect_refusal("zeros(-1)", "-1 is not a size");
  expect_refusal("zeros(4000000000, 4000000000)", "no memory");
  expect_refusal("arange(0, 1, 0)", "never ends");
  expect_refusal("reshape(arange(5), 2, 3)", "cannot reshape [5] to [2, 3]");
  expect_refusal(std::string(100000, '['), "nested too deeply");
}

TEST(Converter, RefusesWhatDoesNotFit) {
  expect_refusal("256", "256 does not fit u8", U8);
  expect_refusal("-1", "-1 does not fit u64", U64);
  expect_refusal("2.5", "2.5 does not fit i32", I32);
  expect_refusal("nan", "nan does not fit i32", I32);
  expect_refusal("9223372036854775808.0", "does not fit i64", I64);
  expect_refusal("2", "2 does not fit bool", Bool);
  expect_refusal("1e6", "does not fit f16", F16);
  EXPECT_EQ(show("[3.0, 255]", U8), "x: u8[2] = [3 255]");
}

TEST(Converter, DoesNotSaturateAnEightBitFloat) {
  EXPECT_EQ(show("[464, -0.3, nan]", F8E4M3), "x: f8e4m3[3] = [448 -0.3125 nan]");
  EXPECT_EQ(show("[61439, -inf]", F8E5M2), "x: f8e5m2[2] = [57344 -inf]");
  expect_refusal("-464.01", "-464.01 does not fit f8e4m3", F8E4M3);
  expect_refusal("inf", "inf does not fit f8e4m3", F8E4M3);
  expect_refusal("61440", "61440 does not fit f8e5m2", F8E5M2);
}

TEST(Converter, RemembersRounding) {
  Converter converter(F32);
  converter(Scalar::from_double(F64, 0.5));
  converter(Scalar::from_double(F64, NAN));
  converter.nearest(Scalar::from_double(F64, 0.1));
  EXPECT_FALSE(converter.has_rounded());
  converter(Scalar::from_int(I64, (1 << 24) + 1));
  EXPECT_TRUE(converter.has_rounded());
}

}  // namespace
}  // namespace tile
