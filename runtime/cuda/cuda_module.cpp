#include "runtime/cuda/cuda_module.h"

#include <fmt/format.h>

#include <array>
#include <charconv>
#include <cstring>
#include <limits>

#include "runtime/abi/assembly_marks.h"
#include "runtime/abi/tensor_map.h"
#include "runtime/cuda/driver.h"
#include "runtime/cuda/driver_version.h"
#include "runtime/support/user_error.h"

namespace tile {
namespace {

using cuda::CurrentContext;
using cuda::driver;
using cuda::DriverError;

constexpr int kSharedBytesWithoutAsking = 48 << 10;
constexpr int kPortableCluster = 8;
// A launch keeps its parameters on the stack.
constexpr size_t kMostWords = 4096;
constexpr int kMostTensorMaps = 64;

// The driver's own word for this is that the PTX is invalid.
void check_architecture(const CudaDevice& device, const std::string& arch) {
  int capability = 0;
  std::from_chars(arch.data() + std::min(arch.size(), std::strlen("sm_")),
                  arch.data() + arch.size(), capability);
  if (arch.ends_with('a') ? capability == device.capability : capability <= device.capability)
    return;
  throw DriverError(fmt::format("the {} (sm_{}) cannot run code for {}: compile for another --arch",
                                device.name, device.capability, arch));
}

// The driver keeps the machine code in its own cache. Its linker could hand us that code, but
// compiles for separate linking, which takes more registers: a third of the speed, on long rows.
CUmodule load_ptx(const CudaDevice& device, const std::string& ptx) {
  std::array<char, 8192> log{};
  std::array options{CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES,
                     CU_JIT_GENERATE_LINE_INFO};
  std::array values{static_cast<void*>(log.data()), reinterpret_cast<void*>(log.size() - 1),
                    reinterpret_cast<void*>(1)};
  CUmodule module = nullptr;
  try {
    driver().module_load(&module, ptx.c_str(), options.size(), options.data(), values.data());
  } catch (const DriverError& error) {
    std::string message = fmt::format("the {} cannot load this PTX: {}{}{}", device.name,
                                      error.what(), log[0] ? "\n" : "", log.data());
    for (const AssemblyFault& fault : assembly_faults(ptx, log.data()))
      message += fmt::format("\n{}: in this `asm`: {}", fault.location, fault.message);
    throw DriverError(message, error.result);
  }
  return module;
}

CUfunction prepare(CUmodule module, const Entry& entry) {
  CUfunction function = nullptr;
  driver().module_function(&function, module, entry.symbol.c_str());
  if (entry.shared_bytes > kSharedBytesWithoutAsking) {
    const CUresult result = driver().set_attribute.unchecked(
        function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, entry.shared_bytes);
    if (result == CUDA_ERROR_INVALID_VALUE) {
      throw DriverError(fmt::format(
          "{} needs {} bytes of shared memory, more than this GPU has: compile for its own --arch",
          entry.symbol, entry.shared_bytes));
    }
    cuda::check(result, driver().set_attribute.name);
  }
  if (entry.cluster > kPortableCluster) {
    driver().set_attribute(function, CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1);
  }
  return function;
}

// The limit never changes in a context, so launches need not ask for it.
void set_cluster_limit(std::vector<KernelManifest>& kernels, const CudaDevice& device) {
  for (KernelManifest& kernel : kernels) {
    for (Step& step : kernel.launch_steps) {
      if (step.kind != Step::Kind::ClusterLimit) continue;
      step.kind = Step::Kind::Constant;
      step.immediate = device.largest_cluster();
    }
    set_cluster_limit(kernel.launched, device);
  }
}

Manifest fitted_to(const CudaDevice& device, Manifest manifest) {
  check_architecture(device, manifest.arch);
  set_cluster_limit(manifest.kernels, device);
  return manifest;
}

bool graphs_take_early_launches() {
  static const bool takes = cuda::driver_version() >= 12030;
  return takes;
}

void encode(const TensorMap& map, CUtensorMap* encoded) {
  constexpr std::array<uint32_t, TensorMap::kMostAxes> kEveryElement{1, 1, 1, 1, 1};
  constexpr uint64_t kNeverRead = 16;  // An empty tensor may have no address.
  // A copy moves bits, whatever the type. An add takes its type from here.
  const auto type = map.element_bytes == 1   ? CU_TENSOR_MAP_DATA_TYPE_UINT8
                    : map.element_bytes == 2 ? CU_TENSOR_MAP_DATA_TYPE_UINT16
                    : map.element_bytes == 4 ? CU_TENSOR_MAP_DATA_TYPE_FLOAT32
                                             : CU_TENSOR_MAP_DATA_TYPE_UINT64;
  const uint32_t row_bytes = map.box[0] * map.element_bytes;
  const auto swizzle = row_bytes == 32   ? CU_TENSOR_MAP_SWIZZLE_32B
                       : row_bytes == 64 ? CU_TENSOR_MAP_SWIZZLE_64B
                                         : CU_TENSOR_MAP_SWIZZLE_128B;
  cuda::encode_tensor_map()(encoded, type, map.rank,
                            reinterpret_cast<void*>(std::max(map.address, kNeverRead)),
                            map.extents.data(), &map.strides[1], map.box.data(),
                            kEveryElement.data(), CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle,
                            CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
}

}  // namespace

void CudaModule::Unloader::operator()(CUmod_st* module) const {
  const CurrentContext current(context);
  driver().module_unload.unchecked(module);
}

CudaModule::CudaModule(const CudaDevice& device, Manifest manifest, const std::string& ptx)
    : LoadedModule(fitted_to(device, std::move(manifest)), device.processors),
      context_(device.context),
      module_(nullptr, {device.context}) {
  const CurrentContext current(context_);
  module_.reset(load_ptx(device, ptx));
  for (const KernelManifest& kernel : this->manifest().kernels) {
    std::vector<CUfunction>& functions = functions_.emplace_back();
    for (const Entry& entry : kernel.entries) functions.push_back(prepare(module_.get(), entry));
  }
}

void CudaModule::zero(uint64_t address, uint64_t bytes, void* stream) const {
  const CurrentContext current(context_);
  driver().fill(address, 0, bytes, static_cast<CUstream>(stream));
}

void CudaModule::launch_entry(const EntryLaunch& launch) const {
  const Entry& entry = manifest().kernels[launch.kernel].entries[launch.entry];
  if (launch.blocks > std::numeric_limits<int32_t>::max()) {
    throw UserError(
        fmt::format("a GPU runs fewer than 2^31 blocks at a launch, not {}", launch.blocks));
  }
  std::optional<CurrentContext> current;
  if (!launch.options.in_context) current.emplace(context_);
  // The driver reads each parameter's own width, and the low bytes of a word come first.
  const size_t count = entry.list_length > 0 ? 1 : launch.words.size();
  std::array<void*, kMostWords> parameters;
  std::array<CUtensorMap, kMostTensorMaps> maps;
  if (count > kMostWords || entry.tensor_maps > kMostTensorMaps) {
    throw UserError(fmt::format("{} has more parameters than a launch can pass", entry.symbol));
  }
  for (size_t i = 0; i < count; ++i) parameters[i] = &launch.words[i];
  for (int i = 0; i < entry.tensor_maps; ++i) {
    const size_t word = count - entry.tensor_maps + i;
    encode(*reinterpret_cast<const TensorMap*>(launch.words[word]), &maps[i]);
    parameters[word] = &maps[i];
  }
  CUfunction function = functions_[launch.kernel][launch.entry];
  const auto blocks = static_cast<unsigned>(launch.blocks);
  auto* stream = static_cast<CUstream>(launch.options.stream);
  if (!entry.starts_early || !launch.follows_launch || !graphs_take_early_launches()) {
    return driver().launch(function, blocks, 1, 1, entry.threads, 1, 1, entry.shared_bytes, stream,
                           parameters.data(), nullptr);
  }
  CUlaunchAttribute early{.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION};
  early.value.programmaticStreamSerializationAllowed = 1;
  const CUlaunchConfig config{blocks,
                              1,
                              1,
                              static_cast<unsigned>(entry.threads),
                              1,
                              1,
                              static_cast<unsigned>(entry.shared_bytes),
                              stream,
                              &early,
                              1};
  driver().launch_with_attributes(&config, function, parameters.data(), nullptr);
}

}  // namespace tile
