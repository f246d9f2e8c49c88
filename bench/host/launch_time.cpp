// Prints the host's seconds for one launch through libtilert, and for a bare cuLaunchKernel of the
// same function with the same arguments.
//
// usage: launch_time FILE.ptx KERNEL TENSORS, where each tensor is an f16 matrix of 256 x 256.
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <tilert.hpp>

#include "runtime/cuda/cuda_device.h"
#include "runtime/cuda/driver.h"
#include "runtime/support/files.h"

namespace {

using tile::cuda::Call;
using tile::cuda::driver;

constexpr int kSide = 256;
constexpr int kMatrixBytes = kSide * kSide * 2;
constexpr int kSets = 16;       // No launch has the addresses of the one before.
constexpr int kLaunches = 256;  // Too few to fill the driver's queue, which would time the GPU.
constexpr int kRounds = 201;

template <class Launch>
CUDA_KERNEL_NODE_PARAMS capture(CUstream stream, const Launch& launch) {
  CUgraph graph = nullptr;
  Call<decltype(cuStreamBeginCapture)>{"cuStreamBeginCapture_v2"}(stream,
                                                                  CU_STREAM_CAPTURE_MODE_GLOBAL);
  launch(0);
  Call<decltype(cuStreamEndCapture)>{"cuStreamEndCapture"}(stream, &graph);
  CUgraphNode node = nullptr;
  size_t count = 1;
  Call<decltype(cuGraphGetNodes)>{"cuGraphGetNodes"}(graph, &node, &count);
  CUDA_KERNEL_NODE_PARAMS captured{};
  Call<decltype(cuGraphKernelNodeGetParams)>{"cuGraphKernelNodeGetParams_v2"}(node, &captured);
  return captured;
}

template <class Launch>
double seconds_for_one(CUstream stream, const Launch& launch) {
  driver().synchronize(stream);
  const auto start = std::chrono::steady_clock::now();
  for (int i = 0; i < kLaunches; ++i) launch(i % kSets);
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() /
         kLaunches;
}

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

void measure(const char* ptx, const char* kernel, size_t count) {
  const tile::CudaDevice gpu;
  const tile::cuda::CurrentContext current(gpu.context);
  CUstream stream = nullptr;
  Call<decltype(cuStreamCreate)>{"cuStreamCreate"}(&stream, CU_STREAM_NON_BLOCKING);

  const tile::CudaBuffer memory(gpu, kSets * count * kMatrixBytes);
  memory.zero();
  gpu.synchronize();
  std::array<int64_t, 2> shape{kSide, kSide};
  std::vector<DLTensor> tensors(kSets * count);
  std::vector<tilert_argument> arguments;
  for (DLTensor& tensor : tensors) {
    auto* data = reinterpret_cast<void*>(memory.address() + arguments.size() * kMatrixBytes);
    tensor = {data, tilert::cuda(), 2, {kDLFloat, 16, 1}, shape.data(), nullptr, 0};
    arguments.push_back(tilert_tensor(&tensor));
  }

  const tilert::Module module(tile::read_file(ptx));
  // NOLINTNEXTLINE(bugprone-invalid-enum-default-initialization): a device of zeros is the default.
  const tilert_options options{.stream = stream};
  const auto through_tile = [&](int set) {
    tilert::check(tilert_launch(module.get(), kernel, &arguments[set * count], count, &options));
  };
  through_tile(0);
  const CUDA_KERNEL_NODE_PARAMS node = capture(stream, through_tile);
  const auto bare = [&, launch = driver().launch.unchecked](int /*set*/) {
    tile::cuda::check(launch(node.func, node.gridDimX, 1, 1, node.blockDimX, 1, 1,
                             node.sharedMemBytes, stream, node.kernelParams, nullptr),
                      "cuLaunchKernel");
  };

  std::vector<double> tile_seconds;
  std::vector<double> bare_seconds;
  for (int round = 0; round < kRounds; ++round) {
    tile_seconds.push_back(seconds_for_one(stream, through_tile));
    bare_seconds.push_back(seconds_for_one(stream, bare));
  }
  driver().synchronize(stream);
  std::printf("%g %g\n", median(tile_seconds), median(bare_seconds));
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 4) throw std::invalid_argument("usage: launch_time FILE.ptx KERNEL TENSORS");
  measure(argv[1], argv[2], std::stoul(argv[3]));
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
