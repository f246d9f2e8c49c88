// The functions of tilert.h. No exception leaves them.
#pragma GCC visibility push(default)
#include "tilert.h"
#pragma GCC visibility pop

#include <algorithm>
#include <cstdio>

#include <deque>
#include "runtime/abi/saved_buffer.h"
#include "runtime/api/call.h"
#include "runtime/api/failure.h"
#include "runtime/api/module.h"
#include "runtime/cuda/driver.h"
#include "runtime/launch/report_buffer.h"

namespace tile::api {
namespace {

thread_local std::array<char, 4096> last_message;

tilert_status fail(tilert_status status, const char* message) {
  std::snprintf(last_message.data(), last_message.size(), "%s", message);
  return status;
}

template <class Action>
tilert_status attempt(const Action& action) try {
  action();
  return TILERT_OK;
} catch (const Failure& error) {
  return fail(error.status, error.what());
} catch (const cuda::DriverError& error) {
  const bool is_full = error.result == CUDA_ERROR_OUT_OF_MEMORY;
  return fail(is_full ? TILERT_OUT_OF_MEMORY : TILERT_DEVICE_ERROR, error.what());
} catch (const UserError& error) {
  return fail(TILERT_INVALID_ARGUMENT, error.what());
} catch (const std::bad_alloc&) {
  return fail(TILERT_OUT_OF_MEMORY, "out of memory");
} catch (const std::exception& error) {
  return fail(TILERT_INTERNAL_ERROR, error.what());
}

const tilert_options& checked(const tilert_options* options) {
  // NOLINTNEXTLINE(bugprone-invalid-enum-default-initialization): a device of zeros is the default.
  static constexpr tilert_options kDefaults{};
  if (!options) return kDefaults;
  if (std::ranges::any_of(options->reserved, std::identity())) {
    throw UserError("the options were not set to zeros first, or are for a newer libtilert");
  }
  return *options;
}

ReportBuffer report_buffer(const CudaDevice* gpu, const tilert_options& options) {
  return {gpu, options.stream, reinterpret_cast<uint64_t>(options.report), options.report_bytes};
}

void deliver(const KernelReport& report, const tilert_options& options) {
  if (!options.print) {
    std::fwrite(report.output.data(), 1, report.output.size(), stdout);
  } else if (!report.output.empty()) {
    options.print(report.output.c_str(), report.output.size(), options.print_context);
  }
  if (!report.faults.empty()) throw Failure(TILERT_KERNEL_FAILED, UserError(report.faults).what());
}

bool is_shared_with_gpus(const tilert_argument& argument) {
  if (argument.kind != TILERT_TENSOR || !argument.value.tensor) return false;
  const DLDeviceType memory = argument.value.tensor->device.device_type;
  return memory == kDLCUDAHost || memory == kDLCUDAManaged;
}

// A launch on the CPU starts at once, while work on the stream may still be filling its tensors.
void wait_for_stream(void* stream) {
  CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;
  cuda::driver().is_capturing(static_cast<CUstream>(stream), &capture);
  if (capture != CU_STREAM_CAPTURE_STATUS_NONE)
    throw UserError("a launch on the CPU cannot be captured: name a GPU in the option `device`");
  cuda::driver().synchronize(static_cast<CUstream>(stream));
}

using Arguments = std::span<const tilert_argument>;

// A call of the kernel for the optional tensors that are given.
class Binding {
 public:
  Binding(const Module& module, int first, Arguments given, const tilert_options& options)
      : index(has_optional(module.kernels()[first])
                  ? find_combination(module.kernels(), first,
                                     [&](size_t i) {
                                       return i < given.size() &&
                                              (given[i].kind != TILERT_TENSOR ||
                                               given[i].value.tensor != nullptr);
                                     })
                  : first),
        call(module.kernels()[index],
             has_optional(module.kernels()[first])
                 ? arguments_for(module.kernels()[index], module.kernels()[first], given)
                 : given,
             options) {}

  const int index;
  Call call;

 private:
  static bool has_optional(const KernelManifest& kernel) {
    return std::ranges::any_of(kernel.parameters, &Parameter::is_optional);
  }
};

// Calls `start` with the settings for a launch, and sees to its report.
template <class Start>
void run(const Place& place, int index, Arguments arguments, const tilert_options& options,
         const Start& start) {
  if (!place.gpu && options.stream && std::ranges::any_of(arguments, is_shared_with_gpus))
    wait_for_stream(options.stream);
  LaunchOptions settings{.stream = options.stream,
                         .workspace = reinterpret_cast<uint64_t>(options.workspace),
                         .workspace_bytes = options.workspace_bytes,
                         .in_context = place.in_context};
  const KernelManifest& kernel = place.code.manifest().kernels[index];
  if (!options.report && !has_reports(kernel)) return start(settings);

  const ReportBuffer report = report_buffer(place.gpu, options);
  report.clear();
  settings.report = report.address();
  start(settings);
  if (!options.report) deliver(report.read(kernel), options);
}

void launch(Module& module, const char* name, Arguments arguments, const tilert_options& options) {
  Binding bound(module, module.kernel_named(name), arguments, options);
  const Place place = module.place_on(bound.call.device(), options.stream);
  const KernelManifest& kernel = module.kernels()[bound.index];
  const size_t saved =
      has_saved_buffer(kernel) ? bound.call.add_saved(kernel, place.code.processors(), options) : 0;
  if (options.saved_query) *options.saved_query = saved;
  if (options.workspace_query)
    *options.workspace_query = place.code.workspace_bytes(bound.index, bound.call.arguments());
  if (options.saved_query || options.workspace_query) return;
  run(place, bound.index, arguments, options, [&](const LaunchOptions& settings) {
    place.code.launch(bound.index, bound.call.arguments(), settings);
  });
}

void launch_each(Module& module, const char* name, Arguments arguments, size_t count, size_t length,
                 const tilert_options& options) {
  const int first = module.kernel_named(name);
  if (has_saved_buffer(module.kernels()[first]) || options.saved_query)
    throw UserError("each launch needs saved values of its own, so a list cannot have any");
  if (options.workspace_query) *options.workspace_query = 0;
  std::deque<Binding> bound;
  std::vector<LaunchArguments> launches;
  for (size_t i = 0; i < length; ++i) {
    const Binding& next =
        bound.emplace_back(module, first, arguments.subspan(i * count, count), options);
    const DLDevice device = bound[0].call.device();
    if (next.index != bound[0].index || next.call.device().device_type != device.device_type ||
        next.call.device().device_id != device.device_id)
      throw UserError(
          "all launches of a list must be on one device, and leave out the same optional tensors");
    launches.push_back(next.call.arguments());
  }
  if (length == 0) return;
  const int index = bound[0].index;
  const Place place = module.place_on(bound[0].call.device(), options.stream);
  if (!options.workspace_query) {
    return run(place, index, arguments, options, [&](const LaunchOptions& settings) {
      place.code.launch_each(index, launches, settings);
    });
  }
  for (const LaunchArguments& each : launches) {
    if (module.kernels()[index].is_pipeline)
      *options.workspace_query =
          std::max(*options.workspace_query, place.code.workspace_bytes(index, each));
  }
}

void read_report(Module& module, const char* name, const tilert_options& options) {
  const int index = module.kernel_named(name);
  if (!options.report || options.device.device_type == 0) {
    throw UserError("reading a report needs the options `report` and `device`");
  }
  const auto [code, gpu, in_context] = module.place_on(options.device, options.stream);
  deliver(report_buffer(gpu, options).read(code.manifest().kernels[index]), options);
}

}  // namespace
}  // namespace tile::api

using namespace tile::api;

const char* tilert_error() { return last_message.data(); }

tilert_status tilert_load(const char* ptx, size_t bytes, tilert_module** module) {
  return attempt([&] {
    if (!module) throw tile::UserError("there is nowhere to put the module");
    *module = nullptr;
    if (!ptx && bytes > 0) throw tile::UserError("the PTX is null");
    *module = (new Module(std::string(ptx, ptx + bytes)))->handle();
  });
}

void tilert_unload(tilert_module* module) {
  if (module && !module->ptx) delete static_cast<Module*>(module->state);
}

tilert_status tilert_launch(tilert_module* module, const char* kernel,
                            const tilert_argument* arguments, size_t count,
                            const tilert_options* options) {
  return attempt([&] {
    if (!arguments && count > 0) throw tile::UserError("the arguments are null");
    launch(Module::of(module), kernel, {arguments, count}, checked(options));
  });
}

tilert_status tilert_launch_each(tilert_module* module, const char* kernel,
                                 const tilert_argument* arguments, size_t count, size_t length,
                                 const tilert_options* options) {
  return attempt([&] {
    if (!arguments && count * length > 0) throw tile::UserError("the arguments are null");
    launch_each(Module::of(module), kernel, {arguments, count * length}, count, length,
                checked(options));
  });
}

tilert_status tilert_read_report(tilert_module* module, const char* kernel,
                                 const tilert_options* options) {
  return attempt([&] { read_report(Module::of(module), kernel, checked(options)); });
}
