#include "compiler/lower/emitter.h"

#include "compiler/diagnostics/diagnostic.h"
#include "compiler/host/host_program.h"
#include "compiler/ir/query.h"
#include "compiler/layout/thread_sum.h"
#include "compiler/lower/outline.h"
#include "compiler/lower/thread_values.h"

namespace tile::lower {
namespace {

constexpr size_t kCpuVectorWidth = 16;
constexpr int kWordBytes = 4;

// On the tensor cores, or as the outer products to which expand_products turns the others.
bool multiplies_matrices(const ir::Kernel& kernel) {
  const auto is_spread = [](const ir::Value* factor) {
    return ir::is_defined_by(factor, ir::OpKind::Broadcast);
  };
  bool found = false;
  ir::walk(kernel.body, [&](const ir::Op& op) {
    const bool multiplies = ir::computes(op, ScalarOp::Fma) || ir::computes(op, ScalarOp::Mul);
    found |= op.kind == ir::OpKind::Mma ||
             (multiplies && is_spread(op.operands[0]) && is_spread(op.operands[1]));
  });
  return found;
}

}  // namespace

Emitter::Emitter(const ir::ScheduledKernel& kernel, const Target& target, Builder& builder,
                 Primitives& device, std::vector<Site>& sites)
    : kernel_(kernel),
      target_(target),
      builder_(builder),
      device_(device),
      sites_(sites),
      has_products_(multiplies_matrices(kernel)) {}

llvm::Value* Emitter::item(const ir::Value* value, size_t index) const {
  return items(value)[value->type.is_tile() ? index : 0];
}

llvm::Type* Emitter::type_of(ScalarType type) {
  return type == ScalarType::Bool ? builder_.getInt1Ty() : memory_type_of(type);
}

llvm::Type* Emitter::memory_type_of(ScalarType type) {
  if (type == ScalarType::F32) return builder_.getFloatTy();
  if (type == ScalarType::F64) return builder_.getDoubleTy();
  return builder_.getIntNTy(8 * byte_size(type));
}

llvm::Value* Emitter::constant(Scalar value) {
  llvm::Type* type = type_of(value.type);
  return builder_.CreateBitCast(builder_.getIntN(type->getScalarSizeInBits(), value.bits), type);
}

size_t Emitter::vector_width(ScalarType type) const {
  if (for_cpu()) return kCpuVectorWidth;
  return is_float(type) && byte_size(type) == 2 ? 2 : 1;
}

llvm::Value* Emitter::input(const Step& input) const {
  for (const auto& [step, value] : inputs_) {
    if (same_input(step, input)) return value;
  }
  throw InternalError("the entry lacks an input");
}

uint32_t Emitter::add_site(Site::Kind kind, std::vector<Piece> pieces) {
  sites_.push_back({kind, context_.op->span.location(), std::move(pieces), kernel().has_blocks});
  return sites_.size() - 1;
}

llvm::Value* Emitter::thread_index() {
  if (context_.producer_threads > 0)
    return builder_.CreateAnd(device_.thread_index(), context_.producer_threads - 1);
  return block_threads() == 1 ? builder_.getInt32(0) : device_.thread_index();
}

llvm::Value* Emitter::lane_index() { return thread_digit({Owner::Thread, kWarpSize, 1}); }

llvm::Value* Emitter::thread_digit(const Digit& digit) {
  llvm::Value* value = thread_index();
  if (digit.stride > 1) value = builder_.CreateUDiv(value, builder_.getInt32(digit.stride));
  if (digit.stride * digit.size >= block_threads()) return value;
  return builder_.CreateURem(value, builder_.getInt32(digit.size));
}

llvm::Value* Emitter::thread_coordinate(const Layout& layout, int axis) {
  return ThreadValues(*this).sum(ThreadSum::along(layout, axis));
}

Items Emitter::element_numbers(const Layout& layout, const Shape& shape) {
  Index number = Index::zero(layout.item_count());
  int64_t stride = 1;
  for (int axis = layout.rank() - 1; axis >= 0; --axis) {
    number.add(Index::along(layout, axis), stride);
    stride *= shape[axis];
  }
  llvm::Value* own = ThreadValues(*this).sum(number.thread);
  Items numbers;
  for (const int64_t offset : number.item)
    numbers.push_back(builder_.CreateAdd(own, builder_.getInt32(offset)));
  return numbers;
}

llvm::Value* Emitter::both(llvm::Value* a, llvm::Value* b) {
  if (!a || is_false(b) || a == builder_.getTrue()) return b;
  if (!b || is_false(a) || a == b || b == builder_.getTrue()) return a;
  return builder_.CreateAnd(a, b);
}

llvm::Value* Emitter::is_first_copy(const Layout& layout) {
  const ThreadSum copy = ThreadSum::copy_number(layout, block_threads());
  return copy.is_zero() ? nullptr : builder_.CreateIsNull(ThreadValues(*this).sum(copy));
}

llvm::Value* Emitter::is_below(const Layout& layout, int axis, int64_t limit) {
  if (limit <= 0) return builder_.getFalse();
  if (ThreadSum::along(layout, axis).max() < limit) return nullptr;
  return builder_.CreateICmpULT(thread_coordinate(layout, axis), builder_.getInt32(limit));
}

llvm::Value* Emitter::holds_element(const Layout& layout, const Shape& shape, int64_t item) {
  const Shape offset = layout.coordinate(0, item);
  llvm::Value* holds = nullptr;
  for (int axis = 0; axis < layout.rank(); ++axis) {
    holds = both(holds, is_below(layout, axis, shape[axis] - offset[axis]));
  }
  return holds;
}

llvm::Value* Emitter::acts_for(const ir::Op& op, const ir::Value* value) {
  if (value && value->layout) return is_first_copy(*value->layout);
  return op.per_thread || !kernel_.has_blocks ? nullptr : is_first_copy(Layout::copies(1));
}

llvm::Value* Emitter::shuffle_words(llvm::Value* value,
                                    const std::function<llvm::Value*(llvm::Value*)>& move) {
  llvm::Type* type = value->getType();
  const unsigned bits = type->getPrimitiveSizeInBits();
  if (bits == 64) {
    llvm::Value* words =
        builder_.CreateBitCast(value, llvm::FixedVectorType::get(builder_.getInt32Ty(), 2));
    return builder_.CreateBitCast(
        on_each_element(builder_, words, [&](const Items& word) { return move(word[0]); }), type);
  }
  llvm::Type* integer = builder_.getIntNTy(bits);
  llvm::Value* word =
      builder_.CreateZExt(builder_.CreateBitCast(value, integer), builder_.getInt32Ty());
  return builder_.CreateBitCast(builder_.CreateTrunc(move(word), integer), type);
}

llvm::Value* Emitter::shuffle(llvm::Value* value, llvm::Value* lane) {
  return shuffle_words(value, [&](llvm::Value* word) { return device_.shuffle(word, lane); });
}

llvm::Value* Emitter::shuffle_xor(llvm::Value* value, int lane_mask) {
  return shuffle_words(value,
                       [&](llvm::Value* word) { return device_.shuffle_xor(word, lane_mask); });
}

llvm::Value* Emitter::shared_pointer(llvm::Value* byte_offset) {
  return builder_.CreatePtrAdd(device_.shared_memory(), byte_offset);
}

llvm::Value* Emitter::scratch_pointer(const ir::Op& op, llvm::Value* byte_offset) {
  return builder_.CreatePtrAdd(shared_pointer(builder_.getInt32(ir::scratch_of(op).offset)),
                               byte_offset);
}

// A GPU's registers are words, so narrower elements travel in those.
llvm::Value* Emitter::to_memory(ScalarType type, llvm::ArrayRef<llvm::Value*> values) {
  const auto packed = [&](llvm::ArrayRef<llvm::Value*> some) {
    llvm::Value* vector = pack(builder_, some);
    return builder_.CreateZExt(vector, shaped_like(memory_type_of(type), vector));
  };
  const size_t in_word = kWordBytes / byte_size(type);
  if (for_cpu() || in_word < 2 || values.size() < in_word) return packed(values);
  Items words;
  for (size_t i = 0; i < values.size(); i += in_word) {
    words.push_back(
        builder_.CreateBitCast(packed(values.slice(i, in_word)), builder_.getInt32Ty()));
  }
  return pack(builder_, words);
}

Items Emitter::from_memory(ScalarType type, llvm::Value* packed) {
  const auto elements = [&](llvm::Value* vector) {
    return unpack(builder_, type == ScalarType::Bool ? builder_.CreateIsNotNull(vector) : vector);
  };
  llvm::Type* element = memory_type_of(type);
  if (packed->getType()->getScalarType() == element) return elements(packed);
  auto* word_type = llvm::FixedVectorType::get(element, kWordBytes / byte_size(type));
  Items items;
  for (llvm::Value* word : unpack(builder_, packed))
    items.append(elements(builder_.CreateBitCast(word, word_type)));
  return items;
}

llvm::Value* Emitter::load_packed(llvm::Value* pointer, llvm::Value* predicate,
                                  llvm::Value* otherwise, bool invariant) {
  if (is_false(predicate)) return otherwise;
  if (predicate == builder_.getTrue()) predicate = nullptr;
  if (!invariant) note_access(pointer, bytes_of(otherwise->getType()), MemoryUse::Read, predicate);
  return device_.load(otherwise->getType(), pointer, predicate, otherwise, invariant);
}

Items Emitter::load(ScalarType type, int count, llvm::Value* pointer, llvm::Value* predicate,
                    llvm::Value* fill) {
  llvm::Value* otherwise = to_memory(type, Items(count, fill ? fill : constant({type, 0})));
  return from_memory(type, load_packed(pointer, predicate, otherwise, false));
}

void Emitter::store(ScalarType type, llvm::ArrayRef<llvm::Value*> values, llvm::Value* pointer,
                    llvm::Value* predicate) {
  if (is_false(predicate)) return;
  if (predicate == builder_.getTrue()) predicate = nullptr;
  llvm::Value* packed = to_memory(type, values);
  note_access(pointer, bytes_of(packed->getType()), MemoryUse::Write, predicate);
  device_.store(packed, pointer, predicate);
}

void Emitter::note_access(llvm::Value* pointer, int bytes, MemoryUse use, llvm::Value* predicate) {
  if (!target_.check || !target_.cpu) return;
  const auto [site, is_new] = access_sites_.try_emplace(context_.op);
  if (is_new) site->second = add_site(Site::Kind::Access, {});
  const uint32_t index = site->second;
  when(predicate, [&] {
    device_.note_access(pointer, bytes, use, index);
    return Items();
  });
}

void Emitter::emit(const ir::Region& region) {
  for (const ir::Op& op : region.ops) emit(op);
}

Items Emitter::apply(const ir::Region& region, llvm::ArrayRef<llvm::Value*> arguments) {
  for (size_t i = 0; i < arguments.size(); ++i) define(region.arguments[i], {arguments[i]});
  emit(region);
  Items yields;
  for (const ir::Value* value : region.yields) yields.push_back(scalar(value));
  return yields;
}

Items Emitter::when(llvm::Value* predicate, const std::function<Items()>& then,
                    const Items& otherwise) {
  return branch(builder_, predicate, then, [&] { return otherwise; });
}

Items Emitter::repeat(llvm::Value* count, const Items& initial,
                      const std::function<Items(llvm::Value* index, const Items& carried)>& body) {
  Items state = initial;
  state.push_back(builder_.getInt32(0));
  state = loop(builder_, state, [&](const Items& carried) {
    Items next = body(carried.back(), Items(llvm::drop_end(carried)));
    next.push_back(builder_.CreateNSWAdd(carried.back(), builder_.getInt32(1)));
    return Iteration{builder_.CreateICmpSLT(next.back(), count), next};
  });
  state.pop_back();
  return state;
}

Items Emitter::outline(const std::string& name, const Items& arguments,
                       const std::function<Items(const Items& arguments)>& body) {
  return Outlined(builder_, name, arguments, body).call(builder_, arguments);
}

}  // namespace tile::lower
