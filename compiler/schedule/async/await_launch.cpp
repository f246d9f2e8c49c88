// A launch of a pipeline may start while the one before it ends, but must wait before it reads what
// that writes. Weights are written by none. So each block first asks for its own to be brought to
// L2, and memory stays busy across the gap:
//
//                                      for k in 0..2: load(w[row, k]) <to_cache>
//                                      await_launch
//   for k: load(w[row, k]) * x[k]      for k: load(w[row, k]) * x[k]
//
// Every thread waits, so this kernel's end implies that of all before it.
#include <algorithm>

#include "compiler/analysis/resources.h"
#include "compiler/ir/op_table.h"
#include "compiler/schedule/passes.h"
#include "compiler/transform/run_ahead.h"

namespace tile {
namespace {

using namespace ir;
using enum ScalarOp;

int knob(const char* name) { return std::getenv(name) ? std::atoi(std::getenv(name)) : 0; }

// The address follows from the block's index by arithmetic, with a counted loop at most.
bool is_blocks_own_and_known(const Kernel& kernel, const Op& load, const Op* loop) {
  BackwardSlice slice(kernel.body);
  slice.add(load);
  const auto is_known = [&](const Op* op) {
    return op == &load || op == loop || has_trait(*op, kLaunchInput | kIndex) ||
           op->kind == OpKind::Compute || op->kind == OpKind::Iota || op->kind == OpKind::Splat ||
           op->kind == OpKind::FromHost;
  };
  return !grid_axes_in(slice).empty() && std::ranges::all_of(slice.ops(), is_known);
}

class Warmer {
 public:
  Warmer(ScheduledKernel& kernel, const PassContext& context)
      : kernel_(kernel),
        context_(context),
        room_(std::getenv("X_WARM") ? knob("X_WARM") : context.heuristics().most_bytes_to_warm),
        out_(kernel, early_) {}

  // Gives whether it has added the wait.
  bool run() {
    for (const Op& op : kernel_.body.ops) {
      consider(op, nullptr);
      if (!is_counted_loop(op)) continue;
      for (const Op& inner : ForOp(op).body().ops) consider(inner, &op);
    }
    if (early_.ops.empty()) return false;
    const auto grid = std::ranges::find(kernel_.body.ops, OpKind::Grid, &Op::kind);
    Builder out = Builder::after(kernel_, kernel_.body, grid);
    out.when(is_in_first_wave(out, grid->operands), [&](const Values&) {
      out.splice(early_.ops);
      return Values();
    });
    out.add(OpKind::AwaitLaunch, {}, {});
    return true;
  }

 private:
  void consider(const Op& load, const Op* loop) {
    if (load.kind != OpKind::Load || !load.result()->type.is_tile()) return;
    const int64_t bytes = bytes_of(load.result()->type);
    if (bytes > room_ || bytes < context_.heuristics().least_bytes_to_stage ||
        plan_of<AccessPlan>(load).unit_axis < 0 || !plan_of<AccessPlan>(load).invariant ||
        !is_blocks_own_and_known(kernel_, load, loop))
      return;
    const int64_t iterations = loop != nullptr ? room_ / bytes : 1;
    room_ -= iterations * bytes;
    copy(load, iterations);
    kernel_.remarks.push_back({load.span, FastPath::WarmCache, {}, buffer_of(load)});
  }

  void copy(const Op& load, int64_t iterations) {
    BackwardSlice slice(kernel_.body);
    slice.add(load);
    Region part;
    ValueMap map;
    copy_slice(kernel_.body, slice, Builder(kernel_, part), map);
    edit_plan<AccessPlan>(*map.at(load.result())->definition).to_cache = true;
    if (const auto last = std::prev(part.ops.end()); last->kind == OpKind::For) {
      const ForOp loop(*last);
      const Builder out(kernel_, part, last);
      Value* length =
          out.integer(loop.index()->type.element, iterations * *constant_int(loop.step()));
      loop.stop() = out(Min, {loop.stop(), out(Add, {loop.start(), length})});
      edit_plan<LoopPlan>(*last) = {};
    }
    out_.splice(part.ops);
  }

  // Later blocks start when there is nothing left to wait for.
  Value* is_in_first_wave(const Builder& out, const Values& extents) const {
    const ScalarType type = kernel_.index_type;
    Value* number = out.tid(0);
    for (int axis = 1; axis < std::ssize(extents); ++axis)
      number = out(Add, {out(Mul, {number, extents[axis]}), out.tid(axis)});
    Value* processors = out.convert(out.value(OpKind::Processors, {}, {ScalarType::I32}), type);
    return out(
        Lt, {number, out(Mul, {processors,
                               out.integer(type, std::getenv("X_WAVE")
                                                     ? knob("X_WAVE")
                                                     : context_.heuristics().blocks_that_warm)})});
  }

  ScheduledKernel& kernel_;
  const PassContext& context_;
  int64_t room_;  // In bytes.
  Region early_;
  Builder out_;
};

}  // namespace

void await_launch(ScheduledKernel& kernel, const PassContext& context) {
  if (!context.earlier.any || !context.target.arch->has(kEarlyLaunch)) return;
  // ptxas would move an invariant load to before the wait.
  walk(kernel.body, [&](Op& op) {
    if (op.kind == OpKind::Load &&
        context.earlier.written.contains(kernel.buffers[buffer_of(op)].parameter))
      edit_plan<AccessPlan>(op).invariant = false;
  });
  const bool can_warm =
      !context.target.check && kernel.has_blocks && kernel.stages.empty() && kernel.cluster == 1;
  if (!can_warm || !Warmer(kernel, context).run())
    Builder(kernel, kernel.body, kernel.body.ops.begin()).add(OpKind::AwaitLaunch, {}, {});
}

}  // namespace tile
