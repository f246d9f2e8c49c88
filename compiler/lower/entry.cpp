#include "compiler/lower/entry.h"

#include <fmt/format.h>

#include <bit>
#include <numeric>
#include "compiler/diagnostics/diagnostic.h"
#include "compiler/host/host_program.h"
#include "compiler/ir/query.h"
#include "compiler/layout/rounding.h"
#include "compiler/lower/emitter.h"
#include "compiler/lower/line_info.h"
#include "compiler/lower/matrix/matrix_ops.h"
#include "compiler/lower/ops.h"
#include "runtime/abi/launch_list.h"

namespace tile::lower {
namespace {

using llvm::Value;

// Maps the device's blocks and threads to the launch space, and emits `body` for each point.
class LaunchSpace {
 public:
  LaunchSpace(Emitter& emitter, const ir::Op& grid, std::function<void()> body)
      : emitter_(emitter),
        builder_(emitter.builder()),
        index_type_(emitter.type_of(emitter.kernel().index_type)),
        body_(std::move(body)) {
    for (const ir::Value* extent : grid.operands) extents_.push_back(emitter.scalar(extent));
  }

  void emit() {
    if (emitter_.kernel().has_blocks) return block();
    return emitter_.for_cpu() ? run_of_points() : one_point();
  }

 private:
  Value* index(int64_t value) const { return llvm::ConstantInt::get(index_type_, value); }
  Value* block_index() {
    return builder_.CreateTrunc(emitter_.device().block_index(), index_type_);
  }

  // Row-major, for a number below the product of the extents.
  Items unravel(Value* number, const Items& extents) {
    return emitter_.outline("tile.tid", {number}, [&](const Items& arguments) {
      Items indices(extents.size(), arguments[0]);
      for (size_t axis = extents.size() - 1; axis > 0; --axis) {
        indices[axis - 1] = builder_.CreateUDiv(indices[axis], extents[axis]);
        indices[axis] = builder_.CreateURem(indices[axis], extents[axis]);
      }
      return indices;
    });
  }

  void run(const Items& indices) {
    ThreadContext& context = emitter_.context();
    context.indices = indices;
    Value* number = indices[0];
    for (size_t axis = 1; axis < extents_.size(); ++axis) {
      number = builder_.CreateAdd(builder_.CreateMul(number, extents_[axis]), indices[axis]);
    }
    context.block = builder_.CreateZExt(number, builder_.getInt64Ty());
    body_();
  }

  void block() {
    const int fastest = emitter_.kernel().fastest_axis;
    const size_t last = extents_.size() - 1;
    Items extents = extents_;
    extents.push_back(index(emitter_.kernel().cluster));
    if (fastest >= 0) std::swap(extents[fastest], extents[last]);
    Items indices = unravel(block_index(), extents);
    if (fastest >= 0) std::swap(indices[fastest], indices[last]);
    run(indices);
  }

  void one_point() {
    Value* point =
        builder_.CreateNUWAdd(builder_.CreateNUWMul(block_index(), index(kPointsPerGpuBlock)),
                              builder_.CreateZExt(emitter_.thread_index(), index_type_));
    Value* points = index(1);
    for (Value* extent : extents_) points = builder_.CreateMul(points, extent);
    emitter_.when(builder_.CreateICmpULT(point, points), [&] {
      Items indices = unravel(point, extents_);
      indices.push_back(point);
      run(indices);
      return Items();
    });
  }

  void run_of_points() {
    Items extents = extents_;
    Value* length = extents.back();
    extents.back() = builder_.CreateUDiv(builder_.CreateAdd(length, index(kPointsPerCpuBlock - 1)),
                                         index(kPointsPerCpuBlock));
    Items indices = unravel(block_index(), extents);
    Value* start = builder_.CreateNSWMul(indices.back(), index(kPointsPerCpuBlock));
    Value* points = builder_.CreateBinaryIntrinsic(
        llvm::Intrinsic::smin, builder_.CreateNSWSub(length, start), index(kPointsPerCpuBlock));
    llvm::BasicBlock* top = nullptr;
    llvm::BasicBlock* latch = nullptr;
    count(builder_, start, builder_.CreateNSWAdd(start, points), [&](Value* point) {
      top = builder_.GetInsertBlock();
      indices.back() = point;
      run(indices);
      latch = builder_.GetInsertBlock();
    });
    mark_parallel(*top, *latch);
  }

  // Points that share memory race anyway, so the vectorizer need not test for overlap.
  static void mark_parallel(llvm::BasicBlock& top, llvm::BasicBlock& latch) {
    llvm::LLVMContext& context = top.getContext();
    llvm::MDNode* group = llvm::MDNode::getDistinct(context, {});
    for (llvm::BasicBlock& block : llvm::make_range(top.getIterator(), top.getParent()->end())) {
      for (llvm::Instruction& instruction : block) {
        if (instruction.mayReadOrWriteMemory() && !instruction.isAtomic()) {
          instruction.setMetadata(llvm::LLVMContext::MD_access_group, group);
        }
      }
    }
    llvm::MDNode* parallel = llvm::MDNode::get(
        context, {llvm::MDString::get(context, "llvm.loop.parallel_accesses"), group});
    llvm::MDNode* loop = llvm::MDNode::getDistinct(context, {nullptr, parallel});
    loop->replaceOperandWith(0, loop);
    latch.getTerminator()->setMetadata(llvm::LLVMContext::MD_loop, loop);
  }

  Emitter& emitter_;
  Builder& builder_;
  llvm::Type* index_type_;
  std::function<void()> body_;
  Items extents_;
};

// A kernel's body, or a role's.
void emit_program(Emitter& emitter, const ir::Region& program) {
  const auto& ops = program.ops;
  const auto grid = std::ranges::find(ops, ir::OpKind::Grid, &ir::Op::kind);
  const auto emit = [&](const ir::Op& op) { emitter.emit(op); };
  std::for_each(ops.begin(), grid, emit);
  if (grid == ops.end()) return;
  LaunchSpace(emitter, *grid, [&] { std::for_each(std::next(grid), ops.end(), emit); }).emit();
}

// Emits the roles from this one on, for the warps from `first_warp` on.
Items emit_roles(Emitter& emitter, const ir::Op& op, int role, int first_warp) {
  const auto& plan = ir::plan_of<ir::RolesPlan>(op);
  Builder& builder = emitter.builder();
  Value* warp = emitter.context().warp;
  const auto run = [&] {
    emitter.context().producer_threads = role > 0 ? plan.threads[role] : 0;
    if (role == 0) start_turns(emitter, op.regions[role]);
    emit_program(emitter, op.regions[role]);
    return Items();
  };
  const auto set_registers = [&] {
    if (!plan.registers.empty())
      emitter.matrix().set_registers(plan.registers[role],
                                     plan.registers[role] > emitter.kernel().registers);
  };
  // A warpgroup must run that as one instruction, so the producers do before they part.
  if (role == 1) set_registers();
  const auto take_role = [&] {
    if (role == 0) set_registers();
    if (std::ranges::count(plan.single_threaded, role) == 0) return run();
    return emitter.when(builder.CreateICmpEQ(warp, builder.getInt32(first_warp)),
                        [&] { return emitter.when(emitter.matrix().elect(), run); });
  };
  if (role + 1 == std::ssize(op.regions)) return take_role();
  const int end = first_warp + plan.threads[role] / kWarpSize;
  return branch(builder, builder.CreateICmpULT(warp, builder.getInt32(end)), take_role,
                [&] { return emit_roles(emitter, op, role + 1, end); });
}

void check_room_for(const std::vector<Step>& inputs, const ir::ScheduledKernel& kernel,
                    const Arch& arch) {
  constexpr int64_t kMapBytes = 128;
  constexpr int64_t kMapAlignment = 64;
  int64_t bytes = 0;
  for (const Step& input : inputs) {
    const int64_t size = input.kind == Step::Kind::TensorMap ? kMapBytes : byte_size(input.type);
    bytes = round_up(bytes, std::min(size, kMapAlignment)) + size;
  }
  const int64_t room = arch.argument_bytes();
  if (bytes <= room) return;
  throw CompileError("too-many-parameters", kernel.span,
                     fmt::format("the kernel's scalars, addresses and strides take {} bytes, but a "
                                 "launch on {} passes at most {}",
                                 bytes, arch.name, room));
}

void bind_inputs(Emitter& emitter, Entry& entry) {
  const Target& target = emitter.target();
  const std::vector<Step> inputs = entry_inputs(emitter.kernel(), target.check);
  if (!target.cpu) check_room_for(inputs, emitter.kernel(), *target.arch);
  llvm::SmallVector<llvm::Type*> types;
  for (const Step& input : inputs) {
    if (input.kind == Step::Kind::TensorMap) {
      types.push_back(emitter.builder().getPtrTy());
      ++entry.tensor_maps;
      continue;
    }
    const bool is_pointer = input.kind == Step::Kind::Address || input.kind == Step::Kind::Report;
    types.push_back(is_pointer ? emitter.device().global_pointer_type()
                               : emitter.memory_type_of(input.type));
  }
  if (target.for_lists && !target.cpu && entry.tensor_maps == 0) {
    const size_t room = target.arch->argument_bytes() / (sizeof(uint64_t) * (1 + inputs.size()));
    entry.list_length = static_cast<int>(std::bit_floor(std::min<size_t>(room, kLongestList)));
  }
  const Items parameters = emitter.device().begin_entry(entry, types);
  for (size_t i = 0; i < inputs.size(); ++i) emitter.add_input(inputs[i], parameters[i]);
}

}  // namespace

void lower_roles(Emitter& emitter, const ir::Op& op) { emit_roles(emitter, op, 0, 0); }

Entry lower_entry(const ir::ScheduledKernel& kernel, const Target& target,
                  const std::string& symbol, Builder& builder, Primitives& device,
                  std::vector<Site>& sites) {
  const auto& roles = ir::plan_of<ir::RolesPlan>(kernel.body.ops.back()).threads;
  const int threads = std::max(kernel.threads, std::reduce(roles.begin(), roles.end()));
  Entry entry{.symbol = symbol,
              .threads = threads,
              .cluster = kernel.blocks_communicate ? kernel.cluster : 1,
              .shared_bytes = static_cast<int>(kernel.shared_bytes),
              .producers = threads - kernel.threads};
  Emitter emitter(kernel, target, builder, device, sites);
  bind_inputs(emitter, entry);
  if (!target.cpu) enable_lines(*builder.GetInsertBlock()->getParent(), kernel.span);
  set_line(builder, kernel.span);
  emitter.context().statements = builder.CreateAlloca(builder.getInt32Ty());
  builder.CreateStore(builder.getInt32(0), emitter.context().statements);

  entry.starts_early = !target.cpu && ir::contains(kernel.body, ir::OpKind::AwaitLaunch);
  if (kernel.blocks_communicate && !kernel.persistent) open_mailboxes(emitter);
  if (!roles.empty() || ir::contains(kernel.body, ir::OpKind::AwaitMma)) {
    emitter.context().warp = emitter.matrix().uniform(
        builder.CreateUDiv(emitter.thread_index(), builder.getInt32(kWarpSize)));
  }
  emit_program(emitter, kernel.body);
  device.end_entry(entry);
  return entry;
}

}  // namespace tile::lower
