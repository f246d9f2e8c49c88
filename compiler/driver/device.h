#pragma once

#include "compiler/targets/generate.h"
#include "runtime/cuda/cuda_device.h"
#include "runtime/launch/loaded_module.h"

namespace tile {

// Where kernels run, and whose lowering they get.
class Device {
 public:
  // With an `arch`, the CPU runs that GPU's own lowering.
  static Device cpu(const Arch* arch = nullptr);
  // Without one, the GPU gets the best that it can load.
  static Device cuda(std::optional<int> ordinal = {}, const Arch* arch = nullptr);

  const CudaDevice* gpu() const { return gpu_ ? &*gpu_ : nullptr; }
  int processors() const;
  std::string description() const;
  // Equal for devices that run alike. Stored choices have it, so its form must not change.
  std::string identity() const;
  Target target(bool check) const;

  // The code was generated for `target(check)`.
  std::unique_ptr<LoadedModule> load(const Generated& generated, bool check) const;

 private:
  Device(std::optional<CudaDevice> gpu, const Arch* arch) : gpu_(std::move(gpu)), arch_(arch) {}

  std::optional<CudaDevice> gpu_;
  const Arch* arch_;
};

}  // namespace tile
