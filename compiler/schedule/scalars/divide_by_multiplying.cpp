// A GPU has no integer divider: `n / d` takes about 20 instructions. If the host knows d, it passes
// m = ceil(2^(31 + s) / d), where 2^s is the least power of two that is at least d. Then for any n
// up to 2^31, the quotient is (n * m) >> (31 + s). For d = 0, m is 0, and so is the quotient.
#include <algorithm>

#include "compiler/analysis/ranges.h"
#include "compiler/ir/builder.h"
#include "compiler/ir/op_table.h"
#include "compiler/schedule/passes.h"

namespace tile {
namespace {

using namespace ir;
using enum ScalarOp;
using enum ScalarType;

constexpr size_t kMostDivisors = 16;  // Each takes two of the kernel's parameters.
constexpr int kDeepestDivisor = 8;

// Floats may round otherwise there.
bool is_exact_on_host(const Value* value, int depth = 0) {
  const Op* op = value->definition;
  if (op == nullptr || depth > kDeepestDivisor || is_float(value->type.element)) return false;
  if (op->kind != OpKind::Compute)
    return has_trait(*op, kLaunchInput) && op->kind != OpKind::Address;
  return std::ranges::all_of(
      op->operands, [&](const Value* operand) { return is_exact_on_host(operand, depth + 1); });
}

class Divider {
 public:
  explicit Divider(Kernel& kernel)
      : kernel_(kernel), nesting_(kernel.body), ranges_(kernel, nesting_) {}

  void run() {
    std::vector<Division> divisions;
    walk(kernel_.body, [&](const Op& op) {
      if ((!computes(op, Div) && !computes(op, Rem)) || op.result()->type.element != I32) return;
      const Value* divisor = op.operands[1];
      if (constant_of(divisor) || !is_exact_on_host(divisor) || is_exact_on_host(op.operands[0]))
        return;
      divisions.push_back({nesting_.cursor_in(*nesting_.of(op).region, op),
                           ranges_.of(op.operands[0]).low < 0, ranges_.of(divisor).low < 0});
    });
    for (const Division& division : divisions) divide(division);
  }

 private:
  struct Division {
    Cursor place;
    bool dividend_may_be_negative;
    bool divisor_may_be_negative;
  };

  struct Reciprocal {
    Value* factor;
    Value* shift;
  };

  Reciprocal reciprocal_of(Value* divisor) {
    if (reciprocals_.contains(divisor)) return reciprocals_.at(divisor);
    const Cursor home = nesting_.cursor_in(*nesting_.of(divisor).region, *divisor->definition);
    const Builder out = Builder::after(kernel_, *home.region, home.op);
    Value* size = out.convert(out(Abs, {divisor}), U32);
    Value* less = out(Sub, {size, out.integer(U32, 1)});
    Value* shift = out(Sub, {out.integer(U32, 63), out(Clz, {less})});
    Value* power = out(Shl, {out.integer(U64, 1), shift});
    Value* factor = out(Div, {out(Add, {power, out.convert(less, U64)}), out.convert(size, U64)});
    const auto from_host = [&](Value* value) {
      return out.value(OpKind::FromHost, {value}, value->type, next_number_++);
    };
    // The mask spares the shift its test of the count.
    return reciprocals_[divisor] = {out.convert(from_host(out.convert(factor, U32)), U64),
                                    out(And, {from_host(shift), out.integer(U32, 63)})};
  }

  // The op itself becomes the last step, so its users need not change.
  void divide(const Division& division) {
    Op& op = *division.place.op;
    Value* dividend = op.operands[0];
    Value* divisor = op.operands[1];
    if (reciprocals_.size() == kMostDivisors && !reciprocals_.contains(divisor)) return;
    const auto [factor, shift] = reciprocal_of(divisor);
    const Builder builder(kernel_, *division.place.region, division.place.op);
    const auto placed = [&](Value* value) {
      value->layout = op.result()->layout;
      value->level = op.result()->level;
      value->definition->per_thread = op.per_thread;
      return value;
    };
    const auto out = [&](ScalarOp kind, ScalarType type, Values operands) {
      return placed(builder.value(OpKind::Compute, std::move(operands),
                                  {type, op.result()->type.shape}, kind));
    };
    Value* size = division.dividend_may_be_negative ? out(Abs, I32, {dividend}) : dividend;
    Value* product = out(Mul, U64, {out(Convert, U64, {out(Convert, U32, {size})}), factor});
    Value* quotient = out(Convert, I32, {out(Shr, U64, {product, shift})});
    if (division.dividend_may_be_negative || division.divisor_may_be_negative) {
      Value* signs =
          division.divisor_may_be_negative ? out(Xor, I32, {dividend, divisor}) : dividend;
      Value* is_negative = out(Lt, Bool, {signs, builder.integer(I32, 0)});
      quotient = out(Select, I32, {is_negative, out(Neg, I32, {quotient}), quotient});
    }
    if (computes(op, Rem)) {
      op.operands = {dividend, out(Mul, I32, {quotient, divisor})};
    } else {
      op.operands = {quotient, builder.integer(I32, 0)};
    }
    op.attribute = Sub;
  }

  Kernel& kernel_;
  Nesting nesting_;
  Ranges ranges_;
  std::unordered_map<const Value*, Reciprocal> reciprocals_;
  int next_number_ = 0;
};

}  // namespace

void divide_by_multiplying(ScheduledKernel& kernel, const PassContext& /*context*/) {
  Divider(kernel).run();
}

}  // namespace tile
