// Lowers If, For and Loop.
#include <bit>
#include <span>

#include "compiler/ir/query.h"
#include "compiler/lower/ops.h"

namespace tile::lower {
namespace {

using llvm::Value;
using ValueList = std::span<ir::Value* const>;

// Where control joins, items stay in the vectors that the ops around them use. What a loop loads
// for its next iteration stays in whole words: unpacking them would wait for the load.
size_t join_width(Emitter& emitter, const ir::Op& op, size_t result) {
  const ScalarType type = op.results[result]->type.element;
  const bool is_loaded =
      ir::is_loop(op) && ir::is_defined_by(ir::LoopOp(op).next()[result], ir::OpKind::Load);
  const size_t in_word = is_loaded && type != ScalarType::Bool ? 4 / byte_size(type) : 1;
  return std::max(emitter.vector_width(type), in_word);
}

// The values line up with the op's results.
Items flatten(Emitter& emitter, const ir::Op& op, ValueList values) {
  Items flat;
  for (size_t i = 0; i < values.size(); ++i) {
    const size_t width = join_width(emitter, op, i);
    llvm::ArrayRef<Value*> items = emitter.items(values[i]);
    while (!items.empty()) {
      const size_t length = std::bit_floor(std::min(width, items.size()));  // As in compute_items.
      flat.push_back(pack(emitter.builder(), items.take_front(length)));
      items = items.drop_front(length);
    }
  }
  return flat;
}

void define_all(Emitter& emitter, ValueList values, const Items& flat) {
  const auto* next = flat.begin();
  for (const ir::Value* value : values) {
    Items items;
    while (items.size() < item_count(value)) items.append(unpack(emitter.builder(), *next++));
    emitter.define(value, std::move(items));
  }
}

Iteration run_iteration(Emitter& emitter, const ir::Op& op, const Items& carried) {
  const ir::Region& body = op.regions[0];
  define_all(emitter, ir::LoopOp(op).carried(), carried);
  emitter.emit(body);
  return {emitter.scalar(ir::LoopOp(op).continues()), flatten(emitter, op, ir::LoopOp(op).next())};
}

class Counter {
 public:
  Counter(Emitter& emitter, const ir::Op& op)
      : emitter_(emitter),
        builder_(emitter.builder()),
        type_(ir::ForOp(op).start()->type.element),
        stop_(emitter.scalar(ir::ForOp(op).stop())),
        step_(emitter.scalar(ir::ForOp(op).step())),
        rising_(test(ScalarOp::Gt, step_, emitter.constant({type_, 0}))) {}

  Value* starts_at(Value* index) {
    Value* falling = test(ScalarOp::Lt, step_, emitter_.constant({type_, 0}));
    return builder_.CreateSelect(rising_, test(ScalarOp::Lt, index, stop_),
                                 builder_.CreateAnd(falling, test(ScalarOp::Gt, index, stop_)));
  }

  // Gives the next index and whether it is in range. Comparing distances, not indices, cannot wrap.
  std::pair<Value*, Value*> advance(Value* index) {
    if (step_ == emitter_.constant({type_, 1})) {
      Value* next = builder_.CreateAdd(index, step_, "", !is_signed(type_), is_signed(type_));
      return {next, test(ScalarOp::Lt, next, stop_)};
    }
    Value* left = builder_.CreateSelect(rising_, builder_.CreateSub(stop_, index),
                                        builder_.CreateSub(index, stop_));
    Value* stride = builder_.CreateSelect(rising_, step_, builder_.CreateNeg(step_));
    return {builder_.CreateAdd(index, step_), builder_.CreateICmpUGT(left, stride)};
  }

 private:
  Value* test(ScalarOp op, Value* a, Value* b) {
    return compute(emitter_, op, type_, ScalarType::Bool, {a, b});
  }

  Emitter& emitter_;
  Builder& builder_;
  ScalarType type_;
  Value* stop_;
  Value* step_;
  Value* rising_;
};

// Runs iterations several at a time while enough are left. A state is the carried values, then the
// index.
Items run_unrolled(Emitter& emitter, const ir::Op& op, Counter& counter, const Items& state) {
  Builder& builder = emitter.builder();
  const int unroll = ir::plan_of<ir::LoopPlan>(op).unroll;
  Value* start = state.back();
  Value* iterations = builder.CreateSub(emitter.scalar(ir::ForOp(op).stop()), start);
  Value* unrolled = builder.CreateSub(iterations, builder.CreateAnd(iterations, unroll - 1));
  Value* end = builder.CreateAdd(start, unrolled);
  const auto several_iterations = [&](Items carried) {
    for (int iteration = 0; iteration < unroll; ++iteration) {
      Value* index = carried.back();
      emitter.define(ir::ForOp(op).index(), {index});
      carried = run_iteration(emitter, op, carried).next;
      carried.push_back(counter.advance(index).first);
    }
    return Iteration{builder.CreateICmpNE(carried.back(), end), carried};
  };
  return emitter.when(
      emitter.both(counter.starts_at(start), builder.CreateIsNotNull(unrolled)),
      [&] { return loop(builder, state, several_iterations); }, state);
}

bool only_polls(const ir::Op& op) {
  bool has_atomics = false;
  bool stores = false;
  ir::walk(op.regions[0], [&](const ir::Op& inner) {
    has_atomics |= inner.kind == ir::OpKind::Atomic;
    stores |= inner.kind == ir::OpKind::Store;
  });
  return has_atomics && !stores;
}

// A loop that is getting somewhere by itself is no deadlock, however long it reads the same value.
void note_if_idle(Emitter& emitter, const ir::Op& op, const Items& before, const Items& after) {
  Builder& builder = emitter.builder();
  Value* idle = emitter.context().varying ? nullptr : emitter.acts_for(op, nullptr);
  for (size_t i = 0; i < before.size(); ++i) {
    llvm::Type* bits = builder.getIntNTy(before[i]->getType()->getPrimitiveSizeInBits());
    idle = emitter.both(idle, builder.CreateICmpEQ(builder.CreateBitCast(before[i], bits),
                                                   builder.CreateBitCast(after[i], bits)));
  }
  emitter.when(idle, [&] {
    emitter.device().note_idle_iteration();
    return Items();
  });
}

// Of a `while` without a `break`: the branch on its condition, after which it has nothing to do.
const ir::Op* body_of_while(const ir::Op& loop) {
  const ir::Region& region = loop.regions[0];
  if (region.ops.empty() || region.ops.back().kind != ir::OpKind::If) return nullptr;
  const ir::Op& last = region.ops.back();
  return ir::IfOp(last).condition() == ir::LoopOp(loop).continues() ? &last : nullptr;
}

// It leaves where the condition fails, and so need not test that again at its end.
void lower_while(Emitter& emitter, const ir::Op& op, const ir::Op& body) {
  Builder& builder = emitter.builder();
  const auto run = [&](const ir::Region& side) {
    emitter.emit(side);
    define_all(emitter, body.results, flatten(emitter, body, side.yields));
    return flatten(emitter, op, ir::LoopOp(op).next());
  };
  const auto test = [&](const Items& carried) {
    define_all(emitter, ir::LoopOp(op).carried(), carried);
    for (const ir::Op& each : op.regions[0].ops) {
      if (&each != &body) emitter.emit(each);
    }
    return emitter.scalar(ir::IfOp(body).condition());
  };
  loop_while(builder, flatten(emitter, op, op.operands), test,
             [&] { return run(ir::IfOp(body).then()); });
  define_all(emitter, op.results, run(ir::IfOp(body).otherwise()));
}

}  // namespace

void lower_if(Emitter& emitter, const ir::Op& op) {
  const auto side = [&](const ir::Region& region) {
    emitter.emit(region);
    return flatten(emitter, op, region.yields);
  };
  define_all(emitter, op.results,
             branch(
                 emitter.builder(), emitter.scalar(ir::IfOp(op).condition()),
                 [&] { return side(ir::IfOp(op).then()); },
                 [&] { return side(ir::IfOp(op).otherwise()); }));
}

void lower_for(Emitter& emitter, const ir::Op& op) {
  Counter counter(emitter, op);
  Items state = flatten(emitter, op, ir::LoopOp(op).initial());
  state.push_back(emitter.scalar(ir::ForOp(op).start()));
  if (ir::plan_of<ir::LoopPlan>(op).unroll > 1) state = run_unrolled(emitter, op, counter, state);
  const auto one_iteration = [&](const Items& carried) {
    emitter.define(ir::ForOp(op).index(), {carried.back()});
    Iteration iteration = run_iteration(emitter, op, carried);
    const auto [next, in_range] = counter.advance(carried.back());
    iteration.next.push_back(next);
    return Iteration{emitter.both(iteration.again, in_range), iteration.next};
  };
  define_all(emitter, op.results,
             emitter.when(
                 counter.starts_at(state.back()),
                 [&] { return loop(emitter.builder(), state, one_iteration); }, state));
}

void lower_loop(Emitter& emitter, const ir::Op& op) {
  const bool watched = emitter.target().check && emitter.target().cpu && only_polls(op);
  // Only for a thread's own loop: ptxas serializes the products of a block's that leaves at its
  // top.
  const bool is_threads_own = !emitter.kernel().has_blocks || ir::has_varying_control(op);
  if (const ir::Op* body = body_of_while(op); body && is_threads_own && !watched)
    return lower_while(emitter, op, *body);
  const auto one_iteration = [&](const Items& carried) {
    Iteration iteration = run_iteration(emitter, op, carried);
    if (watched) note_if_idle(emitter, op, carried, iteration.next);
    return iteration;
  };
  define_all(emitter, op.results,
             loop(emitter.builder(), flatten(emitter, op, op.operands), one_iteration));
}

}  // namespace tile::lower
