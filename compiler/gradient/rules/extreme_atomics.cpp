#include "compiler/gradient/rules/extreme_atomics.h"

#include <algorithm>

#include "compiler/analysis/aliasing.h"
#include "compiler/analysis/footprints.h"
#include "compiler/analysis/host_values.h"
#include "compiler/analysis/uniformity.h"
#include "compiler/gradient/derive.h"
#include "compiler/gradient/forward.h"
#include "compiler/gradient/pipelines/in_place.h"
#include "compiler/gradient/pipelines/pipeline_uses.h"
#include "compiler/gradient/point_kernel.h"
#include "compiler/gradient/refusal.h"
#include "compiler/gradient/replay/carried_strides.h"
#include "compiler/gradient/replay/restrider.h"
#include "compiler/transform/dead_code.h"
#include "compiler/transform/normalize.h"
#include "compiler/transform/tape.h"

namespace tile::gradient {
namespace {

using enum ScalarOp;

bool is_extreme(const Op& op) {
  return (is_atomic(op, AtomicOp::Min) || is_atomic(op, AtomicOp::Max)) && is_relaxed_atomic(op) &&
         is_float(op.result()->type.element);
}

// A NaN beats every number, as in `max`.
Value* is_peak(const Builder& out, Value* value, Value* peak) {
  Value* are_nan = out(And, {out(Ne, {value, value}), out(Ne, {peak, peak})});
  return out(Or, {out(Eq, {value, peak}), are_nan});
}

// Whether every kernel that computes a value gets the same bits. A product may or may not be fused
// with the sum that uses it. The order of a reduction follows its layout, and so does the way in
// which a GPU divides a tile. The scalars of merged blocks become tiles too.
class Exactness {
 public:
  explicit Exactness(const Kernel& kernel)
      : aliasing_(kernel, {.disjoint = true}), has_tiles_(kernel.has_blocks) {
    walk(kernel.body, [&](const Op& op) {
      for (size_t i = 0; op.kind == OpKind::Map && i < op.operands.size(); ++i)
        sources_[op.regions[0].arguments[i]] = {op.operands[i]};
      if (op.kind != OpKind::Map && op.kind != OpKind::If) return;
      for (const Region& region : op.regions) {
        for (size_t i = 0; i < op.results.size(); ++i)
          sources_[op.results[i]].push_back(region.yields[i]);
      }
    });
  }

  bool holds(const Value* value, bool is_summed = false) {
    if (!is_float(value->type.element)) return true;
    const auto [known, is_new] = known_.try_emplace({value, is_summed});
    if (!is_new) return known->second;
    if (sources_.contains(value)) return known->second = all_hold(sources_.at(value), is_summed);
    return known->second = value->definition != nullptr && holds(*value->definition, is_summed);
  }

 private:
  bool all_hold(const Values& values, bool is_summed) {
    return std::ranges::all_of(values, [&](const Value* value) { return holds(value, is_summed); });
  }

  bool holds(const Op& op, bool is_summed) {
    constexpr std::array kRounded{Add, Sub, Mul, Div, Neg, Abs, Min, Max, Select, Convert, Sqrt};
    constexpr std::array kMoves{
        OpKind::Constant, OpKind::Argument, OpKind::Splat,    OpKind::Reshape, OpKind::Broadcast,
        OpKind::Permute,  OpKind::Exchange, OpKind::Slice,    OpKind::Flip,    OpKind::Extract,
        OpKind::Gather,   OpKind::Local,    OpKind::Assemble, OpKind::Shuffle};
    if (op.kind == OpKind::Load)
      return !aliasing_.may_change(buffer_of(op)) && holds(AccessOp(op).fill());
    if (op.kind == OpKind::Compute ? std::ranges::count(kRounded, op.get<ScalarOp>()) == 0
                                   : std::ranges::count(kMoves, op.kind) == 0)
      return false;
    if (is_summed && (computes(op, Mul) || computes(op, Div))) return false;
    if (computes(op, Div) && has_tiles_ && op.result()->type.element != ScalarType::F64)
      return false;
    return all_hold(op.operands, is_summed || computes(op, Add) || computes(op, Sub));
  }

  Aliasing aliasing_;
  bool has_tiles_;
  std::unordered_map<const Value*, Values> sources_;  // Of what enters or leaves a map or a branch.
  std::map<std::pair<const Value*, bool>, bool> known_;
};

class Sharer {
 public:
  explicit Sharer(const Kernel& primal)
      : primal_(primal), kernel_(clone(primal)), pipeline_(empty_pipeline(primal)) {
    normalize(kernel_);
    carry_factors_of_strides(kernel_);
    analyze_uniformity(kernel_);
  }

  Kernel share(const std::set<int>& buffers) && {
    require_separate_tensors(host_, primal_);
    for (int i = 0; i < own_parameters(); ++i) arguments_.push_back(host_.parameter(i));
    for (const int buffer : buffers) declare_tally(buffer);
    rewrite_atomics();
    launch_with_sizes(host_, only_saving(silent_forward(pass(true)), own_parameters()), arguments_);
    launch_with_sizes(host_, pass(false), arguments_);
    for (const auto& [buffer, tally] : tallies_) finish(buffer, tally);
    analyze_uniformity(pipeline_);
    return std::move(pipeline_);
  }

 private:
  // Buffers, of the tensor's shape.
  struct Tally {
    int peak;
    int sum;
    int count;
  };

  int own_parameters() const { return static_cast<int>(primal_.parameters.size()); }
  LaunchOperand argument_for(int buffer) const {
    return arguments_[kernel_.buffers[buffer].parameter];
  }

  void declare_tally(int buffer) {
    const Buffer tensor = kernel_.buffers[buffer];
    const auto declare = [&](const std::string& role, ScalarType type, bool zeroed) {
      arguments_.push_back(host_.scratch(type, argument_for(buffer).extents, zeroed));
      return declare_like(kernel_, tensor.parameter, tensor.name + role, type, Permission::Mut);
    };
    const Tally& tally = tallies_[buffer] = {declare(".peak", tensor.element, false),
                                             declare(".sum", wide(tensor.element), true),
                                             declare(".count", kernel_.index_type, true)};
    host_.copy(argument_for(buffer), argument_for(tally.peak));
    found_first_.insert(tally.peak);
  }

  void rewrite_atomics() {
    Tapes tapes(kernel_);
    Exactness exactness(kernel_);
    const Restrider restrider(kernel_, Flow(kernel_));
    ValueMap same;
    for (Value& value : *kernel_.values) same[&value] = &value;
    std::set<const Op*> atomics;
    for (const auto& [buffer, tally] : tallies_) {
      for (const Op* op : accesses_to(kernel_, buffer)) atomics.insert(op);
    }
    rewrite(kernel_.body, [&](Region& region, Position op) {
      Builder out(kernel_, region, op);
      if (op->kind == OpKind::Require && same.contains(op->operands[0])) {
        for (const auto& [buffer, tally] : tallies_)
          restrider.require(out, same, *op, {buffer, tally.peak});
      }
      if (!atomics.contains(&*op)) return;
      const Tally& tally = tallies_.at(buffer_of(*op));
      const auto touch = [&](OpKind kind, int buffer, Value* data,
                             AtomicOp atomic = AtomicOp::Add) {
        Values address = address_of(*op);
        for (size_t i = 2; i < address.size(); i += 3)
          address[i] = restrider.stride(out, same, address[i], {buffer_of(*op), buffer});
        Op& access =
            out.add(kind, joined(address, {data}), {{data->type.element, op->result()->type.shape}},
                    Access{buffer, op->get<Access>().axes, atomic});
        access.per_thread = op->per_thread;
        return access.result();
      };
      Value* offered = AccessOp(*op).written();
      touch(OpKind::Atomic, tally.peak, offered, op->get<Access>().atomic);
      Value* same_bits = exactness.holds(offered) ? offered : through_tape(out, tapes, *op);
      Value* wins = is_peak(out, same_bits,
                            touch(OpKind::Load, tally.peak, out.zero({offered->type.element})));
      touch(OpKind::Atomic, tally.sum, out.where(wins, out.widen(offered)));
      touch(OpKind::Atomic, tally.count, out.convert(wins, kernel_.index_type));
    });
    remove_ops(kernel_.body, [&](const Op& op) { return atomics.contains(&op); });
  }

  // The slot is the atomic's own, since it may run more often than its value is made.
  Value* through_tape(const Builder& out, Tapes& tapes, const Op& atomic) {
    if (!tapes.can_hold(atomic.result())) {
      throw refusal(atomic.span,
                    "the values that this atomic compares must be kept, but nothing bounds how "
                    "many there are",
                    "have one kernel of a pipeline store them, and this one load them");
    }
    const Tape tape = tapes.declare(out, atomic.result());
    tape.write(out, AccessOp(atomic).written());
    const int buffer = tape.slot.access.buffer;
    found_first_.insert(buffer);
    Values extents;
    ValueMap copies;
    for (const Value* extent : extents_of(kernel_, buffer))
      extents.push_back(copy_for_host(host_, extent, copies));
    arguments_.push_back(host_.scratch(tape.type.element, extents));
    return tape.read(out);
  }

  // Each keeps its own writes to the new tensors.
  Kernel pass(bool is_first) const {
    Kernel kernel = clone(kernel_);
    for (int buffer = 0; buffer < std::ssize(kernel.buffers); ++buffer) {
      const int parameter = kernel.buffers[buffer].parameter;
      const bool is_others =
          parameter >= own_parameters() && found_first_.contains(buffer) != is_first;
      if (!is_others && !tallies_.contains(buffer)) continue;
      kernel.parameters[parameter].permission = Permission::Read;
      remove_ops(kernel.body,
                 [&](const Op& op) { return writes_memory(op) && buffer_of(op) == buffer; });
    }
    remove_dead_code(kernel, true);
    analyze_uniformity(kernel);
    return kernel;
  }

  void finish(int buffer, const Tally& tally) {
    const ScalarType type = kernel_.buffers[buffer].element;
    const LaunchOperand tensor = argument_for(buffer);
    const auto mean = [&](Builder& out, const Values& elements) {
      const auto [first, peak, sum, count] =
          std::tuple(elements[0], elements[1], elements[2], elements[3]);
      // The two passes may round a computed position apart, and then nothing is counted.
      Value* stays =
          out(Or, {is_peak(out, first, peak), out(Eq, {count, out.number_like(count, 0)})});
      Value* all = out(Add, {count, out.convert(stays, count->type.element)});
      Value* share = out(
          Div, {out(Add, {sum, out.where(stays, out.widen(first))}), out.convert(all, wide(type))});
      return out.value(OpKind::Detach, {peak, out.convert(share, type)}, {type});
    };
    const std::vector<Parameter> parameters{{"to", type, true, Permission::Out},
                                            {"first", type, true},
                                            {"peak", type, true},
                                            {"sum", wide(type), true},
                                            {"count", kernel_.index_type, true}};
    host_.launch(point_kernel(host_, "share.extremes", tensor.extents.size(), parameters, mean),
                 {tensor, tensor, argument_for(tally.peak), argument_for(tally.sum),
                  argument_for(tally.count)});
  }

  const Kernel& primal_;
  Kernel kernel_;  // It does the work of both passes.
  Kernel pipeline_;
  PipelineBuilder host_{pipeline_};
  std::vector<LaunchOperand> arguments_;
  std::map<int, Tally> tallies_;  // By the tensor's buffer.
  std::set<int> found_first_;     // The new buffers that the first pass writes.
};

}  // namespace

bool has_extreme_atomics(const Kernel& kernel) {
  bool found = false;
  walk(kernel.body, [&](const Op& op) { found |= is_extreme(op); });
  return found && !kernel.adjoint;
}

std::optional<Kernel> share_extremes(const Kernel& primal, const Flow::Nodes& needed) {
  if (unrepeatable_op(primal) != nullptr) return std::nullopt;
  std::set<int> buffers;
  for (int buffer = 0; buffer < std::ssize(primal.buffers); ++buffer) {
    const Buffer& tensor = primal.buffers[buffer];
    if (tensor.is_shared() || !needed.contains(buffer)) continue;
    const Accesses accesses = accesses_to(primal, buffer);
    const auto fits = [&](const Op* op) {
      return is_extreme(*op) && op->result()->type.element == tensor.element;
    };
    if (!accesses.empty() && std::ranges::all_of(accesses, fits)) buffers.insert(buffer);
  }
  if (buffers.empty()) return std::nullopt;
  return Sharer(primal).share(buffers);
}

}  // namespace tile::gradient
