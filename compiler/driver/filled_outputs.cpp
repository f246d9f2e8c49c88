#include "compiler/driver/filled_outputs.h"

#include <algorithm>

#include "compiler/analysis/footprints.h"
#include "compiler/transform/normalize.h"
#include "runtime/launch/host_program.h"

namespace tile {
namespace {

using namespace ir;

class Evaluator {
 public:
  Evaluator(const LaunchArguments& arguments, int processors)
      : arguments_(arguments), processors_(processors) {}

  Scalar operator()(const Value* value) {
    const auto found = known_.find(value);
    if (found != known_.end()) return found->second;
    const Scalar result = compute(*value->definition);
    return known_[value] = result;
  }

 private:
  Scalar compute(const Op& op) {
    const ScalarType type = op.result()->type.element;
    if (op.kind == OpKind::Constant) return op.get<Scalar>();
    if (op.kind == OpKind::Argument) return std::get<Scalar>(arguments_.values[parameter_of(op)]);
    if (op.kind == OpKind::Size)
      return Scalar::from_int(type, arguments_.sizes[size_number_of(op)]);
    if (op.kind == OpKind::Processors) return Scalar::from_int(type, processors_);
    std::vector<Scalar> operands;
    for (const Value* operand : op.operands) operands.push_back((*this)(operand));
    return evaluate(op.get<ScalarOp>(), type, operands);
  }

  const LaunchArguments& arguments_;
  int processors_;
  std::unordered_map<const Value*, Scalar> known_;
};

// The bytes of one output that have been written so far.
class Written {
 public:
  bool covers(ByteRange range) const {
    const auto after = runs_.upper_bound(range.begin);
    return range.begin == range.end ||
           (after != runs_.begin() && std::prev(after)->second >= range.end);
  }

  void add(ByteRange range) {
    auto run = runs_.upper_bound(range.end);
    while (run != runs_.begin() && std::prev(run)->second >= range.begin) {
      range = {std::min(range.begin, std::prev(run)->first),
               std::max(range.end, std::prev(run)->second)};
      run = runs_.erase(std::prev(run));
    }
    runs_[range.begin] = range.end;
  }

 private:
  std::map<uint64_t, uint64_t> runs_;
};

bool has_no_gaps(const TensorArgument& tensor) {
  uint64_t bytes = byte_size(tensor.type);
  for (const int64_t extent : tensor.shape) bytes *= extent;
  const ByteRange range = byte_range(tensor);
  return bytes == range.end - range.begin;
}

}  // namespace

// Follows one output through a pipeline's dry run.
class FilledOutputs::Watcher final : public Launcher {
 public:
  Watcher(const FilledOutputs& facts, const KernelManifest& interface, ByteRange output,
          int processors)
      : output_(output), processors_(processors) {
    pair_up(facts, interface);
  }

  bool is_filled() const { return !is_read_early_ && written_.covers(output_); }

  // What a launch reads is looked at before what it writes.
  void enter(const KernelManifest& kernel, const LaunchArguments& arguments) override {
    for (const bool writes : {false, true}) {
      for (int i = 0; i < std::ssize(arguments.values); ++i) {
        const auto* tensor = std::get_if<TensorArgument>(&arguments.values[i]);
        const ByteRange range = tensor ? byte_range(*tensor) : ByteRange{};
        if (range.begin >= output_.end || output_.begin >= range.end ||
            writes != (kernel.parameters[i].permission == Permission::Out))
          continue;
        if (!writes) {
          is_read_early_ |= !kernel.is_pipeline && !written_.covers(range);
        } else if (has_no_gaps(*tensor) && facts_.at(&kernel)->fills(i, arguments, processors_)) {
          written_.add(range);
        }
      }
    }
  }

 private:
  void pair_up(const FilledOutputs& facts, const KernelManifest& kernel) {
    facts_[&kernel] = &facts;
    for (size_t i = 0; i < kernel.launched.size(); ++i)
      pair_up(facts.launched_[i], kernel.launched[i]);
  }

  ByteRange output_;
  int processors_;
  std::map<const KernelManifest*, const FilledOutputs*> facts_;
  Written written_;
  bool is_read_early_ = false;
};

FilledOutputs::FilledOutputs(const Kernel& kernel) {
  for (const auto& callee : kernel.launched) launched_.emplace_back(*callee);
  Builder out(host_, host_.body);
  std::optional<Kernel> plain;
  for (int i = 0; i < std::ssize(kernel.buffers); ++i) {
    const Buffer& buffer = kernel.buffers[i];
    if (buffer.parameter < 0 || kernel.parameters[buffer.parameter].permission != Permission::Out)
      continue;
    if (buffer.is_filled || kernel.is_pipeline) {
      conditions_[buffer.parameter] = out.boolean(buffer.is_filled);
      continue;
    }
    if (!plain) normalize(plain.emplace(clone(kernel)));
    conditions_[buffer.parameter] = Footprints(*plain).fills(i, out);
  }
  // The evaluator has no addresses or strides.
  if (contains(host_.body, OpKind::Stride) || contains(host_.body, OpKind::Address))
    conditions_.clear();
}

bool FilledOutputs::fills(int parameter, const LaunchArguments& arguments, int processors) const {
  const auto found = conditions_.find(parameter);
  return found != conditions_.end() && Evaluator(arguments, processors)(found->second).bits != 0;
}

std::vector<bool> FilledOutputs::in_launch(const KernelManifest& interface,
                                           const LaunchArguments& arguments, int processors) const {
  std::vector<bool> filled;
  for (int i = 0; i < std::ssize(arguments.values); ++i) {
    filled.push_back(fills(i, arguments, processors));
    if (filled.back() || !interface.is_pipeline ||
        interface.parameters[i].permission != Permission::Out)
      continue;
    Watcher watcher(*this, interface, byte_range(std::get<TensorArgument>(arguments.values[i])),
                    processors);
    HostProgram(interface, arguments, processors).run(watcher);
    filled.back() = watcher.is_filled();
  }
  return filled;
}

}  // namespace tile
