// Lowers Mma and AwaitMma.
#include "compiler/lower/llvm_values.h"
#include "compiler/lower/matrix/matrix_ops.h"

namespace tile::lower {
namespace {

using llvm::Value;

constexpr int kUnitBits = 4;  // Of a descriptor.
constexpr int kRegistersOfA = 4;
constexpr int kRegistersOfB = 2;
constexpr int kAccumulatorsOfFragment = 4;

Items slice(const Items& items, size_t first, size_t count) {
  return Items(llvm::ArrayRef(items).slice(first, count));
}

Value* warpgroup_index(Emitter& emitter) {
  return emitter.builder().CreateUDiv(emitter.context().warp,
                                      emitter.builder().getInt32(kWarpgroupSize / kWarpSize));
}

Value* next_warpgroup(Emitter& emitter) {
  Builder& builder = emitter.builder();
  return builder.CreateURem(builder.CreateAdd(warpgroup_index(emitter), builder.getInt32(1)),
                            builder.getInt32(emitter.block_threads() / kWarpgroupSize));
}

struct Factor {
  const ir::Value* value;
  bool is_k_major;

  bool is_staged() const { return value->type.stage_of >= 0; }
};

class Product {
 public:
  Product(Emitter& emitter, const ir::Op& op)
      : emitter_(emitter),
        builder_(emitter.builder()),
        op_(op),
        plan_(ir::plan_of<ir::MmaPlan>(op)),
        a_{ir::MatmulOp(op).a(), plan_.a_is_k_major},
        b_{ir::MatmulOp(op).b(), plan_.b_is_k_major},
        bytes_(byte_size(plan_.element)),
        steps_(plan_.k * bytes_ / kFragmentKBytes),
        columns_(op.result()->type.shape[1] / plan_.unit_columns),
        accumulators_(emitter.items(ir::MatmulOp(op).accumulator())),
        row_blocks_(std::ssize(accumulators_) / (columns_ / 2)) {
    if (a_.is_staged()) return;
    const Items& items = emitter.items(a_.value);
    const size_t in_word = 4 / bytes_;
    for (size_t i = 0; i < items.size(); i += in_word) {
      a_words_.push_back(
          builder_.CreateBitCast(pack(builder_, slice(items, i, in_word)), builder_.getInt32Ty()));
    }
  }

  Items by_warpgroups() {
    WarpgroupProduct product{.types = types(),
                             .columns = static_cast<int>(columns_),
                             .a_transposed = !a_.is_k_major,
                             .b_transposed = !b_.is_k_major,
                             .accumulators = accumulators_};
    if (const ir::Value* runs = ir::MatmulOp(op_).condition()) product.runs = emitter_.scalar(runs);
    const bool from_zero = llvm::all_of(accumulators_, [](Value* value) {
      return llvm::isa<llvm::Constant>(value) && llvm::cast<llvm::Constant>(value)->isNullValue();
    });
    Value* group = warpgroup_index(emitter_);
    Value* own_columns = emitter_.scalar(b_.value);
    if (plan_.unit_columns > 1) {
      Value* across = builder_.getInt32(plan_.unit_columns);
      own_columns = share_of(b_, builder_.CreateURem(group, across), columns_);
      group = builder_.CreateUDiv(group, across);
    }
    Value* first_of_b = first_descriptor(own_columns);
    Value* first_of_a = a_.is_staged()
                            ? first_descriptor(share_of(a_, group, row_blocks_ * kWarpgroupRows))
                            : nullptr;
    for (int64_t step = 0; step < steps_; ++step) {
      Value* b = descriptor(b_, first_of_b, 0, step);
      for (int64_t block = 0; block < row_blocks_; ++block) {
        Items a;
        if (!a_.is_staged()) {
          a = a_registers(block, step);
        } else {
          a = {descriptor(a_, first_of_a, block * kWarpgroupRows, step)};
        }
        product.steps.push_back(
            {static_cast<size_t>(block * columns_ / 2), a, b, step > 0 || !from_zero});
      }
    }
    if (plan_.waits_for_turn) emitter_.matrix().await_turn(warpgroup_index(emitter_));
    const Items started = emitter_.matrix().start_product(product);
    if (plan_.passes_turn) emitter_.matrix().pass_turn(next_warpgroup(emitter_));
    return started;
  }

  Items by_warps() {
    const Layout warps_of_a =
        Layout::threads({plan_.unit_rows, 1}) * Layout::copies(plan_.unit_columns);
    const Layout warps_of_b =
        Layout::copies(plan_.unit_rows) * Layout::threads({plan_.unit_columns, 1});
    const int64_t fragments = columns_ / kFragmentColumns;
    const int pair = fragments % 2 == 0 ? 2 : 1;
    std::optional<StageAddresses> a_places;
    if (a_.is_staged()) {
      a_places.emplace(ldmatrix_addresses(a_, warps_of_a * Layout::items({row_blocks_, 1}),
                                          Layout::threads({1, 2}) * Layout::threads({2, 1})));
    }
    StageAddresses b_places =
        ldmatrix_addresses(b_, warps_of_b * Layout::items({fragments / pair, 1}),
                           Layout::copies(2 / pair) * Layout::threads({pair, 2}));
    for (int64_t step = 0; step < steps_; ++step) {
      std::vector<Items> a;
      for (int64_t block = 0; block < row_blocks_; ++block) {
        a.push_back(a_places ? load(a_, *a_places, block * kFragmentRows, step, kRegistersOfA)
                             : a_registers(block, step));
      }
      for (int64_t first = 0; first < fragments; first += pair) {
        const Items b = load(b_, b_places, first * kFragmentColumns, step, pair * kRegistersOfB);
        for (int i = 0; i < pair; ++i) {
          for (int64_t block = 0; block < row_blocks_; ++block) {
            multiply(a[block], slice(b, i * kRegistersOfB, kRegistersOfB),
                     (block * fragments + first + i) * kAccumulatorsOfFragment);
          }
        }
      }
    }
    return accumulators_;
  }

 private:
  OperandTypes types() const { return {plan_.element, plan_.b_element}; }

  const SharedTile& tile_of(const Factor& operand) const {
    return emitter_.kernel().stages.at(operand.value->type.stage_of).tile;
  }

  Items a_registers(int64_t block, int64_t step) const {
    return slice(a_words_, (block * steps_ + step) * kRegistersOfA, kRegistersOfA);
  }

  // `line` is a row of a, or a column of b. These give a SharedTile's row and byte.
  std::pair<int64_t, int64_t> position_of(const Factor& operand, int64_t line, int64_t step) const {
    if (operand.is_k_major) return {line, step * kFragmentKBytes};
    return {step * kFragmentKBytes / bytes_, line * bytes_};
  }

  int64_t offset_of(const Factor& operand, int64_t line, int64_t step) const {
    const auto [row, byte] = position_of(operand, line, step);
    return tile_of(operand).unswizzled(row, byte);
  }

  // Where a warpgroup's lines start, if each has so many.
  Value* share_of(const Factor& operand, Value* group, int64_t lines) {
    return builder_.CreateAdd(
        emitter_.scalar(operand.value),
        builder_.CreateMul(group, builder_.getInt32(offset_of(operand, lines, 0))));
  }

  // A descriptor's address field.
  Value* first_descriptor(Value* place) {
    constexpr uint64_t kAddressBits = 0x3FFFF;
    Value* address = builder_.CreateAnd(emitter_.matrix().shared_address(place), kAddressBits);
    return at_its_use(emitter_, builder_.CreateLShr(address, kUnitBits));
  }

  // In units of 16 bytes: the address, the distance between panels, and that between patterns of
  // rows. The top two bits name the swizzle.
  Value* descriptor(const Factor& operand, Value* first, int64_t line, int64_t step) {
    const SharedTile& tile = tile_of(operand);
    const int64_t width = tile.panel_width();
    const int64_t panels = operand.is_k_major ? 1 : tile.panel_bytes() >> kUnitBits;
    const uint32_t swizzle = width == 128 ? 1 : width == 64 ? 2 : 3;
    Value* low = builder_.CreateAdd(
        first, builder_.getInt32((offset_of(operand, line, step) >> kUnitBits) + (panels << 16)));
    Value* high =
        builder_.getInt32((SharedTile::kRowsOfPattern * width >> kUnitBits) | swizzle << 30);
    return builder_.CreateBitCast(pack(builder_, {low, high}), builder_.getInt64Ty());
  }

  // Each lane names one row of 16 bytes for ldmatrix. The layouts' axes are the line and K.
  StageAddresses ldmatrix_addresses(const Factor& operand, const Layout& shares,
                                    const Layout& matrices) {
    const int64_t piece = SharedTile::kPieceBytes / bytes_;
    const Layout rows = operand.is_k_major ? Layout::threads({8, 1}) * Layout::items({1, piece})
                                           : Layout::threads({1, 8}) * Layout::items({piece, 1});
    return {emitter_,
            tile_of(operand),
            emitter_.scalar(operand.value),
            shares * matrices * rows,
            operand.is_k_major ? 1 : 0,
            bytes_};
  }

  Items load(const Factor& operand, StageAddresses& places, int64_t line, int64_t step,
             int registers) {
    const auto [row, byte] = position_of(operand, line, step);
    Value* place = places.moved(row, byte);
    emitter_.note_access(emitter_.shared_pointer(place), SharedTile::kPieceBytes, MemoryUse::Read);
    return emitter_.matrix().load_matrices(place, registers, !operand.is_k_major);
  }

  void multiply(const Items& a, const Items& b, size_t first) {
    const Items sums = emitter_.matrix().warp_product(
        types(), a, b, slice(accumulators_, first, kAccumulatorsOfFragment));
    llvm::copy(sums, accumulators_.begin() + first);
  }

  Emitter& emitter_;
  Builder& builder_;
  const ir::Op& op_;
  const ir::MmaPlan& plan_;
  Factor a_;
  Factor b_;
  int bytes_;
  int64_t steps_;    // Instructions along K.
  int64_t columns_;  // Of one unit.
  Items accumulators_;
  int64_t row_blocks_;  // Instructions down one unit's rows.
  Items a_words_;
};

}  // namespace

void start_turns(Emitter& emitter, const ir::Region& program) {
  bool takes_turns = false;
  ir::walk(program,
           [&](const ir::Op& op) { takes_turns |= ir::plan_of<ir::MmaPlan>(op).waits_for_turn; });
  if (!takes_turns) return;
  Value* next = next_warpgroup(emitter);
  emitter.when(emitter.builder().CreateIsNull(next), [&] {
    emitter.matrix().pass_turn(next);
    return Items();
  });
}

void lower_mma(Emitter& emitter, const ir::Op& op) {
  Product product(emitter, op);
  emitter.define(op.result(), ir::plan_of<ir::MmaPlan>(op).unit == ir::MatrixUnit::Warpgroup
                                  ? product.by_warpgroups()
                                  : product.by_warps());
}

void lower_await_mma(Emitter& emitter, const ir::Op& op) {
  const bool late = ir::plan_of<ir::MmaPlan>(*ir::source_of(op)->definition).overlapped;
  emitter.define(op.result(), emitter.matrix().await_product(emitter.items(op.operands[0]),
                                                             op.get<int>(), late));
}

}  // namespace tile::lower
