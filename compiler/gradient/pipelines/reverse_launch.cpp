// The adjoint of one launch in a pipeline, and its arguments.
#include <fmt/format.h>

#include <algorithm>

#include "compiler/gradient/pipelines/in_place.h"
#include "compiler/gradient/pipelines/pipeline_derivation.h"
#include "compiler/gradient/pipelines/view_tests.h"
#include "compiler/gradient/refusal.h"

namespace tile::gradient {

using enum ScalarOp;

PipelineDerivation::Reversal PipelineDerivation::plan(const Op& op,
                                                      const std::vector<LaunchOperand>& arguments) {
  Kernel callee = clone(callee_of(op));
  Reversal reversal;
  bool passes = false;
  for (size_t i = 0; i < arguments.size(); ++i) {
    Parameter& parameter = callee.parameters[i];
    const int buffer = arguments[i].buffer;
    const bool is_needed =
        needed_.contains(buffer < 0 ? Flow::Node(arguments[i].offset) : Flow::Node(buffer));
    const bool is_input = parameter.permission == Permission::Read;
    reversal.wanted.push_back(!is_needed                                           ? Gradient::None
                              : is_input && is_set_by(op, parameter, arguments[i]) ? Gradient::Set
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
    throw refusal(op.span, fmt::format("`{}` has none", callee.name),
                  "do its work in a kernel of your own");
  }
  return reversal;
}

void PipelineDerivation::check_aliases(const Op& op, const std::vector<LaunchOperand>& arguments) {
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

void PipelineDerivation::either(Value* condition, const std::function<void()>& then,
                                const std::function<void()>& otherwise) {
  if (const auto known = constant_int(condition)) return *known != 0 ? then() : otherwise();
  const auto side = [](const std::function<void()>& work) {
    return [&work](const Values&) {
      work();
      return Values();
    };
  };
  host_.branch(condition, side(then), side(otherwise));
}

void PipelineDerivation::reverse_launch(const Op& op) {
  const std::vector<LaunchOperand> arguments = arguments_of(primal, op);
  std::map<int, std::vector<LaunchOperand>> set;
  for (const LaunchOperand& view : arguments) {
    if (view.buffer >= 0 && setter_of(view.buffer) == &op) set[view.buffer].push_back(view);
  }
  const auto clear_all = [&] {
    for (const auto& [buffer, views] : set) clear_sum(buffer);
  };
  if (!reversals_.at(&op).adjoint) return clear_all();
  check_aliases(op, arguments);
  Value* apart = host_.boolean(true);
  std::map<int, Value*> filled;
  for (auto [buffer, views] : set) {
    if (views.size() == 1 && (uses_.is_whole(views[0]) || uses_.is_read_as_written(buffer)))
      continue;
    for (LaunchOperand& view : views) view = view_in(view, sums_.at(buffer).buffer, false);
    apart = host_(And, {apart, are_apart(host_, views, whole_sum(buffer))});
    filled[buffer] = fill(host_, views, whole_sum(buffer));
  }
  const auto directly = [&] {
    for (const auto& [buffer, is_filled] : filled)
      either(is_filled, [] {}, [&] { clear_sum(buffer); });
    launch_adjoint(op, true);
  };
  either(apart, directly, [&] {
    clear_all();
    launch_adjoint(op, false);
  });
}

void PipelineDerivation::launch_adjoint(const Op& op, bool are_views_apart) {
  const Reversal& reversal = reversals_.at(&op);
  const Kernel& callee = callee_of(op);
  const std::vector<LaunchOperand> arguments = arguments_of(primal, op);
  std::vector<LaunchOperand> views;
  for (int i = 0; i < std::ssize(arguments); ++i) {
    const int buffer = arguments[i].buffer;
    const bool is_unread =
        buffer >= 0 && !primal.buffers[buffer].is_scratch && !reads_parameter(*reversal.adjoint, i);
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
    if (!goes_round(op, parameter, arguments[i]) ||
        (are_views_apart && buffer >= 0 && setter_of(buffer) == &op)) {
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

}  // namespace tile::gradient
