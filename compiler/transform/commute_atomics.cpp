#include "compiler/transform/commute_atomics.h"

#include <fmt/format.h>

#include <algorithm>

#include "compiler/analysis/footprints.h"
#include "compiler/transform/pipeline_builder.h"
#include "compiler/transform/take_turns.h"
#include "compiler/transform/tape.h"

namespace tile {
namespace {

using namespace ir;
using enum ScalarOp;
using enum ScalarType;

constexpr int kFractionBits = 52;
constexpr int kNotFinite = 0x7ff;  // An f64's exponent field.
constexpr int kBitsOfPart = 26;

// Whether it grows with the tensor's own strides, as that of a `bitcast` to another width does not.
bool follows_strides(const Value* stride) {
  if (is_defined_by(stride, OpKind::Stride) || constant_int(stride) == 0) return true;
  if (!is_defined_by(stride, OpKind::Compute)) return false;
  const Values& operands = stride->definition->operands;
  if (is_computed_by(stride, Mul)) return std::ranges::any_of(operands, follows_strides);
  return is_computed_by(stride, Select) && follows_strides(operands[1]) &&
         follows_strides(operands[2]);
}

// The same arithmetic, on the strides of another tensor of that shape.
Value* with_strides_of(const Builder& out, Value* value, int from, int to, ValueMap& done) {
  if (done.contains(value)) return done.at(value);
  const Op* op = value->definition;
  if (is_defined_by(value, OpKind::Stride) && buffer_of(*op) == from)
    return done[value] = out.value(op->kind, {}, value->type, Axes{to, axis_of(*op)});
  if (!is_defined_by(value, OpKind::Compute)) return value;
  Values operands = op->operands;
  for (Value*& operand : operands) operand = with_strides_of(out, operand, from, to, done);
  return done[value] = operands == op->operands
                           ? value
                           : out.value(op->kind, operands, value->type, op->attribute);
}

// Adds an access to the same elements of a counterpart. It is a load if there is no `atomic`.
Value* touch(const Builder& out, const Op& model, int counterpart, Value* data,
             std::optional<AtomicOp> atomic) {
  Values address = address_of(model);
  ValueMap done;
  for (size_t i = 2; i < address.size(); i += 3)
    address[i] = with_strides_of(out, address[i], buffer_of(model), counterpart, done);
  Op& access =
      out.add(atomic ? OpKind::Atomic : OpKind::Load, joined(address, {data}),
              {{data->type.element, model.result()->type.shape}},
              Access{counterpart, model.get<Access>().axes, atomic.value_or(AtomicOp::Add)});
  access.per_thread = model.per_thread;
  return access.result();
}

Value* load(const Builder& out, const Op& model, int counterpart) {
  return touch(out, model, counterpart, out.zero({out.kernel().buffers[counterpart].element}), {});
}

void for_each_access(Kernel& kernel, int buffer,
                     const std::function<void(Builder&, Region&, Position)>& visit) {
  rewrite(kernel.body, [&](Region& region, Position op) {
    Builder out(kernel, region, op);
    if (is_access(*op) && buffer_of(*op) == buffer) visit(out, region, op);
  });
}

Value* bits_as(const Builder& out, Value* value, ScalarType type) {
  return out.value(OpKind::Compute, {value}, {type, value->type.shape}, Bitcast);
}

// Adding it and taking it away again rounds to the last bit of an f64 with that exponent field.
Value* rounder_for(const Builder& out, Value* exponent) {
  Value* power = out(Shl, {out.convert(exponent, I64), out.integer(I64, kFractionBits)});
  return bits_as(out, out(Or, {power, out.integer(I64, int64_t{1} << (kFractionBits - 1))}), F64);
}

// It is above zero.
Value* own_number(const Builder& out, bool of_thread) {
  const Values& grid = grid_of(out.kernel()).operands;
  Value* number = out.integer(I64, 0);
  const auto append = [&](Value* digit, Value* base) {
    number = out(Add, {out(Mul, {number, out.convert(base, I64)}), out.convert(digit, I64)});
  };
  for (int axis = 0; axis < std::ssize(grid); ++axis) append(out.tid(axis), grid[axis]);
  if (of_thread) append(out.thread_index(), out.integer(I64, out.kernel().threads));
  return out(Add, {number, out.integer(I64, 1)});
}

}  // namespace

bool can_have_counterparts(const Kernel& kernel, int buffer) {
  return std::ranges::all_of(accesses_to(kernel, buffer), [&](const Op* op) {
    const AccessOp access(*op);
    for (size_t axis = 0; axis < access.axes().size(); ++axis) {
      if (!follows_strides(access.stride(axis))) return false;
    }
    return access.value()->type.element == kernel.buffers[buffer].element &&
           access.access().scope == AtomicScope::Device;
  });
}

int declare_counterpart(Kernel& kernel, int buffer, std::string_view role, ScalarType type,
                        Permission permission) {
  const std::string name = fmt::format("{}.{}", kernel.buffers[buffer].name, role);
  const int counterpart = declare_tensor({kernel, kernel.body, kernel.span}, name, type, permission,
                                         extents_of(kernel, buffer));
  // What a view demands of a tensor's strides, it demands of the counterpart's too.
  rewrite(kernel.body, [&](Region& region, Position op) {
    if (op->kind != OpKind::Require) return;
    const Builder out(kernel, region, op);
    ValueMap done;
    Value* own = with_strides_of(out, op->operands[0], buffer, counterpart, done);
    if (own != op->operands[0])
      out.add(op->kind, {own}, {}, fmt::format("for `{}`, {}", name, op->get<std::string>()));
  });
  return counterpart;
}

void find_largest_terms(Kernel& first, int summed, int largest) {
  for_each_access(first, summed, [&](const Builder& out, Region&, Position add) {
    Value* bits = bits_as(out, out.convert(AccessOp(*add).written(), F64), I64);
    Value* exponent = out.convert(out(Shr, {bits, out.integer(I64, kFractionBits)}), I32);
    touch(out, *add, largest, out(And, {exponent, out.integer(I32, kNotFinite)}), AtomicOp::Max);
  });
}

void round_terms(Kernel& kernel, int summed, int largest, const std::vector<int>& parts) {
  for_each_access(kernel, summed, [&](const Builder& out, Region& region, Position add) {
    Value* exponent = out(Add, {load(out, *add, largest), out.integer(I32, kBitsOfPart)});
    // An infinity or a NaN decides the sum in any order. Terms above 1e300 are not rounded either.
    Value* has_room = out(Lt, {exponent, out.integer(I32, kNotFinite)});
    Value* rest = out.convert(AccessOp(*add).written(), F64);
    for (const int part : parts) {
      Value* rounder = out.where(has_room, rounder_for(out, exponent));
      Value* rounded = out(Sub, {out(Add, {rest, rounder}), rounder});
      touch(out, *add, part, rounded, AtomicOp::Add);
      rest = out.where(has_room, out(Sub, {rest, rounded}));
      exponent = out(Sub, {exponent, out.integer(I32, kBitsOfPart)});
    }
    region.ops.erase(add);
  });
}

bool is_only_emptied(const Kernel& kernel, int buffer) {
  return std::ranges::all_of(accesses_to(kernel, buffer), [](const Op* op) {
    if (!is_atomic(*op, AtomicOp::Exchange)) return false;
    const Value* given = AccessOp(*op).written();
    const auto scalar = constant_of(given);
    return is_zero_tile(given) || (scalar && scalar->bits == 0);
  });
}

// Within one run of a varying statement, the threads may come in any order, unless a lane operation
// orders them.
bool are_owners_threads(const Kernel& kernel, int emptied) {
  const Nesting nesting(kernel.body);
  std::set<const Op*> statements;
  for (const Op* exchange : accesses_to(kernel, emptied)) {
    const Op* statement = exchange;
    for (const Op* op = exchange; op != nullptr; op = nesting.of(*op).owner) {
      if (op->kind == OpKind::Map) return false;
      if (has_varying_control(*op)) statement = op;
    }
    if (!exchange->per_thread || nesting.enclosing_loop(*statement) != nullptr) return false;
    statements.insert(statement);
  }
  return statements.size() == 1 && !uses_lanes(**statements.begin());
}

// The order of a reduction follows its layout. Whether a product is fused with a sum, in a math
// function too, depends on what else uses it.
bool rounds_in_one_way(const Kernel& first) {
  constexpr std::array kAlike{Neg,     Abs,  Min,   Max,  Select, Convert,
                              Bitcast, Sqrt, Floor, Ceil, Round,  Trunc};
  const Nesting nesting(first.body);
  bool has_sum = false;
  bool has_product = false;
  bool may_differ = false;
  walk(first.body, [&](const Op& op) {
    if (op.results.empty() || !is_float(op.results[0]->type.element)) return;
    may_differ |= op.kind == OpKind::Matmul;
    if (op.kind != OpKind::Compute || std::ranges::count(kAlike, op.get<ScalarOp>()) > 0) return;
    const bool is_sum = computes(op, Add) || computes(op, Sub);
    const bool is_product = computes(op, Mul) || computes(op, Div);
    has_sum |= is_sum;
    has_product |= is_product;
    may_differ |= !is_sum && !is_product;
    for (const Op* owner = nesting.of(op).owner; owner; owner = nesting.of(*owner).owner)
      may_differ |= owner->kind == OpKind::Reduce || owner->kind == OpKind::Scan;
  });
  return !may_differ && !(has_sum && has_product);
}

void find_owners(Kernel& first, int emptied, int owners) {
  const bool are_threads = are_owners_threads(first, emptied);
  for_each_access(first, emptied, [&](Builder& out, Region&, Position exchange) {
    Value* claim = out.fit(own_number(out, are_threads), exchange->result()->type.shape);
    touch(out, *exchange, owners, claim, AtomicOp::Max);
  });
}

// A window cannot leave some elements out, but an `and` with all ones leaves them as they are.
void leave_to_owners(Kernel& kernel, int emptied, int owners) {
  const bool are_threads = are_owners_threads(kernel, emptied);
  for_each_access(kernel, emptied, [&](const Builder& out, Region& region, Position exchange) {
    const Type type = exchange->result()->type;
    const ScalarType bits = unsigned_type(byte_size(type.element));
    Value* owns = out(Eq, {load(out, *exchange, owners), own_number(out, are_threads)});
    Access access = exchange->get<Access>();
    access.atomic = AtomicOp::And;
    access.in_order = true;
    Value* mask = out.where(out(Not, {owns}), out(Not, {out.integer(bits, 0)}));
    Op& take = out.add(OpKind::Atomic, joined(address_of(*exchange), {mask}), {mask->type}, access);
    take.per_thread = exchange->per_thread;
    Value* taken = bits_as(out, out.where(owns, take.result()), type.element);
    const auto& layout = exchange->result()->layout;
    replace_op(region, exchange, {layout ? out.exchange(taken, *layout) : taken});
  });
}

}  // namespace tile
