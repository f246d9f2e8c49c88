#include "tools/run/reference.h"

#include <algorithm>
#include <cmath>

#include "compiler/driver/variants.h"

namespace tile {
namespace {

HostTensor converted(const HostTensor& tensor, ScalarType type) {
  HostTensor result(type, tensor.shape());
  for (int64_t i = 0; i < tensor.size(); ++i) result.set(i, convert(tensor.get(i), type));
  return result;
}

Slope between(double up, double down) { return {(up + down) / 2, std::abs(up - down)}; }

}  // namespace

Numbers numbers_of(const HostTensor& tensor) {
  Numbers numbers(tensor.size());
  for (int64_t i = 0; i < tensor.size(); ++i) numbers[i] = tensor.get(i).as_double();
  return numbers;
}

Reference::Reference(Compilation& compilation, const ir::Kernel& kernel, const HostArguments& given)
    : interface_(compilation.describe(kernel)) {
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

Slope Reference::slope(const NumbersByParameter& seeds, size_t parameter, int64_t element,
                       double relative_step) {
  const double value = start_[parameter].get(element).as_double();
  if (!std::isfinite(value)) return {NAN, NAN};
  const auto rate = [&](double by) {
    restart();
    nudge(parameter, element, by);
    const NumbersByParameter changed = changes();
    double sum = 0;
    for (const auto& [result, seed] : seeds) {
      for (size_t i = 0; i < seed.size(); ++i) {
        if (const double change = changed.at(result)[i]; change != 0) sum += seed[i] * change;
      }
    }
    return sum / by;
  };
  const double step = relative_step * std::max(1.0, std::abs(value));
  return between(rate(step), rate(-step));
}

std::map<size_t, std::vector<Slope>> Reference::slopes(const NumbersByParameter& tangents,
                                                       double relative_step) {
  double speed = 0;
  for (const auto& [parameter, tangent] : tangents) {
    const Numbers values = numbers_of(start_[parameter]);
    for (size_t i = 0; i < values.size(); ++i)
      speed = std::max(speed, std::abs(tangent[i]) / std::max(1.0, std::abs(values[i])));
  }
  const double step = speed > 0 ? relative_step / speed : relative_step;
  const auto along = [&](double by) {
    restart();
    for (const auto& [parameter, tangent] : tangents) {
      for (int64_t i = 0; i < std::ssize(tangent); ++i) nudge(parameter, i, by * tangent[i]);
    }
    return changes();
  };
  const NumbersByParameter behind = along(-step);
  std::map<size_t, std::vector<Slope>> all;
  for (const auto& [result, ahead] : along(step)) {
    std::vector<Slope>& own = all[result];
    for (size_t i = 0; i < ahead.size(); ++i) {
      own.push_back(std::isfinite(base_.at(result)[i])
                        ? between(ahead[i] / step, behind.at(result)[i] / -step)
                        : Slope{NAN, NAN});
    }
  }
  return all;
}

void Reference::restart() {
  for (size_t i = 0; i < start_.size(); ++i)
    std::ranges::copy(start_[i].bytes(), host_.values[i].bytes().begin());
}

void Reference::nudge(size_t parameter, int64_t element, double by) {
  const double value = start_[parameter].get(element).as_double();
  host_.values[parameter].set(element, Scalar::from_double(ScalarType::F64, value + by));
}

NumbersByParameter Reference::results() {
  const KernelReport report = KernelRun(device_, interface_, host_).launch(*module_, 0);
  if (!report.faults.empty()) throw UserError(report.faults);
  NumbersByParameter written;
  for (size_t i = 0; i < interface_.parameters.size(); ++i) {
    const Parameter& parameter = interface_.parameters[i];
    if (parameter.permission != Permission::Read && is_float(parameter.type))
      written[i] = numbers_of(host_.values[i]);
  }
  return written;
}

// Element by element, so that the many which stay the same add no rounding.
NumbersByParameter Reference::changes() {
  NumbersByParameter all = results();
  for (auto& [parameter, now] : all) {
    const Numbers& before = base_.at(parameter);
    for (size_t i = 0; i < now.size(); ++i) {
      const bool stays = now[i] == before[i] || (std::isnan(now[i]) && std::isnan(before[i]));
      now[i] = stays ? 0 : now[i] - before[i];
    }
  }
  return all;
}

}  // namespace tile
