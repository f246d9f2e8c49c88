// Lowers Compute and Map.
#include <llvm/ADT/DenseSet.h>
#include <llvm/Support/SaveAndRestore.h>

#include <bit>

#include "compiler/ir/query.h"
#include "compiler/lower/ops.h"
#include "compiler/lower/outline.h"

namespace tile::lower {
namespace {

using llvm::Value;

// A GPU divides in software, and most of that work depends on the divisor alone. This takes the
// product with the reciprocal and corrects it by its residue, so that exact quotients stay exact.
class SharedDivisor {
 public:
  SharedDivisor(Emitter& emitter, Value* divisor) : builder_(emitter.builder()) {
    // The scale keeps the divisor and both parts of its reciprocal normal.
    Value* size = magnitude(divisor);
    scale_ =
        builder_.CreateSelect(builder_.CreateFCmpOLT(size, number(0x1p-126)), number(0x1p24),
                              builder_.CreateSelect(builder_.CreateFCmpOGE(size, number(0x1p96)),
                                                    number(0x1p-32), number(1)));
    divisor_ = builder_.CreateFMul(divisor, scale_);
    reciprocal_ = llvm::isa<llvm::Constant>(divisor_) ? builder_.CreateFDiv(number(1), divisor_)
                                                      : invert(emitter.device(), divisor_);
    // Both parts have one sign, which keeps infinities and the signs of zeros.
    high_ = builder_.CreateFMul(reciprocal_, number(1 - 0x1p-22));
    Value* rest = builder_.CreateFMA(builder_.CreateFNeg(high_), divisor_, number(1));
    low_ = builder_.CreateSelect(builder_.CreateFCmpORD(rest, rest),
                                 builder_.CreateFMul(rest, reciprocal_), reciprocal_);
  }

  Value* divide(Value* dividend) const {
    dividend = builder_.CreateFMul(dividend, scale_);
    Value* estimate = builder_.CreateFMul(dividend, reciprocal_);
    Value* residue = builder_.CreateFMA(builder_.CreateFNeg(estimate), divisor_, dividend);
    // False where zeros, infinities or NaN are involved, and there the estimate is right.
    Value* ordinary = builder_.CreateFCmpOLT(magnitude(residue), magnitude(dividend));
    return builder_.CreateSelect(ordinary, builder_.CreateFMA(residue, reciprocal_, estimate),
                                 estimate);
  }

  // In half the instructions, by a reciprocal of 45 bits. Exact quotients still stay exact.
  Value* divide_for_16_bits(Value* dividend) const {
    dividend = builder_.CreateFMul(dividend, scale_);
    return builder_.CreateFMA(dividend, high_, builder_.CreateFMul(dividend, low_));
  }

 private:
  Value* number(double value) const { return llvm::ConstantFP::get(builder_.getFloatTy(), value); }

  // As ptxas rounds it, without the routine for subnormal numbers that it would also compile.
  Value* invert(Primitives& device, Value* value) const {
    Value* rough = device.math(ScalarOp::FastDiv, {number(1), value});
    Value* error = builder_.CreateFMA(builder_.CreateFNeg(value), rough, number(1));
    return builder_.CreateSelect(builder_.CreateFCmpORD(error, error),
                                 builder_.CreateFMA(rough, error, rough), rough);
  }

  Value* magnitude(Value* value) const {
    if (const auto* known = llvm::dyn_cast<llvm::ConstantFP>(value))
      return llvm::ConstantFP::get(value->getType(), abs(known->getValue()));
    return builder_.CreateUnaryIntrinsic(llvm::Intrinsic::fabs, value);
  }

  Builder& builder_;
  Value* scale_;
  Value* divisor_;
  Value* reciprocal_;
  Value* high_;
  Value* low_;
};

bool shares_divisors(const Emitter& emitter, const ir::Op& op) {
  constexpr size_t kUsesThatPay = 4;
  if (emitter.for_cpu() || op.kind != ir::OpKind::Compute || op.get<ScalarOp>() != ScalarOp::Div ||
      op.result()->type.element != ScalarType::F32) {
    return false;
  }
  const Items& divisors = emitter.items(op.operands[1]);
  const auto* constant = llvm::dyn_cast<llvm::ConstantFP>(divisors[0]);
  if (constant && constant->getValue().getExactInverse(nullptr))
    return false;  // Becomes a product.
  return llvm::DenseSet<Value*>(divisors.begin(), divisors.end()).size() * kUsesThatPay <=
         item_count(op.result());
}

Items divide_by_shared(Emitter& emitter, const ir::Op& op,
                       Value* (SharedDivisor::*divide)(Value*) const) {
  std::unordered_map<Value*, SharedDivisor> prepared;
  Items quotients;
  for (size_t item = 0; item < item_count(op.result()); ++item) {
    Value* divisor = emitter.item(op.operands[1], item);
    const SharedDivisor& shared = prepared.try_emplace(divisor, emitter, divisor).first->second;
    quotients.push_back((shared.*divide)(emitter.item(op.operands[0], item)));
  }
  return quotients;
}

// A GPU converts two narrow floats in one instruction, and computes everything else one at a time.
size_t width_for(const Emitter& emitter, ScalarOp op, ScalarType from, ScalarType to) {
  if (!emitter.for_cpu() && op == ScalarOp::Convert && (is_float8(from) || is_float8(to))) return 2;
  const bool converts_f32 =
      op == ScalarOp::Convert && (from == ScalarType::F32 || to == ScalarType::F32);
  if (!emitter.for_cpu() && !converts_f32) return 1;
  return std::max(emitter.vector_width(from), emitter.vector_width(to));
}

// Garbage must not steer a loop, and neither garbage nor a copy may have an effect.
struct MapGuards {
  bool elements_only = false;
  bool first_copy_only = false;
};

MapGuards guards_of(const ir::Op& map, bool check) {
  MapGuards guards{.first_copy_only = ir::scratch_of(map).bytes > 0};
  ir::walk(map.regions[0], [&](const ir::Op& op) {
    guards.elements_only |= ir::is_loop(op) || (check && ir::is_access(op));
    guards.first_copy_only |= op.regions.empty() && ir::has_effects(op);
  });
  guards.elements_only |= guards.first_copy_only;
  return guards;
}

}  // namespace

Items compute_items(Emitter& emitter, ScalarOp op, ScalarType operand_type, ScalarType result_type,
                    const std::vector<Items>& operands) {
  Builder& builder = emitter.builder();
  const size_t width = width_for(emitter, op, operand_type, result_type);
  const size_t count = operands[0].size();
  Items results;
  while (results.size() < count) {
    // LLVM 22's x86 back end can take the wrong part of a vector whose length is no power of two.
    const size_t length = std::bit_floor(std::min(width, count - results.size()));
    Items vectors;
    for (const Items& operand : operands)
      vectors.push_back(pack(builder, llvm::ArrayRef(operand).slice(results.size(), length)));

    results.append(unpack(builder, compute(emitter, op, operand_type, result_type, vectors)));
  }
  return results;
}

void lower_compute(Emitter& emitter, const ir::Op& op) {
  if (shares_divisors(emitter, op))
    return emitter.define(op.result(), divide_by_shared(emitter, op, &SharedDivisor::divide));
  std::vector<Items> operands;
  for (const ir::Value* operand : op.operands) {
    operands.push_back(operand->type.is_tile()
                           ? emitter.items(operand)
                           : Items(item_count(op.result()), emitter.scalar(operand)));
  }
  const ScalarType type = op.result()->type.element;
  const ir::Op* source = op.operands[0]->definition;
  if (is_float(type) && byte_size(type) == 2 && source && shares_divisors(emitter, *source))
    operands[0] = divide_by_shared(emitter, *source, &SharedDivisor::divide_for_16_bits);
  emitter.define(op.result(),
                 compute_items(emitter, op.get<ScalarOp>(), op.operands[0]->type.element,
                               op.result()->type.element, operands));
}

void lower_map(Emitter& emitter, const ir::Op& op) {
  const Layout& layout = *op.operands[0]->layout;
  const Shape& shape = op.operands[0]->type.shape;
  const Items numbers = emitter.element_numbers(layout, shape);
  const auto arguments_for = [&](size_t item) {
    Items arguments;
    for (const ir::Value* operand : op.operands) arguments.push_back(emitter.item(operand, item));
    arguments.push_back(numbers[item]);
    return arguments;
  };
  const Outlined function(
      emitter.builder(), "tile.map", arguments_for(0), [&](const Items& arguments) {
        const llvm::SaveAndRestore element(emitter.context().element, arguments.back());
        return emitter.apply(op.regions[0], llvm::ArrayRef(arguments).drop_back());
      });
  const MapGuards guards = guards_of(op, emitter.target().check);
  Value* acts = guards.first_copy_only ? emitter.is_first_copy(layout) : nullptr;
  Items zeros;
  for (const ir::Value* result : op.results)
    zeros.push_back(emitter.constant({result->type.element, 0}));
  std::vector<Items> results(op.results.size());
  for (int64_t item = 0; item < layout.item_count(); ++item) {
    Value* runs = guards.elements_only
                      ? emitter.both(acts, emitter.holds_element(layout, shape, item))
                      : nullptr;
    const Items values = emitter.when(
        runs, [&] { return function.call(emitter.builder(), arguments_for(item)); }, zeros);
    for (size_t i = 0; i < results.size(); ++i) results[i].push_back(values[i]);
  }
  for (size_t i = 0; i < results.size(); ++i) emitter.define(op.results[i], std::move(results[i]));
  share_results(emitter, op);
}

}  // namespace tile::lower
