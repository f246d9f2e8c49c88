#include "runtime/launch/loaded_module.h"

#include <fmt/format.h>

#include "runtime/abi/manifest_check.h"
#include "runtime/launch/host_program.h"
#include "runtime/launch/report_reader.h"
#include "runtime/support/user_error.h"

namespace tile {

LoadedModule::LoadedModule(Manifest manifest, int processors)
    : manifest_(std::move(manifest)), processors_(processors) {
  check_manifest(manifest_);
}

void LoadedModule::launch(int kernel, const LaunchArguments& arguments,
                          const LaunchOptions& options) const {
  const KernelManifest& description = manifest_.kernels.at(kernel);
  if (options.report == 0 && has_reports(description)) {
    throw UserError(fmt::format("kernel `{}` prints or asserts, so it needs a report buffer",
                                description.name));
  }
  const auto launcher = [&](int entry, int64_t blocks, std::span<uint64_t> words) {
    launch_entry({kernel, entry, blocks, words, arguments.values, options.stream});
  };
  // A std::function holds a reference without allocating.
  HostProgram(description, arguments, processors_).run(options.report, std::cref(launcher));
}

}  // namespace tile
