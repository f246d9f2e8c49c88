#include "runtime/cuda/contexts.h"

#include <algorithm>
#include <bit>
#include <map>
#include <mutex>

#include "runtime/cuda/driver.h"
#include "runtime/cuda/driver_version.h"

namespace tile::cuda {
namespace {

constexpr int kGreenContextsSince = 12040;
constexpr unsigned kMostThreads = 1024;
constexpr const char* kProbe =
    ".version 7.8\n.target sm_90\n.address_size 64\n.visible .entry probe() { ret; }\n";

// The driver answers for a function, so it gets one whose block takes a whole multiprocessor.
// Unloading it could wait for other kernels, so it stays until its context ends.
int probe_clusters(CUdevice device) {
  static const Call<decltype(cuOccupancyMaxPotentialClusterSize)> largest_cluster{
      "cuOccupancyMaxPotentialClusterSize"};
  CUmodule module = nullptr;
  CUfunction probe = nullptr;
  driver().module_load(&module, kProbe, 0, nullptr, nullptr);
  driver().module_function(&probe, module, "probe");
  const int shared_bytes = attribute(device, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN);
  driver().set_attribute(probe, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, shared_bytes);
  driver().set_attribute(probe, CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1);
  CUlaunchConfig launch{};
  launch.gridDimX = launch.blockDimX = kMostThreads;
  launch.gridDimY = launch.gridDimZ = launch.blockDimY = launch.blockDimZ = 1;
  launch.sharedMemBytes = shared_bytes;
  int blocks = 0;
  largest_cluster(&blocks, probe, &launch);
  return static_cast<int>(std::bit_floor(static_cast<unsigned>(std::max(blocks, 1))));
}

}  // namespace

Context identify(CUcontext handle) {
  unsigned long long id = 0;
  if (!handle || driver().context_id.unchecked(handle, &id) != CUDA_SUCCESS) return {};
  return {handle, id};
}

Context context_of_stream(void* stream) {
  CUcontext handle = nullptr;
  const CUresult result =
      stream ? driver().stream_context.unchecked(static_cast<CUstream>(stream), &handle)
             : driver().current_context.unchecked(&handle);
  return result == CUDA_SUCCESS ? identify(handle) : Context();
}

int gpu_of(CUcontext context) {
  const CurrentContext current(context);
  CUdevice device = 0;
  driver().context_device(&device);
  return device;
}

int processors_of(CUcontext context) {
  if (driver_version() >= kGreenContextsSince) {
    static const Call<decltype(cuCtxGetDevResource)> resources{"cuCtxGetDevResource"};
    CUdevResource resource{};
    // A platform without green contexts may refuse the question.
    if (resources.unchecked(context, &resource, CU_DEV_RESOURCE_TYPE_SM) == CUDA_SUCCESS)
      return static_cast<int>(resource.sm.smCount);
  }
  return attribute(gpu_of(context), CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
}

int largest_cluster_in(CUcontext context) {
  static std::mutex mutex;
  static auto& answers = *new std::map<Context, int>;
  const std::lock_guard lock(mutex);
  int& answer = answers[identify(context)];
  if (answer == 0) {
    const CurrentContext current(context);
    answer = probe_clusters(gpu_of(context));
  }
  return answer;
}

}  // namespace tile::cuda
