#include "runtime/launch/loaded_module.h"

#include <fmt/format.h>

#include "runtime/abi/manifest_check.h"
#include "runtime/launch/plan_cache.h"
#include "runtime/launch/report_reader.h"
#include "runtime/support/user_error.h"

namespace tile {

// Neighbouring `zeroed` tensors are zeroed together, just before the next launch.
class LoadedModule::DeviceLauncher final : public Launcher {
 public:
  DeviceLauncher(const LoadedModule& module, int kernel, const LaunchOptions& options)
      : module_(module),
        kernel_(kernel),
        options_(options),
        launched_(&module.manifest_.kernels[kernel]) {}

  void enter(const KernelManifest& kernel, const LaunchArguments& arguments) override {
    launched_ = &kernel;
    values_ = arguments.values;
  }

  void launch(int entry, int64_t blocks, std::span<uint64_t> words) override {
    finish_zeroing();
    module_.launch_entry({kernel_, entry, blocks, words, *launched_, values_, options_});
  }

  // Only padding lies in a gap so small, since each tensor starts at a multiple of the alignment.
  void zero(uint64_t address, uint64_t bytes) override {
    if (address - to_zero_.end >= kScratchAlignment) {
      finish_zeroing();
      to_zero_.begin = address;
    }
    to_zero_.end = address + bytes;
  }

 private:
  void finish_zeroing() {
    if (to_zero_.end > 0)
      module_.zero(to_zero_.begin, to_zero_.end - to_zero_.begin, options_.stream);
    to_zero_ = {};
  }

  const LoadedModule& module_;
  int kernel_;
  const LaunchOptions& options_;
  const KernelManifest* launched_;
  std::span<const LaunchArgument> values_;
  ByteRange to_zero_;
};

LoadedModule::LoadedModule(Manifest manifest, int processors, bool always_interpret)
    : manifest_(std::move(manifest)), processors_(processors) {
  check_manifest(manifest_);
  if (!always_interpret) plans_ = std::make_unique<PlanCache>(manifest_, processors);
}

LoadedModule::~LoadedModule() = default;

void LoadedModule::launch(int kernel, const LaunchArguments& arguments,
                          const LaunchOptions& options) const {
  const KernelManifest& description = manifest_.kernels.at(kernel);
  if (options.report == 0 && has_reports(description)) {
    throw UserError(fmt::format("kernel `{}` prints or asserts, so it needs a report buffer",
                                description.name));
  }
  const auto [plan, key] = plans_ ? plans_->find_or_make(kernel, arguments) : PlanCache::Found();
  // Its dry run also means that a pipeline is refused whole, before anything has run.
  if (description.is_pipeline) {
    check_workspace(kernel, arguments, options,
                    plan ? plan->workspace_bytes()
                         : HostProgram(description, arguments, processors_).dry_run());
  }
  DeviceLauncher launcher(*this, kernel, options);
  if (plan) return plan->replay(*key, launcher, options.report, options.workspace);
  HostProgram(description, arguments, processors_).run(launcher, options.report, options.workspace);
}

uint64_t LoadedModule::workspace_bytes(int kernel, const LaunchArguments& arguments) const {
  const KernelManifest& description = manifest_.kernels.at(kernel);
  if (!description.is_pipeline) return 0;
  const LaunchPlan* plan = plans_ ? plans_->find(kernel, arguments).plan : nullptr;
  return plan ? plan->workspace_bytes()
              : HostProgram(description, arguments, processors_).dry_run();
}

void LoadedModule::check_workspace(int kernel, const LaunchArguments& arguments,
                                   const LaunchOptions& options, uint64_t needed) const {
  constexpr uint64_t kAlignment = kAlignmentSeen;
  const uint64_t given = options.workspace == 0 ? 0 : options.workspace_bytes;
  if (needed > given) {
    throw UserError(fmt::format("pipeline `{}` needs {} bytes of workspace, but got {}",
                                manifest_.kernels[kernel].name, needed, given));
  }
  if (needed == 0) return;
  if (options.workspace % kAlignment != 0)
    throw UserError(fmt::format("the workspace must be aligned to {} bytes", kAlignment));
  for (size_t i = 0; i < arguments.values.size(); ++i) {
    const auto* tensor = std::get_if<TensorArgument>(&arguments.values[i]);
    const ByteRange range = tensor ? byte_range(*tensor) : ByteRange{};
    if (range.begin < options.workspace + needed && options.workspace < range.end) {
      throw UserError(
          fmt::format("the workspace overlaps `{}`", manifest_.kernels[kernel].parameters[i].name));
    }
  }
}

}  // namespace tile
