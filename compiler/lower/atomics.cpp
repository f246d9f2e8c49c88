// Lowers Atomic. Each element's operation is relaxed, and fences around them all give the order.
#include "compiler/lower/atomics.h"

#include <llvm/Transforms/Utils/LowerAtomic.h>

#include "compiler/ir/query.h"
#include "compiler/lower/addresses.h"
#include "compiler/lower/ops.h"

namespace tile::lower {
namespace {

using ir::AtomicOp;
using llvm::AtomicOrdering;
using llvm::AtomicRMWInst;
using llvm::Value;

constexpr AtomicOrdering kRelaxed = AtomicOrdering::Monotonic;

// One element. Its values are integers of the element's width, as in memory.
class Cell {
 public:
  Cell(Emitter& emitter, ScalarType type, Value* pointer, ir::AtomicScope scope)
      : emitter_(emitter),
        builder_(emitter.builder()),
        type_(type),
        bits_type_(builder_.getIntNTy(8 * byte_size(type))),
        pointer_(pointer),
        align_(byte_size(type)),
        scope_(scope),
        sync_scope_(emitter.device().atomic_scope(pointer, scope)) {}

  // Gives the old value, or nothing for a store.
  Items apply(AtomicOp op, Items operands) {
    for (Value*& operand : operands) operand = to_bits(operand);
    if (op != AtomicOp::Store) return {from_bits(read_and_apply(op, operands))};
    builder_.CreateAlignedStore(operands[0], pointer_, align_)->setAtomic(kRelaxed, sync_scope_);
    return {};
  }

 private:
  Value* to_bits(Value* value) {
    return builder_.CreateBitCast(emitter_.to_memory(type_, value), bits_type_);
  }
  Value* from_bits(Value* bits) {
    return emitter_.from_memory(type_,
                                builder_.CreateBitCast(bits, emitter_.memory_type_of(type_)))[0];
  }

  Value* read_and_apply(AtomicOp op, const Items& operands) {
    const bool sign = is_signed(type_);
    switch (op) {
      case AtomicOp::Load:
        return read();
      case AtomicOp::Cas:
        return builder_.CreateExtractValue(swap_if(operands[0], operands[1]), 0);
      case AtomicOp::Add:
        return is_float(type_) ? add_float(operands[0]) : modify(AtomicRMWInst::Add, operands[0]);
      case AtomicOp::Min:
        if (is_float(type_)) return retry(ScalarOp::Min, operands[0]);
        return modify(sign ? AtomicRMWInst::Min : AtomicRMWInst::UMin, operands[0]);
      case AtomicOp::Max:
        if (is_float(type_)) return retry(ScalarOp::Max, operands[0]);
        return modify(sign ? AtomicRMWInst::Max : AtomicRMWInst::UMax, operands[0]);
      case AtomicOp::And:
        return modify(AtomicRMWInst::And, operands[0]);
      case AtomicOp::Or:
        return modify(AtomicRMWInst::Or, operands[0]);
      case AtomicOp::Xor:
        return modify(AtomicRMWInst::Xor, operands[0]);
      default:
        return modify(AtomicRMWInst::Xchg, operands[0]);
    }
  }

  Value* read() {
    llvm::LoadInst* load = builder_.CreateAlignedLoad(bits_type_, pointer_, align_);
    load->setAtomic(kRelaxed, sync_scope_);
    return load;
  }

  // Below 32 bits, only a compare-and-swap is sure to keep the system's scope.
  bool needs_swaps() const { return scope_ == ir::AtomicScope::System && byte_size(type_) < 4; }

  Value* modify(AtomicRMWInst::BinOp op, Value* operand) {
    if (!needs_swaps()) return emitter_.device().modify(op, pointer_, operand, scope_);
    return retry(
        [&](Value* seen) { return llvm::buildAtomicRMWValue(op, builder_, seen, operand); });
  }

  Value* swap_if(Value* expected, Value* wanted) {
    return builder_.CreateAtomicCmpXchg(pointer_, expected, wanted, align_, kRelaxed, kRelaxed,
                                        sync_scope_);
  }

  Value* add_float(Value* operand) {
    if (needs_swaps() || (byte_size(type_) == 2 && !emitter_.device().adds_halves_atomically()))
      return retry(ScalarOp::Add, operand);
    llvm::Type* type = type_ == ScalarType::F16    ? builder_.getHalfTy()
                       : type_ == ScalarType::BF16 ? builder_.getBFloatTy()
                                                   : emitter_.type_of(type_);
    return builder_.CreateBitCast(
        modify(AtomicRMWInst::FAdd, builder_.CreateBitCast(operand, type)), bits_type_);
  }

  Value* retry(ScalarOp op, Value* operand) {
    return retry([&](Value* seen) {
      return to_bits(compute(emitter_, op, type_, type_, {from_bits(seen), from_bits(operand)}));
    });
  }

  // A value that would stay the same is not written, which spares a contended maximum most swaps.
  Value* retry(llvm::function_ref<Value*(Value*)> update) {
    return loop(builder_, {read()}, [&](const Items& seen) {
      Value* wanted = update(seen[0]);
      Value* found = emitter_.when(
          builder_.CreateICmpNE(wanted, seen[0]),
          [&] { return Items{builder_.CreateExtractValue(swap_if(seen[0], wanted), 0)}; }, seen)[0];
      return Iteration{builder_.CreateICmpNE(found, seen[0]), {found}};
    })[0];
  }

  Emitter& emitter_;
  Builder& builder_;
  ScalarType type_;
  llvm::Type* bits_type_;
  Value* pointer_;
  llvm::Align align_;
  ir::AtomicScope scope_;
  llvm::SyncScope::ID sync_scope_;
};

}  // namespace

Items apply_atomic(Emitter& emitter, const ir::Op& op, Value* pointer, const Items& operands) {
  const auto& access = op.get<ir::Access>();
  const ScalarType type = ir::AccessOp(op).value()->type.element;
  const bool is_private = emitter.for_cpu() && emitter.block_threads() == 1 &&
                          emitter.kernel().buffers[access.buffer].is_shared();
  // No other thread can come between, and a CPU's locked instructions are slow.
  if (is_private && access.atomic == AtomicOp::Add) {
    Value* old = emitter.load(type, 1, pointer)[0];
    emitter.store(type, compute(emitter, ScalarOp::Add, type, type, {old, operands[0]}), pointer);
    return {old};
  }
  return Cell(emitter, type, pointer, access.scope).apply(access.atomic, operands);
}

void fence_for(Emitter& emitter, const ir::Op& op, ir::MemoryOrder side, Value* acts) {
  const auto& access = op.get<ir::Access>();
  if (access.order != side && access.order != ir::MemoryOrder::AcqRel) return;
  emitter.when(acts, [&] {
    emitter.builder().CreateFence(AtomicOrdering::AcquireRelease,
                                  emitter.device().atomic_scope(nullptr, access.scope));
    return Items();
  });
}

void lower_atomic(Emitter& emitter, const ir::Op& op) {
  if (ir::plan_of<ir::AccessPlan>(op).width > 1) return lower_store(emitter, op);
  check_range(emitter, op);
  const ir::Value* moved = ir::AccessOp(op).value();
  const ScalarType type = moved->type.element;
  Addresses addresses(emitter, op);
  Value* acts = emitter.acts_for(op, moved);
  fence_for(emitter, op, ir::MemoryOrder::Release, acts);
  Items old_values;
  for (int64_t item = 0; item < addresses.layout().item_count(); ++item) {
    const auto apply = [&] {
      Items operands;
      for (const ir::Value* operand : ir::AccessOp(op).data())
        operands.push_back(emitter.item(operand, item));
      Value* pointer = addresses.pointer(item);
      emitter.note_access(pointer, byte_size(type), MemoryUse::Atomic);
      return apply_atomic(emitter, op, pointer, operands);
    };
    Value* runs =
        emitter.both(emitter.both(acts, addresses.in_tile(item)), addresses.in_tensor(item));
    old_values.append(
        emitter.when(runs, apply, Items(op.results.size(), emitter.constant({type, 0}))));
  }
  fence_for(emitter, op, ir::MemoryOrder::Acquire, acts);
  if (op.results.empty()) return;
  emitter.define(op.result(), std::move(old_values));
  share_results(emitter, op);
}

}  // namespace tile::lower
