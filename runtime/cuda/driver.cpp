#include "runtime/cuda/driver.h"

#include <dlfcn.h>
#include <fmt/format.h>

namespace tile::cuda {

void* find_symbol(const char* name) {
  static void* const library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  if (!library) throw DriverError("no NVIDIA driver is installed (libcuda.so.1 was not found)");
  void* symbol = dlsym(library, name);
  if (!symbol) throw DriverError(fmt::format("the NVIDIA driver is too old: it has no {}", name));
  return symbol;
}

void check(CUresult result, const char* call) {
  if (result == CUDA_SUCCESS) return;
  const char* text = nullptr;
  driver().error_string.unchecked(result, &text);
  throw DriverError(fmt::format("{} failed: {} (CUDA error {})", call,
                                text ? text : "unknown error", static_cast<int>(result)));
}

const Driver& driver() {
  static const Driver instance;
  return instance;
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
