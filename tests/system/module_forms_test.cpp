// The forms that a GPU's module picks for launches that are too large to run in a test.
#include <gmock/gmock.h>

#include "compiler/driver/compilation.h"
#include "runtime/launch/host_program.h"

namespace tile {
namespace {

// The manifest that tilec writes for the kernel `k`.
class ModuleOf {
 public:
  explicit ModuleOf(const std::string& source) {
    Compilation compilation({"test.tile", source, {}},
                            [](const Diagnostic& fault) { ADD_FAILURE() << fault.message; });
    const ir::Kernel kernel = compilation.check("k", {});
    const Target target{.arch = arch_named("sm_90a")};
    const KernelRequest request{&kernel, ahead_of_time_forms(kernel, target)};
    manifest_ = compilation.generate({&request, 1}, {.target = target, .emit_code = false})
                    .manifest.kernels.at(0);
  }

  // For separate, row-major tensors of these shapes. It throws if the launch is refused.
  uint64_t workspace_for(const std::vector<Shape>& shapes) const {
    constexpr int kProcessors = 132;
    std::vector<Shape> strides = shapes;
    std::vector<LaunchArgument> values;
    for (size_t i = 0; i < shapes.size(); ++i) {
      const ScalarType type = manifest_.parameters.at(i).type;
      int64_t bytes = byte_size(type);
      for (size_t axis = shapes[i].size(); axis-- > 0; bytes *= shapes[i][axis])
        strides[i][axis] = bytes;
      values.emplace_back(TensorArgument{type, uint64_t{i + 1} << 40, shapes[i], strides[i]});
    }
    return HostProgram(manifest_, {values, {}}, kProcessors).dry_run();
  }

 private:
  KernelManifest manifest_;
};

TEST(ModuleForms, SplitsSumsOfAnySize) {
  for (const std::string zero : {"f32(0)", "zeros(f32, [3])", "zeros(f32, [4])"}) {
    SCOPED_TRACE(zero);
    const ModuleOf module(R"(
kernel k(x: tensor<f32>[M, N], y: out tensor<f32>[M]) blocks(M) {
  var total = )" + zero + R"(;
  for i in 0..N step 1024 { total += sum(load(x[tid(), i +: 1024])); }
  y[tid()] = sum(total + zeros(f32, [1]));
})");
    for (const int64_t rows : {1, 3, 4})
      EXPECT_GT(module.workspace_for({{rows, 1 << 24}, {rows}}), 0U);
  }
}

TEST(ModuleForms, CopiesNoOperandThatIsEmptyOrWouldGrowTooLarge) {
  const ModuleOf module(R"(
kernel k(a: tensor<f16>[M, K], b: tensor<f16>[K, N], u: tensor<f16>[M, R], v: tensor<f16>[R, N],
         c: out tensor<f32>[M, N]) blocks(cdiv(M, 128), cdiv(N, 128)) hint(split = 1) {
  let (row, column) = tid();
  let (i, j) = (128 * row, 128 * column);
  var acc = zeros(f32, [128, 128]);
  for k in 0..K step 64 { acc += matmul(load(a[i +: 128, k +: 64]), load(b[k +: 64, j +: 128])); }
  for k in 0..R step 64 { acc += matmul(load(u[i +: 128, k +: 64]), load(v[k +: 64, j +: 128])); }
  store(c[i +: 128, j +: 128], acc);
})");
  const auto workspace_for = [&](int64_t m, int64_t n, int64_t k, int64_t r) {
    return module.workspace_for({{m, k}, {k, n}, {m, r}, {r, n}, {m, n}});
  };
  EXPECT_GT(workspace_for(4096, 4096, 4095, 16), 0U);
  EXPECT_EQ(workspace_for(4096, 4096, 4095, 0), 0U);
  EXPECT_EQ(workspace_for(1 << 24, 8, 3, 3), 0U);
}

}  // namespace
}  // namespace tile
