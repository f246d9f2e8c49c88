#include "python/native/xla_call.h"

#include <fmt/format.h>
#include <xla/ffi/api/ffi.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <list>

#include "python/native/execution.h"
#include "python/native/signals.h"
#include "runtime/cuda/driver.h"

namespace tile::python {
namespace {

namespace ffi = xla::ffi;

// Each scalar's type, then its bits.
using ScalarWords = std::vector<uint64_t>;

struct Site {
  JitKernel* kernel;
  std::vector<ScalarType> input_types;
  std::vector<bool> is_scalar;  // By parameter. So is an optional tensor that is left out.
  ScalarWords scalars;
  std::map<std::string, std::string> constants;
  std::map<std::string, int64_t> sizes;
  // For those scalars and for aligned buffers; one for each device so far.
  std::vector<std::shared_ptr<const Preparation>> ready;
};

class Sites {
 public:
  void put(const std::string& name, Site site) {
    auto shared = std::make_shared<const Site>(std::move(site));
    const std::lock_guard lock(mutex_);
    sites_[name] = std::move(shared);
  }

  std::shared_ptr<const Site> get(std::string_view name) {
    const std::lock_guard lock(mutex_);
    if (const auto found = sites_.find(name); found != sites_.end()) return found->second;
    throw UserError(fmt::format("this program calls `{}`, so it runs only where it was traced",
                                name.substr(0, name.find(':'))));
  }

 private:
  std::mutex mutex_;
  std::unordered_map<std::string, std::shared_ptr<const Site>, TextHash, std::equal_to<>> sites_;
};

Sites& sites() {
  static auto& all = *new Sites;
  return all;
}

// XLA lays out a custom call's operands in row-major order.
class DenseTensors {
 public:
  TensorArgument add(ScalarType type, uint64_t address, std::span<const int64_t> shape) {
    return {type, address, shape, strides_.emplace_back(row_major_strides(type, shape))};
  }

 private:
  std::list<std::vector<int64_t>> strides_;
};

uint64_t address_of(const ffi::AnyBuffer& buffer) {
  return reinterpret_cast<uint64_t>(buffer.untyped_data());
}

class Execution {
 public:
  Execution(const Device& device, void* stream, std::string_view site, ffi::RemainingArgs operands,
            ffi::RemainingRets results)
      : name_(site),
        site_(sites().get(site)),
        operands_(operands),
        results_(results),
        request_{.device = site_->kernel->lowering.on(device),
                 .stream = stream,
                 .constants = site_->constants,
                 .sizes = site_->sizes} {}

  void run() {
    const ScalarWords scalars = read_scalars();
    read_inputs(scalars);
    const std::shared_ptr<const Preparation> ready = preparation(scalars);
    for (const auto& [parameter, scalar] : ready->scalars) request_.values[parameter] = scalar;
    size_t next = 0;
    for (const Preparation::Output& output : ready->outputs) place(output, result(next++));
    const KernelReport report =
        execute(*ready, request_.values,
                {.stream = request_.stream,
                 .report = report_bytes(*ready) > 0 ? address_of(result(next + 1)) : 0,
                 .workspace = address_of(result(next)),
                 .workspace_bytes = result(next).size_bytes()});
    if (report.output.empty() && report.faults.empty()) return;
    const nb::gil_scoped_acquire gil;
    deliver(report);
  }

 private:
  ffi::AnyBuffer operand(size_t i) const { return operands_.get<ffi::AnyBuffer>(i).value(); }
  ffi::AnyBuffer result(size_t i) const { return *results_.get<ffi::AnyBuffer>(i).value(); }

  ScalarWords read_scalars() const {
    ScalarWords words = site_->scalars;
    if (operands_.size() == site_->input_types.size()) return words;
    const ffi::AnyBuffer bytes = operand(operands_.size() - 1);
    if (const CudaDevice* gpu = request_.device->gpu()) {
      const cuda::CurrentContext current(gpu->context);
      cuda::driver().copy_to_host_on_stream(words.data(), address_of(bytes), bytes.size_bytes(),
                                            static_cast<CUstream>(request_.stream));
      gpu->synchronize(request_.stream);
    } else {
      std::memcpy(words.data(), bytes.untyped_data(), bytes.size_bytes());
    }
    return words;
  }

  void read_inputs(const ScalarWords& scalars) {
    size_t tensors = 0;
    size_t words = 0;
    for (const DeclaredParameter& parameter : site_->kernel->parameters) {
      LaunchArgument& value = request_.values.emplace_back();
      if (site_->is_scalar[request_.values.size() - 1]) {
        value = Scalar{static_cast<ScalarType>(scalars[words]), scalars[words + 1]};
        words += 2;
      } else if (parameter.permission == Permission::Read) {
        const ffi::AnyBuffer buffer = operand(tensors);
        value = tensors_.add(site_->input_types[tensors++], address_of(buffer),
                             {buffer.dimensions().begin(), buffer.dimensions().size()});
        is_aligned_ &= address_of(buffer) % kWidestAccess == 0;
      }
    }
  }

  std::shared_ptr<const Preparation> preparation(const ScalarWords& scalars) const {
    const bool is_as_staged = is_aligned_ && scalars == site_->scalars;
    for (const auto& ready : site_->ready) {
      if (is_as_staged && ready->device == request_.device) return ready;
    }
    const nb::gil_scoped_acquire gil;
    std::shared_ptr<const Preparation> ready = prepare(*site_->kernel, request_);
    if (is_as_staged) {
      Site wider = *site_;
      wider.ready.push_back(ready);
      sites().put(std::string(name_), std::move(wider));
    }
    return ready;
  }

  // A shape may depend on the device, which Python had to guess.
  void place(const Preparation::Output& output, const ffi::AnyBuffer& buffer) {
    if (!std::ranges::equal(output.shape, buffer.dimensions())) {
      throw UserError(about(site_->kernel->parameters[output.parameter].name,
                            "its shape on this device is not the one that JAX traced"));
    }
    request_.values[output.parameter] = output.at(address_of(buffer));
  }

  std::string_view name_;
  std::shared_ptr<const Site> site_;
  ffi::RemainingArgs operands_;
  ffi::RemainingRets results_;
  Request request_;
  DenseTensors tensors_;
  bool is_aligned_ = true;
};

// No exception may reach XLA. tilec/_jax.py looks for the prefix.
template <class Work>
ffi::Error guarded(const Work& work) try {
  work();
  return ffi::Error::Success();
} catch (const std::exception& error) {
  return {ffi::ErrorCode::kFailedPrecondition, fmt::format("Tile: {}", error.what())};
}

// Only a text passes through XLA. tilec/_jax.py makes this one an exception again.
constexpr const char* kInterrupted = "KeyboardInterrupt";

std::atomic<uint64_t> interruptions = 0;
thread_local uint64_t interruptions_at_start = 0;

void stop_if_interrupted() {
  if (interruptions != interruptions_at_start) throw UserError(kInterrupted);
}

// XLA may run it on a thread of its own, or on Python's main one.
void run_interruptibly(Execution execution) try {
  interruptions_at_start = interruptions;
  const Interruptible from_other_threads(stop_if_interrupted);
  const SignalsHandled signals(true);
  execution.run();
} catch (const nb::python_error& error) {
  const nb::gil_scoped_acquire gil;
  if (error.matches(PyExc_KeyboardInterrupt)) throw UserError(kInterrupted);
  throw;
}

ffi::Error run_on_cpu(std::string_view site, ffi::RemainingArgs operands,
                      ffi::RemainingRets results) {
  return guarded(
      [&] { run_interruptibly({device_for(kCpu, nullptr), nullptr, site, operands, results}); });
}

ffi::Error run_on_gpu(void* stream, std::string_view site, ffi::RemainingArgs operands,
                      ffi::RemainingRets results) {
  return guarded(
      [&] { Execution(device_of_stream(stream), stream, site, operands, results).run(); });
}

XLA_FFI_DEFINE_HANDLER(
    kCpuHandler, run_on_cpu,
    ffi::Ffi::Bind().Attr<std::string_view>("site").RemainingArgs().RemainingRets());
XLA_FFI_DEFINE_HANDLER(kGpuHandler, run_on_gpu,
                       ffi::Ffi::Bind()
                           .Ctx<ffi::PlatformStream<void*>>()
                           .Attr<std::string_view>("site")
                           .RemainingArgs()
                           .RemainingRets());

}  // namespace

StagedCall stage_for_xla(JitKernel& kernel, Arguments& outline, const std::string& label) {
  Request request = outline.read();
  Site site{.kernel = &kernel, .constants = request.constants, .sizes = request.sizes};
  DenseTensors dense;
  for (LaunchArgument& value : request.values) {
    site.is_scalar.push_back(std::holds_alternative<Scalar>(value));
    if (auto* tensor = std::get_if<TensorArgument>(&value)) {
      site.input_types.push_back(tensor->type);
      *tensor = dense.add(tensor->type, 0, tensor->shape);
    } else if (const auto* scalar = std::get_if<Scalar>(&value)) {
      site.scalars.insert(site.scalars.end(), {static_cast<uint64_t>(scalar->type), scalar->bits});
    }
  }
  const std::shared_ptr<const Preparation> ready = prepare(kernel, request);
  // A later tuning result may need more workspace than a program that XLA has already compiled.
  StagedCall staged{
      .site = fmt::format("{} {}", label, ready->workspace_bytes),
      .workspace_bytes = ready->workspace_bytes,
      .report_bytes = report_bytes(*ready),
      .has_reports = ready->has_reports,
      .scalars = nb::bytes(site.scalars.data(), std::span(site.scalars).size_bytes())};
  for (const Preparation::Output& output : ready->outputs)
    staged.outputs.emplace_back(name_of(output.type), output.shape);
  site.ready = {ready};
  sites().put(staged.site, std::move(site));
  return staged;
}

void interrupt_xla() { ++interruptions; }

nb::dict xla_handlers() {
  nb::dict handlers;
  handlers["cpu"] = nb::capsule(reinterpret_cast<void*>(kCpuHandler));
  handlers["CUDA"] = nb::capsule(reinterpret_cast<void*>(kGpuHandler));
  return handlers;
}

}  // namespace tile::python
