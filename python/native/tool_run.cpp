#include "python/native/tool_run.h"

#include <fmt/format.h>

#include <cstring>
#include <sstream>

#include "python/native/bound_call.h"
#include "python/native/signals.h"
#include "runtime/cuda/driver.h"
#include "tools/run/finite_differences.h"

namespace tile::python {
namespace {

void copy_to_host(const TensorArgument& from, const Device& device, HostTensor& to) {
  if (to.size() == 0) return;
  const auto [begin, end] = byte_range(from);
  const auto* lowest = reinterpret_cast<const std::byte*>(begin);
  std::vector<std::byte> downloaded;
  if (const CudaDevice* gpu = device.gpu()) {
    downloaded.resize(end - begin);
    const cuda::CurrentContext current(gpu->context);
    cuda::driver().copy_to_host_on_stream(downloaded.data(), begin, end - begin, nullptr);
    gpu->synchronize();
    lowest = downloaded.data();
  }
  const int width = byte_size(from.type);
  for (int64_t i = 0; i < to.size(); ++i) {
    uint64_t offset = from.address - begin;
    int64_t rest = i;
    for (size_t axis = from.shape.size(); axis-- > 0; rest /= from.shape[axis])
      offset += rest % from.shape[axis] * from.strides[axis];
    std::memcpy(&to.bytes()[i * width], lowest + offset, width);
  }
}

GivenValue given_number(Scalar number, ScalarType usual_type) {
  const auto fill = [number](HostTensor& tensor, Converter& converter) {
    tensor.set(0, converter.nearest(number));
  };
  return {to_string(number), {usual_type, {}, "", fill}};
}

GivenValue given_array(const TensorArgument& array, const Device& device) {
  const auto fill = [array, &device](HostTensor& tensor, Converter&) {
    if (tensor.type() != array.type)  // As in any call, no array is converted.
      throw UserError(
          fmt::format("it is of {}, not {}", name_of(array.type), name_of(tensor.type())));
    copy_to_host(array, device, tensor);
  };
  return {
      "an array", {array.type, {array.shape.begin(), array.shape.end()}, "an array", fill}, array};
}

class ToolRun {
 public:
  ToolRun(JitKernel& kernel, const Request& request) : kernel_(kernel), request_(request) {
    refuse_wrong_form();
    const Bindings bindings = kernel.bindings_of(request);
    options.defines = bindings.defines;
    for (const auto& [name, size] : request.sizes)
      given[name] = given_number(Scalar::from_int(ScalarType::I64, size), ScalarType::I32);
    for (size_t i = 0; i < request.values.size(); ++i) {
      const std::string& name = kernel.parameters[i].name;
      if (!bindings.arguments.contains(name)) continue;
      const auto* array = std::get_if<TensorArgument>(&request.values[i]);
      given[name] = array ? given_array(*array, *request.device)
                          : given_number(std::get<Scalar>(request.values[i]),
                                         bindings.arguments.at(name).element);
    }
  }

  // Gives the notes.
  std::string run(
      const std::function<void(Compilation&, const RunSetting&, const Console&)>& tool) {
    std::stringstream notes;
    kernel_.program().compile([&](Compilation& compilation) {
      const CudaDevice* gpu = request_.device->gpu();
      if (gpu) gpu->synchronize(request_.stream);
      const SignalsHandled signals(true);
      tool(compilation, {options, given, *request_.device}, {notes, notes, notes});
    });
    return notes.str();
  }

  RunOptions options;
  GivenValues given;

 private:
  // With a call's own errors. Only the defaults may be what does not suit these arguments.
  void refuse_wrong_form() const try {
    const BoundCall call(kernel_, request_, {});
  } catch (const Rejected& error) {
    if (error.cause == Rejected::Cause::MissingArgument) throw;
  }

  JitKernel& kernel_;
  const Request& request_;
};

}  // namespace

std::pair<Tuning, std::string> tune(JitKernel& kernel, const Request& request) {
  if (kernel.lowering.check) throw UserError("tuning would time the work of `check`");
  Tuning tuning;
  std::string notes =
      ToolRun(kernel, request)
          .run([&](Compilation& compilation, const RunSetting& setting, const Console& console) {
            tuning = tune_kernel(compilation, kernel.name, setting, console,
                                 [](const KernelManifest&) { poll_now(); });
          });
  if (!tuning.why_forgotten.empty()) warn(tuning.why_forgotten);
  return {std::move(tuning), std::move(notes)};
}

std::string check_derivative(JitKernel& kernel, const Request& request, Derivation::Kind kind,
                             std::vector<std::string> wrt) {
  ToolRun tool(kernel, request);
  tool.options.check = true;
  tool.options.grad = kind == Derivation::Kind::Adjoint;
  tool.options.tangent = !tool.options.grad;
  tool.options.wrt = std::move(wrt);
  for (auto& [name, value] : tool.given) value.resident.reset();  // Their elements are nudged.
  return tool.run([&](Compilation& compilation, const RunSetting& setting, const Console& console) {
    const DerivedRun derived = derived_run(compilation, kernel.name, setting, console);
    const KernelReport report =
        ReadyKernel(derived.runnable, {setting.options, derived.values, setting.device}, console)
            .launch();
    if (!report.faults.empty()) throw UserError(report.faults);
    compare_with_finite_differences(compilation, kernel.name, derived, setting, console);
  });
}

}  // namespace tile::python
