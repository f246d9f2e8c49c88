#include "compiler/lower/thread_values.h"

namespace tile::lower {
namespace {

llvm::Value* signed_i32(Builder& builder, int64_t value) {
  return llvm::ConstantInt::getSigned(builder.getInt32Ty(), value);
}

}  // namespace

llvm::Value* ThreadValues::sum(const ThreadSum& sum) {
  for (const auto& [known, value] : sums_) {
    if (known == sum) return value;
  }
  Builder& builder = emitter_.builder();
  llvm::Value* total = builder.getInt32(0);
  for (const ThreadTerm& term : sum.terms()) {
    llvm::Value* part = emitter_.thread_digit({Owner::Thread, term.radix, term.divisor});
    if (term.coefficient != 1)
      part = builder.CreateNSWMul(part, signed_i32(builder, term.coefficient));
    total = &term == &sum.terms().front() ? part : builder.CreateNSWAdd(total, part);
  }
  return sums_.emplace_back(sum, total).second;
}

llvm::Value* ThreadValues::in_range(const ThreadRange& range) {
  Builder& builder = emitter_.builder();
  llvm::Value* value = sum(range.sum);
  if (range.low != 0) value = builder.CreateSub(value, signed_i32(builder, range.low));
  return builder.CreateICmpULT(value, builder.getInt32(range.high - range.low));
}

llvm::Value* ThreadValues::guard(const Guard& guard) {
  for (const auto& [known, value] : guards_) {
    if (known == guard) return value;
  }
  llvm::Value* all = nullptr;
  for (const ThreadRange& range : guard) all = emitter_.both(all, in_range(range));
  return guards_.emplace_back(guard, all).second;
}

llvm::Value* ThreadValues::guard(const std::optional<Guard>& guard) {
  return guard ? this->guard(*guard) : emitter_.builder().getFalse();
}

llvm::Value* ThreadValues::advance(llvm::Value* pointer, ScalarType type, llvm::Value* elements) {
  Builder& builder = emitter_.builder();
  return builder.CreateGEP(builder.getIntNTy(8 * byte_size(type)), pointer, elements);
}

llvm::Value* ThreadValues::advance(llvm::Value* pointer, ScalarType type, int64_t elements) {
  return elements == 0 ? pointer : advance(pointer, type, signed_i32(emitter_.builder(), elements));
}

void ThreadValues::store(const std::vector<SharedAccess>& accesses, ScalarType type,
                         llvm::Value* base, llvm::ArrayRef<llvm::Value*> items) {
  for (const SharedAccess& access : accesses) {
    Items values;
    for (int item : access.items) values.push_back(items[item]);
    llvm::Value* predicate = guard(access.guard);
    emitter_.store(type, values, advance(base, type, access.offset), predicate);
  }
}

void ThreadValues::load(const std::vector<SharedAccess>& accesses, ScalarType type,
                        llvm::Value* base, Items& items) {
  for (const SharedAccess& access : accesses) {
    llvm::Value* predicate = guard(access.guard);
    Items values = emitter_.load(type, static_cast<int>(access.items.size()),
                                 advance(base, type, access.offset), predicate);
    for (size_t i = 0; i < values.size(); ++i) {
      llvm::Value*& item = items[access.items[i]];
      item = item && predicate ? emitter_.builder().CreateSelect(predicate, values[i], item)
                               : values[i];
    }
  }
}

void fill_missing(Items& items, llvm::Type* type) {
  for (llvm::Value*& item : items) {
    if (!item) item = llvm::Constant::getNullValue(type);
  }
}

}  // namespace tile::lower
