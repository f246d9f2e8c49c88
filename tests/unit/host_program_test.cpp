#include "runtime/launch/host_program.h"

#include "tests/unit/runtime_fixtures.h"

namespace tile {
namespace {

using testing::ElementsAre;
using Extents = std::vector<int64_t>;

struct Recorder : Launcher {
  void launch(int, int64_t blocks, std::span<uint64_t> words) override {
    seen.push_back(blocks);
    seen.insert(seen.end(), words.begin(), words.end());
  }
  std::vector<uint64_t> seen;
};

class HostProgramTest : public testing::Test {
 protected:
  // The blocks, then the entry's arguments.
  std::vector<uint64_t> launch() {
    Recorder recorder;
    const std::vector<LaunchArgument> values{a,
                                             TensorArgument{x_type, x_address, x_shape, x_strides},
                                             TensorArgument{ScalarType::F32, 4096, y_shape, dense}};
    HostProgram(kernel, {values, {}}, 1).run(recorder);
    return recorder.seen;
  }

  void expect_refusal(const std::string& fragment) {
    EXPECT_THAT([&] { launch(); }, FailsWith(fragment));
  }

  KernelManifest kernel = pad_manifest();
  Extents dense{4};
  LaunchArgument a = Scalar{ScalarType::F32, 7};
  ScalarType x_type = ScalarType::F32;
  uint64_t x_address = 1024;
  Extents x_shape{3};
  Extents x_strides{8};
  Extents y_shape{4};
};

TEST_F(HostProgramTest, PassesValuesToTheEntry) {
  EXPECT_THAT(launch(), ElementsAre(3, 7, 1024, 8, 1));
}

TEST_F(HostProgramTest, SeesOverlapThroughANegativeStride) {
  x_address = 4096 + 16;
  EXPECT_EQ(launch().back(), 1U);
  x_strides = {-4};
  expect_refusal("`y` is written, and partly overlaps `x`");
}

TEST_F(HostProgramTest, SizesAnOutputThatWasLeftOut) {
  const std::vector<LaunchArgument> values{a, TensorArgument{x_type, 0, x_shape, {}}, {}};
  HostProgram program(kernel, {values, {}}, 1);
  EXPECT_THAT(program.shape_of(kernel.parameters[2]), ElementsAre(4));
  EXPECT_THAT([&] { program.dry_run(); }, FailsWith("needs its memory"));
}

TEST_F(HostProgramTest, NamesAMissingScalar) {
  a = {};
  expect_refusal("parameter `a` wants f32, but got nothing");
}

TEST_F(HostProgramTest, NamesAScalarOfAnotherType) {
  a = Scalar{ScalarType::I32, 2};
  expect_refusal("parameter `a` wants f32, but got the i32 2");
}

TEST_F(HostProgramTest, NamesAWrongElementType) {
  x_type = ScalarType::I32;
  expect_refusal("parameter `x` wants tensor<f32>[N], but got i32[3]");
}

TEST_F(HostProgramTest, NamesAWrongRank) {
  x_shape = {3, 1};
  expect_refusal("but got f32[3, 1]: the rank is 2, not 1");
}

TEST_F(HostProgramTest, NamesAWrongExtent) {
  y_shape = {3};
  expect_refusal("`y` wants out tensor<f32>[N + 1], but got f32[3]: axis 0 must have 4 elements");
}

TEST_F(HostProgramTest, SaysWhereASizeCameFrom) {
  kernel.parameters[2].shape = {{"N", 0, 0}};
  expect_refusal("but got f32[4]: N is 3, from `x`");
}

TEST_F(HostProgramTest, RefusesMisalignedElements) {
  x_strides = {6};
  expect_refusal("not aligned");
}

TEST_F(HostProgramTest, AsksForAWiderIndex) {
  x_shape = {int64_t{1} << 31};
  expect_refusal("needs `index(i64)`");
}

TEST_F(HostProgramTest, AsksForASizeThatNoArgumentTells) {
  kernel.sizes.emplace_back("K");
  expect_refusal("give it, as in K=64");
}

TEST_F(HostProgramTest, ReportsAFailedRequireWithItsPlaceAndSizes) {
  x_shape = {1};
  y_shape = {2};
  try {
    launch();
    FAIL();
  } catch (const UserError& error) {
    const Fault& fault = error.faults().at(0);
    EXPECT_EQ(fault.remark.location, "a:b.tile:3:5");
    EXPECT_EQ(fault.remark.message, "too short");
    EXPECT_THAT(fault.notes.at(0).message, testing::HasSubstr("N = 1"));
  }
}

TEST_F(HostProgramTest, Loops) {
  using enum Step::Kind;
  kernel.launch_steps = {compute_step(3, ScalarOp::Gt, ScalarType::Bool, {0, 1}),
                         {.kind = JumpUnless, .operands = {3}, .index = 5},
                         {.kind = Launch, .operands = {0}},
                         compute_step(0, ScalarOp::Sub, ScalarType::I32, {0, 1}),
                         {.kind = Jump, .index = 0}};
  EXPECT_THAT(launch(), ElementsAre(3, 2));
}

}  // namespace
}  // namespace tile
