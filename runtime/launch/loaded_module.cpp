#include "runtime/launch/loaded_module.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <utility>
#include "runtime/abi/launch_list.h"
#include "runtime/abi/manifest_check.h"
#include "runtime/launch/overlap.h"
#include "runtime/launch/plan_cache.h"
#include "runtime/launch/report_reader.h"
#include "runtime/support/user_error.h"

namespace tile {
namespace {

struct LaunchList {
  LaunchList(int length, size_t arguments)
      : length(length), words(length * (1 + arguments), kNoLaunch) {}

  bool has_room_for(int64_t more) const { return count < length && blocks + more <= INT32_MAX; }

  void add(int64_t more, std::span<const uint64_t> arguments) {
    words[count] = std::exchange(blocks, blocks + more);
    std::ranges::copy(arguments, words.begin() + length + count++ * std::ssize(arguments));
  }

  int length;
  std::vector<uint64_t> words;
  int count = 0;
  int64_t blocks = 0;
};

}  // namespace

// Neighbouring `zeroed` tensors are zeroed together, just before the next launch.
class LoadedModule::DeviceLauncher final : public Launcher {
 public:
  DeviceLauncher(const LoadedModule& module, int kernel, const LaunchOptions& options)
      : module_(module),
        kernel_(kernel),
        options_(options),
        launched_(&module.manifest_.kernels.at(kernel)) {}

  void enter(const KernelManifest& kernel, const LaunchArguments& arguments) override {
    launched_ = &kernel;
    values_ = arguments.values;
  }

  void launch(int entry, int64_t blocks, std::span<uint64_t> words) override {
    const int length = module_.manifest_.kernels[kernel_].entries[entry].list_length;
    if (length == 0) return start(entry, blocks, words);
    LaunchList list(length, words.size());
    list.add(blocks, words);
    start(entry, blocks, list.words);
  }

  void start(int entry, int64_t blocks, std::span<uint64_t> words) {
    finish_zeroing();
    module_.launch_entry(
        {kernel_, entry, blocks, words, *launched_, values_, options_, follows_launch_});
    follows_launch_ = true;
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
    if (to_zero_.end == 0) return;
    module_.zero(to_zero_.begin, to_zero_.end - to_zero_.begin, options_.stream);
    follows_launch_ = false;
    to_zero_ = {};
  }

  const LoadedModule& module_;
  int kernel_;
  const LaunchOptions& options_;
  const KernelManifest* launched_;
  std::span<const LaunchArgument> values_;
  ByteRange to_zero_;
  bool follows_launch_ = false;
};

// Holds back the launches of entries for lists. Without a workspace, a kernel has only one launch.
class LoadedModule::ListLauncher final : public Launcher {
 public:
  ListLauncher(const LoadedModule& module, int kernel, const LaunchOptions& options)
      : device_(module, kernel, options), entries_(module.manifest_.kernels[kernel].entries) {}

  void enter(const KernelManifest& kernel, const LaunchArguments& arguments) override {
    device_.enter(kernel, arguments);
  }

  void launch(int entry, int64_t blocks, std::span<uint64_t> words) override {
    const int length = entries_[entry].list_length;
    if (length == 0) return device_.start(entry, blocks, words);
    LaunchList& list = lists_.try_emplace(entry, length, words.size()).first->second;
    if (list.count > 0 && !list.has_room_for(blocks)) {
      device_.start(entry, list.blocks, list.words);
      list = {length, words.size()};
    }
    list.add(blocks, words);
  }

  void finish() {
    for (auto& [entry, list] : lists_) device_.start(entry, list.blocks, list.words);
  }

 private:
  DeviceLauncher device_;
  std::span<const Entry> entries_;
  std::map<int, LaunchList> lists_;
};

LoadedModule::LoadedModule(Manifest manifest, int processors, bool always_interpret)
    : manifest_(std::move(manifest)), processors_(processors) {
  check_manifest(manifest_);
  if (!always_interpret) plans_ = std::make_unique<PlanCache>(manifest_, processors);
}

LoadedModule::~LoadedModule() = default;

void LoadedModule::launch(int kernel, const LaunchArguments& arguments,
                          const LaunchOptions& options) const {
  DeviceLauncher launcher(*this, kernel, options);
  run(kernel, arguments, options, launcher);
}

void LoadedModule::launch_each(int kernel, std::span<const LaunchArguments> launches,
                               const LaunchOptions& options) const {
  const KernelManifest& description = manifest_.kernels.at(kernel);
  const auto run_all = [&](Launcher& launcher) {
    for (const LaunchArguments& each : launches)
      run(kernel, {each.values, each.sizes, description.is_pipeline}, options, launcher);
  };
  Launcher dry_run;
  run_all(dry_run);
  check_apart(description, launches);
  // A record names its block but not its launch, so those of launches that ran at once would mix.
  if (description.is_pipeline || has_reports(description)) {
    DeviceLauncher in_order(*this, kernel, options);
    return run_all(in_order);
  }
  ListLauncher together(*this, kernel, options);
  run_all(together);
  together.finish();
}

void LoadedModule::run(int kernel, const LaunchArguments& arguments, const LaunchOptions& options,
                       Launcher& launcher) const {
  const KernelManifest& description = manifest_.kernels.at(kernel);
  if (options.report == 0 && has_reports(description)) {
    throw UserError(fmt::format("kernel `{}` prints or asserts, so it needs a report buffer",
                                description.name));
  }
  const auto [plan, key] = plans_ ? plans_->find_or_make(kernel, arguments) : PlanCache::Found();
  // Its dry run also means that a pipeline is refused whole, before anything has run.
  if (!description.launched.empty() || description.is_pipeline) {
    const uint64_t needed =
        plan ? plan->workspace_bytes() : HostProgram(description, arguments, processors_).dry_run();
    if (!description.is_pipeline && arguments.has_workspace && needed > 0 &&
        (options.workspace == 0 || needed > options.workspace_bytes))
      return run(kernel, {arguments.values, arguments.sizes, false}, options, launcher);
    check_workspace(kernel, arguments, options, needed);
  }
  if (plan) return plan->replay(*key, launcher, options.report, options.workspace);
  HostProgram(description, arguments, processors_).run(launcher, options.report, options.workspace);
}

uint64_t LoadedModule::workspace_bytes(int kernel, const LaunchArguments& arguments) const {
  const KernelManifest& description = manifest_.kernels.at(kernel);
  if (description.launched.empty() && !description.is_pipeline) return 0;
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
