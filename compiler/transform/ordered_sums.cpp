#include "compiler/transform/ordered_sums.h"

#include <algorithm>

#include "compiler/analysis/aliasing.h"
#include "compiler/analysis/atomic_order.h"
#include "compiler/analysis/footprints.h"
#include "compiler/analysis/resources.h"
#include "compiler/analysis/uniformity.h"
#include "compiler/transform/dead_code.h"
#include "compiler/transform/pipeline_builder.h"
#include "compiler/transform/regrid.h"
#include "compiler/transform/tape.h"
#include "compiler/transform/unshare_tiles.h"

namespace tile {
namespace {

using namespace ir;
using enum ScalarOp;
using enum ScalarType;

// A loop whose count only the launch knows is taken to be this long.
constexpr int64_t kUsualIterations = 32;
constexpr double kMostExtraTraffic = 0.03;

double bytes_moved_in(const Region& region) {
  double bytes = 0;
  for (const Op& op : region.ops) {
    if (is_access(op)) bytes += static_cast<double>(bytes_of(AccessOp(op).value()->type));
    const int64_t times =
        op.kind == OpKind::For ? constant_int(ForOp(op).stop()).value_or(kUsualIterations) : 1;
    for (const Region& inner : op.regions)
      bytes += static_cast<double>(times) * bytes_moved_in(inner);
  }
  return bytes;
}

void set_element(Kernel& kernel, int buffer, ScalarType type) {
  Parameter& parameter = kernel.parameters[kernel.buffers[buffer].parameter];
  kernel.buffers[buffer].element = parameter.type = type;
  parameter.permission = Permission::Mut;
}

void for_each_add(Kernel& kernel, int summed,
                  const std::function<void(const Builder&, Op&)>& change) {
  rewrite(kernel.body, [&](Region& region, Position op) {
    if (!is_access(*op) || buffer_of(*op) != summed) return;
    change({kernel, region, op}, *op);
    op->result()->type = AccessOp(*op).written()->type;
  });
}

Value* bits_as(const Builder& out, Value* value, ScalarType type) {
  return out.value(OpKind::Compute, {value}, {type, value->type.shape}, Bitcast);
}

// The same view's stride, in another tensor of that shape.
Value* stride_in(const Builder& out, Value* stride, int from, int to) {
  const Op* op = stride->definition;
  if (is_defined_by(stride, OpKind::Stride) && buffer_of(*op) == from)
    return out.value(op->kind, {}, stride->type, Axes{to, axis_of(*op)});
  if (!is_defined_by(stride, OpKind::Compute)) return stride;
  Values operands = op->operands;
  for (Value*& operand : operands) operand = stride_in(out, operand, from, to);
  return operands == op->operands ? stride
                                  : out.value(op->kind, operands, stride->type, op->attribute);
}

}  // namespace

bool are_terms_small(const Kernel& kernel, int summed) {
  double bytes = 0;
  for (const Op* add : accesses_to(kernel, summed))
    bytes += static_cast<double>(bytes_of(add->result()->type));
  // They are stored in place of the atomic, and read once more.
  return bytes <= kMostExtraTraffic * bytes_moved_in(kernel.body);
}

std::set<int> tape_terms(Kernel& kernel, const std::set<int>& summed) {
  unshare_tiles(kernel);
  analyze_uniformity(kernel);
  Tapes tapes(kernel);
  Values terms;
  for (const int buffer : summed) {
    for (const Op* add : accesses_to(kernel, buffer)) {
      Value* term = AccessOp(*add).written();
      if (tapes.nesting().enclosing_loop(*add) != nullptr || !tapes.can_hold(term)) return {};
      if (std::ranges::count(terms, term) == 0) terms.push_back(term);
    }
  }
  std::set<int> buffers;
  for (Value* term : terms) buffers.insert(tapes.record(term));
  return buffers;
}

std::optional<Kernel> find_largest_terms(const Kernel& kernel, int summed) {
  Kernel first = clone(kernel);
  keep_only(first, [&](const Op& op) {
    const bool is_own =
        writes_memory(op) && (buffer_of(op) == summed || first.buffers[buffer_of(op)].is_shared());
    return is_declaration(op) || is_own;
  });
  const Aliasing aliasing(kernel, {.disjoint = true});
  bool repeats = true;
  walk(first.body, [&](const Op& op) {
    repeats &= !is_access(op) || buffer_of(op) == summed ||
               first.buffers[buffer_of(op)].is_shared() || !aliasing.may_change(buffer_of(op));
  });
  if (!repeats) return std::nullopt;
  for (Parameter& parameter : first.parameters) parameter.permission = Permission::Read;
  set_element(first, summed, I32);
  // The bits of floats without a sign are in the same order as they are, with NaN last.
  for_each_add(first, summed, [](const Builder& out, Op& add) {
    Value*& term = AccessOp(add).written();
    term = bits_as(out, out(Abs, {term}), I32);
    AccessOp(add).access().atomic = AtomicOp::Max;
  });
  analyze_uniformity(first);
  return first;
}

void round_terms(Kernel& kernel, int summed) {
  constexpr int32_t kExponent = 0x7f800000;
  // An f64's last bit is then worth 2^-26 of the largest term, which leaves room for 2^26 of them.
  constexpr double kRounder = 1.5 * (1 << 26);
  const std::string name = kernel.buffers[summed].name;
  const int largest = declare_tensor({kernel, kernel.body, kernel.span}, name + ".largest", I32,
                                     Permission::Read, extents_of(kernel, summed));
  set_element(kernel, summed, F64);
  kernel.parameters[kernel.buffers[summed].parameter].name = kernel.buffers[summed].name =
      name + std::string(kExactSum);
  for_each_add(kernel, summed, [&](const Builder& out, Op& add) {
    Values address = address_of(add);
    for (size_t i = 2; i < address.size(); i += 3)
      address[i] = stride_in(out, address[i], summed, largest);
    Value*& term = AccessOp(add).written();
    Op& load = out.add(OpKind::Load, joined(address, {out.integer(I32, 0)}),
                       {{I32, term->type.shape}}, Access{largest, add.get<Access>().axes});
    load.per_thread = add.per_thread;
    Value* exponent = out(And, {load.result(), out.integer(I32, kExponent)});
    // An infinity or a NaN decides the sum in any order. Subnormals add up exactly.
    exponent = out.where(out(Ne, {exponent, out.integer(I32, kExponent)}), exponent);
    Value* rounder =
        out(Mul, {out.convert(bits_as(out, exponent, F32), F64), out.number(F64, kRounder)});
    term = out(Sub, {out(Add, {out.convert(term, F64), rounder}), rounder});
  });
}

}  // namespace tile
