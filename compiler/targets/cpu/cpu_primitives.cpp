// The primitives on a CPU, by runtime/abi/cpu_abi.h.
//
// A thread's code is one function. If it ever waits for other threads, the entry calls it once, on
// a fiber. Otherwise the entry calls it in a loop over blocks and threads.
#include "compiler/targets/cpu/cpu_primitives.h"

#include <llvm/IR/InstIterator.h>
#include <llvm/IR/Module.h>

#include "compiler/lower/llvm_values.h"
#include "compiler/targets/cpu/cpu_math.h"
#include "compiler/targets/cpu/cpu_matrix.h"

namespace tile {
namespace {

using llvm::Value;
using namespace lower;

constexpr int kWidestVector = 128;  // Bytes.

// As if no value shared a stack slot with another, which is nearly so without optimization.
int64_t stack_bound(const llvm::Function& function) {
  int64_t bytes = 0;
  for (const llvm::Instruction& instruction : llvm::instructions(function)) {
    bytes += 2 * std::max(bytes_of(instruction.getType()), 8);
    const auto* call = llvm::dyn_cast<llvm::CallInst>(&instruction);
    if (call && call->getCalledFunction()) bytes += stack_bound(*call->getCalledFunction());
  }
  return bytes;
}

class CpuPrimitives final : public Primitives {
 public:
  CpuPrimitives(const ir::ScheduledKernel& kernel, const Target& target, llvm::Module& module,
                Builder& builder, InstructionSet set, bool is_copy)
      : kernel_(kernel),
        target_(target),
        module_(module),
        builder_(builder),
        set_(set),
        is_copy_(is_copy),
        fibers_(target.check) {}

  Items begin_entry(const Entry& entry, llvm::ArrayRef<llvm::Type*> parameters) override {
    llvm::SmallVector<llvm::Type*> types{builder_.getPtrTy(), builder_.getPtrTy(),
                                         builder_.getInt64Ty(), builder_.getInt32Ty()};
    types.append(parameters.begin(), parameters.end());
    body_ = start_function(entry.symbol + ".thread", types, llvm::Function::InternalLinkage);
    body_->addFnAttr(llvm::Attribute::AlwaysInline);
    llvm::AllocaInst* spare =
        builder_.CreateAlloca(llvm::ArrayType::get(builder_.getInt8Ty(), kWidestVector));
    spare->setAlignment(llvm::Align(kWidestAccess));
    spare_ = spare;
    return Items(llvm::make_pointer_range(llvm::drop_begin(body_->args(), kOwnParameters)));
  }

  void end_entry(Entry& entry) override {
    builder_.CreateRetVoid();
    entry.fibers = fibers_;
    entry.stack_bytes = static_cast<int>(stack_bound(*body_));
    llvm::Function* function = start_function(
        entry.symbol, {builder_.getPtrTy(), builder_.getPtrTy()}, llvm::Function::ExternalLinkage);
    Value* thread = function->getArg(1);
    Items arguments{thread, field(builder_.getPtrTy(), thread, offsetof(CpuThread, shared)),
                    nullptr, nullptr};
    for (const llvm::Argument& parameter : llvm::drop_begin(body_->args(), kOwnParameters)) {
      arguments.push_back(field(parameter.getType(), function->getArg(0),
                                sizeof(uint64_t) * (parameter.getArgNo() - kOwnParameters)));
    }
    const auto run = [&](Value* block, Value* index) {
      arguments[kBlock] = block;
      arguments[kThread] = index;
      builder_.CreateCall(body_, arguments);
    };
    Value* first = field(builder_.getInt64Ty(), thread, offsetof(CpuThread, block));
    if (fibers_) {
      run(first, field(builder_.getInt32Ty(), thread, offsetof(CpuThread, thread)));
    } else {
      count(builder_, first, field(builder_.getInt64Ty(), thread, offsetof(CpuThread, block_end)),
            [&](Value* block) {
              count(builder_, builder_.getInt32(0), builder_.getInt32(entry.threads),
                    [&](Value* index) { run(block, index); });
            });
    }
    builder_.CreateRetVoid();
  }

  MatrixPrimitives& matrix() override { return *matrix_; }

  VectorRegisters vector_registers() const override { return level_of(set_).registers; }

  Value* thread_index() override { return body_->getArg(kThread); }
  Value* block_index() override { return body_->getArg(kBlock); }
  Value* shared_memory() override { return body_->getArg(kShared); }
  llvm::PointerType* global_pointer_type() override { return builder_.getPtrTy(); }

  void barrier(ir::Scope scope) override {
    if (scope == ir::Scope::None || alone()) return;
    service(scope == ir::Scope::Warp ? offsetof(CpuServices, warp_barrier)
                                     : offsetof(CpuServices, barrier),
            builder_.getVoidTy(), {});
  }

  Value* shuffle(Value* value, Value* lane) override {
    return alone() ? value
                   : service(offsetof(CpuServices, shuffle), builder_.getInt32Ty(), {value, lane});
  }

  Value* shuffle_xor(Value* value, int lane_mask) override {
    return shuffle(
        value, builder_.CreateXor(builder_.CreateAnd(thread_index(), kWarpSize - 1), lane_mask));
  }

  Value* ballot(Value* predicate) override {
    Value* word = builder_.CreateZExt(predicate, builder_.getInt32Ty());
    return alone() ? word : service(offsetof(CpuServices, ballot), builder_.getInt32Ty(), {word});
  }

  Value* match_any(Value* value) override {
    if (alone()) return builder_.getInt32(1);
    return service(offsetof(CpuServices, match_any), builder_.getInt32Ty(),
                   {builder_.CreateZExt(value, builder_.getInt64Ty())});
  }

  // A cluster's fibers all exist from the start, and a barrier stands in for counting bytes.
  void open_mailbox(Value* /*mailbox*/) override {}
  void arrive_in_cluster() override {}
  void wait_for_cluster() override {}

  void send(Value* value, Value* pointer, Value* /*mailbox*/, Value* rank) override {
    Value* there = service(offsetof(CpuServices, cluster_shared), builder_.getPtrTy(), {rank});
    Value* offset = builder_.CreatePtrDiff(builder_.getInt8Ty(), pointer, shared_memory());
    builder_.CreateStore(value, builder_.CreatePtrAdd(there, offset));
  }

  void wait_for_mail(Value* /*mailbox*/, int64_t /*bytes*/) override {
    service(offsetof(CpuServices, cluster_barrier), builder_.getVoidTy(), {});
  }

  Value* load(llvm::Type* type, Value* pointer, Value* predicate, Value* otherwise,
              bool /*invariant*/) override {
    const auto read = [&](Value* from) -> Value* {
      return builder_.CreateAlignedLoad(type, from, alignment(type));
    };
    if (predicate && avoids_branches()) {
      return builder_.CreateSelect(
          predicate, read(builder_.CreateSelect(predicate, pointer, spare_)), otherwise);
    }
    return branch(
        builder_, predicate, [&] { return Items{read(pointer)}; },
        [&] { return Items{otherwise}; })[0];
  }

  void store(Value* value, Value* pointer, Value* predicate) override {
    const auto write = [&](Value* to) {
      builder_.CreateAlignedStore(value, to, alignment(value->getType()));
      return Items();
    };
    if (predicate && avoids_branches()) {
      write(builder_.CreateSelect(predicate, pointer, spare_));
    } else {
      branch(builder_, predicate, [&] { return write(pointer); }, [] { return Items(); });
    }
  }

  void note_access(Value* pointer, int bytes, MemoryUse use, uint32_t site) override {
    service(offsetof(CpuServices, access), builder_.getVoidTy(),
            {pointer, builder_.getInt32(bytes), builder_.getInt32(static_cast<uint32_t>(use)),
             builder_.getInt32(site)});
  }

  void note_idle_iteration() override {
    service(offsetof(CpuServices, yield), builder_.getVoidTy(), {});
  }

  llvm::SyncScope::ID atomic_scope(Value* /*pointer*/, ir::AtomicScope /*scope*/) override {
    return llvm::SyncScope::System;
  }
  Value* modify(llvm::AtomicRMWInst::BinOp op, Value* pointer, Value* operand,
                ir::AtomicScope /*scope*/) override {
    return builder_.CreateAtomicRMW(op, pointer, operand, {}, llvm::AtomicOrdering::Monotonic);
  }
  void add_floats(llvm::ArrayRef<Value*> values, Value* pointer, Value* predicate) override {
    const auto add_each = [&] {
      for (const auto [place, value] : llvm::enumerate(values)) {
        modify(llvm::AtomicRMWInst::FAdd,
               builder_.CreateConstGEP1_64(builder_.getFloatTy(), pointer, place), value,
               ir::AtomicScope::Device);
      }
      return Items();
    };
    branch(builder_, predicate, add_each, [] { return Items(); });
  }

  bool adds_halves_atomically() const override { return false; }

  Value* widen(ScalarType type, Value* bits) override { return widen_on_cpu(builder_, type, bits); }
  Value* narrow(ScalarType type, Value* value) override {
    return narrow_on_cpu(builder_, type, value);
  }
  Value* math(ScalarOp op, llvm::ArrayRef<Value*> operands) override {
    return math_on_cpu(builder_, op, operands);
  }

 private:
  // The first parameters of a thread's function.
  static constexpr unsigned kContext = 0, kShared = 1, kBlock = 2, kThread = 3, kOwnParameters = 4;

  bool alone() const { return kernel_.threads == 1; }
  // A tile has many accesses, and sending the unwanted ones to a spare buffer compiles faster than
  // a branch for each. A loop over points needs the branches, which the vectorizer turns into
  // masks.
  bool avoids_branches() const { return kernel_.has_blocks; }

  // A GPU's lowering claims a GPU's alignment.
  llvm::Align alignment(llvm::Type* type) const {
    return llvm::Align(bytes_of(target_.arch ? type : type->getScalarType()));
  }

  llvm::Function* start_function(const std::string& name, llvm::ArrayRef<llvm::Type*> parameters,
                                 llvm::Function::LinkageTypes linkage) {
    auto* function =
        llvm::Function::Create(llvm::FunctionType::get(builder_.getVoidTy(), parameters, false),
                               linkage, is_copy_ ? symbol_of_copy(name, set_) : name, module_);
    if (is_copy_) function->addFnAttr("target-cpu", level_of(set_).name);
    function->setDoesNotThrow();
    builder_.SetInsertPoint(llvm::BasicBlock::Create(module_.getContext(), "", function));
    return function;
  }

  Value* field(llvm::Type* type, Value* object, size_t offset) {
    return builder_.CreateLoad(type, builder_.CreatePtrAdd(object, builder_.getInt64(offset)));
  }

  Value* service(size_t offset, llvm::Type* result, Items arguments) {
    fibers_ = true;
    Value* thread = body_->getArg(kContext);
    arguments.insert(arguments.begin(), thread);
    const auto types = types_of(arguments);
    Value* services = field(builder_.getPtrTy(), thread, offsetof(CpuThread, services));
    return builder_.CreateCall(llvm::FunctionType::get(result, types, false),
                               field(builder_.getPtrTy(), services, offset), arguments);
  }

  const ir::ScheduledKernel& kernel_;
  const Target& target_;
  llvm::Module& module_;
  Builder& builder_;
  InstructionSet set_;
  bool is_copy_;
  bool fibers_;
  llvm::Function* body_ = nullptr;
  Value* spare_ = nullptr;
  std::unique_ptr<MatrixPrimitives> matrix_ =
      cpu_matrix_primitives(*this, builder_, [this](size_t offset, Items arguments) {
        service(offset, builder_.getVoidTy(), std::move(arguments));
      });
};

}  // namespace

std::unique_ptr<Primitives> cpu_primitives(const ir::ScheduledKernel& kernel, const Target& target,
                                           llvm::Module& module, Builder& builder,
                                           InstructionSet set, bool is_copy) {
  return std::make_unique<CpuPrimitives>(kernel, target, module, builder, set, is_copy);
}

}  // namespace tile
