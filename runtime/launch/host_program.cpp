#include "runtime/launch/host_program.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cstdio>

#include "runtime/launch/overlap.h"
#include "runtime/support/user_error.h"

namespace tile {
namespace {

Scalar i64(uint64_t bits) { return {ScalarType::I64, bits}; }

// Takes a leading "FILE:LINE:COLUMN: " off a message.
Remark split_location(const std::string& text) {
  for (size_t colon = text.find(':'); colon != std::string::npos;
       colon = text.find(':', colon + 1)) {
    int length = 0;
    if (std::sscanf(text.c_str() + colon, ":%*[0-9]:%*[0-9]:%*1[ ]%n", &length) == 0 &&
        length > 0) {
      return {text.substr(0, colon + length - 2), text.substr(colon + length)};
    }
  }
  return {"", text};
}

}  // namespace

HostProgram::HostProgram(const KernelManifest& kernel, const LaunchArguments& arguments,
                         int processors)
    : kernel_(kernel),
      values_(arguments.values),
      has_workspace_(arguments.has_workspace),
      processors_(processors) {
  sizes_.resize(kernel.sizes.size());
  registers_.resize(kernel.registers);
  bind_arguments(kernel, arguments, sizes_);
  execute(kernel.shape_steps);
  for (size_t i = 0; i < values_.size(); ++i) check_shape(kernel.parameters[i], values_[i]);
}

void HostProgram::check_shape(const Parameter& parameter, const LaunchArgument& given) const {
  const auto* tensor = std::get_if<TensorArgument>(&given);
  for (size_t axis = 0; axis < parameter.shape.size(); ++axis) {
    const Dimension& dimension = parameter.shape[axis];
    const int64_t wanted = registers_[dimension.extent].as_int();
    if (wanted < 0) {
      refuse(fmt::format("parameter `{}` cannot have the extent {} = {}", parameter.name,
                         dimension.text, wanted));
    }
    if (tensor && tensor->shape[axis] != wanted) {
      refuse_argument(parameter, given, fmt::format("axis {} must have {} elements", axis, wanted));
    }
  }
}

std::vector<int64_t> HostProgram::shape_of(const Parameter& parameter) const {
  std::vector<int64_t> shape;
  for (const Dimension& dimension : parameter.shape) {
    shape.push_back(registers_[dimension.extent].as_int());
  }
  return shape;
}

uint64_t HostProgram::dry_run() {
  Launcher nothing;
  return run(nothing);
}

uint64_t HostProgram::run(Launcher& launcher, uint64_t report, uint64_t workspace) {
  for (size_t i = 0; i < values_.size(); ++i) {
    const Parameter& parameter = kernel_.parameters[i];
    if (!parameter.is_tensor) continue;
    const auto* tensor = std::get_if<TensorArgument>(&values_[i]);
    if (!tensor || tensor->strides.size() != tensor->shape.size()) {
      refuse_argument(parameter, values_[i], "a launch needs its memory and strides");
    }
    if (parameter.permission != Permission::Read && overlaps_itself(*tensor)) {
      refuse_argument(parameter, values_[i],
                      "it is written, and some of its elements share memory");
    }
  }
  Run whole{launcher, report, workspace};
  run(whole, workspace);
  return whole.workspace_end - workspace;
}

void HostProgram::run(Run& run, uint64_t workspace) {
  check_overlap(kernel_, values_);
  run.launcher.enter(kernel_, {values_, sizes_});
  run_ = &run;
  workspace_ = workspace;
  execute(kernel_.launch_steps);
  run_ = nullptr;
}

void HostProgram::call(const Step& step) {
  std::array<std::byte, 2048> storage;
  std::pmr::monotonic_buffer_resource memory(storage.data(), storage.size());
  std::pmr::vector<int64_t> numbers(step.operands.size(), &memory);
  for (size_t i = 0; i < numbers.size(); ++i)
    numbers[i] = static_cast<int64_t>(registers_[step.operands[i]].bits);

  const KernelManifest& callee = kernel_.launched[step.index];
  std::pmr::vector<LaunchArgument> values(&memory);
  values.reserve(callee.parameters.size());
  std::span<const int64_t> rest = std::span(numbers).subspan(1);
  for (const Parameter& parameter : callee.parameters) {
    const size_t rank = parameter.shape.size();
    const auto bits = static_cast<uint64_t>(rest[0]);
    if (parameter.is_tensor) {
      values.emplace_back(TensorArgument{parameter.type, bits, rest.subspan(1, rank),
                                         rest.subspan(1 + rank, rank)});
    } else {
      values.emplace_back(Scalar{parameter.type, bits});
    }
    rest = rest.subspan(1 + 2 * rank);
  }
  const auto refused = [&](const UserError& error) {
    if (step.message.empty()) return error;  // It is another form of this kernel.
    std::vector<Fault> faults = error.faults();
    Fault& fault = faults.front();
    if (fault.remark.location.empty()) fault.remark.location = step.message;
    const bool is_here = fault.remark.location == step.message;
    fault.notes.push_back(
        {is_here ? "" : step.message, fmt::format("`{}` is launched here", callee.name)});
    return UserError(faults);
  };
  try {
    HostProgram(callee, {values, rest}, processors_).run(*run_, workspace_ + numbers[0]);
  } catch (const OverlapError& error) {
    throw OverlapError(refused(error));
  } catch (const UserError& error) {
    throw refused(error);
  }
}

void HostProgram::execute(const std::vector<Step>& steps) {
  for (size_t next = 0; next < steps.size();) {
    const Step& step = steps[next++];
    const auto first = [&] { return registers_[step.operands[0]].bits; };
    const auto second = [&] { return registers_[step.operands[1]].bits; };
    switch (step.kind) {
      case Step::Kind::Jump:
        next = step.index;
        break;
      case Step::Kind::JumpUnless:
        if (first() == 0) next = step.index;
        break;
      case Step::Kind::Require:
        if (first() == 0) refuse(step.message);
        break;
      case Step::Kind::Launch:
        entry_arguments_.resize(step.operands.size() - 1);
        for (size_t i = 1; i < step.operands.size(); ++i) {
          entry_arguments_[i - 1] = registers_[step.operands[i]].bits;
        }
        run_->launcher.launch(step.index, static_cast<int64_t>(first()), entry_arguments_);
        ++run_->launches;
        break;
      case Step::Kind::Scratch:
        registers_[step.result] = i64(workspace_ + first());
        if (second() > 0)
          run_->workspace_end = std::max(run_->workspace_end, workspace_ + first() + second());
        break;
      case Step::Kind::Zero:
        if (second() > 0) run_->launcher.zero(first(), second());
        break;
      case Step::Kind::Call:
        call(step);
        break;
      case Step::Kind::TensorMap:
        registers_[step.result] = i64(reinterpret_cast<uint64_t>(make_tensor_map(step)));
        break;
      default:
        registers_[step.result] = value_of(step);
    }
  }
}

const TensorMap* HostProgram::make_tensor_map(const Step& step) {
  const auto operand = [&](size_t index) { return registers_[step.operands[index]].as_int(); };
  TensorMap& map = *std::pmr::polymorphic_allocator<>(&memory_).new_object<TensorMap>();
  map.address = operand(0);
  map.element_bytes = operand(2);
  map.rank = step.operands.size() / 3;
  for (size_t axis = 0; axis < map.rank; ++axis) {
    map.extents[axis] = std::max<int64_t>(operand(3 * axis + 1), 1);
    map.strides[axis] = operand(3 * axis + 2);
    map.box[axis] = operand(3 * axis + 3);
  }
  return &map;
}

Scalar HostProgram::value_of(const Step& step) const {
  switch (step.kind) {
    case Step::Kind::Constant:
      return {step.type, step.immediate};
    case Step::Kind::Argument:
      return std::get<Scalar>(values_[step.index]);
    case Step::Kind::Size:
      return Scalar::from_int(kernel_.index_type, sizes_[step.index]);
    case Step::Kind::Address:
      return i64(std::get<TensorArgument>(values_[step.index]).address);
    case Step::Kind::Stride: {
      const auto& tensor = std::get<TensorArgument>(values_[step.index]);
      return i64(stride_for_launch(tensor.shape[step.immediate], tensor.strides[step.immediate]));
    }
    case Step::Kind::Disjoint:
      return Scalar::from_bool(written_tensors_are_disjoint(kernel_, values_));
    case Step::Kind::HasWorkspace:
      return Scalar::from_bool(has_workspace_);
    case Step::Kind::Processors:
      return Scalar::from_int(ScalarType::I32, processors_);
    case Step::Kind::ClusterLimit:  // A GPU's module puts its own limit in this step's place.
      return i64(INT32_MAX);
    case Step::Kind::Report:
      return i64(run_ ? run_->report : 0);
    case Step::Kind::FirstBlock:
      return i64(run_ ? run_->launches << kBlockBits : 0);
    case Step::Kind::Compute: {
      std::array<Scalar, 3> operands;
      for (size_t i = 0; i < step.operands.size(); ++i) operands[i] = registers_[step.operands[i]];
      if (is_float(operands[0].type) && !in_domain(info(step.op).domain, operands[0].type)) {
        throw UserError("the manifest is damaged: it takes a float for an integer");
      }
      return evaluate(step.op, step.type, std::span(operands).first(step.operands.size()));
    }
    default:
      return registers_[step.operands[0]];
  }
}

void HostProgram::refuse(const std::string& message) const {
  std::vector<std::string> known;
  for (size_t i = 0; i < sizes_.size(); ++i) {
    known.push_back(fmt::format("{} = {}", kernel_.sizes[i], sizes_[i]));
  }
  for (size_t i = 0; i < values_.size(); ++i) {
    if (const auto* scalar = std::get_if<Scalar>(&values_[i])) {
      const Parameter& parameter = kernel_.parameters[i];
      known.push_back(fmt::format("{} = {}", parameter.name,
                                  parameter.is_absent() ? "none" : to_string(*scalar)));
    }
  }
  Fault fault{split_location(message), {}};
  if (!known.empty()) {
    fault.notes.push_back({"", fmt::format("in this launch, {}", fmt::join(known, ", "))});
  }
  throw UserError(std::vector{fault});
}

}  // namespace tile
