#include "tools/run/finite_differences.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

#include "compiler/gradient/forward.h"
#include "compiler/gradient/gradient.h"
#include "compiler/gradient/tangent/tangent.h"
#include "compiler/ir/query.h"
#include "tools/run/reference.h"

namespace tile {
namespace {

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

std::string element_name(const std::string& name, const Shape& shape, int64_t index) {
  Shape position(shape.size());
  for (size_t axis = shape.size(); axis-- > 0; index /= shape[axis])
    position[axis] = index % shape[axis];
  return fmt::format("{}[{}]", name, fmt::join(position, ", "));
}

struct Comparison {
  struct Element {
    int64_t index;
    double derived;
    Slope expected;

    double distance() const { return std::abs(derived - expected.value); }
    bool is_rough() const { return !std::isfinite(expected.value) || expected.bend >= distance(); }
  };
  std::string name;
  Shape shape;
  std::function<Slope(int64_t index)> with_wide_step;
  std::vector<Element> elements = {};

  double largest() const {
    double most = 0;
    for (const Element& element : elements) {
      const double size = std::abs(element.expected.value);
      if (std::isfinite(size) && element.expected.bend <= size) most = std::max(most, size);
    }
    return most;
  }

  void retry_with_wide_steps(double allowed) {
    for (Element& element : elements) {
      if (element.distance() <= allowed || element.is_rough()) continue;
      const Element again{element.index, element.derived, with_wide_step(element.index)};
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

// Holds what the derived kernel is given, from before it runs.
class Check {
 public:
  Check(Compilation& compilation, const ir::Kernel& primal, const ReadyKernel& ready,
        const RunOptions& options)
      : primal_(primal),
        all_(ready.manifest().parameters),
        values_(ready.host().values),
        options_(options),
        reference_(compilation, in_f64(compilation, primal), ready.host()) {
    for (size_t i = 0; i < primal.parameters.size(); ++i) {
      const std::string& name = primal.parameters[i].name;
      const size_t slot =
          std::ranges::find(all_, options.grad ? gradient_name(name) : tangent_parameter(name),
                            &Parameter::name) -
          all_.begin();
      if (slot < primal.parameters.size() || slot == all_.size()) continue;
      slots_[i] = slot;
      if (all_[slot].permission == Permission::Out) continue;
      const bool is_sum = options.grad && primal.parameters[i].permission == Permission::Read;
      (is_sum ? earlier_ : seeds_)[i] = numbers_of(values_[slot]);
    }
  }

  std::vector<Comparison> of_gradients() {
    int64_t elements = 1;
    for (size_t i = 0; i < primal_.parameters.size(); ++i) elements += values_[i].size();
    const int64_t samples = std::clamp(kElementsToLaunch / elements, kFewestSamples, kMostSamples);
    std::vector<Comparison> comparisons;
    for (const auto& [parameter, slot] : slots_) {
      if (primal_.parameters[parameter].permission == Permission::Out) continue;
      Comparison& comparison = comparisons.emplace_back(
          all_[slot].name, values_[slot].shape(), [this, input = parameter](int64_t index) {
            return reference_.slope(seeds_, input, index, kWideRelativeStep);
          });
      for (const int64_t i : sample(values_[slot].size(), samples, options_.seed)) {
        const double derived = values_[slot].get(i).as_double() -
                               (earlier_.contains(parameter) ? earlier_[parameter][i] : 0);
        comparison.elements.push_back(
            {i, derived, reference_.slope(seeds_, parameter, i, kRelativeStep)});
      }
    }
    return comparisons;
  }

  std::vector<Comparison> of_tangents() {
    std::vector<Comparison> comparisons;
    auto wide = reference_.slopes(seeds_, kWideRelativeStep);
    for (const auto& [parameter, slopes] : reference_.slopes(seeds_, kRelativeStep)) {
      const size_t slot = slots_.at(parameter);
      Comparison& comparison = comparisons.emplace_back(
          all_[slot].name, values_[slot].shape(),
          [own = std::move(wide[parameter])](int64_t index) { return own[index]; });
      for (int64_t i = 0; i < std::ssize(slopes); ++i)
        comparison.elements.push_back({i, values_[slot].get(i).as_double(), slopes[i]});
    }
    return comparisons;
  }

 private:
  static ir::Kernel in_f64(Compilation& compilation, const ir::Kernel& primal) {
    return compilation.run_stage([&](Diagnostics&) { return gradient::forward_in_f64(primal); });
  }

  const ir::Kernel& primal_;
  const std::vector<Parameter>& all_;
  const std::vector<HostTensor>& values_;
  const RunOptions& options_;
  Reference reference_;
  std::map<size_t, size_t> slots_;  // Of each derivative, by its parameter.
  NumbersByParameter seeds_;        // The results' gradients, or the inputs' tangents.
  NumbersByParameter earlier_;      // What a gradient is added to.
};

}  // namespace

void compare_with_finite_differences(Compilation& compilation, const std::string& kernel,
                                     const DerivedRun& derived, const RunSetting& setting,
                                     const Console& console) {
  RunOptions options = setting.options;
  options.check = false;
  const RunSetting unchecked{options, derived.values, setting.device};
  Bindings bindings = bindings_of(setting);
  ReadyKernel ready(runnable_of(compilation, kernel, bindings, derived.kernel, unchecked),
                    unchecked, console);
  bindings.differentiated = true;
  const ir::Kernel primal = compilation.check(kernel, bindings);
  Check check(compilation, primal, ready, options);
  if (const KernelReport report = ready.launch(); !report.faults.empty())
    throw UserError(report.faults);

  std::vector<Comparison> comparisons = options.grad ? check.of_gradients() : check.of_tangents();
  double largest = kLeastScale;
  for (const Comparison& comparison : comparisons)
    largest = std::max(largest, comparison.largest());
  std::vector<Fault> faults;
  const double tolerance = std::max(tolerance_of(primal), tolerance_of(*derived.kernel));
  for (Comparison& comparison : comparisons) {
    const double scale = std::max(comparison.largest(), kLeastScale * largest);
    comparison.retry_with_wide_steps(tolerance * scale);
    const auto [agrees, text] = comparison.judge(tolerance, scale);
    agrees ? console.note(text) : faults.push_back({{"", text}});
  }
  if (faults.empty()) return;
  if (detaches(primal))
    faults.back().notes.push_back(
        {"", "finite differences see through `detach` and the `grad` clause of a `fn`"});
  faults.back().notes.push_back(
      {"", fmt::format("a race in the kernel would cause this too: `--check` without `--{}` looks "
                       "for one",
                       options.grad ? "grad" : "tangent")});
  throw UserError(faults);
}

}  // namespace tile
