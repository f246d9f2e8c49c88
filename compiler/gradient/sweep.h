// Writes a kernel's adjoint: the kernel's own ops again, and then a rule for each of them, last
// first.
//
//   %v = load x[i]          %v = load x[i]
//   %e = exp %v             %e = exp %v
//   store y[i], %e          %g = atomic_exchange d_y[i], 0
//                           atomic_add d_x[i], %g * %e
//
// Those two atomics are right whatever overlaps or is overwritten. plain_accesses.h turns them into
// loads and stores where it can.
//
// The sweep keeps no tape (see replay/saved_values.h). A branch or a map is run again inside its
// own reversal, and a loop is replayed up to each iteration. What turns out not to be needed is
// removed afterwards.
#pragma once

#include "compiler/gradient/flow.h"
#include "compiler/gradient/refusal.h"
#include "compiler/gradient/replay/layers.h"
#include "compiler/gradient/replay/restrider.h"
#include "compiler/gradient/rules/masking.h"
#include "compiler/gradient/rules/online_softmax.h"
#include "compiler/transform/normalize.h"

namespace tile::gradient {

using namespace ir;

// The buffers that the adjoint has beside the kernel's own. Gradients are accessed in a wide type.
struct AdjointBuffers {
  std::map<int, int> gradients;         // By buffer.
  std::map<int, int> scalar_gradients;  // By parameter.
  std::map<int, int> copies;  // By buffer: where a tensor parameter's writes are repeated.
  std::set<int> seeds;        // The gradients of `out` tensors.
};

struct LostMemory : CompileError {
  LostMemory(const CompileError& why, int buffer) : CompileError(why), buffer(buffer) {}

  int buffer;
};

class Sweep {
 public:
  // `needed` is all that a gradient flows through.
  Sweep(Kernel& kernel, const Flow& flow, Flow::Nodes needed, const IterationCounts& iterations,
        const MemoryPlan& memory, AdjointBuffers counterparts, const Unmasked& in_softmax);

  // Replaces the kernel's body, and gives what Layers::declare does. If a gradient depends on
  // memory that the plan loses, it throws LostMemory and leaves the kernel as it was.
  std::map<int, int> derive() &&;

 private:
  // The gradient of a scalar that all threads share may be `partial`: each thread has a term of it.
  struct Term {
    const Value* value;
    bool partial;
    Value* sum;
  };
  using Terms = std::vector<Term>;
  // Terms in the order of their first gift. One that was taken has no sum.
  struct Ledger {
    Terms terms;
    std::map<std::pair<const Value*, bool>, size_t> places;

    Value* take(const Value* value, bool partial);
  };
  // A second run finds the results of changing ops where the first one left them.
  enum class Run : uint8_t { First, Again };
  // The carried values, and then what the snapshots hold.
  using State = Values;
  struct Rewind;

  // rerun.cpp: the forward ops.
  Value* now(const Value* primal) const { return now_.at(primal); }
  Values now(std::span<Value* const> primals) const;
  void bind(std::span<Value* const> primals, std::span<Value* const> values);
  void run(const Region& region, Run how);
  void run(const Op& op, Run how);
  Op& copy(const Op& op, Run how);
  void run_require(const Op& op);
  void run_write(const Op& op, Run how);
  void run_load(const Op& op);
  int replayed_buffer(const Op& access) const;
  Value* load_again(const Op& load, Value* fill);
  Value* load_latest(const Op& access, Value* fill);
  void hand_out(const Op& op, Op& copy);
  Values held_in(const Region& region) const;
  Value* unavailable(const Type& type, std::exception_ptr why);

  // sweep.cpp: sums of gradients, and the rules for scalars.
  bool needs(const Value* value) const;
  bool varies(const Value* value) const;
  void check_flows() const;
  void give(const Value* primal, Value* g, bool partial = false);
  Value* take(const Value* primal);
  Value* take_or_zero(const Value* primal);
  Values needed_among(std::span<Value* const> primals) const;
  Terms apart(const std::function<void()>& work);
  void reverse(const Region& region, std::span<Value* const> targets,
               std::span<Value* const> seeds);
  void reverse(const Op& op);
  void reverse_single(const Op& op, Value* g);
  void reverse_compute(const Op& op, Value* g);
  void check_rule(const Op& op) const;
  void reverse_rule(const Op& op);
  void reverse_detach(const Op& op);
  void finish();

  // reverse_control.cpp
  bool has_work(const Op& op) const;
  Values seeds_for(std::span<Value* const> primals);
  void hand_on(const Term& term, Value* sum) { give(term.value, sum, term.partial); }
  void reverse_if(const Op& op);
  void reverse_map(const Op& op);
  Values map_and_sum(const Values& tiles, const Builder::Body& body);
  void reverse_loop(const Op& op);
  Values rewind(const Rewind& plan, int level, Value* first, Value* count, const State& state,
                const Values& seeds);
  State replay(const Rewind& plan, Value* first, Value* count, const State& state);
  void enter_iteration(const Op& loop, Value* iteration, std::span<Value* const> carried);

  // reverse_memory.cpp
  int gradient_buffer(int buffer);
  Address address_in(int counterpart, const Op& access);
  Value* atomic(AtomicOp op, Address address, Value* data, bool per_thread);
  void reverse_load(const Op& op, Value* g);
  void reverse_write(const Op& op);
  int new_shared(const Type& type);
  int shadow_of(const Value* tile);

  // reverse_tiles.cpp
  void reverse_shape(const Op& op, Value* g);
  void reverse_slice(const Op& op, Value* g);
  void reverse_extract(const Op& op, Value* g);
  void reverse_gather(const Op& op, Value* g);
  void reverse_scatter(const Op& op, Value* g);
  void reverse_local(const Op& op);
  void reverse_assemble(const Op& op, Value* g);
  void reverse_shuffle(const Op& op, Value* g);
  Value* load_counting_lines(const CountingLines& lines, const Value* operand);
  Value* where_it_counts(const Op& product, int side, Value* g);
  void reverse_matmul(const Op& op, Value* g);

  // reverse_combiners.cpp
  void reverse_combiner(const Op& op);
  bool reverse_simple_combiner(const Op& op);
  Values reverse_scan(const Op& op, const Values& tiles, int axis, const Values& seeds);
  Values reverse_step(const Op& op, const Values& pair, const Values& seeds, size_t side);
  Value* shifted(Value* tile, int axis, int by);

  Kernel& kernel_;
  Nesting nesting_;
  Flow::Nodes needed_;
  Restrider restrider_;
  std::unordered_set<const Value*> infinite_;
  const IterationCounts& iterations_;
  const MemoryPlan& memory_;
  AdjointBuffers buffers_;
  const Unmasked& in_softmax_;
  Region body_;
  Builder out_;
  Layers layers_{out_, memory_};

  ValueMap now_;               // The latest run's value for each of the kernel's own.
  MemoryPlan::Replay replay_;  // Of the loop being reversed, or of the kernel.
  bool reversing_ = false;
  Ledger ledger_;
  // These are finite if the kernel's results are, so a product with one needs no mask.
  std::unordered_set<const Value*> unmasked_;
  // A tile that threads add to at places of their own has a gradient in shared memory.
  std::unordered_map<const Value*, int> shadows_;
  std::unordered_map<const Region*, Region*> reversals_;

  // Stand-ins for what cannot be had again: an error only if the adjoint depends on one.
  std::vector<std::pair<const Value*, std::exception_ptr>> unavailable_;
  // For each loop, whether it has checkpoints, and the replays that decide that by being needed.
  std::list<std::pair<Op*, std::vector<const Op*>>> checkpoints_;
};

}  // namespace tile::gradient
