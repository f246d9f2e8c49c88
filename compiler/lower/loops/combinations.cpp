// Lowers Reduce and Scan.
//
// Vectors lie along the combined axis where that is the rows': each lane then has a partial result,
// and the lanes meet by shuffles. Otherwise they lie across it, and each lane has a result of its
// own.
#include <llvm/IR/PatternMatch.h>

#include <bit>

#include "compiler/analysis/combiners.h"
#include "compiler/lower/loops/elements.h"
#include "compiler/lower/loops/loop_ops.h"
#include "compiler/lower/ops.h"
#include "compiler/schedule/loops/storage.h"

namespace tile::lower {
namespace {

using llvm::Value;

// With shorter rows, vectors across them waste fewer lanes.
constexpr int64_t kShortestRowToFold = 5;

// A value for each of the op's tiles.
struct Partial {
  Items values;
  Value* exists = nullptr;  // Whether any element went into a lane. Null if one did into all.
};

// A float's `maximum` takes many instructions, to keep NaN and to put -0 below 0. So a reduction
// compares integers that rise with the floats, among which NaN beats every other.
class OrderedBits {
 public:
  static std::optional<OrderedBits> of(Emitter& emitter, const ir::Op& op) {
    const ScalarType type = op.result()->type.element;
    const std::optional<ScalarOp> combiner = simple_combiner(op);
    if (op.kind != ir::OpKind::Reduce || !is_float(type) ||
        (combiner != ScalarOp::Max && combiner != ScalarOp::Min))
      return std::nullopt;
    return OrderedBits(emitter, type, combiner == ScalarOp::Min);
  }

  Value* from_floats(Value* floats) const {
    Value* bits = mirror_negatives(
        builder().CreateBitCast(floats, shaped_like(builder().getIntNTy(width()), floats)));
    return builder().CreateSelect(
        compute(*emitter_, ScalarOp::Ne, type_, ScalarType::Bool, {floats, floats}),
        all_but_sign(bits), is_falling_ ? builder().CreateNot(bits) : bits);
  }

  Value* to_floats(Value* keys) const {
    if (is_falling_)
      keys = builder().CreateSelect(builder().CreateICmpEQ(keys, all_but_sign(keys)), keys,
                                    builder().CreateNot(keys));
    return builder().CreateBitCast(mirror_negatives(keys),
                                   shaped_like(emitter_->type_of(type_), keys));
  }

 private:
  OrderedBits(Emitter& emitter, ScalarType type, bool is_falling)
      : emitter_(&emitter), type_(type), is_falling_(is_falling) {}

  Builder& builder() const { return emitter_->builder(); }
  unsigned width() const { return 8 * byte_size(type_); }
  Value* all_but_sign(const Value* model) const {
    return llvm::ConstantInt::get(model->getType(), llvm::APInt::getSignedMaxValue(width()));
  }
  Value* mirror_negatives(Value* bits) const {
    return builder().CreateXor(
        bits, builder().CreateAnd(builder().CreateAShr(bits, width() - 1), all_but_sign(bits)));
  }

  Emitter* emitter_;
  ScalarType type_;
  bool is_falling_;
};

class Combiner {
 public:
  Combiner(Emitter& emitter, const ir::Op& op)
      : emitter_(emitter),
        builder_(emitter.builder()),
        op_(op),
        keys_(OrderedBits::of(emitter, op)) {}

  int most_lanes() const { return runs_on_vectors(op_.regions[0]) ? kLanes : 1; }
  std::span<ir::Value* const> tiles() const {
    return std::span(op_.operands).first(op_.results.size());
  }

  // As a loop carries it: the values, and then whether they exist.
  Items nothing(int width) const {
    Items state;
    for (const ir::Value* result : op_.results)
      state.push_back(spread(builder_, emitter_.constant({result->type.element, 0}), width));
    state.push_back(spread(builder_, builder_.getFalse(), width));
    return state;
  }
  static Partial unpacked(const Items& state) {
    return {Items(llvm::drop_end(state)), state.back()};
  }
  Items packed(Partial partial, int width) const {
    partial.values.push_back(
        spread(builder_, partial.exists ? partial.exists : builder_.getTrue(), width));
    return partial.values;
  }

  // A function that loops or reads memory sees only values that exist.
  Partial combine(const Partial& a, const Partial& b, int width) const {
    Items arguments = a.values;
    arguments.append(b.values);
    const auto apply = [&] {
      if (!keys_) return apply_to_lanes(emitter_, op_.regions[0], arguments, width);
      return Items{
          builder_.CreateBinaryIntrinsic(llvm::Intrinsic::smax, arguments[0], arguments[1])};
    };
    Value* both = emitter_.both(a.exists, b.exists);
    Partial sum{most_lanes() > 1 ? apply() : emitter_.when(both, apply, a.values)};
    for (auto [value, left, right] : llvm::zip(sum.values, a.values, b.values)) {
      if (b.exists) value = builder_.CreateSelect(b.exists, value, left);
      if (a.exists) value = builder_.CreateSelect(a.exists, value, right);
    }
    if (a.exists && b.exists) sum.exists = builder_.CreateOr(a.exists, b.exists);
    return sum;
  }

  // Lane i of the result is lane `source(i)`.
  Partial shuffled(Partial partial, int width, llvm::function_ref<int(int)> source) const {
    const auto sources = llvm::to_vector(llvm::map_range(llvm::seq(width), source));
    const auto shuffle = [&](Value* vector) {
      return width == 1 ? builder_.CreateExtractElement(vector, sources[0])
                        : builder_.CreateShuffleVector(vector, sources);
    };
    for (Value*& value : partial.values) value = shuffle(value);
    if (partial.exists) partial.exists = shuffle(partial.exists);
    return partial;
  }

 protected:
  Emitter& emitter_;
  Builder& builder_;
  const ir::Op& op_;
  std::optional<OrderedBits> keys_;  // If set, partial results are those.
};

class Reducer : Combiner {
 public:
  Reducer(Emitter& emitter, const ir::Op& op)
      : Combiner(emitter, op),
        reduction_(op.get<ir::Reduction>()),
        shape_(ir::source_of(op)->type.shape),
        identity_(identity_of(op)) {}

  void run() {
    ir::Axes kept = all_axes(shape_);
    std::erase_if(kept, [&](int axis) { return llvm::is_contained(reduction_.axes, axis); });
    const bool folds = folds_lanes(kept);
    const Shape across = box_for(shape_, kept, folds ? 1 : lanes_for(kept));
    const Shape along = box_for(shape_, reduction_.axes, folds ? lanes_for(reduction_.axes) : 1);
    const auto partials = static_cast<int>(std::bit_ceil<uint64_t>(element_count(along)));
    for (size_t i = 0; i < op_.results.size() && op_.result()->type.is_tile(); ++i)
      StoredTile::result_of(emitter_, op_, i);
    for_each_box(Lanes(builder_, shape_.size()), shape_, kept, across, [&](const Lanes& lanes) {
      Partial total = accumulate(lanes, along, partials * lanes.width);
      for (int half = partials / 2; half > 0; half /= 2) total = fold_halves(total, half);
      give(lanes, keys_ ? Items{keys_->to_floats(total.values[0])} : total.values);
    });
  }

 private:
  bool folds_lanes(const ir::Axes& kept) const {
    if (most_lanes() == 1 || (!reduction_.commutative && !identity_)) return false;
    int64_t row = 1;
    for (int axis = static_cast<int>(shape_.size()) - 1; axis >= 0; --axis) {
      if (shape_[axis] > 1 && llvm::is_contained(kept, axis)) return row >= kShortestRowToFold;
      row *= shape_[axis];
    }
    return true;
  }

  // More lanes hide the time that each step waits for the last, but repeat the code that is fused.
  int64_t lanes_for(const ir::Axes& axes) const {
    const int row = row_axis(shape_);
    if (!identity_ || !llvm::is_contained(axes, row)) return most_lanes();
    const ir::Op* source = ir::source_of(op_)->definition;
    const int64_t most = source && is_fused(*source) ? 2 * kLanes : 4 * kLanes;
    // Lanes along the reduced axis have to meet in the end, which only a long row pays for.
    const uint64_t wanted =
        llvm::is_contained(reduction_.axes, row) ? shape_[row] / 8 : shape_[row];
    return std::clamp<int64_t>(static_cast<int64_t>(std::bit_floor(wanted)), kLanes, most);
  }

  // Null if all the lanes count.
  Value* counted(const Lanes& lanes, bool folds) const {
    Value* counts = folds ? lanes.used() : nullptr;
    if (reduction_.ranged_axis < 0) return counts;
    const auto as_i32 = [&](Value* value) {
      return spread(builder_,
                    builder_.CreateTrunc(value, shaped_like(builder_.getInt32Ty(), value)),
                    lanes.width);
    };
    Value* coordinate = as_i32(value_of(lanes, lanes.axes[reduction_.ranged_axis]));
    const auto range = std::span(op_.operands).last(2);
    return emitter_.both(
        counts,
        builder_.CreateAnd(builder_.CreateICmpSGE(coordinate, as_i32(emitter_.scalar(range[0]))),
                           builder_.CreateICmpSLT(coordinate, as_i32(emitter_.scalar(range[1])))));
  }

  Partial accumulate(const Lanes& outer, const Shape& box, int width) const {
    const auto elements_at = [&](const Lanes& lanes) {
      return Partial{Elements(emitter_, lanes).vectors_of(tiles()),
                     counted(lanes, width > outer.width)};
    };
    if (!identity_) {
      return unpacked(fold_boxes(outer, shape_, reduction_.axes, box, nothing(width),
                                 [&](const Lanes& lanes, const Items& state) {
                                   return packed(
                                       combine(unpacked(state), elements_at(lanes), width), width);
                                 }));
    }
    const auto as_partial = [&](Value* value) { return keys_ ? keys_->from_floats(value) : value; };
    return {fold_boxes(outer, shape_, reduction_.axes, box,
                       {spread(builder_, as_partial(emitter_.constant(*identity_)), width)},
                       [&](const Lanes& lanes, const Items& total) {
                         Partial term = elements_at(lanes);
                         term.values[0] = as_partial(term.values[0]);
                         if (Value* sum = add_product(total[0], term)) return Items{sum};
                         return combine({total}, term, width).values;
                       })};
  }

  // For `fma(a, b, -0.0)`: see transform/fuse.h.
  Value* add_product(Value* total, const Partial& term) const {
    using namespace llvm::PatternMatch;
    Value* a = nullptr;
    Value* b = nullptr;
    if (term.exists || simple_combiner(op_) != ScalarOp::Add ||
        !match(term.values[0],
               m_Intrinsic<llvm::Intrinsic::fma>(m_Value(a), m_Value(b), m_NegZeroFP())))
      return nullptr;
    return builder_.CreateFMA(a, b, total);
  }

  Partial fold_halves(const Partial& partial, int half) const {
    return combine(shuffled(partial, half, [](int lane) { return lane; }),
                   shuffled(partial, half, [&](int lane) { return half + lane; }), half);
  }

  void give(const Lanes& lanes, const Items& values) const {
    for (const auto [result, value] : llvm::zip(op_.results, values)) {
      if (result->type.is_tile()) {
        StoredTile::of(emitter_, result).write(lanes, value);
      } else {
        emitter_.define(result, {value});
      }
    }
  }

  const ir::Reduction& reduction_;
  const Shape& shape_;
  std::optional<Scalar> identity_;
};

class Scanner : Combiner {
 public:
  Scanner(Emitter& emitter, const ir::Op& op)
      : Combiner(emitter, op), shape_(op.result()->type.shape), axis_(ir::axis_of(op)) {}

  void run() {
    for (size_t i = 0; i < op_.results.size(); ++i) StoredTile::result_of(emitter_, op_, i);
    ir::Axes others = all_axes(shape_);
    std::erase(others, axis_);
    const bool along_rows = axis_ == row_axis(shape_);
    const ir::Axes later(others.begin() + axis_, others.end());
    const Shape box = box_for(shape_, along_rows ? ir::Axes{axis_} : later, most_lanes());
    for_each_box(Lanes(builder_, shape_.size()), shape_, others, box, [&](const Lanes& line) {
      const int width =
          along_rows ? static_cast<int>(std::bit_ceil<uint64_t>(box[axis_])) : line.width;
      fold_boxes(line, shape_, {axis_}, box, nothing(width),
                 [&](const Lanes& lanes, const Items& state) {
                   return packed(step(lanes, unpacked(state), along_rows && width > 1), width);
                 });
    });
  }

 private:
  // Gives what the next vector continues from.
  Partial step(const Lanes& lanes, const Partial& before, bool within_vector) const {
    Partial totals{Elements(emitter_, lanes).vectors_of(tiles())};
    for (int distance = 1; within_vector && distance < lanes.count; distance *= 2) {
      Partial earlier =
          shuffled(totals, lanes.width, [&](int lane) { return std::max(lane - distance, 0); });
      earlier.exists =
          lanes_where(builder_, lanes.width, [&](int lane) { return lane >= distance; });
      totals = combine(earlier, totals, lanes.width);
    }
    Partial running = combine(before, totals, lanes.width);
    for (const auto [result, value] : llvm::zip(op_.results, running.values))
      StoredTile::of(emitter_, result).write(lanes, value);
    if (!within_vector) return running;
    // That is the last lane of `running`, but the next vector need not wait for a shuffle.
    return combine(before, shuffled(totals, lanes.width, [&](int) { return lanes.count - 1; }),
                   lanes.width);
  }

  const Shape& shape_;
  int axis_;
};

}  // namespace

void reduce_in_loops(Emitter& emitter, const ir::Op& op) { Reducer(emitter, op).run(); }

void scan_in_loops(Emitter& emitter, const ir::Op& op) { Scanner(emitter, op).run(); }

}  // namespace tile::lower
