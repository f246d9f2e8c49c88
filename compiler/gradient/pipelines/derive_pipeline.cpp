// A pipeline's adjoint makes its launches again, on scratch copies of what they write, and then
// launches their adjoints, last first.
//
// An argument that a later launch overwrites is saved. In a loop it goes on a tape, or else the
// loop is replayed from checkpoints, as in a kernel. The host cannot read a gradient, so a scalar's
// is a tensor of rank 0.
#include <fmt/format.h>

#include <algorithm>
#include <ranges>

#include "compiler/gradient/derive.h"
#include "compiler/gradient/forward.h"
#include "compiler/gradient/pipelines/cut_in_halves.h"
#include "compiler/gradient/pipelines/launch_tapes.h"
#include "compiler/gradient/pipelines/out_tensors.h"
#include "compiler/gradient/pipelines/pipeline_uses.h"
#include "compiler/gradient/refusal.h"
#include "compiler/gradient/replay/checkpoints.h"
#include "compiler/gradient/replay/restrider.h"
#include "compiler/gradient/rules/derivatives.h"
#include "compiler/transform/normalize.h"
#include "runtime/abi/saved_buffer.h"

namespace tile::gradient {
namespace {

using enum ScalarOp;

constexpr int kCheckpointLevels = 3;

// Or one of the small kernels that serve an adjoint.
bool is_adjoint(const Kernel& kernel) {
  return kernel.name.ends_with(adjoint_name("")) || kernel.name.ends_with(kBackwardSuffix);
}

struct PreparedPipeline {
  Kernel primal;
  IterationCounts iterations;
  std::map<int, const Op*> early_reads;  // By `out` parameter.

  explicit PreparedPipeline(const Kernel& pipeline) : primal(clone(pipeline)) {
    expose_reads_of_outputs(primal);
    normalize(primal);
    iterations = count_iterations(primal);
    for (int i = 0; i < std::ssize(primal.parameters); ++i) {
      if (primal.parameters[i].permission == Permission::Out)
        early_reads[i] = early_read(primal, buffer_of_parameter(primal, i));
    }
  }
};

class PipelineDerivation : PreparedPipeline {
 public:
  PipelineDerivation(const Kernel& pipeline, const Wanted& wanted, const AdjointSettings& settings)
      : PreparedPipeline(pipeline),
        wanted_(wanted),
        settings_(settings),
        adjoint_(empty_pipeline(pipeline)) {}

  Kernel derive() && {
    run_and_reverse();
    finish();
    return std::move(adjoint_);
  }

  std::optional<Halves> halve(Halves::Purpose purpose) && {
    if (!LaunchTapes::can_count_iterations(primal, uses_.nesting())) return std::nullopt;
    tapes_.emplace(uses_.nesting(), adjoint_);
    trains_ = purpose == Halves::Purpose::Training;
    const Op& last_forward = run_and_reverse();
    TwoRuns runs{clone(adjoint_), 1, {}, {}, stand_ins_};
    for (auto op = adjoint_.body.ops.begin(); &*op != &last_forward; ++op) ++runs.forward_ops;
    for (int buffer = 0; buffer < std::ssize(adjoint_.buffers); ++buffer) {
      if (tapes_->holds(buffer)) runs.tapes.insert(buffer);
    }
    for (const auto& [parameter, buffer] : given_) runs.gradients.insert(buffer);
    for (const auto& [buffer, sum] : sums_) runs.gradients.insert(sum.buffer);
    for (const auto& [value, sum] : scalar_gradients_) runs.gradients.insert(sum.buffer);
    finish();
    return cut_in_halves(primal, runs, purpose);
  }

 private:
  // Gives the last op of the forward run.
  const Op& run_and_reverse() {
    given_ = declare_adjoint(adjoint_, wanted_);
    for (int i = 0; i < std::ssize(wanted_); ++i) declare_parameter(i);
    walk(primal.body, [&](const Op& op) {
      // A loop's result holds the gradient between two iterations.
      for (size_t i = 1; is_loop(op) && i <= op.results.size(); ++i) {
        if (needed_.contains(*(op.regions[0].arguments.end() - i)))
          needed_.emplace(*(op.results.end() - i));
      }
      for (const Value* result : op.results) declare_gradient(result);
      for (const Region& region : op.regions)
        std::ranges::for_each(region.arguments, [&](Value* v) { declare_gradient(v); });
    });
    run(primal.body, true);
    const Op& last_forward = *host_.boolean(true)->definition;
    reversing_ = true;
    reverse(primal.body);
    for (const auto& afterwards : afterwards_) afterwards();
    return last_forward;
  }

  void finish() {
    keep_tickets(adjoint_, drawn_);
    host_.prune();
    refuse_new_draws();
    refuse_early_reads();
  }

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

  // The same view of another tensor.
  LaunchOperand view_in(const LaunchOperand& view, int buffer, bool keeps_type = true) {
    const auto translate = [&](const Value* value) {
      return restrider_.translate(host_, now_, value, {view.buffer, buffer});
    };
    LaunchOperand other{buffer, translate(view.offset), now(view.extents)};
    for (const Value* stride : view.strides)
      other.strides.push_back(keeps_type
                                  ? translate(stride)
                                  : restrider_.stride(host_, now_, stride, {view.buffer, buffer}));
    return other;
  }
  LaunchOperand current(const LaunchOperand& view) {
    return view.buffer < 0 ? LaunchOperand{-1, now_.at(view.offset)}
                           : view_in(view, tensors_.at(view.buffer).buffer);
  }

  ScalarType sum_type(int buffer) const {
    const ScalarType type = primal.buffers[buffer].element;
    return uses_.is_read_often(buffer) ? wide(type) : type;
  }
  // Whether the one adjoint that gives it anything may set it.
  bool is_set_at_once(int buffer) const {
    const int parameter = primal.buffers[buffer].parameter;
    return uses_.is_read_once_whole(buffer) &&
           (parameter < 0 || (wanted_[parameter] == Gradient::Set &&
                              primal.parameters[parameter].permission == Permission::Read));
  }

  void declare_gradient(const Value* value) {
    if (is_float(value->type.element) && needed_.contains(value))
      scalar_gradients_[value] = host_.scratch(wide(value->type.element), {}, true);
  }

  void declare_parameter(int index) {
    const Parameter& parameter = primal.parameters[index];
    const int buffer = buffer_of_parameter(primal, index);
    const bool is_set = given_.contains(index) && parameter.permission == Permission::Read &&
                        wanted_[index] == Gradient::Set;
    if (buffer < 0 || !has_sum(buffer)) {
      if (is_set) host_.clear(given(index));
    } else {
      declare_sum(index, buffer, is_set);
    }
    if (buffer < 0) return;
    const LaunchOperand original = tensors_[buffer] = host_.parameter(index);
    if (uses_.is_drawn_once(buffer)) drawn_.insert(buffer);
    if (!uses_.is_written(buffer) || drawn_.contains(buffer)) return;
    tensors_[buffer] = host_.scratch(parameter.type, original.extents);
    stand_ins_[buffer] = tensors_[buffer].buffer;
    // A launch may read a part of an `out` tensor that none has written.
    if (parameter.permission == Permission::Mut || uses_.is_read(buffer) || trains_)
      host_.copy(original, tensors_[buffer]);
  }

  // The seeds belong to the forward launch's tickets, and not to those of a second run.
  void refuse_new_draws() const {
    for (const auto& callee : adjoint_.launched) {
      const Op* atomic = is_adjoint(*callee) ? nullptr : unrepeatable_op(*callee);
      if (atomic == nullptr) continue;
      throw refusal(
          atomic->span,
          "it depends on what this launch writes, which an atomic makes differ from run to run",
          "write that to an `out` tensor of the pipeline that nothing else writes, so that the "
          "adjoint is given it");
    }
  }

  // What such a launch reads is of no account: the adjoint neither repeats nor reverses it.
  bool only_supplies(const Op& launch, int buffer) const {
    const auto repeats = [&](const auto& callee) { return callee->name == callee_of(launch).name; };
    return drawn_.contains(buffer) && uses_.writes(buffer)[0].launch == &launch &&
           !reversals_.at(&launch).adjoint && std::ranges::none_of(adjoint_.launched, repeats);
  }

  void refuse_early_reads() const {
    for (const auto& [parameter, launch] : early_reads) {
      if (launch == nullptr || !reads_parameter(adjoint_, parameter) ||
          only_supplies(*launch, buffer_of_parameter(primal, parameter)))
        continue;
      const std::string& name = primal.parameters[parameter].name;
      throw refusal(
          launch->span,
          fmt::format("this may read what `{}` held before the pipeline, which is overwritten",
                      name),
          fmt::format("declare `{}` `mut`, or work in a scratch tensor", name));
    }
  }

  void declare_sum(int index, int buffer, bool is_set) {
    const Permission permission = primal.parameters[index].permission;
    const bool is_input = permission == Permission::Read;
    bool is_changed = uses_.is_read(buffer);
    walk(primal.body, [&](const Op& op) {
      is_changed |= op.kind == OpKind::Launch &&
                    std::ranges::count(op.get<Callee>().buffers, buffer) > 0 &&
                    uses_.has_past(op, buffer);
    });
    if (given_.contains(index) && sum_type(buffer) == primal.buffers[buffer].element &&
        (permission != Permission::Out || !is_changed)) {
      sums_[buffer] = given(index);
      if (is_set && !is_set_at_once(buffer)) host_.clear(sums_[buffer]);
      return;
    }
    const bool has_seed = given_.contains(index) && !is_input;
    const LaunchOperand sum = sums_[buffer] =
        host_.scratch(sum_type(buffer), host_.parameter(index).extents, !has_seed);
    if (has_seed) host_.copy(given(index), sum);
    if (!given_.contains(index) || permission == Permission::Out) return;
    afterwards_.emplace_back([=, this] {
      is_input && !is_set ? host_.add_to(sum, given(index)) : host_.copy(sum, given(index));
    });
  }

  // Without `launches` it only computes the scalars again.
  void run(const Region& region, bool launches) {
    for (const Op& op : region.ops) {
      host_.set_span(op.span);
      if (op.kind == OpKind::Detach) {
        bind(op.results, now(op.operands));
      } else if (!op.regions.empty() || !has_effects(op)) {
        if (launches && is_loop(op)) entries_[&op] = save_state(op);
        copy(op, launches);
      } else if (launches || (op.kind == OpKind::Allocate && is_on_tape(op))) {
        act(op);
      }
    }
  }

  void copy(const Op& op, bool launches) {
    std::vector<Region> regions(op.regions.size());
    for (size_t i = 0; i < regions.size(); ++i) {
      host_.fill(regions[i], types_of(op.regions[i].arguments), [&](const Values& arguments) {
        bind(op.regions[i].arguments, arguments);
        run(op.regions[i], launches);
        return now(op.regions[i].yields);
      });
    }
    Op& again = host_.add(op.kind, now(op.operands), types_of(op.results), op.attribute);
    again.regions = std::move(regions);
    bind(op.results, again.results);
    int* buffer = op.kind == OpKind::Stride    ? std::get<Axes>(again.attribute).data()
                  : op.kind == OpKind::Address ? &std::get<int>(again.attribute)
                                               : nullptr;
    if (buffer != nullptr) *buffer = tensors_.at(*buffer).buffer;
  }

  void act(const Op& op) {
    if (op.kind == OpKind::Allocate) {
      tensors_[buffer_of(op)] =
          host_.scratch(primal.buffers[buffer_of(op)].element, now(op.operands));
    } else if (op.kind == OpKind::Clear) {
      host_.add(op.kind, {}, {}, tensors_.at(buffer_of(op)).buffer);
    } else if (op.kind == OpKind::Launch) {
      launch_forward(op);
    } else if (op.kind == OpKind::Require && !reversing_) {
      copy(op, false);
      for (const auto& [buffer, sum] : sums_)
        restrider_.require(host_, now_, op, {buffer, sum.buffer});
    }
  }

  bool is_on_tape(const Op& op) const { return tapes_ && uses_.nesting().enclosing_loop(op); }
  std::vector<int> state_of(const Op& loop) const {
    return tapes_ ? std::vector<int>() : uses_.state_of(loop);
  }

  PipelineUses::Use use_of(const Op& launch, int index) const {
    const Parameter& parameter = callee_of(launch).parameters[index];
    return {&launch, index, arguments_of(primal, launch)[index], parameter.permission,
            parameter.type};
  }

  Values sizes_of(const Op& launch) const {
    return now(std::span(launch.operands).last(callee_of(launch).sizes.size()));
  }

  Values extents_of_values(const Op& launch) {
    const Kernel& forward = *reversals_.at(&launch).forward;
    std::vector<LaunchOperand> views;
    for (const LaunchOperand& argument : arguments_of(primal, launch))
      views.push_back(current(argument));
    return host_.extents_asked_by(forward, static_cast<int>(views.size()), views, sizes_of(launch));
  }

  void launch_forward(const Op& op) {
    const Kernel& callee = callee_of(op);
    const std::vector<LaunchOperand> arguments = arguments_of(primal, op);
    if (!reversals_.contains(&op)) reversals_[&op] = plan(op, arguments);
    Reversal& reversal = reversals_.at(&op);
    std::vector<LaunchOperand> views;
    for (const LaunchOperand& argument : arguments) views.push_back(current(argument));
    const auto save = [&](bool outputs) {
      for (int i = 0; reversal.adjoint && i < std::ssize(views); ++i) {
        const Parameter& parameter = callee.parameters[i];
        if (!reads_parameter(*reversal.adjoint, i) ||
            outputs != (parameter.permission == Permission::Out))
          continue;
        if (tapes_ ? !uses_.is_overwritten(use_of(op, i))
                   : !uses_.is_written_from(op, arguments[i].buffer, !outputs))
          continue;
        const LaunchOperand copy = is_on_tape(op) ? tapes_->slot(host_, now_, use_of(op, i))
                                                  : host_.scratch(parameter.type, views[i].extents);
        host_.copy(views[i], copy, parameter.type);
        reversal.saved[i] = copy.buffer;
      }
    };
    save(false);
    std::shared_ptr<const Kernel>& forward = forwards_[&callee];
    if (!forward) {
      Kernel own = trains_ ? clone(callee) : silent_forward(callee);
      strip_all_rules(own);
      forward = std::make_shared<const Kernel>(std::move(own));
    }
    std::vector<LaunchOperand> all = views;
    if (reversal.forward) {
      all.push_back(host_.scratch(ScalarType::U8, extents_of_values(op)));
      reversal.values = all.back().buffer;
    }
    host_.launch(reversal.forward ? reversal.forward : forward, all, sizes_of(op));
    save(true);
  }

  Reversal plan(const Op& op, const std::vector<LaunchOperand>& arguments) {
    Kernel callee = clone(callee_of(op));
    Reversal reversal;
    bool passes = false;
    for (size_t i = 0; i < arguments.size(); ++i) {
      Parameter& parameter = callee.parameters[i];
      const int buffer = arguments[i].buffer;
      const bool is_needed =
          needed_.contains(buffer < 0 ? Flow::Node(arguments[i].offset) : Flow::Node(buffer));
      const bool is_input = parameter.permission == Permission::Read;
      reversal.wanted.push_back(!is_needed ? Gradient::None
                                : is_input && is_set_by(op, parameter, arguments[i])
                                    ? Gradient::Set
                                    : Gradient::Add);
      if (!is_needed || buffer < 0) continue;
      if (parameter.type != primal.buffers[buffer].element &&
          (is_input ? is_float(parameter.type) : has_sum(buffer)))
        throw through_bits(op.span);
      if (!has_sum(buffer) && is_float(parameter.type)) reversal.wanted.back() = Gradient::None;
      passes |= !is_input && has_sum(buffer);
      if (parameter.permission == Permission::Out && uses_.has_past(op, buffer) &&
          !uses_.is_first_write(use_of(op, static_cast<int>(i))))
        parameter.permission = Permission::Mut;
    }
    try {
      if (passes && trains_ && !is_on_tape(op)) {
        TrainingPair pair =
            derive_pair(callee, reversal.wanted, settings_, IfNothingIsSaved::LaunchNothing);
        if (!pair.saved.empty()) {
          reversal.forward = std::make_shared<const Kernel>(std::move(pair.forward));
          reversal.adjoint = std::make_shared<const Kernel>(std::move(pair.backward.kernel));
        }
      }
      if (passes && !reversal.adjoint)
        reversal.adjoint =
            std::make_shared<const Kernel>(gradient::derive(callee, reversal.wanted, settings_));
    } catch (CompileError& failure) {
      // Library code has no place of its own, and its user cannot follow the advice.
      if (failure.diagnostic.span != op.span) throw failure.note(op.span, "it is launched here");
      throw refusal(
          op.span, fmt::format("`{}` has none", callee.name),
          "let it work out positions, as integers, and gather the floats by those in a kernel");
    }
    return reversal;
  }

  // The adjoint then sets a tensor of its own, which is added to the sum.
  bool goes_round(const Op& op, const Parameter& parameter, const LaunchOperand& argument) const {
    const int buffer = argument.buffer;
    if (buffer < 0)
      return parameter.type != wide(parameter.type) ||
             std::ranges::count(op.operands, argument.offset) > 1;
    return sum_type(buffer) != parameter.type ||
           (parameter.permission == Permission::Read &&
            std::ranges::count(op.get<Callee>().buffers, buffer) > 1);
  }
  bool is_set_by(const Op& op, const Parameter& parameter, const LaunchOperand& argument) const {
    return goes_round(op, parameter, argument) ||
           (argument.buffer >= 0 && is_set_at_once(argument.buffer));
  }

  void check_aliases(const Op& op, const std::vector<LaunchOperand>& arguments) {
    const Kernel& callee = callee_of(op);
    for (int i = 0; i < std::ssize(arguments); ++i) {
      for (int j = 0; j < std::ssize(arguments); ++j) {
        if (i == j || arguments[i].buffer != arguments[j].buffer ||
            callee.parameters[j].permission == Permission::Read || works_in_place(callee, i, j))
          continue;
        const std::string problem =
            fmt::format("`{}` may read or write `{}` after it writes `{}`, and they are one tensor",
                        callee.name, callee.parameters[i].name, callee.parameters[j].name);
        if (arguments[i].offset == arguments[j].offset)
          throw refusal(op.span, problem, "give it a scratch tensor to write");
        Value* apart = host_(Ne, {now_.at(arguments[i].offset), now_.at(arguments[j].offset)});
        for (const int index : {i, j}) {
          for (Value* extent : now(arguments[index].extents))
            apart = host_(Or, {apart, host_(Eq, {extent, host_.number_like(extent, 0)})});
        }
        host_.add(OpKind::Require, {apart}, {}, "there is no gradient: " + problem);
      }
    }
  }

  void reverse_launch(const Op& op) {
    const Reversal& reversal = reversals_.at(&op);
    const Kernel& callee = callee_of(op);
    const std::vector<LaunchOperand> arguments = arguments_of(primal, op);
    if (!reversal.adjoint) return clear_unset(arguments);
    check_aliases(op, arguments);
    std::vector<LaunchOperand> views;
    for (int i = 0; i < std::ssize(arguments); ++i) {
      const int buffer = arguments[i].buffer;
      const bool is_unread = buffer >= 0 && !primal.buffers[buffer].is_scratch &&
                             !reads_parameter(*reversal.adjoint, i);
      if (!reversal.saved.contains(i)) {
        views.push_back(is_unread ? view_in(arguments[i], buffer) : current(arguments[i]));
      } else {
        views.push_back(is_on_tape(op)
                            ? tapes_->slot(host_, now_, use_of(op, i))
                            : host_.whole(reversal.saved.at(i), now(arguments[i].extents)));
      }
    }
    std::vector<std::pair<LaunchOperand, LaunchOperand>> replaced;
    std::vector<std::pair<LaunchOperand, LaunchOperand>> added;
    for (int i = 0; i < std::ssize(arguments); ++i) {
      if (!has_gradient(callee, reversal.wanted, i)) continue;
      const Parameter& parameter = callee.parameters[i];
      const int buffer = arguments[i].buffer;
      const LaunchOperand sum = buffer < 0 ? scalar_gradients_.at(arguments[i].offset)
                                           : view_in(arguments[i], sums_.at(buffer).buffer, false);
      if (!goes_round(op, parameter, arguments[i])) {
        views.push_back(sum);
        continue;
      }
      const Permission taken = reversal.adjoint->parameters[views.size()].permission;
      const LaunchOperand own = views.emplace_back(host_.scratch(parameter.type, sum.extents));
      if (taken != Permission::Out) host_.copy(sum, own);
      if (taken != Permission::Read)
        (taken == Permission::Out ? added : replaced).emplace_back(own, sum);
    }
    if (reversal.forward) views.push_back(host_.whole(reversal.values, extents_of_values(op)));
    host_.launch(reversal.adjoint, views, sizes_of(op));
    for (const auto& [own, sum] : replaced) host_.copy(own, sum);
    for (const auto& [own, sum] : added) host_.add_to(own, sum);
  }

  void clear_unset(const std::vector<LaunchOperand>& arguments) {
    for (const LaunchOperand& view : arguments) {
      if (view.buffer >= 0 && has_sum(view.buffer) && is_set_at_once(view.buffer))
        host_.clear(sums_.at(view.buffer));
    }
  }

  // Moves each gradient on, and leaves zero for the next iteration. The lists line up at
  // the end.
  void pass_back(std::span<Value* const> from, std::span<Value* const> to) {
    const size_t count = std::min(from.size(), to.size());
    for (size_t i = 1; i <= count; ++i) {
      const Value* source = from[from.size() - i];
      if (!needs(source)) continue;
      if (needs(to[to.size() - i]))
        host_.add_to(scalar_gradients_.at(source), scalar_gradients_.at(to[to.size() - i]));
      host_.add(OpKind::Clear, {}, {}, scalar_gradients_.at(source).buffer);
    }
  }

  void reverse_scalar(const Op& op) {
    const LaunchOperand gradient = scalar_gradients_.at(op.results.front());
    if (op.kind == OpKind::Argument) return host_.add_to(gradient, given(parameter_of(op)));
    const ScalarOp kind = op.get<ScalarOp>();
    Values operands = now(op.operands);
    if (takes_bits(op)) throw through_bits(op.span);
    for (Value*& operand : operands) {
      if (is_float(operand->type.element)) operand = host_.widen(operand);
    }
    Value* one = host_.number_like(operands.back(), 1);
    for (size_t i = 0; i < operands.size(); ++i) {
      if (needs(op.operands[i]))
        host_.add_scaled(gradient, scalar_gradients_.at(op.operands[i]),
                         pull_back(host_, kind, operands, i, one, false));
    }
    host_.add(OpKind::Clear, {}, {}, gradient.buffer);
  }

  void reverse(const Region& region) {
    for (const Op& op : region.ops) {
      if (op.kind != OpKind::Allocate || !has_sum(buffer_of(op))) continue;
      sums_[buffer_of(op)] =
          host_.scratch(sum_type(buffer_of(op)), now(op.operands), !is_set_at_once(buffer_of(op)));
    }
    for (const Op& op : std::views::reverse(region.ops)) {
      host_.set_span(op.span);
      if (op.kind == OpKind::Launch) {
        reverse_launch(op);
      } else if (op.kind == OpKind::If) {
        reverse_if(op);
      } else if (is_loop(op)) {
        reverse_loop(op);
      } else if (std::ranges::none_of(op.results,
                                      [&](const Value* result) { return needs(result); })) {
        continue;
      } else if (op.kind == OpKind::Detach) {
        throw refusal(op.span, "a pipeline cannot run a function's `grad` clause",
                      "call the function in a kernel");
      } else {
        reverse_scalar(op);
      }
    }
  }

  void reverse_if(const Op& op) {
    const auto side = [&](const Region& region) {
      return [&](const Values&) {
        run(region, false);
        pass_back(op.results, region.yields);
        reverse(region);
        return Values();
      };
    };
    host_.branch(now_.at(IfOp(op).condition()), side(IfOp(op).then()), side(IfOp(op).otherwise()));
  }

  std::vector<int> save_state(const Op& loop) {
    std::vector<int> copies;
    for (const int buffer : state_of(loop)) {
      const LaunchOperand copy =
          host_.scratch(primal.buffers[buffer].element, whole(buffer).extents);
      host_.copy(whole(buffer), copy);
      copies.push_back(copy.buffer);
    }
    return copies;
  }

  // With values that are in scope here.
  LaunchOperand whole(int buffer) const {
    return host_.whole(tensors_.at(buffer).buffer, now(extents_of(primal, buffer)));
  }

  void reverse_loop(const Op& op) {
    const size_t count = op.results.size();
    const State entry{now(LoopOp(op).initial()), entries_.at(&op)};
    Value* total = now_.at(iterations.at(&op));
    const bool has_state = !entry.copies.empty() || count > 0;
    rewind(op, has_state ? kCheckpointLevels - 1 : 0, total, host_.number_like(total, 0), total,
           entry);
    pass_back(op.results, op.operands);
  }

  void rewind(const Op& loop, int level, Value* total, Value* first, Value* count,
              const State& state) {
    const Region& body = loop.regions[0];
    const std::vector<int> buffers = state_of(loop);
    const auto enter = [&](Value* iteration, std::span<Value* const> carried, bool launches) {
      if (loop.kind == OpKind::For) now_[ForOp(loop).index()] = iteration;
      bind(std::span(body.arguments).last(carried.size()), carried);
      run(body, launches);
      return now(std::span(body.yields).last(carried.size()));
    };
    const Segments segments(host_, total, count, level, kCheckpointLevels);
    host_.repeat(segments.count, {}, [&](const Values& number) {
      Value* skipped = segments.before(host_, number[0]);
      for (size_t i = 0; i < buffers.size(); ++i) {
        const LaunchOperand tensor = whole(buffers[i]);
        host_.copy(host_.whole(state.copies[i], tensor.extents), tensor);
      }
      const Op& replay = host_.repeat(skipped, state.carried, [&](const Values& arguments) {
        return enter(host_(Add, {first, arguments[0]}), std::span(arguments).subspan(1),
                     !buffers.empty());
      });
      Value* start = host_(Add, {first, skipped});
      if (level > 0) {
        Value* rest = host_(Min, {segments.length, host_(Sub, {count, skipped})});
        rewind(loop, level - 1, total, start, rest, {replay.results, save_state(loop)});
        return Values();
      }
      enter(start, replay.results, !tapes_);
      pass_back(loop.results, body.yields);
      reverse(body);
      pass_back(std::span(body.arguments).last(loop.results.size()), loop.results);
      return Values();
    });
  }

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

}  // namespace

Kernel derive_pipeline(const Kernel& primal, const Wanted& wanted,
                       const AdjointSettings& settings) {
  return PipelineDerivation(primal, wanted, settings).derive();
}

std::optional<Halves> halve_pipeline(const Kernel& primal, const Wanted& wanted,
                                     const AdjointSettings& settings, Halves::Purpose purpose) {
  // Tickets are taken from the `out` tensors, after the forward launch.
  if (unrepeatable_op(primal) != nullptr ||
      (purpose == Halves::Purpose::Alone && !contains(primal.body, OpKind::For)))
    return std::nullopt;
  return PipelineDerivation(primal, wanted, settings).halve(purpose);
}

}  // namespace tile::gradient
