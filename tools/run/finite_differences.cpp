#include "tools/run/finite_differences.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

#include "compiler/driver/variants.h"
#include "compiler/gradient/forward.h"
#include "compiler/gradient/gradient.h"
#include "compiler/ir/query.h"

namespace tile {
namespace {

using Numbers = std::vector<double>;

constexpr double kRelativeStep = 1e-6;
// A second opinion, for a kernel whose own rounding swallows part of the first step.
constexpr double kWideRelativeStep = 1e-3;
// Each element takes two launches, so of large tensors only a sample is compared.
constexpr int64_t kElementsToLaunch = 1 << 22;
constexpr int64_t kFewestSamples = 8;
constexpr int64_t kMostSamples = 256;
// A gradient that is all but zero beside the others is rounding noise, and is measured against
// them.
constexpr double kLeastScale = 1e-2;

// As a part of the gradient's largest element.
double tolerance_of(const ir::Kernel& kernel) {
  double tolerance = 1e-6;
  const auto allow = [&](bool applies, double error) {
    tolerance = std::max(tolerance, applies ? error : 0);
  };
  ir::walk(kernel.body, [&](const ir::Op& op) {
    allow(op.kind == ir::OpKind::Matmul && op.get<ir::Product>().tf32, 1e-2);
    allow(op.kind == ir::OpKind::Compute && info(op.get<ScalarOp>()).name.starts_with("fast_"),
          5e-3);
    for (const ir::Value* result : op.results) {
      const ScalarType type = result->type.element;
      allow(type == ScalarType::F32, 5e-4);
      allow(type == ScalarType::F16, 5e-3);
      allow(type == ScalarType::BF16, 3e-2);
      allow(is_float8(type), 0.15);
    }
  });
  for (const auto& callee : kernel.launched) allow(true, tolerance_of(*callee));
  return tolerance;
}

bool detaches(const ir::Kernel& kernel) {
  return ir::contains(kernel.body, ir::OpKind::Detach) ||
         std::ranges::any_of(kernel.launched, [](const auto& callee) { return detaches(*callee); });
}

Numbers numbers_of(const HostTensor& tensor) {
  Numbers numbers(tensor.size());
  for (int64_t i = 0; i < tensor.size(); ++i) numbers[i] = tensor.get(i).as_double();
  return numbers;
}

HostTensor converted(const HostTensor& tensor, ScalarType type) {
  HostTensor result(type, tensor.shape());
  for (int64_t i = 0; i < tensor.size(); ++i) result.set(i, convert(tensor.get(i), type));
  return result;
}

std::string element_name(const std::string& name, const Shape& shape, int64_t index) {
  Shape position(shape.size());
  for (size_t axis = shape.size(); axis-- > 0; index /= shape[axis])
    position[axis] = index % shape[axis];
  return fmt::format("{}[{}]", name, fmt::join(position, ", "));
}

// The kernel in f64, and the sum of its results weighted by their seeds.
class Reference {
 public:
  struct Slope {
    double value;
    double bend;  // How much the two sides differ: at a step or a kink there is no derivative.
  };

  // `seeds` has the gradient of each written float parameter, by its index.
  Reference(Compilation& compilation, const ir::Kernel& kernel, const HostArguments& given,
            std::map<size_t, Numbers> seeds)
      : interface_(compilation.describe(kernel)), seeds_(std::move(seeds)) {
    host_.sizes = given.sizes;
    for (size_t i = 0; i < interface_.parameters.size(); ++i) {
      for (auto* tensors : {&host_.values, &start_})
        tensors->push_back(converted(given.values[i], interface_.parameters[i].type));
    }
    const KernelRun run(device_, interface_, host_);
    const KernelRequest request{&kernel,
                                variants_met_by(interface_, run.arguments(), device_.processors())};
    // A nudged scalar may take a pipeline another way.
    const KernelRequest general{&kernel, ahead_of_time_variants(kernel)};
    module_ = device_.load(compilation.generate({kernel.is_pipeline ? &general : &request, 1},
                                                {.target = device_.target(false)}),
                           false);
    base_ = results();
  }

  Slope slope(size_t parameter, int64_t element, double relative_step) {
    const double value = start_[parameter].get(element).as_double();
    const double step = relative_step * std::max(1.0, std::abs(value));
    const auto change = [&](double by) {
      start_[parameter].set(element, Scalar::from_double(ScalarType::F64, value + by));
      const double difference = loss_since_base();
      start_[parameter].set(element, Scalar::from_double(ScalarType::F64, value));
      return difference / by;
    };
    if (!std::isfinite(value)) return {NAN, NAN};
    const double up = change(step);
    const double down = change(-step);
    return {(up + down) / 2, std::abs(up - down)};
  }

 private:
  std::map<size_t, Numbers> results() {
    for (size_t i = 0; i < start_.size(); ++i)
      std::ranges::copy(start_[i].bytes(), host_.values[i].bytes().begin());
    const KernelReport report = KernelRun(device_, interface_, host_).launch(*module_, 0);
    if (!report.faults.empty()) throw UserError(report.faults);
    std::map<size_t, Numbers> written;
    for (const auto& [parameter, seed] : seeds_)
      written[parameter] = numbers_of(host_.values[parameter]);
    return written;
  }

  // Element by element, so that the many which stay the same add no rounding.
  double loss_since_base() {
    double sum = 0;
    for (const auto& [parameter, now] : results()) {
      const Numbers& before = base_.at(parameter);
      for (size_t i = 0; i < now.size(); ++i) {
        if (now[i] != before[i] && !(std::isnan(now[i]) && std::isnan(before[i])))
          sum += seeds_.at(parameter)[i] * (now[i] - before[i]);
      }
    }
    return sum;
  }

  Device device_ = Device::cpu();
  KernelManifest interface_;
  std::map<size_t, Numbers> seeds_;
  std::vector<HostTensor> start_;
  HostArguments host_;
  std::unique_ptr<LoadedModule> module_;
  std::map<size_t, Numbers> base_;
};

struct Comparison {
  struct Element {
    int64_t index;
    double derived;
    Reference::Slope expected;

    double distance() const { return std::abs(derived - expected.value); }
    bool is_rough() const { return !std::isfinite(expected.value) || expected.bend >= distance(); }
  };
  size_t parameter;
  std::string name;
  Shape shape;
  std::vector<Element> elements = {};

  double largest() const {
    double most = 0;
    for (const Element& element : elements) {
      const double size = std::abs(element.expected.value);
      if (std::isfinite(size) && element.expected.bend <= size) most = std::max(most, size);
    }
    return most;
  }

  void retry_with_wide_steps(Reference& reference, double allowed) {
    for (Element& element : elements) {
      if (element.distance() <= allowed || element.is_rough()) continue;
      const Element again{element.index, element.derived,
                          reference.slope(parameter, element.index, kWideRelativeStep)};
      if (again.distance() > allowed || std::isnan(again.distance())) return;
      element = again;
    }
  }

  // Gives whether they agree, and says how well.
  std::pair<bool, std::string> judge(double tolerance, double scale) const {
    const Element* worst = nullptr;
    double worst_error = -1;
    size_t rough = 0;
    for (const Element& element : elements) {
      const double distance = element.distance();
      const double error = std::isnan(distance) ? INFINITY : distance / scale;
      if (error > tolerance && element.is_rough()) {
        ++rough;
      } else if (error > worst_error) {
        worst = &element;
        worst_error = error;
      }
    }
    const std::string counts = fmt::format(
        "{} of {} elements compared{}", elements.size() - rough, element_count(shape),
        rough == 0 ? "" : fmt::format("; {} left out, where the kernel is not smooth", rough));
    if (worst == nullptr) return {true, fmt::format("`{}`: {}", name, counts)};
    const bool agrees = worst_error <= tolerance;
    return {agrees, fmt::format("`{}` {} finite differences: the worst is {} = {:.7g} against "
                                "{:.7g}, off by {:.1e} of the largest where {:.1e} is allowed ({})",
                                name, agrees ? "agrees with" : "differs from",
                                element_name(name, shape, worst->index), worst->derived,
                                worst->expected.value, worst_error, tolerance, counts)};
  }
};

std::vector<int64_t> sample(int64_t size, int64_t count, uint64_t seed) {
  std::vector<int64_t> indices(std::min(size, count));
  std::iota(indices.begin(), indices.end(), 0);
  if (size <= count) return indices;
  // One from each of equal stretches, and the last, since edges are where mistakes lie.
  std::mt19937_64 random(seed);
  for (int64_t& index : indices)
    index = index * size / count + static_cast<int64_t>(random() % (size / count));
  indices.back() = size - 1;
  return indices;
}

}  // namespace

void compare_with_finite_differences(Compilation& compilation, const std::string& kernel,
                                     const AdjointRun& adjoint, const RunSetting& setting,
                                     const Console& console) {
  RunOptions options = setting.options;
  options.check = false;
  const RunSetting unchecked{options, adjoint.values, setting.device};
  Bindings bindings = bindings_of(setting);
  ReadyKernel ready(runnable_of(compilation, kernel, bindings, adjoint.kernel, unchecked),
                    unchecked, console);
  const std::vector<Parameter>& all = ready.manifest().parameters;
  const std::vector<HostTensor>& values = ready.host().values;

  bindings.differentiated = true;
  const ir::Kernel primal = compilation.check(kernel, bindings);
  std::map<size_t, size_t> slots;  // Of each gradient, by its parameter.
  std::map<size_t, Numbers> seeds;
  std::map<size_t, Numbers> earlier;  // What a gradient is added to.
  int64_t elements = 1;
  for (size_t i = 0; i < primal.parameters.size(); ++i) {
    const Parameter& parameter = primal.parameters[i];
    elements += values[i].size();
    const size_t slot =
        std::ranges::find(all, gradient_name(parameter.name), &Parameter::name) - all.begin();
    if (slot < primal.parameters.size() || slot == all.size()) continue;
    if (parameter.permission != Permission::Out) slots[i] = slot;
    if (all[slot].permission != Permission::Out)
      (parameter.permission == Permission::Read ? earlier : seeds)[i] = numbers_of(values[slot]);
  }
  const ir::Kernel exact =
      compilation.run_stage([&](Diagnostics&) { return gradient::forward_in_f64(primal); });
  Reference reference(compilation, exact, ready.host(), std::move(seeds));
  if (const KernelReport report = ready.launch(); !report.faults.empty())
    throw UserError(report.faults);

  std::vector<Comparison> comparisons;
  double largest = kLeastScale;
  for (const auto& [parameter, slot] : slots) {
    Comparison& comparison =
        comparisons.emplace_back(Comparison{parameter, all[slot].name, values[slot].shape()});
    for (const int64_t i :
         sample(values[slot].size(),
                std::clamp(kElementsToLaunch / elements, kFewestSamples, kMostSamples),
                options.seed)) {
      const double derived = values[slot].get(i).as_double() -
                             (earlier.contains(parameter) ? earlier[parameter][i] : 0);
      comparison.elements.push_back({i, derived, reference.slope(parameter, i, kRelativeStep)});
    }
    largest = std::max(largest, comparison.largest());
  }
  std::vector<Fault> faults;
  const double tolerance = std::max(tolerance_of(primal), tolerance_of(*adjoint.kernel));
  for (Comparison& comparison : comparisons) {
    const double scale = std::max(comparison.largest(), kLeastScale * largest);
    comparison.retry_with_wide_steps(reference, tolerance * scale);
    const auto [agrees, text] = comparison.judge(tolerance, scale);
    agrees ? console.note(text) : faults.push_back({{"", text}});
  }
  if (faults.empty()) return;
  if (detaches(primal))
    faults.back().notes.push_back(
        {"", "finite differences see through `detach` and the `grad` clause of a `fn`"});
  faults.back().notes.push_back(
      {"", "a race in the kernel would cause this too: `--check` without `--grad` looks for one"});
  throw UserError(faults);
}

}  // namespace tile
