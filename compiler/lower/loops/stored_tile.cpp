#include "compiler/lower/loops/stored_tile.h"

#include <bit>
#include <numeric>

#include "compiler/schedule/loops/storage.h"

namespace tile::lower {

using llvm::Value;

bool has_masks(Emitter& emitter) { return emitter.device().vector_registers().bytes >= 64; }

Items dense_strides(Builder& builder, const ir::Type& type) {
  Items strides(type.shape.size());
  int64_t stride = byte_size(type.element);
  for (int axis = type.rank() - 1; axis >= 0; --axis) {
    strides[axis] = builder.getInt64(stride);
    stride *= type.shape[axis];
  }
  return strides;
}

Value* scratch_of(Emitter& emitter, const ir::Op& op) {
  return emitter.shared_pointer(emitter.builder().getInt64(ir::scratch_of(op).offset));
}

void emit_prefetch(Builder& builder, Value* pointer, CacheLevel level) {
  constexpr int kForReading = 0;
  constexpr int kData = 1;
  builder.CreateIntrinsic(llvm::Intrinsic::prefetch, {pointer->getType()},
                          {pointer, builder.getInt32(kForReading),
                           builder.getInt32(static_cast<int>(level)), builder.getInt32(kData)});
}

StoredTile::StoredTile(Emitter& emitter, const ir::Type& type, const Items& place)
    : emitter_(emitter),
      builder_(emitter.builder()),
      type_(type.element),
      element_(emitter.memory_type_of(type_)),
      alignment_(byte_size(type_)),
      start_(place.front()),
      strides_(place.size() > 1 ? Items(llvm::drop_begin(place)) : dense_strides(builder_, type)) {}

StoredTile StoredTile::of(Emitter& emitter, const ir::Value* tile) {
  return {emitter, tile->type, emitter.items(tile)};
}

StoredTile StoredTile::result_of(Emitter& emitter, const ir::Op& op, size_t result) {
  int64_t offset = ir::scratch_of(op).offset;
  for (size_t i = 0; i < result; ++i) offset += stored_bytes(op.results[i]->type);
  emitter.define(op.results[result], {emitter.shared_pointer(emitter.builder().getInt64(offset))});
  return of(emitter, op.results[result]);
}

Value* StoredTile::address(const Lanes& lanes) const {
  Value* pointer = start_;
  for (const auto [coordinate, stride] : llvm::zip(lanes.axes, strides_)) {
    Value* first = builder_.CreateAdd(coordinate.base, builder_.getInt64(coordinate.offsets[0]));
    if (first != builder_.getInt64(0))
      pointer = builder_.CreatePtrAdd(pointer, builder_.CreateMul(first, stride));
  }
  return pointer;
}

// From the first lane to each, in elements, if those are known.
std::optional<Offsets> StoredTile::distances(const Lanes& lanes) const {
  Offsets distances(lanes.count);
  for (const auto [coordinate, stride] : llvm::zip(lanes.axes, strides_)) {
    if (!coordinate.varies()) continue;
    const auto* known = llvm::dyn_cast<llvm::ConstantInt>(stride);
    if (!known || coordinate.base->getType()->isVectorTy()) return std::nullopt;
    for (int lane = 0; lane < lanes.count; ++lane) {
      distances[lane] += (coordinate.offsets[lane] - coordinate.offsets[0]) *
                         known->getSExtValue() / byte_size(type_);
    }
  }
  return distances;
}

// Without masks, in pieces whose lengths are powers of two.
Value* StoredTile::load_first(Value* pointer, int count) const {
  const auto width = static_cast<int>(std::bit_ceil<unsigned>(count));
  auto* type = llvm::FixedVectorType::get(element_, width);
  if (count == width) return builder_.CreateAlignedLoad(type, pointer, alignment_);
  if (has_masks(emitter_)) {
    return builder_.CreateMaskedLoad(
        type, pointer, alignment_,
        lanes_where(builder_, width, [&](int lane) { return lane < count; }),
        llvm::Constant::getNullValue(type));
  }
  const int half = width / 2;
  Value* rest = load_first(builder_.CreateConstGEP1_64(element_, pointer, half), count - half);
  llvm::SmallVector<int, kLanes> sources(half);
  std::iota(sources.begin(), sources.begin() + (count - half), 0);
  return builder_.CreateShuffleVector(load_first(pointer, half),
                                      builder_.CreateShuffleVector(rest, sources),
                                      llvm::to_vector(llvm::seq(width)));
}

void StoredTile::store_first(Value* vector, Value* pointer, int count) const {
  const auto width = static_cast<int>(std::bit_ceil<unsigned>(count));
  const auto part = [&](int first, int end) {
    return builder_.CreateShuffleVector(vector, llvm::to_vector(llvm::seq(first, end)));
  };
  if (count == width) {
    builder_.CreateAlignedStore(part(0, width), pointer, alignment_);
  } else if (has_masks(emitter_)) {
    builder_.CreateMaskedStore(
        part(0, width), pointer, alignment_,
        lanes_where(builder_, width, [&](int lane) { return lane < count; }));
  } else {
    store_first(vector, pointer, width / 2);
    store_first(part(width / 2, width), builder_.CreateConstGEP1_64(element_, pointer, width / 2),
                count - width / 2);
  }
}

// Null if the lanes are too far apart.
Value* StoredTile::read_nearby(const Lanes& lanes, Value* wanted) const {
  constexpr int kMostVectors = 4;
  const std::optional<Offsets> apart = distances(lanes);
  if (!apart) return nullptr;
  const int64_t least = std::ranges::min(*apart);
  const int64_t span = std::ranges::max(*apart) - least + 1;
  Value* pointer = builder_.CreateConstGEP1_64(element_, address(lanes), least);
  if (span == 1 && !(wanted && wanted->getType()->isVectorTy())) {
    if (wanted) pointer = builder_.CreateSelect(wanted, pointer, start_);
    return builder_.CreateAlignedLoad(element_, pointer, alignment_);
  }
  if (wanted && llvm::equal(*apart, llvm::seq<int64_t>(lanes.count))) {
    auto* type = llvm::FixedVectorType::get(element_, lanes.width);
    Value* mask = emitter_.both(lanes.used(), spread(builder_, wanted, lanes.width));
    return builder_.CreateMaskedLoad(type, pointer, alignment_, mask,
                                     llvm::Constant::getNullValue(type));
  }
  if (wanted || span > int64_t{kMostVectors} * lanes.width) return nullptr;
  // A spare lane keeps its place if it can, so that nothing need move.
  llvm::SmallVector<int, kLanes> sources(lanes.width);
  for (int lane = 0; lane < lanes.width; ++lane) {
    sources[lane] = static_cast<int>(lane < lanes.count ? (*apart)[lane] - least
                                                        : lane % std::bit_ceil<uint64_t>(span));
  }
  return builder_.CreateShuffleVector(load_first(pointer, static_cast<int>(span)), sources);
}

// Spare lanes read what the first does.
Value* StoredTile::gather(const Lanes& lanes, Value* wanted) const {
  Value* pointers = start_;
  for (const auto [coordinate, stride] : llvm::zip(lanes.axes, strides_)) {
    Value* position = value_of(lanes, coordinate);
    const int width = position->getType()->isVectorTy() ? lanes.width : 1;
    pointers = builder_.CreatePtrAdd(pointers,
                                     builder_.CreateMul(position, spread(builder_, stride, width)));
  }
  pointers = spread(builder_, pointers, lanes.width);
  auto* type = llvm::FixedVectorType::get(element_, lanes.width);
  return builder_.CreateMaskedGather(type, pointers, alignment_,
                                     wanted ? spread(builder_, wanted, lanes.width) : nullptr,
                                     llvm::Constant::getNullValue(type));
}

Value* StoredTile::read(const Lanes& lanes, Value* wanted) const {
  Value* value = read_nearby(lanes, wanted);
  if (!value) value = gather(lanes, wanted);
  return type_ == ScalarType::Bool ? builder_.CreateIsNotNull(value) : value;
}

void StoredTile::write(const Lanes& lanes, Value* value) const {
  value = spread(builder_, value, lanes.width);
  value = builder_.CreateZExt(value, shaped_like(element_, value));
  if (lanes.width > 1) return store_first(value, address(lanes), lanes.count);
  builder_.CreateAlignedStore(value, address(lanes), alignment_);
}

}  // namespace tile::lower
