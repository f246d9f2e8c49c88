#include "compiler/targets/nvptx/nvptx_matrix.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "compiler/targets/nvptx/assembly.h"

namespace tile {
namespace {

using llvm::Value;
using namespace lower;

// Inline assembly whose operands are named as they are added. Outputs come first.
class Instruction {
 public:
  explicit Instruction(Builder& builder) : builder_(builder) {}

  std::vector<std::string> outputs(llvm::Type* type, size_t count) {
    std::vector<std::string> names;
    for (size_t i = 0; i < count; ++i) {
      results_.push_back(type);
      names.push_back(add("=" + constraint(type)));
    }
    return names;
  }

  // Outputs that start with these values.
  std::vector<std::string> updated(const Items& values) {
    const auto names = outputs(values[0]->getType(), values.size());
    for (size_t i = 0; i < values.size(); ++i) {
      add(std::to_string(i));
      operands_.push_back(values[i]);
    }
    return names;
  }

  std::string operator()(Value* value) {
    if (value->getType()->isPointerTy())
      value = builder_.CreatePtrToInt(value, builder_.getInt64Ty());
    operands_.push_back(value);
    return add(constraint(value->getType()));
  }

  std::string list(const Items& values) {
    std::vector<std::string> names;
    for (Value* value : values) names.push_back((*this)(value));
    return braces(names);
  }

  static std::string braces(std::span<const std::string> names) {
    return fmt::format("{{{}}}", fmt::join(names, ", "));
  }

  Items emit(const std::string& text, bool touches_memory = true) {
    if (touches_memory) constraints_.emplace_back("~{memory}");
    llvm::Type* result = results_.empty() ? builder_.getVoidTy()
                         : results_.size() == 1
                             ? results_[0]
                             : llvm::StructType::get(builder_.getContext(), results_);
    llvm::CallInst* call = assembly(
        builder_, result, text, fmt::format("{}", fmt::join(constraints_, ",")), operands_, true);
    call->setConvergent();
    if (results_.size() == 1) return {call};
    Items values;
    for (size_t i = 0; i < results_.size(); ++i)
      values.push_back(builder_.CreateExtractValue(call, i));
    return values;
  }

 private:
  static std::string constraint(const llvm::Type* type) {
    return type->isFloatTy() ? "f" : type->isIntegerTy(1) ? "b" : type->isIntegerTy(32) ? "r" : "l";
  }

  std::string add(std::string constraint) {
    constraints_.push_back(std::move(constraint));
    return fmt::format("${}", constraints_.size() - 1);
  }

  Builder& builder_;
  llvm::SmallVector<llvm::Type*> results_;
  std::vector<std::string> constraints_;
  Items operands_;
};

std::string operand_name(ScalarType element) {
  if (element == ScalarType::F32) return "tf32";
  if (element == ScalarType::I8) return "s8";
  const std::string_view name = name_of(element);
  return std::string(name.starts_with("f8") ? name.substr(2) : name);
}

std::string operand_names(OperandTypes types) {
  return operand_name(types.a) + "." + operand_name(types.b);
}

std::string_view accumulator_name(ScalarType element) { return is_float(element) ? "f32" : "s32"; }

int depth_of(ScalarType element) { return 32 / byte_size(element); }

class NvptxMatrix final : public MatrixPrimitives {
 public:
  NvptxMatrix(const Arch& arch, Primitives& device, Builder& builder)
      : arch_(arch), device_(device), builder_(builder) {}

  Value* shared_address(Value* place) override {
    return builder_.CreateAdd(
        builder_.CreatePtrToInt(device_.shared_memory(), builder_.getInt32Ty()), place);
  }

  Value* uniform(Value* value) override { return device_.shuffle(value, builder_.getInt32(0)); }

  Value* elect() override {
    Instruction in(builder_);
    in.outputs(builder_.getInt1Ty(), 1);
    return in.emit("elect.sync _|$0, 0xffffffff;", false)[0];
  }

  void set_registers(int count, bool more) override {
    say(fmt::format("setmaxnreg.{}.sync.aligned.u32 {};", more ? "inc" : "dec", count));
  }

  void synchronize_all(bool cluster) override {
    say(cluster ? "fence.mbarrier_init.release.cluster;\n\tbarrier.cluster.arrive.relaxed;\n\t"
                  "barrier.cluster.wait;"
                : "barrier.sync 1;");
  }

  void fence_async_proxy() override { say("fence.proxy.async.shared::cta;"); }

  void init_barrier(Value* barrier, int count) override {
    say(fmt::format("mbarrier.init.shared.b64 [$0], {};", count), {shared_address(barrier)});
  }

  void arrive_expecting(Value* barrier, int64_t bytes) override {
    say(fmt::format("mbarrier.arrive.expect_tx.shared.b64 _, [$0], {};", bytes),
        {shared_address(barrier)});
  }

  // A cluster's ordering is restricted to shared memory: a plain `.release.cluster` waits for
  // global memory too, and a product then takes 1.6 times as long.
  void arrive(Value* barrier, Value* rank, bool releases) override {
    if (!rank) return say("mbarrier.arrive.shared.b64 _, [$0];", {shared_address(barrier)});
    if (releases) say("fence.release.sync_restrict::shared::cta.cluster;");
    say("{ .reg .b32 there; mapa.shared::cluster.u32 there, $0, $1;\n\t"
        "mbarrier.arrive.relaxed.cluster.shared::cluster.b64 _, [there]; }",
        {shared_address(barrier), rank});
  }

  void await_phase(Value* barrier, Value* parity, bool cluster) override {
    say(fmt::format(
            "{{ .reg .pred over; again: mbarrier.try_wait.parity{}.shared.b64 over, [$0], $1;"
            "\n\t@!over bra again; }}",
            cluster ? ".relaxed.cluster" : ""),
        {shared_address(barrier), parity});
    if (cluster) say("fence.acquire.sync_restrict::shared::cluster.cluster;");
  }

  void tma_load(Value* place, Value* map, const Items& origin, Value* barrier,
                bool multicast) override {
    Instruction in(builder_);
    in.list({shared_address(place), map, shared_address(barrier)});
    // sm_120 turns a copy to `shared::cluster` into a call. Hopper's older drivers lack the other.
    const char* space = arch_.has(kWgmma) ? "cluster" : "cta";
    in.emit(fmt::format(
        "cp.async.bulk.tensor.{}d.shared::{}.global.mbarrier::complete_tx::bytes{} [$0], [$1, {}], "
        "[$2]{};",
        origin.size(), space, multicast ? ".multicast::cluster" : "", in.list(origin),
        multicast ? ", 3" : ""));
  }

  void tma_store(Value* place, Value* map, const Items& origin, bool adds) override {
    Instruction in(builder_);
    in.list({shared_address(place), map});
    in.emit(
        fmt::format("cp{}.async.bulk.tensor.{}d.global.shared::cta{}.bulk_group [$1, {}], [$0];",
                    adds ? ".reduce" : "", origin.size(), adds ? ".add" : "", in.list(origin)));
  }

  void commit_tma_stores() override { say("cp.async.bulk.commit_group;"); }

  void await_tma_stores(int running) override {
    say(fmt::format("cp.async.bulk.wait_group.read {};", running));
  }

  // Only a copy of 16 bytes can bypass L1.
  void cp_async(Value* place, Value* pointer, int bytes, Value* read) override {
    const std::string copy =
        fmt::format("cp.async.{}.shared.global [$0], [$1], {}", bytes == 16 ? "cg" : "ca", bytes);
    if (read == builder_.getInt32(bytes)) return say(copy + ";", {shared_address(place), pointer});
    say(copy + ", $2;", {shared_address(place), pointer, read});
  }

  void commit_cp_async() override { say("cp.async.commit_group;"); }

  void arrive_after_cp_async(Value* barrier) override {
    say("cp.async.mbarrier.arrive.noinc.shared.b64 [$0];", {shared_address(barrier)});
  }

  void await_cp_async(int running_groups) override {
    say(fmt::format("cp.async.wait_group {};", running_groups));
  }

  Items load_matrices(Value* place, int count, bool transposed) override {
    Instruction in(builder_);
    const std::string results = Instruction::braces(in.outputs(builder_.getInt32Ty(), count));
    return in.emit(fmt::format("ldmatrix.sync.aligned.m8n8.x{}{}.shared.b16 {}, [{}];", count,
                               transposed ? ".trans" : "", results, in(shared_address(place))));
  }

  Items warp_product(OperandTypes types, const Items& a, const Items& b,
                     const Items& accumulators) override {
    Instruction in(builder_);
    const std::string sums = Instruction::braces(in.updated(accumulators));
    const std::string left = in.list(a);
    return in.emit(fmt::format("mma.sync.aligned.m16n8k{0}.row.col.{1}.{2}.{1} {3}, {4}, {5}, {3};",
                               depth_of(types.a), accumulator_name(types.a), operand_names(types),
                               sums, left, in.list(b)),
                   false);
  }

  // One statement, so that nothing that computes its registers can slip in behind the fence.
  Items start_product(const WarpgroupProduct& product) override {
    Instruction in(builder_);
    const Items& start = product.accumulators;
    const auto sums =
        product.steps[0].adds ? in.updated(start) : in.outputs(start[0]->getType(), start.size());
    const ScalarType element = product.types.a;
    std::string text = "wgmma.fence.sync.aligned;";
    for (const WarpgroupProduct::Step& step : product.steps) {
      const bool a_is_shared = step.a.size() == 1;
      const std::string a = a_is_shared ? in(step.a[0]) : in.list(step.a);
      text += fmt::format(
          "\n\twgmma.mma_async.sync.aligned.m64n{0}k{1}.{2}.{3} {4}, {5}, {6}, {7:d}",
          product.columns, depth_of(element), accumulator_name(element),
          operand_names(product.types),
          Instruction::braces(std::span(sums).subspan(step.first_accumulator, product.columns / 2)),
          a, in(step.b), step.adds);
      if (is_float(element)) text += ", 1, 1";
      if (byte_size(element) == 2 && a_is_shared)
        text += fmt::format(", {:d}", product.a_transposed);
      if (byte_size(element) == 2) text += fmt::format(", {:d}", product.b_transposed);
      text += ';';
    }
    text += "\n\twgmma.commit_group.sync.aligned;";
    if (!product.runs) return in.emit(text);
    // ptxas cannot follow an empty group, so that path ends the earlier products instead.
    std::string skipped = "wgmma.wait_group.sync.aligned 0;";
    if (!product.steps[0].adds)
      skipped += fmt::format("\n\tmov.b32 {}, 0;", fmt::join(sums, ", 0; mov.b32 "));
    return in.emit(fmt::format("{{ @{} bra.uni run; {} bra.uni done;\n\trun: {}\n\tdone: }}",
                               in(product.runs), skipped, text));
  }

  void await_turn(Value* turn) override { meet_at_turn("sync", turn); }
  void pass_turn(Value* turn) override { meet_at_turn("arrive", turn); }

  // LLVM's intrinsic does not name the accumulators, so their uses could move above it.
  Items await_product(const Items& started, int running_later, bool late) override {
    Instruction in(builder_);
    in.updated(started);
    // ptxas moves a wait to the top of its basic block. Grids are one-dimensional, so this loop,
    // which starts a new block, never turns.
    const char* boundary =
        "{ .reg .pred p; .reg .b32 y; mov.u32 y, %ctaid.y; setp.ne.u32 p, y, 0;\n\t"
        "again: @p nanosleep.u32 1; @p bra again; }\n\t";
    return in.emit(
        fmt::format("{}wgmma.wait_group.sync.aligned {};", late ? boundary : "", running_later));
  }

 private:
  // Barrier 0 is the block's, and 1 has the producers too.
  void meet_at_turn(std::string_view how, Value* turn) {
    say(fmt::format("bar.{} $0, {};", how, 2 * kWarpgroupSize),
        {builder_.CreateAdd(turn, builder_.getInt32(2))});
  }

  void say(const std::string& text, const Items& operands = {}) {
    Instruction in(builder_);
    in.list(operands);
    in.emit(text);
  }

  const Arch& arch_;
  Primitives& device_;
  Builder& builder_;
};

}  // namespace

std::unique_ptr<MatrixPrimitives> nvptx_matrix_primitives(const Arch& arch, Primitives& device,
                                                          Builder& builder) {
  return std::make_unique<NvptxMatrix>(arch, device, builder);
}

}  // namespace tile
