// Lowers Print, Assert and range checks to the records of runtime/abi/report.h.
#include <fmt/format.h>
#include <llvm/IR/Module.h>

#include "compiler/ir/query.h"
#include "compiler/lower/loops/loop_ops.h"
#include "compiler/lower/ops.h"

namespace tile::lower {
namespace {

using llvm::Value;

// (report, enabled, then a record's fields). It is called, not inlined, so that printing a tile
// adds little code.
llvm::Function* append_function(Emitter& emitter) {
  constexpr const char* kName = "tile_append$record";
  llvm::Module* module = emitter.builder().GetInsertBlock()->getModule();
  if (llvm::Function* known = module->getFunction(kName)) return known;
  Builder builder(module->getContext());
  llvm::Type* wide = builder.getInt64Ty();
  llvm::Type* word = builder.getInt32Ty();
  auto* record_type = llvm::StructType::get(wide, word, word, word, word, wide);
  llvm::SmallVector<llvm::Type*> parameters{emitter.device().global_pointer_type(),
                                            builder.getInt1Ty()};
  parameters.append(record_type->element_begin(), record_type->element_end());
  auto* function =
      llvm::Function::Create(llvm::FunctionType::get(builder.getVoidTy(), parameters, false),
                             llvm::Function::InternalLinkage, kName, module);
  function->addFnAttr(llvm::Attribute::NoInline);
  builder.SetInsertPoint(llvm::BasicBlock::Create(module->getContext(), "", function));
  const auto field = [&](size_t offset) {
    return builder.CreatePtrAdd(function->getArg(0), builder.getInt64(offset));
  };
  const auto return_unless = [&](Value* condition) {
    llvm::BasicBlock* go_on = new_block(builder, "append");
    llvm::BasicBlock* leave = new_block(builder, "leave");
    builder.CreateCondBr(condition, go_on, leave);
    Builder(leave).CreateRetVoid();
    builder.SetInsertPoint(go_on);
  };
  return_unless(function->getArg(1));
  Value* index =
      builder.CreateAtomicRMW(llvm::AtomicRMWInst::Add, field(offsetof(ReportHeader, count)),
                              builder.getInt64(1), llvm::Align(8), llvm::AtomicOrdering::Monotonic,
                              emitter.device().atomic_scope(nullptr, ir::AtomicScope::Device));
  return_unless(builder.CreateICmpULT(
      index, builder.CreateLoad(wide, field(offsetof(ReportHeader, capacity)))));
  Value* record = builder.CreateGEP(record_type, field(sizeof(ReportHeader)), index);
  for (unsigned i = 0; i < record_type->getNumElements(); ++i) {
    builder.CreateStore(function->getArg(2 + i), builder.CreateStructGEP(record_type, record, i));
  }
  builder.CreateRetVoid();
  return function;
}

Value* failure_flag(Emitter& emitter) {
  return emitter.builder().CreatePtrAdd(emitter.input({.kind = Step::Kind::Report}),
                                        emitter.builder().getInt64(offsetof(ReportHeader, failed)));
}

// One visit to a site.
class Visit {
 public:
  Visit(Emitter& emitter, const ir::Op& op, Site::Kind kind, const ir::Pieces& pieces)
      : emitter_(emitter),
        builder_(emitter.builder()),
        op_(op),
        site_(emitter.add_site(kind, pieces)) {}

  void add(const ir::Value* value) {
    if (value->type.is_tile() && !value->layout) {
      for_each_element(emitter_, value, [&](Value* number, Value* element) {
        append(nullptr, builder_.CreateAdd(number, builder_.getInt32(slots_)), element);
      });
    } else {
      add_items(value);
    }
    slots_ += element_count(value->type.shape);
  }

  void finish() {
    if (slots_ == 0)
      append(emitter_.acts_for(op_, nullptr), builder_.getInt32(0), builder_.getInt32(0));
  }

  void mark_failed() {
    builder_.CreateStore(builder_.getInt64(site_ + 1), failure_flag(emitter_))
        ->setAtomic(llvm::AtomicOrdering::Monotonic,
                    emitter_.device().atomic_scope(nullptr, ir::AtomicScope::Device));
  }

 private:
  Value* report() const { return emitter_.input({.kind = Step::Kind::Report}); }

  void add_items(const ir::Value* value) {
    Value* acts = emitter_.acts_for(op_, value);
    const Layout layout = value->layout.value_or(Layout::copies(1));
    const Shape& shape = value->type.shape;
    const Items numbers = emitter_.element_numbers(layout, shape);
    for (int64_t item = 0; item < layout.item_count(); ++item) {
      append(emitter_.both(acts, emitter_.holds_element(layout, shape, item)),
             builder_.CreateAdd(numbers[item], builder_.getInt32(slots_)),
             emitter_.items(value)[item]);
    }
  }

  void append(Value* enabled, Value* slot, Value* value) {
    if (is_false(enabled)) return;
    const ThreadContext& place = emitter_.context();
    Value* thread = place.element                                    ? place.element
                    : op_.per_thread && emitter_.kernel().has_blocks ? emitter_.thread_index()
                                                                     : builder_.getInt32(0);
    Value* bits =
        builder_.CreateBitCast(value, builder_.getIntNTy(value->getType()->getScalarSizeInBits()));
    builder_.CreateCall(
        append_function(emitter_),
        {report(), enabled ? enabled : builder_.getTrue(),
         builder_.CreateAdd(place.block, emitter_.input({.kind = Step::Kind::FirstBlock})),
         builder_.CreateLoad(builder_.getInt32Ty(), place.statements), thread,
         builder_.getInt32(site_), slot, builder_.CreateZExt(bits, builder_.getInt64Ty())});
  }

  Emitter& emitter_;
  Builder& builder_;
  const ir::Op& op_;
  uint32_t site_;
  int64_t slots_ = 0;
};

void fail_unless(Emitter& emitter, const ir::Op& op, Value* condition, const ir::Pieces& pieces,
                 const ir::Values& values) {
  emitter.when(emitter.builder().CreateNot(condition), [&] {
    Visit visit(emitter, op, Site::Kind::Failure, pieces);
    for (const ir::Value* value : values) visit.add(value);
    visit.finish();
    visit.mark_failed();
    return Items();
  });
}

bool is_range_checked(const Emitter& emitter, const ir::Op& op) {
  return emitter.target().check && ir::is_access(op) && !ir::involves_tiles(op);
}

}  // namespace

void lower_print(Emitter& emitter, const ir::Op& op) {
  Visit visit(emitter, op, Site::Kind::Print, op.get<ir::Pieces>());
  for (const ir::Value* operand : op.operands) visit.add(operand);
  visit.finish();
}

void lower_assert(Emitter& emitter, const ir::Op& op) {
  fail_unless(emitter, op, emitter.scalar(op.operands[0]),
              {{.text = "assertion failed: " + op.get<std::string>()}}, {});
}

void lower_failed(Emitter& emitter, const ir::Op& op) {
  Builder& builder = emitter.builder();
  llvm::LoadInst* flag = builder.CreateLoad(builder.getInt64Ty(), failure_flag(emitter));
  flag->setAtomic(llvm::AtomicOrdering::Monotonic,
                  emitter.device().atomic_scope(nullptr, ir::AtomicScope::Device));
  emitter.define(op.result(), {builder.CreateIsNotNull(flag)});
  share_results(emitter, op);
}

void check_range(Emitter& emitter, const ir::Op& op) {
  if (!is_range_checked(emitter, op)) return;
  const auto& access = op.get<ir::Access>();
  const Piece number{.kind = Piece::Kind::Scalar, .type = emitter.kernel().index_type};
  const Piece text{.text = fmt::format("is out of range: `{}` is {} along an axis of length",
                                       emitter.kernel().buffers[access.buffer].name,
                                       ir::writes_memory(op) ? "written" : "read")};
  for (size_t axis = 0; axis < access.axes.size(); ++axis) {
    if (!access.axes[axis].bounded || ir::plan_of<ir::AccessPlan>(op).is_proven(axis)) continue;
    ir::Value* position = ir::AccessOp(op).position(axis);
    ir::Value* extent = ir::AccessOp(op).extent(axis);
    fail_unless(emitter, op,
                emitter.builder().CreateICmpULT(emitter.scalar(position), emitter.scalar(extent)),
                {{.text = "index"}, number, text, number}, {position, extent});
  }
}

// Varying control counts as one statement, so that the block's threads all keep the same count.
void count_statement(Emitter& emitter, const ir::Op& op) {
  const ThreadContext& place = emitter.context();
  if (!emitter.kernel().has_blocks || place.varying) return;
  bool reports = false;
  const auto visit = [&](const ir::Op& inner) {
    reports |= inner.kind == ir::OpKind::Print || inner.kind == ir::OpKind::Assert ||
               is_range_checked(emitter, inner);
  };
  visit(op);
  if (ir::has_varying_control(op)) {
    for (const ir::Region& region : op.regions) ir::walk(region, visit);
  }
  if (!reports) return;
  Builder& builder = emitter.builder();
  builder.CreateStore(builder.CreateAdd(builder.CreateLoad(builder.getInt32Ty(), place.statements),
                                        builder.getInt32(1)),
                      place.statements);
}

}  // namespace tile::lower
