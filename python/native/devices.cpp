#include "python/native/devices.h"

#include <atomic>
#include <map>
#include <mutex>

#include "runtime/cuda/contexts.h"
#include "runtime/cuda/driver.h"

namespace tile::python {
namespace {

struct Known {
  cuda::Context context;
  int gpu;
  Device device;
  Known* next;
  std::atomic<bool> is_primary = false;
};

// The list only grows at its head, so a launch reads it with no lock.
std::atomic<Known*> newest = nullptr;

template <class Test>
Known* find(const Test& passes) {
  Known* known = newest;
  while (known && !passes(*known)) known = known->next;
  return known;
}

Known& known_in(cuda::Context context) {
  const auto is_it = [&](const Known& known) { return known.context == context; };
  if (Known* found = find(is_it)) return *found;
  static std::mutex adding;
  const std::lock_guard lock(adding);
  if (Known* found = find(is_it)) return *found;
  const cuda::CurrentContext current(context.handle);
  newest = new Known{context, cuda::gpu_of(context.handle), Device::cuda(), newest};
  return *newest;
}

const Device& primary_device(int gpu) {
  Known* primary = find([&](const Known& known) {
    return known.is_primary && known.gpu == gpu &&
           cuda::identify(known.context.handle) == known.context;
  });
  if (!primary) {
    primary = &known_in(cuda::identify(CudaDevice(gpu).context));
    primary->is_primary = true;
  }
  return primary->device;
}

}  // namespace

const Device& device_for(int gpu, void* stream) {
  if (gpu == kCpu) {
    static const Device& cpu = *new Device(Device::cpu());
    return cpu;
  }
  if (const cuda::Context context = cuda::context_of_stream(stream)) {
    const Known& known = known_in(context);
    if (known.gpu == gpu) return known.device;
  }
  return primary_device(gpu);
}

const Device& device_of_stream(void* stream) {
  const cuda::Context context = cuda::context_of_stream(stream);
  if (!context) throw UserError("the stream belongs to no CUDA context");
  return known_in(context).device;
}

const Device& device_lowered_for(const Device& device, const Arch& arch) {
  static std::mutex adding;
  static auto& lowered = *new std::map<std::pair<const Device*, const Arch*>, Device>;
  const std::pair key{&device, &arch};
  const std::lock_guard lock(adding);
  if (const auto found = lowered.find(key); found != lowered.end()) return found->second;
  if (!device.gpu()) return lowered.emplace(key, Device::cpu(&arch)).first->second;
  const cuda::CurrentContext current(device.gpu()->context);
  return lowered.emplace(key, Device::cuda({}, &arch)).first->second;
}

}  // namespace tile::python
