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

  // The new loop is to take the old one's place. It carries the same values, with the last
  // product's accumulator in place of its result; then that product's left operand, and the index.
  void rewrite(Builder builder) {
    Values initial(initial_values(loop_).begin(), initial_values(loop_).end());
    const Values more{zero_like(builder, product_->operands[0]), loop_.operands[0]};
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

  static Value* zero_like(Builder& builder, const Value* model) {
    Value* zero = builder.constant({model->type.element, 0});
    if (model->type.is_tile()) zero = builder.value(OpKind::Splat, {zero}, model->type);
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
    ValueMap map{{body_.arguments[0], index}};
    const auto arguments = carried_arguments(loop_);
    for (size_t i = 0; i < arguments.size(); ++i) map[arguments[i]] = state[i];
    Builder in(kernel_, body, loop_.span);
    Value* in_range = in.compute(ScalarOp::Lt, {index, loop_.operands[1]});
    Value* owed = in.compute(ScalarOp::Ne, {index, loop_.operands[0]});

    auto op = body_.ops.begin();
    for (; &*op != first_await_->operands[0]->definition; ++op) {
      if (!stays(*op)) continue;
      if (has_effects(*op) || is_access(*op) || !op->regions.empty()) {
        copy_if(in_range, &*op, body, map);
      } else {
        copy(&*op, body, map);
      }
    }
    start_if(in_range, *op++, body, map);
    ValueMap tail{{product_->operands[0], state[arguments.size()]},
                  {product_->operands[2], state[slot_]}};
    copy_if(owed, open_, body, tail);
    std::get<Product>(start_if(owed, *product_, body, tail).attribute).overlapped = true;

    Op& rest = in.add(OpKind::If, {in_range}, {});
    rest.regions.resize(2);
    rest.results = values_like(kernel_, state, &rest);
    body.yields = rest.results;
    body.yields.insert(body.yields.begin(), in_range);
    rest.regions[1].yields = state;
    rest.regions[1].yields[slot_] = finish_tail(owed, rest.regions[1], tail);

    Region& into = rest.regions[0];
    for (; op != body_.ops.end(); ++op) {
      if (stays(*op)) copy(&*op, into, map);
      if (&*op == first_await_) into.ops.back().attribute = 1;
    }
    map[arguments[slot_]] = finish_tail(owed, into, tail);
    for (const Op* deferred : deferred_) copy(deferred, into, map);
    for (Value* value : next_values(loop_)) into.yields.push_back(lookup(map, value));
    into.yields[slot_] = lookup(map, product_->operands[2]);
    Builder last(kernel_, into, loop_.span);
    into.yields.insert(into.yields.end(),
                       {lookup(map, product_->operands[0]), next_index(last, loop_, index)});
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
    kernel.remarks.emplace_back(loop->span,
                                "each iteration's last product runs during the next iteration");
    overlapper.rewrite(Builder(kernel, region, loop));
    region.ops.erase(loop);
  }
}

}  // namespace

void overlap_products(Kernel& kernel, const PassContext& /*context*/) {
  if (contains(kernel.body, OpKind::Await)) visit(kernel, kernel.body);
}

}  // namespace tile
