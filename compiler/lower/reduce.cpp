// Lowers Reduce. ir::ReductionPlan explains the steps.
#include <llvm/IR/PatternMatch.h>

#include <bit>
#include <map>
#include <numeric>
#include <span>
#include <utility>

#include "compiler/ir/query.h"
#include "compiler/lower/ops.h"

namespace tile::lower {
namespace {

using llvm::Value;

// A value for each operand and then, in a flagged plan, whether any element went into them.
using Tuple = Items;
// By item number. Folding a digit leaves the items in which it is 0.
using Partials = std::map<int64_t, Tuple>;

// `fma(a, b, -0.0)`: see transform/fuse.h.
bool is_open_product(Value* item) {
  using namespace llvm::PatternMatch;
  return match(item, m_Intrinsic<llvm::Intrinsic::fma>(m_Value(), m_Value(), m_NegZeroFP()));
}

Items add_products(Builder& builder, const Items& sums, const Items& products) {
  Items results;
  for (const auto [sum, product] : llvm::zip(sums, products)) {
    const auto* call = llvm::cast<llvm::CallInst>(product);
    results.push_back(builder.CreateFMA(call->getArgOperand(0), call->getArgOperand(1), sum));
  }
  return results;
}

class Reducer {
 public:
  Reducer(Emitter& emitter, const ir::Op& op)
      : emitter_(emitter),
        builder_(emitter.builder()),
        op_(op),
        reduction_(op.get<ir::Reduction>()),
        layout_(*ir::source_of(op)->layout),
        plan_(std::get<ir::ReductionPlan>(op.plan->choice)),
        commutes_(reduction_.commutative || plan_.identity) {
    for (const ir::Value* result : op.results) types_.push_back(result->type.element);
    if (plan_.flagged) types_.push_back(ScalarType::Bool);
    ir::walk(op.regions[0], [&](const ir::Op& inner) {
      needs_real_elements_ |= ir::is_loop(inner) || ir::is_access(inner);
    });
  }

  void run() {
    const auto first_lanes = std::ranges::find(plan_.local, Owner::Thread, &Digit::owner);
    Partials partials = fold_own_items({plan_.local.begin(), first_lanes});
    for (const Digit& digit : std::span(first_lanes, plan_.local.end())) {
      digit.owner == Owner::Item ? fold_items(partials, digit) : fold_lanes(partials, digit);
    }
    if (plan_.partials > 1) partials = fold_shared(partials);
    for (size_t i = 0; i < op_.results.size(); ++i) {
      Items items;
      for (const auto& [item, tuple] : partials) items.push_back(tuple[i]);
      emitter_.define(op_.results[i], std::move(items));
    }
  }

 private:
  bool needs_range_test(int64_t item) const {
    return !plan_.counted.holds_for(layout_, reduction_.ranged_axis, item);
  }

  // In a long row, few warps have items outside the range, so the others take a path that tests
  // none. Where every warp has some, or most items need no test, that only costs.
  bool has_path_without_tests() const {
    int64_t tested = 0;
    for (int64_t item = 0; item < layout_.item_count(); ++item)
      tested += needs_range_test(item) ? 1 : 0;
    return 2 * tested > layout_.item_count() && (emitter_.for_cpu() || plan_.partials > 1);
  }

  // Whether the first digit gives each thread runs of neighbours along the ranged axis.
  bool has_runs(std::span<const Digit> digits) const {
    constexpr int64_t kShortestRun = 4;
    return !emitter_.for_cpu() && plan_.identity && !digits.empty() &&
           digits[0].axis == reduction_.ranged_axis && digits[0].weight == 1 &&
           digits[0].size >= kShortestRun;
  }

  Partials fold_own_items(std::span<const Digit> digits) {
    Partials partials;
    if (has_runs(digits)) {
      partials = fold_runs(digits[0]);
      for (const Digit& digit : digits.subspan(1)) fold_items(partials, digit);
      return partials;
    }
    const auto fold = [&](bool ranged) {
      partials = own_items();
      leave_out_excess(partials);
      if (ranged) leave_out_of_range(partials);
      for (const Digit& digit : digits) fold_items(partials, digit);
      Items flat;
      for (const auto& [item, tuple] : partials) flat.append(tuple);
      return flat;
    };
    Value* all_count = nullptr;
    if (reduction_.ranged_axis >= 0 && !has_path_without_tests()) {
      all_count = builder_.getFalse();
    } else if (reduction_.ranged_axis >= 0) {
      all_count = in_range(own_coordinate(), 0, layout_.item_count() - 1);
    }
    const Items flat =
        branch(builder_, all_count, [&] { return fold(false); }, [&] { return fold(true); });
    const auto* next = flat.begin();
    for (auto& [item, tuple] : partials) {
      for (Value*& value : tuple) value = *next++;
    }
    return partials;
  }

  // A run takes one test. Only the few threads in which an end of the range cuts it test its items.
  Partials fold_runs(const Digit& digit) {
    const bool tile_cuts_runs = ir::source_of(op_)->type.shape[digit.axis] % digit.size != 0;
    Partials all = own_items();
    if (tile_cuts_runs) leave_out_excess(all);
    Partials runs = all;
    fold_items(runs, digit);
    for (auto& [first, total] : runs) {
      const int64_t last = first + (digit.size - 1) * digit.stride;
      if (!needs_range_test(first) && !needs_range_test(last)) continue;
      const bool may_be_cut = plan_.range_multiple % digit.size != 0;
      Value* is_whole = in_range(own_coordinate(), first, may_be_cut ? last : first);
      leave_out_unless(is_whole, total);
      if (!may_be_cut) continue;
      const auto one_by_one = [&] {
        Partials run;
        for (int64_t item = first; item <= last; item += digit.stride) run[item] = all.at(item);
        leave_out_of_range(run);
        fold_items(run, digit);
        return run.at(first);
      };
      Value* is_cut =
          emitter_.both(builder_.CreateNot(is_whole), in_range(own_coordinate(), last, first));
      total = emitter_.when(is_cut, one_by_one, total);
    }
    if (!tile_cuts_runs) leave_out_excess(runs);
    return runs;
  }

  Value* own_coordinate() { return emitter_.thread_coordinate(layout_, reduction_.ranged_axis); }

  // Whether one item is not before the range, and another not after it. Excess passes, since it is
  // left out in any case. Each test compares a constant with what all items share.
  Value* in_range(Value* own, int64_t not_before, int64_t not_after) {
    const int axis = reduction_.ranged_axis;
    const auto offset = [&](int64_t item) { return layout_.coordinate(0, item)[axis]; };
    const auto range = std::span(op_.operands).last(2);
    Value* end = emitter_.scalar(range[1]);
    const int64_t length = ir::source_of(op_)->type.shape[axis];
    if (layout_.shape()[axis] > length) {
      end = builder_.CreateSelect(builder_.CreateICmpSLT(end, builder_.getInt32(length)), end,
                                  builder_.getInt32(layout_.shape()[axis]));
    }
    Value* inside =
        builder_.CreateICmpSLT(builder_.getInt32(offset(not_after)), builder_.CreateSub(end, own));
    if (offset(not_before) >= plan_.counted.first) return inside;
    return builder_.CreateAnd(
        inside, builder_.CreateICmpSGE(builder_.getInt32(offset(not_before)),
                                       builder_.CreateSub(emitter_.scalar(range[0]), own)));
  }

  void leave_out_unless(Value* counts, Tuple& tuple) {
    if (!counts) return;
    if (plan_.flagged) {
      tuple.back() = builder_.CreateAnd(counts, tuple.back());
    } else {
      tuple[0] = builder_.CreateSelect(counts, tuple[0], emitter_.constant(*plan_.identity));
    }
  }

  void leave_out_of_range(Partials& partials) {
    Value* own = emitter_.device().opaque(own_coordinate());
    for (auto& [item, tuple] : partials) {
      if (needs_range_test(item)) leave_out_unless(in_range(own, item, item), tuple);
    }
  }

  Partials own_items() {
    Partials partials;
    for (int64_t item = 0; item < layout_.item_count(); ++item) {
      Tuple& tuple = partials[item];
      for (size_t i = 0; i < op_.results.size(); ++i)
        tuple.push_back(emitter_.items(op_.operands[i])[item]);
      if (plan_.flagged) tuple.push_back(builder_.getTrue());
    }
    return partials;
  }

  void leave_out_excess(Partials& partials) {
    for (auto& [item, tuple] : partials) {
      Value* exists = nullptr;
      const Shape offset = layout_.coordinate(0, item);
      for (const int axis : reduction_.axes) {
        const int64_t limit = ir::source_of(op_)->type.shape[axis] - offset[axis];
        exists = emitter_.both(exists, emitter_.is_below(layout_, axis, limit));
      }
      leave_out_unless(exists, tuple);
    }
  }

  Tuple select(Value* condition, const Tuple& a, const Tuple& b) {
    if (llvm::isa<llvm::ConstantInt>(condition)) return is_false(condition) ? b : a;
    Tuple chosen;
    for (size_t i = 0; i < a.size(); ++i)
      chosen.push_back(builder_.CreateSelect(condition, a[i], b[i]));
    return chosen;
  }

  Tuple combine(const Tuple& left, const Tuple& right) {
    const auto apply = [&] {
      const size_t count = op_.results.size();
      Items arguments(left.begin(), left.begin() + count);
      arguments.append(right.begin(), right.begin() + count);
      Tuple result = emitter_.apply(op_.regions[0], arguments);
      if (plan_.flagged) result.push_back(builder_.getTrue());
      return result;
    };
    if (!plan_.flagged) return apply();
    Value* both = emitter_.both(left.back(), right.back());
    const Tuple either = select(left.back(), left, right);
    return needs_real_elements_ ? emitter_.when(both, apply, either)
                                : select(both, apply(), either);
  }

  // Folds each pair's second item into its first.
  void combine_pairs(Partials& partials, const std::vector<std::pair<int64_t, int64_t>>& pairs) {
    if (plan_.identity) {
      std::vector<Items> sides(2);
      for (const auto& [left, right] : pairs) {
        sides[0].push_back(partials[left][0]);
        sides[1].push_back(partials[right][0]);
      }
      const ScalarOp combiner = *plan_.combiner;
      const Items combined = combiner == ScalarOp::Add && llvm::all_of(sides[1], is_open_product)
                                 ? add_products(builder_, sides[0], sides[1])
                                 : compute_items(emitter_, combiner, types_[0], types_[0], sides);
      for (size_t i = 0; i < pairs.size(); ++i) partials[pairs[i].first] = {combined[i]};
    } else {
      for (const auto& [left, right] : pairs)
        partials[left] = combine(partials[left], partials[right]);
    }
    for (const auto& [left, right] : pairs) partials.erase(right);
  }

  // In a chain each product is one `fma`, where a tree would multiply half of them first. Gives how
  // many chains that leaves along the digit: enough to hide the latency.
  int64_t chain_products(Partials& partials, const Digit& digit) {
    constexpr int64_t kChains = 4;
    const auto is_open = [](const auto& partial) { return is_open_product(partial.second[0]); };
    if (emitter_.for_cpu() || !plan_.identity || plan_.combiner != ScalarOp::Add ||
        !llvm::all_of(partials, is_open))
      return digit.size;
    const int64_t chains =
        std::min(digit.size, ceil_div(kChains, std::ssize(partials) / digit.size));
    for (int64_t next = chains; next < digit.size; ++next) {
      std::vector<std::pair<int64_t, int64_t>> pairs;
      for (const auto& [item, tuple] : partials) {
        if (item / digit.stride % digit.size == next)
          pairs.emplace_back(item - (next - next % chains) * digit.stride, item);
      }
      combine_pairs(partials, pairs);
    }
    return chains;
  }

  // As a tree. Where order does not matter it folds halves together, which keeps vectors whole.
  void fold_items(Partials& partials, const Digit& digit) {
    const auto span =
        static_cast<int64_t>(std::bit_ceil<uint64_t>(chain_products(partials, digit)));
    for (int64_t level = 1; level < span; level *= 2) {
      const int64_t step = commutes_ ? span / 2 / level : level;
      std::vector<std::pair<int64_t, int64_t>> pairs;
      for (const auto& [item, tuple] : partials) {
        if ((item / digit.stride % digit.size & step) != 0)
          pairs.emplace_back(item - step * digit.stride, item);
      }
      combine_pairs(partials, pairs);
    }
  }

  void fold_lanes(Partials& partials, const Digit& digit) {
    for (int64_t bit = digit.stride; bit < digit.stride * digit.size; bit *= 2) {
      Value* is_lower =
          commutes_ ? builder_.getTrue()
                    : builder_.CreateIsNull(builder_.CreateAnd(emitter_.thread_index(), bit));
      for (auto& [item, own] : partials) {
        Tuple other;
        for (Value* value : own)
          other.push_back(emitter_.shuffle_xor(value, static_cast<int>(bit)));
        const Tuple left = select(is_lower, own, other);
        own = combine(left, select(is_lower, other, own));
      }
    }
  }

  Partials fold_shared(const Partials& partials) {
    const Layout results = collapse(layout_, reduction_.axes);
    const Items rows = emitter_.element_numbers(results, results.shape());
    Primitives& device = emitter_.device();
    if (plan_.across_cluster && !std::exchange(emitter_.context().cluster_started, true))
      device.wait_for_cluster();
    publish(partials, results, rows);
    plan_.across_cluster ? device.wait_for_mail(mailbox(), mail_bytes())
                         : device.barrier(ir::scratch_of(op_).scope);
    const int64_t each = plan_.partials / plan_.helpers;
    const Digit helper{Owner::Thread, plan_.helpers, 1};
    Value* first = builder_.CreateMul(emitter_.thread_digit(helper), builder_.getInt32(each));
    Partials folded;
    for (int64_t row = 0; row < std::ssize(rows); ++row) {
      for (size_t i = 0; i < types_.size(); ++i) {
        const ScalarType kept = plan_.slot_type(types_[i]);
        const int64_t width = std::gcd(each, kWidestAccess / byte_size(kept));
        for (int64_t k = 0; k < each; k += width) {
          Value* pointer = slot(i, rows[row], builder_.CreateAdd(first, builder_.getInt32(k)));
          const Items values = emitter_.load(kept, static_cast<int>(width), pointer);
          for (int64_t j = 0; j < width; ++j)
            folded[row * each + k + j].push_back(
                builder_.CreateTrunc(values[j], emitter_.type_of(types_[i])));
        }
      }
    }
    fold_items(folded, {Owner::Item, each, 1});
    fold_lanes(folded, helper);
    return folded;
  }

  Value* slot(size_t tile, Value* row, Value* column) {
    Value* index =
        builder_.CreateAdd(builder_.CreateMul(row, builder_.getInt32(plan_.partials)), column);
    Value* offset =
        builder_.CreateMul(index, builder_.getInt32(byte_size(plan_.slot_type(types_[tile]))));
    return emitter_.scratch_pointer(
        op_, builder_.CreateAdd(offset, builder_.getInt32(plan_.offsets[tile])));
  }

  Value* column_of(int64_t item) {
    Value* column = plan_.across_cluster ? builder_.CreateTrunc(emitter_.context().indices.back(),
                                                                builder_.getInt32Ty())
                                         : builder_.getInt32(0);
    for (const Digit& digit : llvm::reverse(plan_.shared)) {
      Value* value = digit.owner == Owner::Thread
                         ? emitter_.thread_digit(digit)
                         : builder_.getInt32(item / digit.stride % digit.size);
      column = builder_.CreateAdd(builder_.CreateMul(column, builder_.getInt32(digit.size)), value);
    }
    return column;
  }

  // Lanes that were folded together hold the same partial result. In a block the first of them
  // writes it; across a cluster they share the work of sending it to every block.
  void publish(const Partials& partials, const Layout& results, const Items& rows) {
    std::map<Shape, Value*> row_at;
    for (int64_t item = 0; item < results.item_count(); ++item)
      row_at[results.coordinate(0, item)] = rows[item];
    Value* peer = builder_.getInt32(0);
    int64_t peers = 1;
    for (const Digit& digit : plan_.local) {
      if (digit.owner == Owner::Item) continue;
      peer = builder_.CreateAdd(
          peer, builder_.CreateMul(emitter_.thread_digit(digit), builder_.getInt32(peers)));
      peers *= digit.size;
    }
    const int blocks = plan_.across_cluster ? emitter_.kernel().cluster : 1;
    for (int64_t first = 0; first < blocks; first += peers) {
      Value* rank = builder_.CreateAdd(peer, builder_.getInt32(first));
      emitter_.when(emitter_.both(emitter_.is_first_copy(layout_),
                                  builder_.CreateICmpULT(rank, builder_.getInt32(blocks))),
                    [&] {
                      for (const auto& [item, tuple] : partials) {
                        Shape coordinate = layout_.coordinate(0, item);
                        for (const int axis : reduction_.axes) coordinate[axis] = 0;
                        write(tuple, row_at.at(coordinate), column_of(item), rank);
                      }
                      return Items();
                    });
    }
  }

  void write(const Tuple& tuple, Value* row, Value* column, Value* rank) {
    for (size_t i = 0; i < types_.size(); ++i) {
      if (plan_.across_cluster) {
        Value* word = builder_.CreateZExt(tuple[i], emitter_.type_of(plan_.slot_type(types_[i])));
        emitter_.device().send(word, slot(i, row, column), mailbox(), rank);
      } else {
        emitter_.store(types_[i], tuple[i], slot(i, row, column));
      }
    }
  }

  int64_t mail_bytes() const {
    int64_t bytes = 0;
    for (const ScalarType type : types_) bytes += byte_size(plan_.slot_type(type));
    return bytes * plan_.results * plan_.partials;
  }

  Value* mailbox() { return emitter_.scratch_pointer(op_, builder_.getInt32(0)); }

  Emitter& emitter_;
  Builder& builder_;
  const ir::Op& op_;
  const ir::Reduction& reduction_;
  const Layout& layout_;
  const ir::ReductionPlan& plan_;
  bool commutes_;
  std::vector<ScalarType> types_;
  bool needs_real_elements_ = false;
};

}  // namespace

void lower_reduce(Emitter& emitter, const ir::Op& op) { Reducer(emitter, op).run(); }

void open_mailboxes(Emitter& emitter) {
  emitter.when(emitter.is_first_copy(Layout::copies(1)), [&] {
    for (const ir::Op& op : emitter.kernel().body.ops) {
      if (ir::scratch_of(op).scope != ir::Scope::Cluster) continue;
      emitter.device().open_mailbox(emitter.scratch_pointer(op, emitter.builder().getInt32(0)));
    }
    return Items();
  });
  emitter.device().arrive_in_cluster();
}

}  // namespace tile::lower
