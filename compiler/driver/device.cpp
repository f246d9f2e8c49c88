#include "compiler/driver/device.h"

#include <fmt/format.h>
#include <llvm/ADT/StringRef.h>
#include <llvm/TargetParser/Host.h>

#include "runtime/cpu/cores.h"
#include "runtime/cpu/cpu_module.h"
#include "runtime/cuda/cuda_module.h"
#include "runtime/cuda/driver_version.h"
#include "runtime/support/user_error.h"

namespace tile {
namespace {

// PTX 8.N came with CUDA 12.N, and one release later from 8.6 on.
bool driver_reads(const Arch& arch) {
  const int minor = arch.ptx_version - 80;
  return minor < 0 || cuda::driver_version() >= 12000 + 10 * (minor < 6 ? minor : minor + 1);
}

const Arch* best_arch_for(const CudaDevice& gpu) {
  const Arch* arch = arch_for_capability(gpu.capability);
  while (arch && !driver_reads(*arch)) arch = arch_for_older_driver(*arch);
  return arch;
}

}  // namespace

Device Device::cpu(const Arch* arch) { return {std::nullopt, arch}; }

Device Device::cuda(std::optional<int> ordinal, const Arch* arch) {
  CudaDevice gpu(ordinal);
  if (!arch) arch = best_arch_for(gpu);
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

Target Device::target(bool check) const {
  Target target{!gpu_, arch_, check};
  if (gpu_ && arch_->max_cluster > 1) target.cluster_limit = gpu_->largest_cluster();
  return target;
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
