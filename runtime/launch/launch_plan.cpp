#include "runtime/launch/launch_plan.h"

#include <bit>
#include <set>

#include "runtime/launch/overlap.h"

namespace tile {
namespace {

constexpr size_t kMostWords = 1024;
constexpr int kMoveBits = 52;  // Input i moves by (i + 1) << kMoveBits, clear of every tensor.
constexpr size_t kMostParameters = 500;
// The inputs after the parameters.
constexpr size_t kReport = kMostParameters, kWorkspace = kReport + 1;

uint64_t move_of(size_t input) { return uint64_t{input + 1} << kMoveBits; }

void note_reads_of_call(const KernelManifest& callee, const Step& step, std::set<int>& read) {
  const std::vector<bool> handed_on = scalars_handed_on(callee);
  std::vector<int> operands = step.operands;
  for (size_t i = 0, first = 1; i < handed_on.size(); ++i) {
    if (handed_on[i]) operands[first] = -1;
    first += 1 + 2 * callee.parameters[i].shape.size();
  }
  read.insert(operands.begin(), operands.end());
}

std::set<int> registers_looked_at(const KernelManifest& kernel) {
  std::set<int> read;
  for (const Parameter& parameter : kernel.parameters) {
    for (const Dimension& dimension : parameter.shape) read.insert(dimension.extent);
  }
  for (const auto* steps : {&kernel.shape_steps, &kernel.launch_steps}) {
    for (const Step& step : *steps) {
      if (step.kind == Step::Kind::Call) {
        note_reads_of_call(kernel.launched[step.index], step, read);
      } else if (step.kind == Step::Kind::Launch) {
        read.insert(step.operands[0]);
      } else {
        read.insert(step.operands.begin(), step.operands.end());
      }
    }
  }
  return read;
}

}  // namespace

std::vector<bool> scalars_handed_on(const KernelManifest& kernel) {
  std::vector<bool> handed_on;
  for (const Parameter& parameter : kernel.parameters) handed_on.push_back(!parameter.is_tensor);
  const std::set<int> read = registers_looked_at(kernel);
  for (const auto* steps : {&kernel.shape_steps, &kernel.launch_steps}) {
    for (const Step& step : *steps) {
      if (step.kind == Step::Kind::Argument && read.contains(step.result))
        handed_on[step.index] = false;
    }
  }
  return handed_on;
}

bool LaunchKey::set(uint64_t owner, const KernelManifest& kernel,
                    const std::vector<bool>& handed_on, const LaunchArguments& arguments) {
  const std::span values = arguments.values;
  if (values.size() != kernel.parameters.size()) return false;
  size_t length = 1 + 2 * values.size() + arguments.sizes.size();
  for (const LaunchArgument& value : values) {
    const auto* tensor = std::get_if<TensorArgument>(&value);
    if (tensor ? tensor->strides.size() != tensor->shape.size() : value.index() == 0) return false;
    if (tensor) length += 2 * tensor->shape.size();
  }
  words_.resize(length);
  inputs_.resize(values.size());
  is_disjoint_ = written_tensors_are_disjoint(kernel, values);

  uint64_t hash = 0;
  auto add = [&hash, next = words_.data()](uint64_t word) mutable {
    *next++ = word;
    hash = std::rotl(hash, 23) + word * 0x9E3779B97F4A7C15;
  };
  add(4 * owner + (arguments.has_workspace ? 2 : 0) + (is_disjoint_ ? 1 : 0));
  for (size_t i = 0; i < values.size(); ++i) {
    if (const auto* tensor = std::get_if<TensorArgument>(&values[i])) {
      add((tensor->shape.size() + 1) << 8 | static_cast<uint64_t>(tensor->type));
      add(is_disjoint_ ? tensor->address % kAlignmentSeen : tensor->address);
      for (size_t axis = 0; axis < tensor->shape.size(); ++axis) {
        add(tensor->shape[axis]);
        add(tensor->strides[axis]);
      }
      inputs_[i] = tensor->address;
    } else {
      const auto scalar = std::get<Scalar>(values[i]);
      add(static_cast<uint64_t>(scalar.type));
      add(handed_on[i] ? 0 : scalar.bits);
      inputs_[i] = scalar.bits;
    }
  }
  for (const int64_t size : arguments.sizes) add(size);
  hash_ = hash;
  return true;
}

struct LaunchPlan::Tape final : Launcher {
  explicit Tape(std::span<const Entry> entries) : entries(entries) {}

  bool is_full() const { return words.size() + actions.size() > kMostWords; }

  void launch(int entry, int64_t blocks, std::span<uint64_t> arguments) override {
    if (is_full()) return;
    const size_t count = entries[entry].tensor_maps;
    actions.push_back({entry, blocks, arguments.size(), count});
    words.insert(words.end(), arguments.begin(), arguments.end());
    for (uint64_t& word : std::span(words).last(count)) {
      word = maps.emplace_back(*reinterpret_cast<const TensorMap*>(word)).address;
    }
  }

  void zero(uint64_t address, uint64_t bytes) override {
    if (is_full()) return;
    actions.push_back({.words = 2});
    words.insert(words.end(), {address, bytes});
  }

  std::span<const Entry> entries;
  std::vector<Action> actions;
  std::vector<uint64_t> words;
  std::vector<TensorMap> maps;
};

LaunchPlan::LaunchPlan(const LaunchKey& key, const KernelManifest& kernel,
                       const std::vector<bool>& handed_on, const LaunchArguments& arguments,
                       int processors) {
  Tape first(kernel.entries);
  workspace_bytes_ = HostProgram(kernel, arguments, processors).run(first);
  if (first.is_full() || key.inputs_.size() > kMostParameters) return;

  std::vector<LaunchArgument> moved(arguments.values.begin(), arguments.values.end());
  for (size_t i = 0; i < moved.size(); ++i) {
    const uint64_t move = move_of(i);
    if (handed_on[i]) std::get<Scalar>(moved[i]).bits += move;
    if (kernel.parameters[i].is_tensor && key.is_disjoint_)
      std::get<TensorArgument>(moved[i]).address += move;
  }
  Tape second(kernel.entries);
  HostProgram(kernel, {moved, arguments.sizes, arguments.has_workspace}, processors)
      .run(second, move_of(kReport), kImaginaryWorkspace + move_of(kWorkspace));
  if (first.actions != second.actions) return;

  for (size_t i = 0; i < first.words.size(); ++i) {
    const uint64_t move = second.words[i] - first.words[i];
    if (move == 0) continue;
    const size_t input = (move >> kMoveBits) - 1;
    if (move != move_of(input) ||
        (input >= moved.size() && input != kReport && input != kWorkspace))
      return;
    patches_.push_back({i, input, first.words[i] - value_of(key, input, 0, kImaginaryWorkspace)});
  }
  key_ = key.words_;
  actions_ = std::move(first.actions);
  words_ = std::move(first.words);
  maps_ = std::move(first.maps);
}

uint64_t LaunchPlan::value_of(const LaunchKey& key, size_t input, uint64_t report,
                              uint64_t workspace) {
  return input == kReport ? report : input == kWorkspace ? workspace : key.inputs_[input];
}

void LaunchPlan::replay(const LaunchKey& key, Launcher& launcher, uint64_t report,
                        uint64_t workspace) {
  for (const Patch& patch : patches_)
    words_[patch.word] = value_of(key, patch.input, report, workspace) + patch.offset;
  uint64_t* words = words_.data();
  TensorMap* map = maps_.data();
  for (const Action& action : actions_) {
    std::span arguments(words, action.words);
    words += action.words;
    if (action.maps > 0) {
      arguments_.assign(arguments.begin(), arguments.end());
      arguments = arguments_;
    }
    for (uint64_t& argument : arguments.last(action.maps)) {
      map->address = argument;
      argument = reinterpret_cast<uint64_t>(map++);
    }
    if (action.entry == Action::kZero) {
      launcher.zero(arguments[0], arguments[1]);
    } else {
      launcher.launch(action.entry, action.blocks, arguments);
    }
  }
}

}  // namespace tile
