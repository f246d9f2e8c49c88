// In attention the tensor cores would idle during each softmax. Putting off an iteration's last
// product until the next iteration gives them work for that time:
//
//   for each iteration:                      for each iteration, and once more:
//     s = q k                             start s = q k, but not in the extra iteration
//     p = softmax(s)                      start o += p v, but not in the first
//     o = rescale(o) + p v                in the extra iteration, await o and leave
//                                         await s; the softmax, but for its rounding to p
//                                         await o; p = round(...); o = rescale(o)
//
// A separate first and last iteration would need no tests, but take ptxas two thirds longer.
#include <algorithm>
#include <unordered_set>
#include <utility>

#include "compiler/analysis/resources.h"
#include "compiler/schedule/passes.h"
#include "compiler/transform/run_ahead.h"

namespace tile {
namespace {

using namespace ir;

class Overlapper {
 public:
  Overlapper(ScheduledKernel& kernel, Op& loop)
      : kernel_(kernel), loop_(loop), body_(loop.regions[0]) {}

  Why why_not(const Heuristics& heuristics) {
    if (!is_counted_loop(loop_)) return {Obstacle::NotInCountedLoop};
    if (const Why why = find_products(heuristics)) return why;
    return {find_tail() && find_deferred() ? Obstacle::None : Obstacle::ResultIsUsed};
  }

  // The new loop is to take the old one's place. It carries the same values, with the last
  // product's accumulator in place of its result; then that product's left operand, and the index.
  void rewrite(Builder builder) {
    const auto given = LoopOp(loop_).initial();
    Values initial(given.begin(), given.end());
    const Values more{zero_like(builder, MatmulOp(*product_).a()), ForOp(loop_).start()};
    initial.insert(initial.end(), more.begin(), more.end());
    Op& loop = builder.add(OpKind::Loop, initial, {});
    loop.results = values_like(kernel_, initial, &loop);
    std::ranges::copy(loop_.results, loop.results.begin());
    for (Value* result : loop.results) result->definition = &loop;
    Region& body = loop.regions.emplace_back();
    body.arguments = values_like(kernel_, loop.results, nullptr);
    write_iteration(body);
  }

 private:
  Why find_products(const Heuristics& heuristics) {
    std::vector<const Op*> awaits;
    for (const Op& op : body_.ops) {
      if (op.kind == OpKind::AwaitMma) awaits.push_back(&op);
      if (std::ranges::any_of(op.regions, [](const Region& r) { return contains(r, OpKind::Mma); }))
        return {Obstacle::NestedProduct};
      if (uses_stages(op) && !kernel_.stages_of(op).has_producer) return {Obstacle::NeedsProducer};
    }
    if (awaits.size() != 2) return {Obstacle::NotTwoProducts};
    first_await_ = awaits[0];
    last_await_ = awaits[1];
    product_ = source_of(*last_await_)->definition;
    const Value* left = MatmulOp(*product_).a();
    if (left->type.stage_of >= 0) return {Obstacle::LeftOperandStaged};
    const int64_t registers = registers_in_thread(*first_await_->result()) +
                              registers_in_thread(*last_await_->result()) +
                              registers_in_thread(*left);
    return {registers > heuristics.most_registers_to_overlap ? Obstacle::Registers
                                                             : Obstacle::None};
  }

  // The last product, with the Acquire and Release of its operand if they are in the loop.
  bool find_tail() {
    const auto uses = count_uses(kernel_);
    const auto next = LoopOp(loop_).next();
    carried_ = std::ranges::find(next, last_await_->result()) - next.begin();
    if (carried_ == next.size() || uses.at(last_await_->result()) != 1) return false;
    const int buffer = MatmulOp(*product_).b()->type.stage_of;
    for (const Op& op : body_.ops) {
      if (op.kind == OpKind::Acquire && buffer_of(op) == buffer) acquire_ = &op;
      if (op.kind == OpKind::Release && buffer_of(op) == buffer) release_ = &op;
    }
    return acquire_ == nullptr || uses.at(acquire_->result()) == 1;
  }

  bool in_tail(const Op& op) const {
    return &op == product_ || &op == last_await_ || &op == acquire_ || &op == release_;
  }

  // What needs the running product's result, or would overwrite its operand.
  bool find_deferred() {
    std::unordered_set<const Value*> late{LoopOp(loop_).carried()[carried_]};
    for (const Op& op : body_.ops) {
      if (in_tail(op)) continue;
      bool waits = op.kind == OpKind::Compute && op.result() == MatmulOp(*product_).a();
      for_each_use(op, [&](const Value* value) { waits |= late.contains(value); });
      if (!waits) continue;
      if (op.kind != OpKind::Compute && op.kind != OpKind::Exchange) return false;
      deferred_.push_back(&op);
      late.insert(op.result());
    }
    return true;
  }

  void copy(const Op* op, Region& into, ValueMap& map) {
    if (op != nullptr) clone(kernel_, *op, into, into.ops.end(), map);
  }

  static Value* zero_like(Builder& builder, const Value* model) {
    if (model->type.stage_of >= 0) return builder.value(OpKind::NoStage, {}, model->type);
    Value* zero = builder.zero(model->type);
    zero->layout = model->layout;
    return zero;
  }

  // Where it does not run, its results are zeros.
  void copy_if(Value* condition, const Op* op, Region& into, ValueMap& map) {
    if (op == nullptr) return;
    Op& guard = Builder(kernel_, into, op->span).add(OpKind::If, {condition}, {});
    guard.regions.resize(2);
    copy(op, guard.regions[0], map);
    guard.results = values_like(kernel_, op->results, &guard);
    Builder otherwise(kernel_, guard.regions[1], op->span);
    for (size_t i = 0; i < op->results.size(); ++i) {
      guard.regions[0].yields.push_back(std::exchange(map.at(op->results[i]), guard.results[i]));
      guard.regions[1].yields.push_back(zero_like(otherwise, op->results[i]));
    }
  }

  Op& start_if(Value* condition, const Op& product, Region& into, ValueMap& map) {
    Op& started = clone(kernel_, product, into, into.ops.end(), map);
    started.operands.push_back(condition);
    return started;
  }

  Value* finish_tail(Value* owed, Region& into, ValueMap tail) {
    copy(last_await_, into, tail);
    copy_if(owed, release_, into, tail);
    return tail.at(last_await_->result());
  }

  bool stays(const Op& op) const { return !in_tail(op) && std::ranges::count(deferred_, &op) == 0; }

  void write_iteration(Region& body) {
    const Values& state = body.arguments;
    Value* index = state.back();
    ValueMap map{{ForOp(loop_).index(), index}};
    const auto arguments = LoopOp(loop_).carried();
    for (size_t i = 0; i < arguments.size(); ++i) map[arguments[i]] = state[i];
    Builder in(kernel_, body, loop_.span);
    Value* in_range = in(ScalarOp::Lt, {index, ForOp(loop_).stop()});
    Value* owed = in(ScalarOp::Ne, {index, ForOp(loop_).start()});

    auto op = body_.ops.begin();
    for (; &*op != source_of(*first_await_)->definition; ++op) {
      if (!stays(*op)) continue;
      if (has_effects(*op) || is_access(*op) || !op->regions.empty()) {
        copy_if(in_range, &*op, body, map);
      } else {
        copy(&*op, body, map);
      }
    }
    start_if(in_range, *op++, body, map);
    ValueMap tail{{MatmulOp(*product_).a(), state[arguments.size()]},
                  {MatmulOp(*product_).accumulator(), state[carried_]}};
    copy_if(owed, acquire_, body, tail);
    edit_plan<MmaPlan>(start_if(owed, *product_, body, tail)).overlapped = true;

    Op& rest = in.add(OpKind::If, {in_range}, {});
    rest.regions.resize(2);
    rest.results = values_like(kernel_, state, &rest);
    body.yields = rest.results;
    body.yields.insert(body.yields.begin(), in_range);
    rest.regions[1].yields = state;
    rest.regions[1].yields[carried_] = finish_tail(owed, rest.regions[1], tail);

    Region& into = rest.regions[0];
    for (; op != body_.ops.end(); ++op) {
      if (stays(*op)) copy(&*op, into, map);
      if (&*op == first_await_) into.ops.back().attribute = 1;
    }
    map[arguments[carried_]] = finish_tail(owed, into, tail);
    for (const Op* deferred : deferred_) copy(deferred, into, map);
    for (Value* value : LoopOp(loop_).next()) into.yields.push_back(lookup(map, value));
    into.yields[carried_] = lookup(map, MatmulOp(*product_).accumulator());
    Builder last(kernel_, into, loop_.span);
    into.yields.insert(into.yields.end(),
                       {lookup(map, MatmulOp(*product_).a()), next_index(last, loop_, index)});
  }

  ScheduledKernel& kernel_;
  Op& loop_;
  const Region& body_;
  const Op* first_await_ = nullptr;
  const Op* acquire_ = nullptr;
  const Op* product_ = nullptr;
  const Op* last_await_ = nullptr;
  const Op* release_ = nullptr;
  size_t carried_ = 0;  // Among the carried values, of the last product's result.
  std::vector<const Op*> deferred_;
};

}  // namespace

void overlap_products(ScheduledKernel& kernel, const PassContext& context) {
  rewrite(kernel.body, [&](Region& region, Position loop) {
    if (!is_loop(*loop) ||
        std::ranges::count(LoopOp(*loop).body().ops, OpKind::AwaitMma, &Op::kind) < 2)
      return;
    if (kernel.persistent && &region == &kernel.body) return;  // That loop is not the user's.
    Overlapper overlapper(kernel, *loop);
    const Why why = overlapper.why_not(context.heuristics());
    kernel.remarks.push_back({loop->span, FastPath::OverlappedProducts, why});
    if (why) return;
    overlapper.rewrite(Builder(kernel, region, loop));
    region.ops.erase(loop);
  });
}

}  // namespace tile
