#include "compiler/check/rehearsal.h"

#include <algorithm>
#include <array>
#include <random>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "compiler/ir/query.h"

namespace tile::check {
namespace {

using ir::OpKind;

// A tree over 1,024 threads has 10 levels, and a thread's own run of elements is seldom long.
constexpr int kUniformIterations = 12;
constexpr int kVaryingIterations = 64;
// In operations of one thread.
constexpr int64_t kMaxWork = 2'000'000;

using Lanes = std::vector<Scalar>;  // One for each thread, or one for all.
using Mask = std::vector<bool>;

Scalar at(const Lanes& lanes, size_t thread) { return lanes[lanes.size() == 1 ? 0 : thread]; }

bool is_followed(const ir::Value* value) {
  return !value->type.is_tile() && !is_float(value->type.element);
}

bool is_control(const ir::Op& op) { return op.kind == OpKind::If || ir::is_loop(op); }

// The ops that decide where the watched accesses go, and whether they run.
class Slice {
 public:
  Slice(const ir::Region& body, const Watched& watched) : watched_(watched) {
    for (size_t before = SIZE_MAX; before != values_.size();) {
      before = values_.size();
      add(body);
    }
  }

  bool contains(const ir::Op& op) const { return ops_.contains(&op); }

 private:
  bool add(const ir::Region& region) {
    bool has_any = false;
    for (auto op = region.ops.rbegin(); op != region.ops.rend(); ++op) has_any |= add(*op);
    return has_any;
  }

  bool add(const ir::Op& op) {
    const bool is_watched = watched_.accesses.contains(&op);
    bool is_needed = is_watched || op.kind == OpKind::Require ||
                     std::ranges::any_of(op.results, [&](const ir::Value* result) {
                       return values_.contains(result);
                     });
    for (size_t i = 0; is_control(op) && i < op.regions.size(); ++i) {
      if (is_needed) need(op.regions[i].yields);
      is_needed |= add(op.regions[i]);
    }
    if (!is_needed) return false;
    ops_.insert(&op);
    for (size_t i = 0; is_control(op) && i < op.regions.size(); ++i) need(op.regions[i].yields);
    if (is_watched || is_control(op) || op.kind == OpKind::Compute || op.kind == OpKind::Require)
      need(op.operands);
    return true;
  }

  void need(const ir::Values& values) {
    std::ranges::copy_if(values, std::inserter(values_, values_.end()), is_followed);
  }

  const Watched& watched_;
  std::unordered_set<const ir::Op*> ops_;
  std::unordered_set<const ir::Value*> values_;
};

class Rehearsal {
 public:
  // Every size, scalar parameter and uniform datum is `guess`.
  Rehearsal(const Slice& slice, const Watched& watched, const VisitsHandler& handle, size_t threads,
            int64_t guess)
      : slice_(slice), watched_(watched), handle_(handle), threads_(threads), guess_(guess) {}

  // Gives whether another guess would make a difference.
  bool run(const ir::Kernel& kernel) {
    run(kernel.body, Mask(threads_, true));
    return has_guessed_;
  }

 private:
  void run(const ir::Region& region, const Mask& active) {
    if (std::ranges::count(active, true) == 0) return;
    for (const ir::Op& op : region.ops) {
      if (work_ > kMaxWork) return;
      if (slice_.contains(op)) run(op, active);
      if (watched_.statements.contains(&op)) handle_(op, std::exchange(visits_, {}));
    }
  }

  void run(const ir::Op& op, const Mask& active) {
    work_ += op.per_thread ? static_cast<int64_t>(threads_) : 1;
    if (op.kind == OpKind::If) return run_if(op, active);
    if (ir::is_loop(op)) return run_loop(op, active);
    if (op.kind == OpKind::Require && get(op.operands[0])[0].bits == 0) work_ = kMaxWork + 1;
    if (watched_.accesses.contains(&op)) note_visits(op, active);
    if (op.kind == OpKind::Compute && std::ranges::all_of(op.operands, is_followed))
      return compute(op);
    for (const ir::Value* result : op.results) values_.erase(result);
  }

  const Lanes& get(const ir::Value* value) {
    const auto found = values_.find(value);
    return found != values_.end() ? found->second : values_[value] = input(value);
  }

  Lanes input(const ir::Value* value) {
    if (const auto constant = ir::constant_of(value)) return {*constant};
    const ScalarType type = value->type.element;
    if (ir::is_defined_by(value, OpKind::Tid)) return {Scalar{type, 0}};
    if (value->level != ir::Level::Thread) {
      has_guessed_ = true;
      return {Scalar::from_int(type, guess_)};
    }
    // A ticket or a rank is a thread's own, while data is small, so that it stays in range.
    const bool is_own = ir::is_defined_by(value, OpKind::ThreadIndex) ||
                        ir::is_defined_by(value, OpKind::Atomic) ||
                        ir::is_defined_by(value, OpKind::Local);
    Lanes lanes;
    for (size_t thread = 0; thread < threads_; ++thread) {
      const size_t number = is_own ? thread : random_() % (type == ScalarType::Bool ? 2 : 4);
      lanes.push_back(Scalar::from_int(type, static_cast<int64_t>(number)));
    }
    return lanes;
  }

  void compute(const ir::Op& op) {
    std::vector<const Lanes*> operands;
    size_t count = 1;
    for (const ir::Value* operand : op.operands)
      count = std::max(count, operands.emplace_back(&get(operand))->size());
    Lanes result(count);
    std::array<Scalar, 3> scalars;
    for (size_t thread = 0; thread < count; ++thread) {
      for (size_t i = 0; i < operands.size(); ++i) scalars.at(i) = at(*operands[i], thread);
      result[thread] = evaluate(op.get<ScalarOp>(), op.result()->type.element,
                                std::span(scalars).first(operands.size()));
    }
    values_[op.result()] = std::move(result);
  }

  void note_visits(const ir::Op& op, Mask inside) {
    const std::vector<ir::AccessAxis>& axes = op.get<ir::Access>().axes;
    std::vector<uint64_t> offsets(threads_);
    for (size_t axis = 0; axis < axes.size(); ++axis) {
      const Lanes& positions = get(ir::AccessOp(op).position(axis));
      const Lanes& extents = get(ir::AccessOp(op).extent(axis));
      const Lanes& strides = get(ir::AccessOp(op).stride(axis));
      for (size_t thread = 0; thread < threads_; ++thread) {
        const int64_t position = at(positions, thread).as_int();
        if (axes[axis].bounded && (position < 0 || position >= at(extents, thread).as_int()))
          inside[thread] = false;
        offsets[thread] += static_cast<uint64_t>(position) * at(strides, thread).bits;
      }
    }
    for (size_t thread = 0; thread < threads_; ++thread) {
      if (inside[thread])
        visits_.push_back({&op, static_cast<int>(thread), static_cast<int64_t>(offsets[thread])});
    }
  }

  Mask those_where(Mask active, const ir::Value* condition, bool wanted) {
    const Lanes& lanes = get(condition);
    for (size_t thread = 0; thread < threads_; ++thread)
      active[thread] = active[thread] && (at(lanes, thread).bits != 0) == wanted;
    return active;
  }

  // All at once, since a loop's values may be yielded in another order.
  void assign(std::span<ir::Value* const> targets, std::span<ir::Value* const> sources,
              const Mask& active) {
    const auto count = static_cast<size_t>(std::ranges::count(active, true));
    std::vector<Lanes> given;
    for (const ir::Value* source : sources)
      given.push_back(count > 0 && is_followed(source) ? get(source) : Lanes());
    for (size_t i = 0; i < targets.size(); ++i) {
      if (given[i].empty()) continue;
      Lanes& lanes = values_[targets[i]];
      if (count == threads_ || lanes.empty()) {
        lanes = std::move(given[i]);
        continue;
      }
      lanes.resize(threads_, Scalar(lanes[0]));
      for (size_t thread = 0; thread < threads_; ++thread) {
        if (active[thread]) lanes[thread] = at(given[i], thread);
      }
    }
  }

  void run_if(const ir::Op& op, const Mask& active) {
    for (size_t side = 0; side < 2; ++side) {
      const Mask taking = those_where(active, op.operands[0], side == 0);
      run(op.regions[side], taking);
      assign(op.results, op.regions[side].yields, taking);
    }
  }

  // Sets a For's index for the iteration, and leaves active the threads that make it.
  void start_iteration(const ir::Op& loop, int iteration, Mask& active) {
    const Lanes& starts = get(ir::ForOp(loop).start());
    const Lanes& stops = get(ir::ForOp(loop).stop());
    const Lanes& steps = get(ir::ForOp(loop).step());
    Lanes indices(std::max(starts.size(), steps.size()));
    for (size_t thread = 0; thread < threads_; ++thread) {
      const __int128_t step = at(steps, thread).as_int();
      const __int128_t index = at(starts, thread).as_int() + iteration * step;
      const int64_t stop = at(stops, thread).as_int();
      if (step == 0 || (step > 0 ? index >= stop : index <= stop)) active[thread] = false;
      if (thread < indices.size())
        indices[thread] = Scalar::from_int(starts[0].type, static_cast<int64_t>(index));
    }
    values_[ir::ForOp(loop).index()] = std::move(indices);
  }

  void run_loop(const ir::Op& loop, const Mask& entering) {
    const ir::Region& body = loop.regions[0];
    const auto carried = std::span(body.arguments).last(loop.results.size());
    assign(carried, std::span(loop.operands).last(carried.size()), entering);
    Mask active = entering;
    for (int iteration = 0; iteration < (loop.per_thread ? kVaryingIterations : kUniformIterations);
         ++iteration) {
      if (loop.kind == OpKind::For) start_iteration(loop, iteration, active);
      if (std::ranges::count(active, true) == 0 || work_ > kMaxWork) break;
      work_ += static_cast<int64_t>(threads_);
      run(body, active);
      Mask going_on = those_where(active, body.yields[0], true);
      assign(carried, std::span(body.yields).last(carried.size()), active);
      active = std::move(going_on);
    }
    assign(loop.results, carried, entering);
  }

  const Slice& slice_;
  const Watched& watched_;
  const VisitsHandler& handle_;
  size_t threads_;
  int64_t guess_;
  bool has_guessed_ = false;
  int64_t work_ = 0;
  std::minstd_rand random_{1};  // NOLINT: the same program must draw the same warnings.
  std::unordered_map<const ir::Value*, Lanes> values_;
  std::vector<Visit> visits_;
};

}  // namespace

void rehearse(const ir::Kernel& kernel, const Watched& watched, const VisitsHandler& handle) {
  const Slice slice(kernel.body, watched);
  for (const int guess : {kernel.threads, 2, 1}) {
    if (!Rehearsal(slice, watched, handle, kernel.threads, guess).run(kernel)) return;
  }
}

}  // namespace tile::check
