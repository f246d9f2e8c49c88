// Lowers the ops that an ExchangePlan describes.
#include <map>

#include "compiler/ir/scheduled.h"
#include "compiler/lower/ops.h"
#include "compiler/lower/thread_values.h"

namespace tile::lower {
namespace {

class LaneProgram {
 public:
  LaneProgram(Emitter& emitter, const LanePlan& plan, ScalarType type)
      : emitter_(emitter), builder_(emitter.builder()), plan_(plan), type_(type) {}

  Items run(const Items& source) {
    values_ = source;
    for (const LaneFormula& formula : plan_.formulas) {
      lanes_.push_back(std::visit([&](const auto& form) { return source_lane(form); }, formula));
    }
    for (const LaneStep& step : plan_.steps) values_.push_back(emit(step));
    Items results;
    for (int value : plan_.results) results.push_back(value < 0 ? nullptr : values_[value]);
    return results;
  }

 private:
  llvm::Value* source_lane(const LaneArithmetic& formula) {
    llvm::Value* scaled =
        builder_.CreateMul(emitter_.lane_index(), builder_.getInt32(formula.multiplier));
    return builder_.CreateAnd(builder_.CreateAdd(scaled, builder_.getInt32(formula.addend)),
                              kWarpSize - 1);
  }

  llvm::Value* source_lane(const LaneBits& formula) {
    llvm::Value* lane = emitter_.lane_index();
    llvm::Value* result = builder_.getInt32(0);
    for (auto [shift, mask] : formula.moves) {
      llvm::Value* moved =
          shift >= 0 ? builder_.CreateShl(lane, shift) : builder_.CreateLShr(lane, -shift);
      result = builder_.CreateXor(builder_.CreateAnd(moved, mask), result);
    }
    return builder_.CreateXor(result, formula.constant);
  }

  llvm::Value* source_lane(const LaneTable& formula) {
    llvm::Value* result = builder_.getInt32(0);
    for (size_t bit = 0; bit < formula.planes.size(); ++bit) {
      result = builder_.CreateOr(builder_.CreateShl(own_bit(formula.planes[bit]), bit), result);
    }
    return result;
  }

  llvm::Value* own_bit(uint32_t lanes) {
    return builder_.CreateAnd(builder_.CreateLShr(builder_.getInt32(lanes), emitter_.lane_index()),
                              1);
  }

  llvm::Value* is_among(uint32_t lanes) {
    llvm::Value*& condition = conditions_[lanes];
    if (!condition) condition = builder_.CreateIsNotNull(own_bit(lanes));
    return condition;
  }

  llvm::FixedVectorType* word_type() {
    int bytes = byte_size(type_);
    return llvm::FixedVectorType::get(builder_.getIntNTy(8 * bytes), 4 / bytes);
  }

  llvm::Value* pack(const std::vector<int>& operands) {
    llvm::Value* word = llvm::Constant::getNullValue(word_type());
    for (size_t place = 0; place < operands.size(); ++place) {
      llvm::Value* bits =
          builder_.CreateZExtOrBitCast(values_[operands[place]], word_type()->getElementType());
      word = builder_.CreateInsertElement(word, bits, place);
    }
    return builder_.CreateBitCast(word, builder_.getInt32Ty());
  }

  llvm::Value* unpack(llvm::Value* word, uint64_t place) {
    llvm::Value* bits =
        builder_.CreateExtractElement(builder_.CreateBitCast(word, word_type()), place);
    return builder_.CreateTruncOrBitCast(bits, emitter_.type_of(type_));
  }

  llvm::Value* shuffle(llvm::Value* value, size_t formula) {
    const auto* bits = std::get_if<LaneBits>(&plan_.formulas[formula]);
    const bool only_flips = bits && bits->moves.size() == 1 && bits->moves[0].shift == 0 &&
                            bits->moves[0].mask == kWarpSize - 1;
    return only_flips ? emitter_.shuffle_xor(value, bits->constant)
                      : emitter_.shuffle(value, lanes_[formula]);
  }

  llvm::Value* emit(const LaneStep& step) {
    llvm::Value* first = values_[step.operands[0]];
    switch (step.kind) {
      case LaneStep::Kind::Select:
        return builder_.CreateSelect(is_among(step.detail), first, values_[step.operands[1]]);
      case LaneStep::Kind::Shuffle:
        return shuffle(first, step.detail);
      case LaneStep::Kind::Pack:
        return pack(step.operands);
      case LaneStep::Kind::Unpack:
        break;
    }
    return unpack(first, step.detail);
  }

  Emitter& emitter_;
  Builder& builder_;
  const LanePlan& plan_;
  ScalarType type_;
  Items values_;
  Items lanes_;
  std::map<uint32_t, llvm::Value*> conditions_;
};

Items move_through_shared(Emitter& emitter, const ir::Op& op, const SharedPlan& plan,
                          const Items& source, size_t result_items) {
  ScalarType type = op.result()->type.element;
  ThreadValues values(emitter);
  llvm::Value* scratch = emitter.scratch_pointer(op, emitter.builder().getInt32(0));
  llvm::Value* store_base = values.advance(scratch, type, values.sum(plan.store_base));
  llvm::Value* load_base = values.advance(scratch, type, values.sum(plan.load_base));
  Items results(result_items, nullptr);
  for (const SharedRound& round : plan.rounds) {
    if (&round != &plan.rounds.front()) emitter.device().barrier(ir::scratch_of(op).scope);
    values.store(round.stores, type, store_base, source);
    emitter.device().barrier(ir::scratch_of(op).scope);
    values.load(round.loads, type, load_base, results);
  }
  return results;
}

Items move_items(Emitter& emitter, const ir::Op& op, const ExchangePlan& plan,
                 const Items& source) {
  ScalarType type = op.result()->type.element;
  const auto* lanes = std::get_if<LanePlan>(&plan.route);
  Items results = lanes ? LaneProgram(emitter, *lanes, type).run(source)
                        : move_through_shared(emitter, op, std::get<SharedPlan>(plan.route), source,
                                              plan.from_source.size());
  fill_missing(results, emitter.type_of(type));
  return results;
}

void apply_fill(Emitter& emitter, const ExchangePlan& plan, llvm::Value* fill, Items& items) {
  ThreadValues values(emitter);
  for (size_t item = 0; item < items.size(); ++item) {
    const std::optional<Guard>& guard = plan.from_source[item];
    if (!guard) {
      items[item] = fill;
    } else if (!guard->empty()) {
      items[item] = emitter.builder().CreateSelect(values.guard(*guard), items[item], fill);
    }
  }
}

}  // namespace

void lower_exchange(Emitter& emitter, const ir::Op& op) {
  const auto& plan = std::get<ExchangePlan>(op.plan->choice);
  const auto* lanes = std::get_if<LanePlan>(&plan.route);
  bool only_relabels = op.kind != ir::OpKind::Exchange && lanes && lanes->steps.empty();
  auto body = [&](const Items& source) { return move_items(emitter, op, plan, source); };
  const Items& source = emitter.items(ir::source_of(op));
  Items results = only_relabels ? body(source) : emitter.outline("tile.exchange", source, body);
  llvm::Value* fill = op.kind == ir::OpKind::Slice
                          ? emitter.scalar(ir::SliceOp(op).fill())
                          : llvm::Constant::getNullValue(results.front()->getType());
  apply_fill(emitter, plan, fill, results);
  emitter.define(op.result(), std::move(results));
}

}  // namespace tile::lower
