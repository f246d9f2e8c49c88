#include "runtime/api/module.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <map>

#include "runtime/abi/manifest_text.h"
#include "runtime/api/failure.h"
#include "runtime/cpu/cpu_module.h"
#include "runtime/cpu/instruction_sets.h"
#include "runtime/cuda/contexts.h"
#include "runtime/support/user_error.h"

// By their symbols alone, since only their addresses matter here.
#define TILE_DECLARE(name) extern "C" void tile_helper_##name() asm(#name);
TILE_CPU_HELPERS(TILE_DECLARE)

namespace tile::api {
namespace {

#define TILE_ADDRESS(name) tile_helper_##name,
constexpr std::array kHelpers{TILE_CPU_HELPERS(TILE_ADDRESS)};

Manifest read_manifest(std::string_view text) try {
  return manifest_of_ptx(text, "the module");
} catch (const UserError& error) {
  throw Failure(TILERT_INVALID_MODULE, error.what());
}

std::unique_ptr<LoadedModule> load_on_cpu(const ModuleImage& image) {
  if (!image.cpu_manifest) {
    throw UserError("PTX needs tensors on a GPU: for the CPU, use `tilec --emit object`");
  }
  std::copy_n(kHelpers.begin(), image.helper_count, image.helpers);
  Manifest manifest = read_manifest(image.cpu_manifest);
  std::map<std::string, CpuEntry> entries;
  const CpuEntry* next = image.cpu_entries;
  for (const KernelManifest& kernel : manifest.kernels) {
    if (image.version > 1)
      next += static_cast<size_t>(best_instruction_set()) * kernel.entries.size();
  }
  for (const KernelManifest& kernel : manifest.kernels) {
    for (const Entry& entry : kernel.entries) entries[entry.symbol] = *next++;
  }
  return std::make_unique<CpuModule>(
      std::move(manifest), [entries](const std::string& symbol) { return entries.at(symbol); });
}

}  // namespace

struct Module::InContext {
  bool exists() const { return cuda::identify(gpu.context) == context; }
  Place place(bool is_current) const { return {*code, &gpu, is_current}; }

  int ordinal;
  CudaDevice gpu;
  cuda::Context context;
  std::unique_ptr<CudaModule> code;
  InContext* next;
  std::atomic<bool> is_primary = false;
};

Module::Module(std::string ptx) : ptx_(std::move(ptx)), manifest_(read_manifest(ptx_)) {
  handle_.state = this;
}

Module::~Module() {
  for (InContext* next = contexts_; next;) {
    const std::unique_ptr<InContext> loaded(next);
    next = loaded->next;
    // cudaDeviceReset has taken the code with it.
    if (!loaded->exists()) loaded->code->abandon();
  }
}

Module& Module::of(tilert_module* handle) {
  if (!handle) throw UserError("the module is null");
  if (handle->version == 0 || handle->version > ModuleImage::kVersion ||
      handle->helper_count > kHelpers.size()) {
    throw Failure(TILERT_INVALID_MODULE, "the object is from a newer Tile than this libtilert");
  }
  const std::atomic_ref state(handle->state);
  if (!state.load(std::memory_order_acquire)) {
    static std::mutex starting;
    const std::lock_guard lock(starting);
    if (!state.load()) {
      auto module = std::make_unique<Module>(handle->ptx);
      module->image_ = handle;
      state.store(module.release());
    }
  }
  return *static_cast<Module*>(state.load(std::memory_order_relaxed));
}

int Module::kernel_named(const char* name) const {
  if (!name) throw UserError("the kernel's name is null");
  const auto& kernels = manifest_.kernels;
  const auto found = std::ranges::find(kernels, std::string_view(name), &KernelManifest::name);
  if (found != kernels.end()) return static_cast<int>(found - kernels.begin());
  std::vector<std::string> names;
  for (const KernelManifest& kernel : kernels) {
    if (names.empty() || names.back() != kernel.name) names.push_back(kernel.name);
  }
  throw UserError(
      fmt::format("the module has no kernel `{}`; it has `{}`", name, fmt::join(names, "`, `")));
}

Place Module::place_on(DLDevice device, void* stream) {
  if (device.device_type == kDLCPU) return {on_cpu(), nullptr};
  if (device.device_type != kDLCUDA || device.device_id < 0) {
    throw UserError(fmt::format("kernels run on kDLCPU or kDLCUDA, and not on device {} of type {}",
                                device.device_id, static_cast<int>(device.device_type)));
  }
  return on_gpu(device.device_id, stream);
}

const LoadedModule& Module::on_cpu() {
  if (!cpu_is_loaded_) {
    const std::lock_guard lock(loading_);
    if (!cpu_) cpu_ = load_on_cpu(*image_);
    cpu_is_loaded_ = true;
  }
  return *cpu_;
}

template <class Test>
Module::InContext* Module::find_context(const Test& test) const {
  InContext* loaded = contexts_;
  while (loaded && !test(*loaded)) loaded = loaded->next;
  return loaded;
}

Place Module::on_gpu(int ordinal, void* stream) {
  if (const cuda::Context own = cuda::context_of_stream(stream)) {
    const InContext* found =
        find_context([&](const InContext& loaded) { return loaded.context == own; });
    if ((found ? found->ordinal : cuda::gpu_of(own.handle)) == ordinal)
      return (found ? *found : load_in(CudaDevice(own.handle))).place(stream == nullptr);
  }
  InContext* primary = find_context([&](const InContext& loaded) {
    return loaded.is_primary && loaded.ordinal == ordinal && loaded.exists();
  });
  if (!primary) {
    primary = &load_in(CudaDevice(std::optional(ordinal)));
    primary->is_primary = true;
  }
  return primary->place(false);
}

Module::InContext& Module::load_in(const CudaDevice& gpu) {
  const std::lock_guard lock(loading_);
  const cuda::Context context = cuda::identify(gpu.context);
  InContext* found =
      find_context([&](const InContext& loaded) { return loaded.context == context; });
  if (!found) {
    auto code = std::make_unique<CudaModule>(gpu, manifest_, ptx_);
    contexts_ = found =
        new InContext{cuda::gpu_of(gpu.context), gpu, context, std::move(code), contexts_};
  }
  return *found;
}

}  // namespace tile::api
