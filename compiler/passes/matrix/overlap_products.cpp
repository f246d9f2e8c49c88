// In attention the tensor cores would idle during each softmax. Putting off a trip's last product
// until the next trip gives them work for that time:
//
//   for each trip:                      for each trip:
//     s = q k                             start s = q k; unless it is the first, start o += p v
//     p = softmax(s)                      await s; the softmax, but for its rounding to p
//     o = rescale(o) + p v                await o; p = round(...); o = rescale(o)
//                                       o += p v
//
// A separate first trip would need no test, but takes ptxas a quarter longer.
#include <algorithm>
#include <unordered_set>

#include "compiler/passes/matrix/loop_steps.h"
#include "compiler/passes/matrix/matrix_passes.h"
#include "compiler/passes/matrix/staging.h"

namespace tile {
namespace {

using namespace ir;

// For the two accumulators and the operand between them, which are now all alive at once.
constexpr int64_t kMostRegisters = 200;

class Overlapper {
 public:
  Overlapper(Kernel& kernel, Op& loop) : kernel_(kernel), loop_(loop), body_(loop.regions[0]) {}

  bool applies() { return find_products() && find_tail() && find_deferred(); }

  // The If is to take the loop's place.
  void rewrite(Builder builder) {
    const Values initial(initial_values(loop_).begin(), initial_values(loop_).end());
    Op& guard = builder.add(
        OpKind::If, {builder.compute(ScalarOp::Lt, {loop_.operands[0], loop_.operands[1]})}, {});
    guard.results = loop_.results;
    for (Value* result : guard.results) result->definition = &guard;
    guard.regions.resize(2);
    guard.regions[1].yields = initial;

    Region& taken = guard.regions[0];
    Builder out(kernel_, taken, loop_.span);
    const Value* operand = product_->operands[0];
    Value* unused =
        out.value(OpKind::Splat, {out.constant({operand->type.element, 0})}, operand->type);
    unused->layout = operand->layout;
    Values state = initial;
    state.push_back(unused);
    Values bounds = loop_.operands;
    bounds.push_back(unused);
    Op& rest = out.add(OpKind::For, bounds, {});
    Region& body = rest.regions.emplace_back();
    const Values carried = values_like(kernel_, state, nullptr);
    body.arguments = values_like(kernel_, {body_.arguments[0]}, nullptr);
    body.arguments.insert(body.arguments.end(), carried.begin(), carried.end());
    body.yields = trip(body, body.arguments[0], carried);
    body.yields.insert(body.yields.begin(), Builder(kernel_, body, loop_.span).boolean(true));
    state = rest.results = values_like(kernel_, state, &rest);

    ValueMap last = start_tail(taken, state, nullptr);
    state[slot_] = finish_tail(taken, last, nullptr);
    state.pop_back();
    taken.yields = state;
  }

 private:
  bool find_products() {
    std::vector<const Op*> awaits;
    for (const Op& op : body_.ops) {
      if (op.kind == OpKind::Await) awaits.push_back(&op);
      if (std::ranges::any_of(op.regions,
                              [](const Region& r) { return contains(r, OpKind::Matmul); }))
        return false;
      if (uses_staging(op) && staging_of(kernel_, op).feed != Feed::Bulk) return false;
    }
    if (awaits.size() != 2) return false;
    first_await_ = awaits[0];
    last_await_ = awaits[1];
    product_ = last_await_->operands[0]->definition;
    if (product_->get<Product>().a.buffer >= 0) return false;
    const auto registers = [](const Value* tile) {
      return tile->layout->item_count() * byte_size(tile->type.element) / 4;
    };
    return registers(first_await_->result()) + registers(last_await_->result()) +
               registers(product_->operands[0]) <=
           kMostRegisters;
  }

  // The last product, with the opening and release of its operand if they are in the loop.
  bool find_tail() {
    const auto uses = count_uses(kernel_);
    const auto next = next_values(loop_);
    slot_ = std::ranges::find(next, last_await_->result()) - next.begin();
    if (slot_ == next.size() || uses.at(last_await_->result()) != 1) return false;
    const int buffer = product_->get<Product>().b.buffer;
    for (const Op& op : body_.ops) {
      if (op.kind == OpKind::Open && op.get<int>() == buffer) open_ = &op;
      if (op.kind == OpKind::Release && op.get<int>() == buffer) release_ = &op;
    }
    return open_ == nullptr || uses.at(open_->result()) == 1;
  }

  bool in_tail(const Op& op) const {
    return &op == product_ || &op == last_await_ || &op == open_ || &op == release_;
  }

  // What needs the running product's result, or would overwrite its operand.
  bool find_deferred() {
    std::unordered_set<const Value*> late{carried_arguments(loop_)[slot_]};
    for (const Op& op : body_.ops) {
      if (in_tail(op)) continue;
      bool waits = op.kind == OpKind::Compute && op.result() == product_->operands[0];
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

  // Where it does not run, its result is the address 0.
  void copy_if(Value* condition, const Op* op, Region& into, ValueMap& map) {
    if (op == nullptr || condition == nullptr) return copy(op, into, map);
    Op& guard = Builder(kernel_, into, op->span).add(OpKind::If, {condition}, {});
    guard.regions.resize(2);
    copy(op, guard.regions[0], map);
    if (op->results.empty()) return;
    guard.regions[0].yields = {map.at(op->result())};
    guard.regions[1].yields = {Builder(kernel_, guard.regions[1]).integer(ScalarType::I32, 0)};
    guard.results = values_like(kernel_, op->results, &guard);
    map[op->result()] = guard.result();
  }

  // A state is the loop's carried values, with the last product's accumulator in place of its
  // result, and then that product's left operand. `owed` is null where that is certain.
  ValueMap start_tail(Region& into, const Values& state, Value* owed) {
    ValueMap map{{product_->operands[0], state.back()}, {product_->operands[2], state[slot_]}};
    copy_if(owed, open_, into, map);
    copy(product_, into, map);
    if (owed == nullptr) return map;
    into.ops.back().operands.push_back(owed);
    std::get<Product>(into.ops.back().attribute).overlapped = true;
    return map;
  }

  Value* finish_tail(Region& into, ValueMap& map, Value* owed) {
    copy(last_await_, into, map);
    copy_if(owed, release_, into, map);
    return map.at(last_await_->result());
  }

  Values trip(Region& into, Value* index, const Values& state) {
    ValueMap map{{body_.arguments[0], index}};
    const auto arguments = carried_arguments(loop_);
    for (size_t i = 0; i < arguments.size(); ++i) map[arguments[i]] = state[i];
    Value* owed =
        Builder(kernel_, into, loop_.span).compute(ScalarOp::Ne, {index, loop_.operands[0]});
    ValueMap tail;
    for (const Op& op : body_.ops) {
      if (in_tail(op) || std::ranges::count(deferred_, &op) > 0) continue;
      if (&op == first_await_) tail = start_tail(into, state, owed);
      copy(&op, into, map);
      if (&op == first_await_) into.ops.back().attribute = 1;
    }
    map[arguments[slot_]] = finish_tail(into, tail, owed);
    for (const Op* op : deferred_) copy(op, into, map);

    Values next;
    for (Value* value : next_values(loop_)) next.push_back(lookup(map, value));
    next[slot_] = lookup(map, product_->operands[2]);
    next.push_back(lookup(map, product_->operands[0]));
    return next;
  }

  Kernel& kernel_;
  Op& loop_;
  const Region& body_;
  const Op* first_await_ = nullptr;
  const Op* open_ = nullptr;
  const Op* product_ = nullptr;
  const Op* last_await_ = nullptr;
  const Op* release_ = nullptr;
  size_t slot_ = 0;  // Among the carried values, of the last product's result.
  std::vector<const Op*> deferred_;
};

void visit(Kernel& kernel, Region& region) {
  for (auto op = region.ops.begin(); op != region.ops.end();) {
    for (Region& inner : op->regions) visit(kernel, inner);
    const auto loop = op++;
    if (!is_counted_loop(&*loop)) continue;
    Overlapper overlapper(kernel, *loop);
    if (!overlapper.applies()) continue;
    kernel.remarks.emplace_back(loop->span, "each trip's last product runs during the next trip");
    overlapper.rewrite(Builder(kernel, region, loop));
    region.ops.erase(loop);
  }
}

}  // namespace

void overlap_products(Kernel& kernel, const PassContext& /*context*/) {
  if (contains(kernel.body, OpKind::Await)) visit(kernel, kernel.body);
}

}  // namespace tile
