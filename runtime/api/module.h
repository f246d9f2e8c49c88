// A module's code, loaded for each place where it is first launched.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>

#include "runtime/abi/module_image.h"
#include "runtime/cuda/cuda_module.h"
#include "tilert.h"

struct tilert_module : tile::ModuleImage {};

namespace tile::api {

struct Place {
  const LoadedModule& code;
  const CudaDevice* gpu;  // Null for the CPU.
  bool in_context = false;
};

class Module {
 public:
  explicit Module(std::string ptx);
  ~Module();

  // An object's is made at its first use, and lasts as long as the process.
  static Module& of(tilert_module* handle);

  tilert_module* handle() { return &handle_; }
  int kernel_named(const char* name) const;
  std::span<const KernelManifest> kernels() const { return manifest_.kernels; }

  // On a GPU, in the stream's context if that is on this GPU, or else in the primary one. Only the
  // first call for a context takes a lock.
  Place place_on(DLDevice device, void* stream);

 private:
  struct InContext;

  const LoadedModule& on_cpu();
  Place on_gpu(int ordinal, void* stream);
  InContext& load_in(const CudaDevice& gpu);
  template <class Test>
  InContext* find_context(const Test& test) const;

  std::string ptx_;
  Manifest manifest_;
  tilert_module handle_;
  const ModuleImage* image_ = &handle_;

  std::mutex loading_;
  std::unique_ptr<LoadedModule> cpu_;
  std::atomic<bool> cpu_is_loaded_ = false;
  std::atomic<InContext*> contexts_ = nullptr;  // A list that only grows at its head.
};

}  // namespace tile::api
