#include "compiler/lower/llvm_values.h"

namespace tile::lower {
namespace {

llvm::Value* vector_behind(llvm::ArrayRef<llvm::Value*> items) {
  llvm::Value* vector = nullptr;
  for (size_t i = 0; i < items.size(); ++i) {
    auto* extract = llvm::dyn_cast<llvm::ExtractElementInst>(items[i]);
    if (!extract || (vector && extract->getVectorOperand() != vector)) return nullptr;
    if (!llvm::cast<llvm::ConstantInt>(extract->getIndexOperand())->equalsInt(i)) return nullptr;
    vector = extract->getVectorOperand();
  }
  return vector;
}

}  // namespace

llvm::Value* pack(Builder& builder, llvm::ArrayRef<llvm::Value*> items) {
  if (items.size() == 1) return items[0];
  auto* type = llvm::FixedVectorType::get(items[0]->getType(), items.size());
  if (llvm::Value* whole = vector_behind(items); whole && whole->getType() == type) return whole;
  if (llvm::all_equal(items)) return builder.CreateVectorSplat(items.size(), items[0]);
  llvm::Value* vector = llvm::PoisonValue::get(type);
  for (size_t i = 0; i < items.size(); ++i)
    vector = builder.CreateInsertElement(vector, items[i], i);
  return vector;
}

Items unpack(Builder& builder, llvm::Value* value) {
  const auto* type = llvm::dyn_cast<llvm::FixedVectorType>(value->getType());
  if (!type) return {value};
  Items items;
  for (uint64_t i = 0; i < type->getNumElements(); ++i)
    items.push_back(builder.CreateExtractElement(value, i));
  return items;
}

llvm::Type* shaped_like(llvm::Type* element, const llvm::Value* model) {
  return model->getType()->getWithNewType(element);
}

llvm::Value* on_each_element(Builder& builder, llvm::ArrayRef<llvm::Value*> operands,
                             const std::function<llvm::Value*(const Items&)>& function) {
  std::vector<Items> columns;
  for (llvm::Value* operand : operands) columns.push_back(unpack(builder, operand));
  Items results;
  for (size_t i = 0; i < columns[0].size(); ++i) {
    Items arguments;
    for (const Items& column : columns) arguments.push_back(column[i]);
    results.push_back(function(arguments));
  }
  return pack(builder, results);
}

llvm::SmallVector<llvm::Type*> types_of(llvm::ArrayRef<llvm::Value*> values) {
  return llvm::to_vector(llvm::map_range(values, std::mem_fn(&llvm::Value::getType)));
}

int bytes_of(const llvm::Type* type) {
  return static_cast<int>(type->getPrimitiveSizeInBits() / 8);
}

bool is_false(const llvm::Value* predicate) {
  const auto* constant = llvm::dyn_cast_or_null<llvm::ConstantInt>(predicate);
  return constant && constant->isZero();
}

llvm::BasicBlock* new_block(Builder& builder, const char* name) {
  return llvm::BasicBlock::Create(builder.getContext(), name,
                                  builder.GetInsertBlock()->getParent());
}

Items branch(Builder& builder, llvm::Value* predicate, const std::function<Items()>& then,
             const std::function<Items()>& otherwise) {
  if (is_false(predicate)) return otherwise();
  if (!predicate || llvm::isa<llvm::ConstantInt>(predicate)) return then();
  llvm::BasicBlock* start = builder.GetInsertBlock();
  const auto emit_side = [&](const char* name, const std::function<Items()>& side) {
    llvm::BasicBlock* first = new_block(builder, name);
    builder.SetInsertPoint(first);
    Items values = side();
    return std::tuple(first, builder.GetInsertBlock(), std::move(values));
  };
  auto [then_first, then_last, values] = emit_side("then", then);
  const auto [else_first, else_last, others] = emit_side("else", otherwise);
  llvm::BasicBlock* join = new_block(builder, "join");
  builder.SetInsertPoint(start);
  builder.CreateCondBr(predicate, then_first, else_first);
  for (llvm::BasicBlock* last : {then_last, else_last}) {
    builder.SetInsertPoint(last);
    builder.CreateBr(join);
  }
  builder.SetInsertPoint(join);
  for (size_t i = 0; i < values.size(); ++i) {
    llvm::PHINode* merged = builder.CreatePHI(values[i]->getType(), 2);
    merged->addIncoming(values[i], then_last);
    merged->addIncoming(others[i], else_last);
    values[i] = merged;
  }
  return values;
}

namespace {

// Gives the carried values, which have yet to get those of the next iteration.
Items start_loop(Builder& builder, const Items& initial) {
  llvm::BasicBlock* before = builder.GetInsertBlock();
  llvm::BasicBlock* top = new_block(builder, "loop");
  builder.CreateBr(top);
  builder.SetInsertPoint(top);
  Items carried;
  for (llvm::Value* value : initial) {
    llvm::PHINode* merged = builder.CreatePHI(value->getType(), 2);
    merged->addIncoming(value, before);
    carried.push_back(merged);
  }
  return carried;
}

void carry_round(const Builder& builder, const Items& carried, const Items& next) {
  for (size_t i = 0; i < carried.size(); ++i)
    llvm::cast<llvm::PHINode>(carried[i])->addIncoming(next[i], builder.GetInsertBlock());
}

}  // namespace

Items loop(Builder& builder, const Items& initial,
           const std::function<Iteration(const Items& carried)>& body) {
  const Items carried = start_loop(builder, initial);
  llvm::BasicBlock* top = builder.GetInsertBlock();
  Iteration iteration = body(carried);
  carry_round(builder, carried, iteration.next);
  llvm::BasicBlock* after = new_block(builder, "done");
  builder.CreateCondBr(iteration.again, top, after);
  builder.SetInsertPoint(after);
  return std::move(iteration.next);
}

void loop_while(Builder& builder, const Items& initial,
                const std::function<llvm::Value*(const Items& carried)>& test,
                const std::function<Items()>& body) {
  const Items carried = start_loop(builder, initial);
  llvm::BasicBlock* top = builder.GetInsertBlock();
  llvm::Value* holds = test(carried);
  llvm::BasicBlock* tested = builder.GetInsertBlock();
  llvm::BasicBlock* inside = new_block(builder, "body");
  builder.SetInsertPoint(inside);
  carry_round(builder, carried, body());
  builder.CreateBr(top);
  llvm::BasicBlock* after = new_block(builder, "done");
  builder.SetInsertPoint(tested);
  builder.CreateCondBr(holds, inside, after);
  builder.SetInsertPoint(after);
}

void count(Builder& builder, llvm::Value* start, llvm::Value* end,
           const std::function<void(llvm::Value* index)>& body) {
  loop(builder, {start}, [&](const Items& carried) {
    body(carried[0]);
    llvm::Value* next =
        builder.CreateNSWAdd(carried[0], llvm::ConstantInt::get(start->getType(), 1));
    return Iteration{builder.CreateICmpSLT(next, end), {next}};
  });
}

}  // namespace tile::lower
