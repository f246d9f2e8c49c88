#include "compiler/targets/cpu/cpu_matrix.h"

#include "compiler/arch/arch.h"
#include "compiler/lower/llvm_values.h"

namespace tile {
namespace {

using llvm::Value;
using namespace lower;
using enum HardwareCall;

class CpuMatrix final : public MatrixPrimitives {
 public:
  CpuMatrix(Primitives& device, Builder& builder, ServiceCaller call_service)
      : device_(device), builder_(builder), call_service_(std::move(call_service)) {}

  Value* shared_address(Value* place) override { return place; }
  Value* uniform(Value* value) override { return value; }
  Value* elect() override {
    return builder_.CreateIsNull(builder_.CreateAnd(device_.thread_index(), kWarpSize - 1));
  }
  void set_registers(int /*count*/, bool /*more*/) override {}
  void synchronize_all(bool /*cluster*/) override {
    call_service_(offsetof(CpuServices, cluster_barrier), {});
  }
  void fence_async_proxy() override {}

  void init_barrier(Value* barrier, int count) override {
    call(InitBarrier, {barrier, word(count)});
  }
  void arrive_expecting(Value* barrier, int64_t bytes) override {
    call(Arrive, {barrier, word(-1), word(bytes)});
  }
  void arrive(Value* barrier, Value* rank, bool /*releases*/) override {
    call(Arrive, {barrier, rank ? rank : word(-1), word(0)});
  }
  void await_phase(Value* barrier, Value* parity, bool /*cluster*/) override {
    call(AwaitPhase, {barrier, parity});
  }

  void tma_load(Value* place, Value* map, const Items& origin, Value* barrier,
                bool multicast) override {
    call(TmaLoad, joined({place, map, barrier, word(multicast)}, origin));
  }
  void tma_store(Value* place, Value* map, const Items& origin, bool adds) override {
    call(adds ? TmaAdd : TmaStore, joined({place, map}, origin));
  }
  void commit_tma_stores() override { call(CommitTmaStores, {}); }
  void await_tma_stores(int running) override { call(AwaitTmaStores, {word(running)}); }

  void cp_async(Value* place, Value* pointer, int bytes, Value* read) override {
    call(bytes == 16 ? CpAsync : NarrowCpAsync, {place, pointer, read, word(bytes)});
  }
  void commit_cp_async() override { call(CommitCpAsync, {}); }
  void arrive_after_cp_async(Value* barrier) override { call(ArriveAfterCpAsync, {barrier}); }
  void await_cp_async(int running_groups) override { call(AwaitCpAsync, {word(running_groups)}); }

  Items load_matrices(Value* place, int count, bool transposed) override {
    call(LoadMatrices, {place, word(count), word(transposed), registers()});
    return read(registers(), builder_.getInt32Ty(), 0, count);
  }

  Items warp_product(OperandTypes types, const Items& a, const Items& b,
                     const Items& accumulators) override {
    write(registers(), joined(joined(a, b), accumulators));
    call(WarpProduct, {word(types), registers()});
    return read(registers(), accumulators[0]->getType(), a.size() + b.size(), accumulators.size());
  }

  // The accumulators stay in memory while the product runs.
  Items start_product(const WarpgroupProduct& product) override {
    const Items& start = product.accumulators;
    Value* sums = variable(start[0]->getType(), start.size());
    write(sums, start);
    const auto start_steps = [&] {
      for (const WarpgroupProduct::Step& step : product.steps) start_step(product, step, sums);
      return Items();
    };
    branch(builder_, product.runs, start_steps, [] { return Items(); });
    call(CommitProducts, {});
    return {sums};
  }

  Items await_product(const Items& started, int running_later, bool /*late*/) override {
    call(AwaitProducts, {word(running_later)});
    const llvm::Type* type = llvm::cast<llvm::AllocaInst>(started[0])->getAllocatedType();
    return read(started[0], type->getArrayElementType(), 0, type->getArrayNumElements());
  }

 private:
  static constexpr int kMostWords = 10;

  static Items joined(Items first, const Items& second) {
    first.append(second);
    return first;
  }

  void start_step(const WarpgroupProduct& product, const WarpgroupProduct::Step& step,
                  Value* sums) {
    const bool a_is_shared = step.a.size() == 1;
    if (!a_is_shared) write(registers(), step.a);
    call(StartProduct,
         {word(product.types), word(product.columns), word(product.a_transposed),
          word(product.b_transposed), word(step.adds),
          builder_.CreateConstGEP1_64(builder_.getInt32Ty(), sums, step.first_accumulator),
          a_is_shared ? word(0) : registers(), a_is_shared ? step.a[0] : word(0), step.b});
  }

  Value* word(int64_t value) { return builder_.getInt64(value); }
  Value* word(OperandTypes types) {
    return builder_.getInt64(operand_types_word(types.a, types.b));
  }

  Value* variable(llvm::Type* type, size_t count) {
    llvm::BasicBlock& start = builder_.GetInsertBlock()->getParent()->getEntryBlock();
    return Builder(&start, start.begin()).CreateAlloca(llvm::ArrayType::get(type, count));
  }

  Value* registers() {
    if (!registers_) registers_ = variable(builder_.getInt32Ty(), kMostWords);
    return registers_;
  }

  void write(Value* array, const Items& values) {
    for (size_t i = 0; i < values.size(); ++i)
      builder_.CreateStore(values[i], builder_.CreateConstGEP1_64(values[i]->getType(), array, i));
  }

  Items read(Value* array, llvm::Type* type, size_t first, size_t count) {
    Items values;
    for (size_t i = first; i < first + count; ++i)
      values.push_back(builder_.CreateLoad(type, builder_.CreateConstGEP1_64(type, array, i)));
    return values;
  }

  void call(HardwareCall what, Items words) {
    if (!words_) words_ = variable(builder_.getInt64Ty(), kMostWords);
    for (Value*& value : words) {
      if (!value->getType()->isPointerTy())
        value = builder_.CreateSExt(value, builder_.getInt64Ty());
    }
    write(words_, words);
    call_service_(offsetof(CpuServices, hardware),
                  {builder_.getInt32(static_cast<uint32_t>(what)), words_});
  }

  Primitives& device_;
  Builder& builder_;
  ServiceCaller call_service_;
  Value* words_ = nullptr;
  Value* registers_ = nullptr;
};

}  // namespace

std::unique_ptr<MatrixPrimitives> cpu_matrix_primitives(Primitives& device, Builder& builder,
                                                        ServiceCaller call_service) {
  return std::make_unique<CpuMatrix>(device, builder, std::move(call_service));
}

}  // namespace tile
