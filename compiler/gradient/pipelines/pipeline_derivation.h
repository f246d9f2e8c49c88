// A pipeline's adjoint makes its launches again, on scratch copies of what they write, and then
// launches their adjoints, last first.
//
// An argument that a later launch overwrites is saved. In a loop it goes on a tape, or else the
// loop is replayed from checkpoints, as in a kernel. The host cannot read a gradient, so a scalar's
// is a tensor of rank 0.
#pragma once

#include "compiler/gradient/derive.h"
#include "compiler/gradient/pipelines/launch_tapes.h"
#include "compiler/gradient/pipelines/pipeline_uses.h"
#include "compiler/gradient/replay/restrider.h"
#include "compiler/transform/normalize.h"

namespace tile::gradient {

struct PreparedPipeline {
  Kernel primal;
  IterationCounts iterations;
  std::map<int, const Op*> early_reads;  // By `out` parameter.

  explicit PreparedPipeline(const Kernel& pipeline);
};

class PipelineDerivation : PreparedPipeline {
 public:
  PipelineDerivation(const Kernel& pipeline, const Wanted& wanted, const AdjointSettings& settings)
      : PreparedPipeline(pipeline),
        wanted_(wanted),
        settings_(settings),
        adjoint_(empty_pipeline(pipeline)) {}
  Kernel derive() &&;
  std::optional<Halves> halve(Halves::Purpose purpose) &&;

 private:
  // How one launch is reversed.
  struct Reversal {
    Wanted wanted;
    std::shared_ptr<const Kernel> adjoint;  // Null if no gradient passes.
    std::map<int, int> saved;               // The buffers that hold copies, by parameter.
    // If the callee saves values: its forward half, and the tensor that holds them.
    std::shared_ptr<const Kernel> forward;
    int values = -1;
  };
  // The carried values, and buffers with copies of tensors.
  struct State {
    Values carried;
    std::vector<int> copies;
  };
  const Kernel& callee_of(const Op& launch) const { return tile::callee_of(primal, launch); }
  bool needs(const Value* value) const { return scalar_gradients_.contains(value); }
  bool has_sum(int buffer) const {
    return needed_.contains(buffer) && is_float(primal.buffers[buffer].element);
  }
  Values now(std::span<Value* const> values) const {
    Values current;
    for (const Value* value : values) current.push_back(now_.at(value));
    return current;
  }
  void bind(std::span<Value* const> primals, std::span<Value* const> values) {
    for (size_t i = 0; i < primals.size(); ++i) now_[primals[i]] = values[i];
  }
  LaunchOperand given(int parameter) const {
    return host_.parameter(adjoint_.buffers[given_.at(parameter)].parameter);
  }
  bool is_on_tape(const Op& op) const { return tapes_ && uses_.nesting().enclosing_loop(op); }

  // In derive_pipeline.cpp.
  // Gives the last op of the forward run.
  const Op& run_and_reverse();
  void finish();
  // The same view of another tensor.
  LaunchOperand view_in(const LaunchOperand& view, int buffer, bool keeps_type = true);
  LaunchOperand current(const LaunchOperand& view);
  // The seeds belong to the forward launch's tickets, and not to those of a second run.
  void refuse_new_draws() const;
  // What such a launch reads is of no account: the adjoint neither repeats nor reverses it.
  bool only_supplies(const Op& launch, int buffer) const;
  void refuse_early_reads() const;
  // With values that are in scope here.
  LaunchOperand whole(int buffer) const;

  // In gradient_sums.cpp.
  ScalarType sum_type(int buffer) const;
  // The launch whose adjoint is the first to give the gradient anything, if that may set it.
  const Op* setter_of(int buffer) const;
  void declare_gradient(const Value* value);
  void declare_parameter(int index);
  void declare_sum(int index, int buffer, bool is_set);
  // The adjoint then sets a tensor of its own, which is added to the sum.
  bool goes_round(const Op& op, const Parameter& parameter, const LaunchOperand& argument) const;
  bool is_set_by(const Op& op, const Parameter& parameter, const LaunchOperand& argument) const;
  LaunchOperand whole_sum(int buffer) const;
  void clear_sum(int buffer);

  // In run_forwards.cpp.
  // Without `launches` it only computes the scalars again.
  void run(const Region& region, bool launches);
  void copy(const Op& op, bool launches);
  void act(const Op& op);
  std::vector<int> state_of(const Op& loop) const;
  PipelineUses::Use use_of(const Op& launch, int index) const;
  Values sizes_of(const Op& launch) const;
  Values extents_of_values(const Op& launch);
  void launch_forward(const Op& op);
  std::vector<int> save_state(const Op& loop);

  // In reverse_launch.cpp.
  Reversal plan(const Op& op, const std::vector<LaunchOperand>& arguments);
  void check_aliases(const Op& op, const std::vector<LaunchOperand>& arguments);
  void either(Value* condition, const std::function<void()>& then,
              const std::function<void()>& otherwise);
  // A gradient that this launch sets is zeroed only if its views leave something out. If two of
  // them overlap, it is zeroed and they are added to it.
  void reverse_launch(const Op& op);
  void launch_adjoint(const Op& op, bool are_views_apart);

  // In reverse_host.cpp.
  // Moves each gradient on, and leaves zero for the next iteration. The lists line up at
  // the end.
  void pass_back(std::span<Value* const> from, std::span<Value* const> to);
  void reverse_scalar(const Op& op);
  // The host cannot read a gradient, so a kernel runs the rule.
  void reverse_rule(const Op& op);
  void reverse(const Region& region);
  void reverse_if(const Op& op);
  void reverse_loop(const Op& op);
  void rewind(const Op& loop, int level, Value* total, Value* first, Value* count,
              const State& state);

  const Wanted& wanted_;
  const AdjointSettings& settings_;
  Flow flow_{primal};
  Flow::Nodes needed_ = needed_in(primal, flow_, wanted_);
  Restrider restrider_{primal, flow_};
  PipelineUses uses_{primal};
  Kernel adjoint_;
  PipelineBuilder host_{adjoint_};
  std::map<int, int> given_;          // The adjoint's gradient buffers, by parameter.
  std::optional<LaunchTapes> tapes_;  // Without them, loops are replayed.
  bool trains_ = false;
  std::map<int, int> stand_ins_;

  ValueMap now_;
  bool reversing_ = false;
  // By the primal's buffer: what stands for it in the latest run, and its gradient.
  std::map<int, LaunchOperand> tensors_;
  std::map<int, LaunchOperand> sums_;
  std::set<int> drawn_;  // The `out` tensors with tickets, which stand for themselves.
  std::unordered_map<const Value*, LaunchOperand> scalar_gradients_;
  std::unordered_map<const Op*, Reversal> reversals_;
  std::unordered_map<const Op*, std::vector<int>> entries_;  // Each loop's state before it.
  std::unordered_map<const Kernel*, std::shared_ptr<const Kernel>> forwards_;
  std::vector<std::function<void()>> afterwards_;
};

}  // namespace tile::gradient
