// The CUDA Driver API, found with dlopen so that Tile starts on a machine without it.
#pragma once

#include <cuda.h>

#include "runtime/support/user_error.h"

namespace tile::cuda {

class DriverError : public UserError {
 public:
  explicit DriverError(const std::string& message, CUresult result = CUDA_ERROR_UNKNOWN)
      : UserError(message), result(result) {}

  CUresult result;
};

// These throw a DriverError.
void* find_symbol(const char* name);
void check(CUresult result, const char* call);

template <class Signature>
struct Call;

template <class... Parameters>
struct Call<CUresult(Parameters...)> {
  const char* name;
  CUresult (*unchecked)(Parameters...) =
      reinterpret_cast<CUresult (*)(Parameters...)>(find_symbol(name));

  void operator()(Parameters... arguments) const { check(unchecked(arguments...), name); }
};

// Symbols are named in full, because newer headers rename some to ones that older drivers lack.
struct Driver {
  Call<decltype(cuInit)> init{"cuInit"};
  Call<decltype(cuDriverGetVersion)> version{"cuDriverGetVersion"};
  Call<decltype(cuGetErrorString)> error_string{"cuGetErrorString"};

  Call<decltype(cuDeviceGetCount)> device_count{"cuDeviceGetCount"};
  Call<decltype(cuDeviceGet)> device_get{"cuDeviceGet"};
  Call<decltype(cuDeviceGetName)> device_name{"cuDeviceGetName"};
  Call<decltype(cuDeviceGetAttribute)> device_attribute{"cuDeviceGetAttribute"};
  Call<decltype(cuDevicePrimaryCtxRetain)> retain_primary_context{"cuDevicePrimaryCtxRetain"};

  Call<decltype(cuCtxGetCurrent)> current_context{"cuCtxGetCurrent"};
  Call<CUresult(CUdevice*)> context_device{"cuCtxGetDevice"};
  Call<decltype(cuCtxGetId)> context_id{"cuCtxGetId"};
  Call<CUresult(CUstream, CUcontext*)> stream_context{"cuStreamGetCtx"};
  Call<decltype(cuCtxPushCurrent)> push_context{"cuCtxPushCurrent_v2"};
  Call<decltype(cuCtxPopCurrent)> pop_context{"cuCtxPopCurrent_v2"};

  Call<decltype(cuMemAlloc)> allocate{"cuMemAlloc_v2"};
  Call<decltype(cuMemFree)> free{"cuMemFree_v2"};
  Call<decltype(cuMemcpyHtoD)> copy_to_device{"cuMemcpyHtoD_v2"};
  Call<decltype(cuMemcpyDtoH)> copy_to_host{"cuMemcpyDtoH_v2"};
  Call<decltype(cuMemcpyDtoHAsync)> copy_to_host_on_stream{"cuMemcpyDtoHAsync_v2"};
  Call<decltype(cuMemsetD8Async)> fill{"cuMemsetD8Async"};
  Call<decltype(cuMemsetD32Async)> fill_words{"cuMemsetD32Async"};

  Call<decltype(cuModuleLoadDataEx)> module_load{"cuModuleLoadDataEx"};
  Call<decltype(cuModuleUnload)> module_unload{"cuModuleUnload"};
  Call<decltype(cuModuleGetFunction)> module_function{"cuModuleGetFunction"};
  Call<decltype(cuFuncSetAttribute)> set_attribute{"cuFuncSetAttribute"};
  Call<decltype(cuLaunchKernel)> launch{"cuLaunchKernel"};
  Call<decltype(cuLaunchKernelEx)> launch_with_attributes{"cuLaunchKernelEx"};
  Call<decltype(cuStreamSynchronize)> synchronize{"cuStreamSynchronize"};
  Call<decltype(cuStreamIsCapturing)> is_capturing{"cuStreamIsCapturing"};

  Call<decltype(cuEventCreate)> event_create{"cuEventCreate"};
  Call<decltype(cuEventDestroy)> event_destroy{"cuEventDestroy_v2"};
  Call<decltype(cuEventRecord)> event_record{"cuEventRecord"};
  Call<decltype(cuEventElapsedTime)> event_elapsed{"cuEventElapsedTime"};
};

const Driver& driver();

int attribute(CUdevice device, CUdevice_attribute which);

// Apart from the others, because drivers from before Hopper lack it.
const Call<decltype(cuTensorMapEncodeTiled)>& encode_tensor_map();

// Makes a context current for a scope, and leaves the caller's as it was.
class CurrentContext {
 public:
  explicit CurrentContext(CUcontext context) noexcept;
  ~CurrentContext();
  CurrentContext(const CurrentContext&) = delete;
  CurrentContext& operator=(const CurrentContext&) = delete;

 private:
  bool pushed_ = false;
};

}  // namespace tile::cuda
