#include "compiler/driver/device.h"

#include <fmt/format.h>
#include <llvm/ADT/StringRef.h>
#include <llvm/TargetParser/Host.h>

#include "runtime/cpu/cpu_module.h"
#include "runtime/cuda/cuda_module.h"
#include "runtime/support/user_error.h"

namespace tile {

Device Device::cpu(const Arch* arch) { return {std::nullopt, arch}; }

Device Device::cuda(std::optional<int> ordinal, const Arch* arch) {
  CudaDevice gpu(ordinal);
  if (!arch) arch = arch_for_capability(gpu.capability);
  if (!arch) {
    throw UserError(fmt::format("the {} (sm_{}) is too old for Tile; --device cpu works", gpu.name,
                                gpu.capability));
  }
  return {std::move(gpu), arch};
}

int Device::processors() const { return gpu_ ? gpu_->processors : cpu_workers(); }

std::string Device::description() const {
  if (gpu_) return fmt::format("the {} ({})", gpu_->name, arch_->name);
  return fmt::format("the CPU ({} core{}{}{})", cpu_workers(), cpu_workers() == 1 ? "" : "s",
                     arch_ ? ", as " : "", arch_ ? arch_->name : "");
}

std::string Device::identity() const {
  return fmt::format("{}/{}/{}", gpu_ ? gpu_->name : "cpu " + llvm::sys::getHostCPUName().str(),
                     processors(), arch_ ? arch_->name : "native");
}

std::unique_ptr<LoadedModule> Device::load(const Generated& generated, bool check) const {
  if (gpu_) return std::make_unique<CudaModule>(*gpu_, generated.manifest, generated.ptx);
  if (!generated.cpu_code) throw UserError("PTX needs a GPU: on the CPU, run the .tile source");
  const auto find = [code = generated.cpu_code](const std::string& symbol) {
    return code->find(symbol);
  };
  return std::make_unique<CpuModule>(generated.manifest, find, check);
}

}  // namespace tile
