#include "runtime/cuda/driver.h"

#include <dlfcn.h>
#include <fmt/format.h>

#include "runtime/cuda/driver_version.h"

namespace tile::cuda {
namespace {

// Where the driver's own text does not tell what to do.
std::string_view advice_for(CUresult result) {
  switch (result) {
    case CUDA_ERROR_NOT_INITIALIZED:
      return "; a forked process cannot use the GPU if its parent has";
    case CUDA_ERROR_STUB_LIBRARY:
      return "; this libcuda.so.1 is the toolkit's stub, and not the driver";
    case CUDA_ERROR_UNSUPPORTED_PTX_VERSION:
      return "; update the driver, or compile for an earlier --arch";
    case CUDA_ERROR_INVALID_CLUSTER_SIZE:
      return "; this GPU, or this part of one, has no room for the kernel's cluster of blocks, "
             "which code for sm_80 does without";
    case CUDA_ERROR_ILLEGAL_ADDRESS:
    case CUDA_ERROR_MISALIGNED_ADDRESS:
    case CUDA_ERROR_INVALID_ADDRESS_SPACE:
    case CUDA_ERROR_ILLEGAL_INSTRUCTION:
    case CUDA_ERROR_INVALID_PC:
    case CUDA_ERROR_HARDWARE_STACK_ERROR:
    case CUDA_ERROR_ASSERT:
    case CUDA_ERROR_LAUNCH_TIMEOUT:
    case CUDA_ERROR_LAUNCH_FAILED:
      return "; a kernel has faulted, perhaps an earlier one, and its context is lost. --check "
             "finds accesses out of range";
    default:
      return "";
  }
}

}  // namespace

void* find_symbol(const char* name) {
  static void* const library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  if (!library) throw DriverError("no NVIDIA driver is installed (libcuda.so.1 was not found)");
  void* symbol = dlsym(library, name);
  if (!symbol) {
    throw DriverError(
        fmt::format("the NVIDIA driver has no {}: Tile needs one for CUDA 12.0 or later", name));
  }
  return symbol;
}

void check(CUresult result, const char* call) {
  if (result == CUDA_SUCCESS) return;
  const char* text = nullptr;
  driver().error_string.unchecked(result, &text);
  throw DriverError(
      fmt::format("{} failed: {} (CUDA error {}){}", call, text ? text : "unknown error",
                  static_cast<int>(result), advice_for(result)),
      result);
}

const Driver& driver() {
  static const Driver instance;
  return instance;
}

int attribute(CUdevice device, CUdevice_attribute which) {
  int value = 0;
  driver().device_attribute(&value, which, device);
  return value;
}

int driver_version() {
  int version = 0;
  driver().version(&version);
  return version;
}

const Call<decltype(cuTensorMapEncodeTiled)>& encode_tensor_map() {
  static const Call<decltype(cuTensorMapEncodeTiled)> call{"cuTensorMapEncodeTiled"};
  return call;
}

// Destructors use this, so it cannot throw. If it fails, the call that it was for does too.
CurrentContext::CurrentContext(CUcontext context) noexcept {
  CUcontext current = nullptr;
  driver().current_context.unchecked(&current);
  pushed_ = current != context && driver().push_context.unchecked(context) == CUDA_SUCCESS;
}

CurrentContext::~CurrentContext() {
  CUcontext popped = nullptr;
  if (pushed_) driver().pop_context.unchecked(&popped);
}

}  // namespace tile::cuda
