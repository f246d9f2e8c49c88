#include "python/native/jit_kernel.h"

#include <fmt/format.h>

#include <algorithm>

#include "compiler/driver/compile_cache.h"
#include "compiler/driver/tuner.h"
#include "compiler/driver/variants.h"
#include "compiler/host/in_place.h"
#include "compiler/ir/query.h"
#include "compiler/transform/bind_rows.h"
#include "python/native/determinism.h"

namespace tile::python {
namespace {

// Sizes may differ at every call.
constexpr size_t kMostProblemsKept = 4096;

bool prints_or_asserts(const ir::Kernel& kernel) {
  return ir::contains(kernel.body, ir::OpKind::Print) ||
         ir::contains(kernel.body, ir::OpKind::Assert) ||
         std::ranges::any_of(kernel.launched,
                             [](const auto& callee) { return prints_or_asserts(*callee); });
}

// Saved values are laid out by the tile sizes, which a tuner could change between the two launches.
bool trains(const std::vector<Derivation>& steps) {
  return !steps.empty() && (steps[0].kind == Derivation::Kind::Forward ||
                            steps[0].kind == Derivation::Kind::Backward);
}

void append(std::string& key, int64_t number) {
  key.append(reinterpret_cast<const char*>(&number), sizeof number);
}

void append(std::string& key, const std::string& text) {
  append(key, std::ssize(text));
  key += text;
}

// The type that a literal has where nothing asks for another.
ScalarType literal_type(Scalar value) {
  return is_float(value.type)     ? ScalarType::F32
         : is_integer(value.type) ? ScalarType::I32
                                  : ScalarType::Bool;
}

}  // namespace

size_t Specialization::Hash::operator()(const Variants& variants) const {
  size_t hash = 0;
  for (const Assumptions& facts : variants.own) {
    for (const int multiple : facts.size_multiples) hash = 31 * hash + multiple;
  }
  for (const Form& form : variants.forms) hash = 31 * hash + form.candidate + form.capacity;
  for (const Variants& launched : variants.launched) hash = 31 * hash + (*this)(launched);
  return hash;
}

const Variant& Specialization::variant_for(const LaunchArguments& arguments, bool for_lists) {
  const Variants variants = forms_.variants_for(arguments);
  return program_.find_or_compile(
      for_lists ? variants_for_lists_ : variants_, variants, [&](Compilation& compilation) {
        const KernelRequest request{&checked_, variants};
        Target target = device.target(bindings_.checks_indices);
        target.for_lists = for_lists && !checked_.is_pipeline;
        return Variant{
            device.load(generate_cached(compilation, name_, bindings_, request, target),
                        target.check),
            why_results_vary(program_.program(), checked_,
                             variants_met_by(interface, arguments, device.processors()))};
      });
}

bool Specialization::has_reports() const {
  return bindings_.checks_indices || prints_or_asserts(checked_);
}

// An input that would race is copied.
bool Specialization::sees_writes(int input, int written) const {
  return std::ranges::count(interface.parameters[written].races_with, input) == 0 &&
         may_read_after_writing(checked_, input, written);
}

std::vector<bool> Specialization::filled_outputs(const LaunchArguments& arguments) {
  if (!filled_) filled_.emplace(checked_);
  return filled_->in_launch(interface, arguments, device.processors());
}

JitKernel::JitKernel(JitProgram& program, std::string kernel, std::vector<Derivation> steps,
                     Lowering lowering)
    : name(std::move(kernel)),
      parameters(derived_parameters(declared_parameters(program.program(), name), steps)),
      compile_time_parameters(tile::compile_time_parameters(program.program(), name)),
      lowering(lowering),
      program_(program),
      steps_(std::move(steps)),
      has_tunables_(!tunables(program.program(), name, {}).empty() ||
                    (steps_.empty() && !auto_sizes(program.program(), name, {}).empty())) {
  for (size_t i = 0; i < parameters.size(); ++i) {
    if (!fixed_values(program.program(), name, {}, {{parameters[i].name, 0}}).sizes.empty())
      scalar_sizes_.push_back(i);
  }
}

std::unique_ptr<JitKernel> JitKernel::derive(Derivation step) const {
  std::vector<Derivation> steps = steps_;
  steps.push_back(std::move(step));
  return std::make_unique<JitKernel>(program_, name, std::move(steps), lowering);
}

std::unique_ptr<JitKernel> JitKernel::lowered(Lowering other) const {
  return std::make_unique<JitKernel>(program_, name, steps_, other);
}

std::string JitKernel::signature_of(const Request& request) const {
  std::string key;
  key.reserve(256);
  append(key, reinterpret_cast<intptr_t>(request.device));
  for (size_t i = 0; i < parameters.size(); ++i) {
    const LaunchArgument& value = request.values[i];
    key += static_cast<char>(value.index());
    if (const auto* scalar = std::get_if<Scalar>(&value)) key += static_cast<char>(scalar->type);
    const auto* tensor = std::get_if<TensorArgument>(&value);
    if (!tensor) continue;
    key += static_cast<char>(tensor->type);
    key += static_cast<char>(tensor->shape.size());
    const std::vector<bool>& binds = parameters[i].compile_time_axes;
    for (size_t axis = 0; axis < std::min(binds.size(), tensor->shape.size()); ++axis) {
      if (binds[axis]) append(key, tensor->shape[axis]);
    }
  }
  append(key, std::ssize(request.constants));
  for (const auto& [constant, text] : request.constants) {
    append(key, constant);
    append(key, text);
  }
  return key;
}

std::map<std::string, int64_t> JitKernel::integers_of(const Request& request) const {
  std::map<std::string, int64_t> integers = request.sizes;
  for (const size_t i : scalar_sizes_) {
    const auto* scalar = std::get_if<Scalar>(&request.values[i]);
    if (scalar && is_integer(scalar->type)) integers[parameters[i].name] = scalar->as_int();
  }
  return integers;
}

std::string JitKernel::problem_of(const Request& request) const {
  std::string key = signature_of(request);
  for (const LaunchArgument& value : request.values) {
    const auto* tensor = std::get_if<TensorArgument>(&value);
    if (!tensor) continue;
    for (const int64_t extent : tensor->shape) append(key, extent);
  }
  for (const auto& [integer, value] : integers_of(request)) {
    append(key, integer);
    append(key, value);
  }
  return key;
}

Bindings JitKernel::bindings_of(const Request& request) const {
  Bindings bindings{.defines = request.constants, .checks_indices = lowering.check};
  for (size_t i = 0; i < parameters.size(); ++i) {
    if (const auto* scalar = std::get_if<Scalar>(&request.values[i])) {
      if (parameters[i].is_optional) bindings.defines[parameters[i].name] = "none";
      if (!parameters[i].is_optional)
        bindings.arguments[parameters[i].name] = {literal_type(*scalar), true, {}};
    } else if (const auto* tensor = std::get_if<TensorArgument>(&request.values[i])) {
      bindings.arguments[parameters[i].name] = {
          tensor->type, false, {tensor->shape.begin(), tensor->shape.end()}};
    }
  }
  for (const Derivation& step : steps_) {
    for (const std::string& output : step.allocated) bindings.arguments.erase(output);
  }
  return bindings;
}

ir::Kernel JitKernel::check(Compilation& compilation, Bindings bindings) const {
  return steps_.empty() ? compilation.check(name, bindings)
                        : check_derived(compilation, name, std::move(bindings), steps_, parameters);
}

std::map<std::string, std::string> JitKernel::row_lengths_of(const Request& request,
                                                             const std::string& signature) {
  if (steps_.empty()) return {};
  const std::vector<std::string>& sizes =
      program_.find_or_compile(row_sizes_, signature, [&](Compilation& compilation) {
        Compilation quiet = compilation.fork([&](const Diagnostic& diagnostic) {
          if (diagnostic.severity == Severity::error) compilation.show(diagnostic);
        });
        const ir::Kernel forward = quiet.check(name, bindings_of(request));
        std::vector<std::string> names;
        for (const int size : sizes_of_rows_in(forward)) names.push_back(forward.sizes[size]);
        return names;
      });
  if (sizes.empty()) return {};
  std::map<std::string, std::string> lengths;
  for (const auto& [size, length] :
       fixed_values(program_.program(), name, bindings_of(request), {}).sizes) {
    if (std::ranges::count(sizes, size) > 0) lengths[size] = std::to_string(length);
  }
  return lengths;
}

Specialization& JitKernel::specialize(const Request& request, const Choice& choice) {
  std::string signature = signature_of(request);
  std::map<std::string, std::string> fixed = row_lengths_of(request, signature);
  for (const auto& [size, length] : fixed) append(signature, length);
  for (const auto& [tunable, candidate] : choice) append(signature, candidate);
  const auto found = by_signature_.find(signature);
  if (found != by_signature_.end()) return *found->second;

  Bindings bindings = bindings_of(request);
  bindings.choice = choice;
  const Device& device = *request.device;
  fixed.merge(fixed_values(program_.program(), name, bindings, {}).parameters);
  const Identity identity{&device, fixed, choice};
  const auto make = [&](Compilation& compilation) {
    ir::Kernel checked = check(compilation, bindings);
    KernelManifest interface = compilation.describe(checked);
    return std::make_unique<Specialization>(program_, device, name, bindings, std::move(checked),
                                            std::move(interface));
  };
  Specialization& result = *program_.find_or_compile(specializations_, identity, make);
  by_signature_[signature] = &result;
  return result;
}

std::shared_ptr<const Choice> JitKernel::recall(const Request& request) const {
  const Tuner tuner(program_.compilation(), name, bindings_of(request), integers_of(request),
                    request.device->identity());
  if (!tuner.has_choices()) return nullptr;
  try {
    const std::optional<Choice> choice = tuner.recall(TuningStore::of_user());
    return choice ? std::make_shared<const Choice>(*choice) : nullptr;
  } catch (const UserError& error) {
    warn(std::string("no remembered choice is used: ") + error.what());
    return nullptr;
  }
}

std::shared_ptr<const Choice> JitKernel::remembered_choice(const Request& request) {
  return trains(steps_) ? nullptr : choice_for(request);
}

std::shared_ptr<const Choice> JitKernel::choice_for(const Request& request) {
  if (!has_tunables_) return nullptr;
  const std::string problem = problem_of(request);
  if (const auto found = choices_.find(problem); found != choices_.end()) return found->second;
  std::shared_ptr<const Choice> choice = recall(request);
  if (choices_.size() >= kMostProblemsKept) choices_.clear();
  return choices_[problem] = std::move(choice);
}

void JitKernel::give_up_choice(const Request& request) { choices_[problem_of(request)] = nullptr; }

}  // namespace tile::python
