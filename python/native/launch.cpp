#include "python/native/launch.h"

#include <fmt/format.h>

#include <algorithm>

#include "python/native/bound_call.h"
#include "runtime/launch/host_program.h"
#include "runtime/launch/report_buffer.h"

namespace tile::python {
namespace {

bool is_row_major_of(const TensorArgument& tensor, ScalarType type,
                     std::span<const int64_t> shape) {
  if (tensor.type != type || !std::ranges::equal(tensor.shape, shape)) return false;
  int64_t stride = byte_size(type);
  for (size_t axis = shape.size(); axis-- > 0; stride *= shape[axis]) {
    if (tensor.strides[axis] != stride) return false;
  }
  return true;
}

// Making one does all that may find a choice unsuitable, and changes none of the arguments.
class Launch : BoundCall {
 public:
  Launch(JitKernel& kernel, const Arguments& given, const Request& request, const Choice& choice)
      : BoundCall(kernel, request, choice), given_(given), gpu_(request.gpu) {
    allocate_outputs();
    module_ = &code.variant_for(arguments());
    workspace_bytes_ = module_->workspace_bytes(0, arguments());
    if (!choice.empty()) HostProgram(manifest(), arguments(), code.device.processors()).dry_run();
  }

  nb::object run() && {
    given_.library->note_writes(written_);
    // The library reuses the workspace only in the stream's order, so it may have it back at once.
    const Memory workspace = borrow(workspace_bytes_);
    const LaunchOptions options{.stream = given_.library->stream(gpu_),
                                .workspace = workspace.address,
                                .workspace_bytes = workspace_bytes_};
    if (has_reports(manifest())) {
      run_and_report(options);
    } else {
      start(options);
    }
    if (outputs_.size() > 1) return nb::tuple(outputs_);
    return outputs_.size() == 1 ? outputs_[0] : nb::none();
  }

 private:
  struct Memory {
    nb::object owner;
    uint64_t address = 0;
  };

  const KernelManifest& manifest() const { return module_->manifest().kernels[0]; }

  nb::object allocate(ScalarType type, std::span<const int64_t> shape) const {
    return given_.library->allocate(given_.arrays.size() > 0 ? given_.arrays[0] : nb::none(), type,
                                    shape);
  }

  nb::object allocate_output(ScalarType type, std::span<const int64_t> shape) const {
    for (size_t i = 0; i < values.size(); ++i) {
      const auto* tensor = std::get_if<TensorArgument>(&values[i]);
      if (tensor && given_.objects[i] && is_row_major_of(*tensor, type, shape))
        return given_.library->allocate_like(given_.objects[i], *tensor);
    }
    return allocate(type, shape);
  }

  void allocate_outputs() {
    const HostProgram program(code.interface, arguments(), code.device.processors());
    std::ranges::copy(program.sizes(), sizes.begin());
    for (size_t i = 0; i < values.size(); ++i) {
      const Parameter& parameter = code.interface.parameters[i];
      if (parameter.permission == Permission::Read) continue;
      nb::object array = nb::borrow(given_.objects[i]);
      if (array) {
        written_.append(array);
      } else {
        array = allocate_output(parameter.type, program.shape_of(parameter));
        allocated_.resize(values.size());
        allocated_[i] = given_.library->read(array, parameter.name);
        values[i] = allocated_[i].argument();
      }
      if (parameter.permission == Permission::Out) outputs_.append(array);
    }
  }

  Memory borrow(int64_t bytes) const {
    if (bytes == 0) return {};
    const nb::object owner = allocate(ScalarType::U8, {&bytes, 1});
    return {owner, given_.library->read(owner, "workspace").address};
  }

  void start(const LaunchOptions& options) const {
    const nb::gil_scoped_release others_may_run;  // A GPU's queue may be full, too.
    module_->launch(0, arguments(), options);
    if (given_.library->waits && gpu_ != kCpu) code.device.gpu()->synchronize(options.stream);
  }

  void run_and_report(LaunchOptions options) const {
    const CudaDevice* gpu = code.device.gpu();
    if (gpu && gpu->is_capturing(options.stream)) {
      throw UserError(fmt::format(
          "`{}` prints or asserts, so its call waits for it, which a CUDA graph cannot capture",
          manifest().name));
    }
    const Memory memory = borrow(gpu ? ReportBuffer::kUsualBytes : 0);
    const KernelReport report = [&] {
      const nb::gil_scoped_release others_may_run;
      const ReportBuffer buffer(gpu, options.stream, memory.address, ReportBuffer::kUsualBytes);
      buffer.clear();
      options.report = buffer.address();
      module_->launch(0, arguments(), options);
      return buffer.read(manifest());
    }();
    if (!report.output.empty()) nb::print(to_str(report.output), nb::str(""));
    if (!report.faults.empty()) throw UserError(report.faults);
  }

  const Arguments& given_;
  int gpu_;
  std::vector<Array> allocated_;
  nb::list outputs_;
  nb::list written_;  // Of the caller's own arrays.
  const LoadedModule* module_ = nullptr;
  uint64_t workspace_bytes_ = 0;
};

// A `require` may test a scalar, and another release may need more room.
Launch prepare(JitKernel& kernel, const Arguments& arguments, const Request& request) {
  std::string obstacle;
  if (const auto choice = kernel.remembered_choice(request)) {
    try {
      return {kernel, arguments, request, *choice};
    } catch (const UserError& error) {
      obstacle = error.faults().front().remark.message;
    } catch (const Rejected& error) {
      kernel.give_up_choice(request);
      obstacle = error.what();
    }
  }
  Launch usual(kernel, arguments, request, {});
  if (!obstacle.empty()) {
    warn(fmt::format("`{}` uses its defaults, since the remembered choice cannot run: {}",
                     kernel.name, obstacle));
  }
  return usual;
}

}  // namespace

nb::object launch(JitKernel& kernel, Arguments& arguments) {
  return prepare(kernel, arguments, arguments.read()).run();
}

}  // namespace tile::python
