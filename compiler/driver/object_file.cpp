#include "compiler/driver/object_file.h"

#include <fmt/format.h>

#include "compiler/driver/c_header.h"
#include "runtime/support/checksum.h"

namespace tile {

ObjectFile make_object_file(Compilation& compilation, std::span<const KernelRequest> kernels,
                            const Generated& gpu, std::string_view name, bool check) {
  const std::string module = c_module_name(name);
  ImageRequest image{.ptx = ptx_with_manifest(gpu)};
  // Modules of one name then link side by side, and a header links only with its own object.
  image.symbol = fmt::format("tilert_image_{}_{:016x}", module, checksum(image.ptx));
  const Target cpu{true, nullptr, check};
  std::vector<KernelRequest> requests;
  for (const KernelRequest& request : kernels)
    requests.push_back({request.kernel, ahead_of_time_forms(*request.kernel, cpu)});
  return {compilation.generate(requests, {.target = cpu, .image = &image}).cpu_object,
          c_header(module, image.symbol, gpu.manifest)};
}

}  // namespace tile
