// What the compiler proves of the elements that a kernel touches. A wrong proof would hand out
// stale memory or let blocks race; a missing one costs zeroing or a copy.
#include <fmt/format.h>
#include <gtest/gtest.h>

#include "compiler/driver/compilation.h"
#include "compiler/driver/filled_outputs.h"
#include "compiler/host/in_place.h"

namespace tile {
namespace {

constexpr int64_t kRows = 6;

// It takes x and y of the shape [M, N], and has the given clauses and body.
class Checked {
 public:
  explicit Checked(const std::string& rest, const std::string& kind = "kernel")
      : compilation_(
            {.path = "a.tile",
             .text = fmt::format("import algorithms;\n"
                                 "kernel row(x: tensor<f32>[N], y: out tensor<f32>[N]) threads(N) "
                                 "{{ y[tid()] = x[tid()]; }}\n"
                                 "{} k(x: tensor<f32>[M, N], y: out tensor<f32>[M, N]) {}",
                                 kind, rest)},
            [](const Diagnostic& problem) { ADD_FAILURE() << render(problem); }),
        kernel_(compilation_.check("k", {})) {}

  bool fills(int64_t columns) {
    const std::array<int64_t, 2> shape{kRows, columns};
    const std::array<int64_t, 2> strides{4 * columns, 4};
    const std::array<LaunchArgument, 2> values{
        TensorArgument{ScalarType::F32, 1 << 20, shape, strides},
        TensorArgument{ScalarType::F32, 2 << 20, shape, strides}};
    return FilledOutputs(kernel_).in_launch(compilation_.describe(kernel_), {values, shape}, 2)[1];
  }

  bool runs_in_place() const {
    std::vector<Parameter> parameters = kernel_.parameters;
    find_races_in_place(kernel_, parameters);
    return parameters[1].races_with.empty();
  }

 private:
  Compilation compilation_;
  ir::Kernel kernel_;
};

TEST(Footprints, KernelsThatFillAndRunInPlace) {
  for (const char* rest : {
           "threads(M, N) { let (i, j) = tid(); y[i, j] = x[i, j]; }",
           "blocks(M) { let v = load(x[tid()]); store(y[tid()], v - max(v)); }",
           "threads(M * N) { y[tid() / N, tid() % N] = x[tid() / N, tid() % N]; }",
           "threads(M, N + 5) { let (i, j) = tid(); if j < N { y[i, j] = x[i, j]; } }",
           "threads(M) { for j in 0..N { y[tid(), j] = x[tid(), N - 1 - j]; } }",
           "threads(N, M) { let (j, i) = tid(); if x[i, j] > 0 { y[i, j] = 1; } else { y[i, j] = "
           "2; } }",
           "blocks(M, cdiv(N, 4)) { let (i, j) = tid(); store(y[i, j * 4 +: 4], load(x[i, j * 4 +: "
           "4])); }",
           "blocks(M) { var w = x[tid(), 0 +: 4]; for _ in 0..N step 4 { store(rebind(w, "
           "y[tid()]), "
           "load(w)); w = move(w, [4]); } }",
           "blocks(M, cdiv(N, 8)) { let (i, j) = tid(); let (a, b) = (j * 8, j * 8 + 4); "
           "store(y[i, a +: 4], load(x[i, b +: 4])); store(y[i, b +: 4], load(x[i, a +: 4])); }",
       }) {
    Checked checked(rest);
    EXPECT_TRUE(checked.fills(10)) << rest;
    EXPECT_TRUE(checked.runs_in_place()) << rest;
  }
}

TEST(Footprints, KernelsThatLeaveElementsOut) {
  for (const char* rest : {
           "threads(M, N) { let (i, j) = tid(); if x[i, j] > 0 { y[i, j] = 1; } }",
           "threads(M, N) { let (i, j) = tid(); y[i, j + 1] = 1; }",
           "threads(M, N) { let (i, j) = tid(); y[i, 2 * j] = 1; }",
           "threads(M, N) { let (i, j) = tid(); y[i, :N - 1][j] = 1; }",
           "threads(M, N) { let (i, j) = tid(); if N > 10 { y[i, j] = 1; } }",
           "threads(M, N, N - 10) { let (i, j, _) = tid(); y[i, j] = 1; }",
           "threads(N) { y[tid(), tid()] = 1; }",
           "threads(M * N - 1) { y[tid() / N, tid() % N] = 1; }",
           "threads(M) { for j in 0..N { y[tid(), j] = 1; if x[0, j] > 0 { break; } } }",
           "threads(M) { for j in 0..tid() { y[tid(), j] = 1; } }",
           "blocks(M, N / 4) { let (i, j) = tid(); store(y[i, j * 4 +: 4], 1); }",
           "blocks(M, N) { let (i, j) = tid(); store(y[i, j * 4 +: 3], 1); }",
           "blocks(M) { store(y[tid(), 0 +: 8], 1); }",
       })
    EXPECT_FALSE(Checked(rest).fills(10)) << rest;
  EXPECT_FALSE(Checked("threads(M) { let i = tid(); y[i, 2] = 1; "
                       "if x[i, 0] > 0 { y[i, 0] = 1; } else { y[i, 0] = exp(x[i, 1]); } }")
                   .fills(3));
  EXPECT_TRUE(Checked("blocks(M) { store(y[tid(), 0 +: 8], 1); }").fills(8));
}

TEST(Footprints, KernelsThatRaceInPlace) {
  for (const char* rest : {
           "threads(M, N) { let (i, j) = tid(); y[i, j] = x[j, i]; }",
           "threads(M, N) { let (i, j) = tid(); y[i, j] = transpose(x)[i, j]; }",
           "threads(M, N) { let (i, j) = tid(); y[i, j] = x[i, j] + x[i, j + 1]; }",
           "threads(M, N) { let (i, j) = tid(); y[i, j] = x[i, 0]; }",
           "threads(M, N) { let (i, j) = tid(); y[i, j] = x[1:][i, j]; }",
           "threads(M, N) { let (i, j) = tid(); y[i, j / 2] = x[i, j / 2] + 1; }",
           "threads(M * N) { y[0, tid() % N] = x[0, tid() % N] + 1; }",
           "threads(M, N) { let (i, j) = tid(); y[i, j] = reshape(x, [N, M])[i, j]; }",
           "blocks(N) { store(y[0, tid() * 2 +: 2], sum(load(x[0, tid() * 2 +: 3]))); }",
       })
    EXPECT_FALSE(Checked(rest).runs_in_place()) << rest;
  EXPECT_TRUE(
      Checked("blocks(4) { for i in tid()..M step 4 { y[i, 0] = x[i, 1]; } }").runs_in_place());
  EXPECT_TRUE(
      Checked("blocks(M) { store(y[tid(), arange(4)], load(x[tid(), 4 +: 4])); }").runs_in_place());
}

TEST(Footprints, PipelinesFillWhatTheirLaunchesDo) {
  const auto fills = [](const char* body) { return Checked(body, "pipeline").fills(10); };
  EXPECT_TRUE(fills("{ for i in 0..M { launch row(x[i], y[i]); } }"));
  EXPECT_TRUE(fills("{ for i in 0..M { launch device_sort(x[i], y[M - 1 - i]); } }"));
  EXPECT_TRUE(
      fills("{ launch device_scan(x[0], y[0]); for i in 1..M { launch row(y[i - 1], y[i]); } }"));
  EXPECT_FALSE(fills("{ for i in 1..M { launch row(x[i], y[i]); } }"));
  EXPECT_FALSE(fills("{ launch row(x[:, 0], y[:, 0]); launch row(x[:, 0], y[:, N - 1]); }"));
  EXPECT_FALSE(fills("{ launch row(x[0], y[0]); for i in 1..M { launch row(y[M - i], y[i]); } }"));
}

}  // namespace
}  // namespace tile
