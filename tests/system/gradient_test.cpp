// Every builtin and every function of the prelude has a derivative that finite differences confirm,
// or is refused, or never carries a float from its arguments to its result.
#include <fmt/format.h>
#include <gmock/gmock.h>

#include <array>
#include <map>
#include <set>

#include "compiler/check/builtins/builtin.h"
#include "compiler/check/program/library.h"
#include "compiler/driver/adjoint.h"
#include "compiler/driver/device.h"
#include "runtime/support/files.h"
#include "runtime/support/user_error.h"
#include "tests/support/scratch_folder.h"
#include "tests/system/tool_runner.h"

namespace tile {
namespace {

using Uses = std::map<std::string, std::string>;

// Each gives a tile of 4 or a scalar. `a` and `b` are tiles between 0.1 and 0.9, `w` is the window
// that `a` came from, `s` a shared tensor that holds `b`, and `L` a layout.
Uses derived() {
  Uses uses{
      {"fma", "fma(a, b, a)"},
      {"unfused", "unfused(a * b) + a"},
      {"clamp", "clamp(a, b / 2, b)"},
      {"where", "where(a > b, a % b, -b)"},
      {"lerp", "lerp(a, b, a * b) + lerp(a, b, 1 - a * b)"},
      {"relu", "relu(a - 0.5) + relu(0.5 - b)"},
      {"gelu", "gelu(4 * a - 2) + gelu(4 * b - 2, approximate = true)"},
      {"silu", "silu(4 * a - 2) + silu(-b)"},
      {"softplus", "softplus(4 * a - 2, beta = b)"},
      {"copysign", "copysign(a - 0.5, b - 0.5)"},
      {"lgamma", "lgamma(20 * a) + lgamma(b - 3)"},
      {"topk", "(|(values, _)| concat((values, values), 0))(topk(a * b, 2))"},
      {"histogram", "histogram(arange(4) / 2, 4, weight = a * b)"},
      {"detach", "a * (b + detach(b * 0))"},
      {"map", "map(|p, q| p * q, a, b)"},
      {"reduce", "reduce(|p, q| p + q + p * q, a)"},
      {"scan", "scan(mul, a)"},
      {"gather", "gather(a, arange(4) / 2)"},
      {"scatter", "scatter(a, arange(4) / 2)"},
      {"matmul", "matmul(a[new, :], a[:, new] * b)[0]"},
      {"broadcast", "broadcast(a[1], [4])"},
      {"full", "full([4], a[1])"},
      {"reshape", "reshape(transpose(reshape(a, [2, 2])), [4])"},
      {"transpose", "transpose(a[:, new] * b)[1]"},
      {"permute", "permute(a[:, new] * b, [1, 0])[1]"},
      {"flip", "flip(a, 0)"},
      {"stack", "stack([a, b * a])[:, 1]"},
      {"unstack", "unstack(a[:, new] * b).y"},
      {"read", "read(w).y * b"},
      {"concat", "concat((a[0 +: 1], b[0 +: 3]), 0)"},
      {"exchange", "exchange(a, L)"},
      {"local", "assemble(local(exchange(a, L)) * 2, L)"},
      {"assemble", "assemble([a[thread_index()], b[0]], L)"},
      {"shuffle", "assemble([shuffle(a[thread_index()], 1); 2], L)"},
      {"blocked_to_striped", "assemble(blocked_to_striped(local(exchange(a, L)), 2), L)"},
      {"striped_to_blocked", "assemble(striped_to_blocked(local(exchange(a, L)), 2), L)"},
      {"scatter_to_striped", "assemble(scatter_to_striped(local(exchange(a, L)), [3, 0], 2), L)"},
      {"load", "load(w)"},
      {"window", "load(window(w, at = [1]))"},
      {"move", "load(move(w, [-1]))"},
      {"rebind", "load(rebind(w, s))"},
      {"shared", "load(s)"},
      {"store", "after(|| { store(s[1 +: 4], a); }, s)"},
      {"atomic_add", "after(|| { atomic_add(s, a); }, s)"},
      {"atomic_store", "after(|| { atomic_store(s[1 +: 4], a); }, s)"},
      {"atomic_exchange", "after(|| { atomic_exchange(s[1 +: 4], a); }, s)"},
  };
  for (const char* name :
       {"abs",   "acos",    "asin",  "atan",    "ceil",      "cos",      "cosh",   "erf",
        "exp",   "exp2",    "expm1", "floor",   "log",       "log1p",    "log2",   "round",
        "rsqrt", "sigmoid", "sign",  "sin",     "sinh",      "sqrt",     "tan",    "tanh",
        "trunc", "sum",     "prod",  "min",     "max",       "mean",     "cumsum", "sort",
        "f64",   "cbrt",    "erfc",  "softmax", "logsumexp", "variance", "cumprod"})
    uses[name] = fmt::format("{}(a) * b", name);
  for (const char* name :
       {"add", "sub", "mul", "div", "minimum", "maximum", "pow", "atan2", "hypot"})
    uses[name] = fmt::format("{}(a, b)", name);
  return uses;
}

// These are held to a looser tolerance.
Uses derived_roughly() {
  Uses uses{{"fast_div", "fast_div(f32(a), f32(b))"}};
  for (const char* name : {"fast_exp", "fast_exp2", "fast_log2", "fast_sin", "fast_cos",
                           "fast_tanh", "fast_sigmoid", "fast_rsqrt", "f32"})
    uses[name] = fmt::format("{}(f32(a))", name);
  return uses;
}

Uses narrowing() {
  Uses uses;
  for (const char* name : {"f16", "bf16", "f8e4m3", "f8e5m2"})
    uses[name] = fmt::format("f32({}(a))", name);
  return uses;
}

Uses refused() {
  return {{"bitcast", "bitcast(f64, bitcast(i64, a))"},
          {"atomic_min", "after(|| { atomic_min(s, a); }, s)"},
          {"atomic_max", "after(|| { atomic_max(s, a); }, s)"},
          {"atomic_cas", "after(|| { atomic_cas(s, b, a); }, s)"},
          {"atomic_load", "atomic_load(s)"}};
}

// `scratch` and `zeroed` are a pipeline's: programs/gradients/pipelines.tile has them.
constexpr const char* kWithoutFloats =
    "acq_rel acquire all any arange argmax argmin argsort assert atomic_and atomic_or atomic_xor "
    "ballot block_threads blocked bool cdiv clz coordinate copies ctz device dtype has_layout i16 "
    "i32 i64 "
    "i8 indices inf inside isinf isnan item_count items layout match_any mul_high nan ones origin "
    "philox pi "
    "none popcount print processors rand randn relaxed release require scratch shape striped "
    "stripmined "
    "system "
    "tf32 thread_count thread_index threads tid u16 u32 u64 u8 warp_raked warp_striped zeroed "
    "zeros";

// Use k has the tensors xk and yk, so that a failure names it.
ToolResult check(const Uses& uses, const char* mode) {
  std::string parameters;
  std::string body;
  std::vector<std::string> arguments{mode, "--check", "--device=cpu"};
  for (const auto& [name, use] : uses) {
    parameters += fmt::format("x_{0}: tensor<f64>[2, 4], y_{0}: out tensor<f64>[4], ", name);
    body += fmt::format(
        "{{ let w = x_{0}[0, 0 +: 4]; let (a, b) = (0.1 + 0.8 * load(w), 0.1 + 0.8 * "
        "load(x_{0}[1]));\n"
        "  let s = shared(f64, [4]); store(s, b); store(y_{0}, f64({1})); }}\n",
        name, use);
    arguments.push_back(fmt::format("x_{}=rand(2, 4)", name));
  }
  const ScratchFolder folder;
  arguments.insert(arguments.begin(), folder.path("uses.tile"));
  write_file(arguments[0], fmt::format("const L = blocked(2, 2);\n"
                                       "fn after(action, s) {{ action(); return load(s); }}\n"
                                       "kernel uses({}) blocks(1) threads(2) {{\n{}}}",
                                       parameters, body));
  return run_tool(tilerun, arguments);
}

TEST(Gradients, EveryBuiltinIsDerivedOrRefusedOrHasNoFloats) {
  std::set<std::string> all;
  for (const auto& names : {check::builtin_names(), check::prelude_names()}) {
    for (const std::string_view name : names) {
      if (!name.starts_with('_')) all.emplace(name);
    }
  }
  std::set<std::string> listed;
  for (const Uses& uses : {derived(), derived_roughly(), narrowing(), refused()}) {
    for (const auto& [name, use] : uses) listed.insert(name);
  }
  std::istringstream words(kWithoutFloats);
  for (std::string name; words >> name;) listed.insert(name);
  EXPECT_THAT(listed, testing::ContainerEq(all));
}

TEST(Gradients, OfBuiltinsAgreeWithFiniteDifferences) {
  constexpr size_t kUsesInOneKernel = 12;
  for (Uses uses : {derived(), derived_roughly(), narrowing()}) {
    while (!uses.empty()) {
      Uses some;
      while (!uses.empty() && some.size() < kUsesInOneKernel)
        some.insert(uses.extract(uses.begin()));
      for (const auto& [mode, prefix] : {std::pair("--grad", "d_x"), {"--tangent", "t_y"}}) {
        const ToolResult result = check(some, mode);
        EXPECT_EQ(result.status, kSuccess) << result.err;
        for (const auto& [name, use] : some)
          EXPECT_THAT(result.err, testing::HasSubstr(fmt::format("`{}_{}` agrees", prefix, name)));
      }
    }
  }
}

TEST(Gradients, OfOtherBuiltinsAreRefused) {
  for (const auto& use : refused()) {
    for (const char* mode : {"--grad", "--tangent"}) {
      EXPECT_THAT(check({use}, mode).err,
                  testing::ContainsRegex("uses.tile:5:.*there is no (gradient|tangent)"))
          << use.first;
    }
  }
}

// Arguments that a host program can give and tilerun cannot.
class AdjointLaunch : public testing::Test {
 protected:
  using Matrix = std::array<float, 6>;

  void launch(Matrix& d_x, const Shape& its_strides, Matrix& d_y, const Shape& seed_strides) {
    const Shape shape{2, 3};
    const auto tensor = [&](Matrix& data, const Shape& strides) {
      return TensorArgument{ScalarType::F32, reinterpret_cast<uint64_t>(data.data()), shape,
                            strides};
    };
    const std::vector<LaunchArgument> values{tensor(x_, rows_), tensor(x_, rows_),
                                             tensor(d_x, its_strides), tensor(d_y, seed_strides)};
    const Adjoint adjoint = check_adjoint(compilation_, "k", {}, {});
    const KernelRequest request{&adjoint.kernel, ahead_of_time_variants(adjoint.kernel)};
    const Device device = Device::cpu();
    device.load(compilation_.generate({&request, 1}, {.target = device.target(false)}), false)
        ->launch(0, {values, {}});
  }

  Shape rows_{12, 4};
  Matrix x_{1, 2, 3, 4, 5, 6};
  Compilation compilation_{
      {"k.tile",
       "kernel k(x: tensor<f32>[2, 3], y: out tensor<f32>[2, 3]) threads(2, 3) {\n"
       "  let (i, j) = tid();\n"
       "  y[i, j] = reshape(x, [6])[3 * i + j] * f32(j);\n"
       "}",
       {}},
      [](const Diagnostic& fault) { ADD_FAILURE() << fault.message; }};
};

TEST_F(AdjointLaunch, GradientsHaveStridesOfTheirOwn) {
  Matrix d_x{};
  Matrix d_y{1, 10};
  launch(d_x, rows_, d_y, {4, 0});
  EXPECT_THAT(d_x, testing::ElementsAre(0, 1, 2, 0, 10, 20));
  EXPECT_THAT([&] { launch(d_x, {4, 8}, d_y, rows_); },
              testing::ThrowsMessage<UserError>(
                  testing::HasSubstr("for `d_x`, the tensor cannot be reshaped")));
}

TEST_F(AdjointLaunch, RefusesAGradientThatIsAnotherArgument) {
  Matrix both{};
  EXPECT_THAT(
      [&] { launch(both, rows_, both, rows_); },
      testing::ThrowsMessage<UserError>(testing::HasSubstr("`d_x` and `d_y` are the same view")));
}

}  // namespace
}  // namespace tile
