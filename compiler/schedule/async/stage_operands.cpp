// The tensor cores read their operands from shared memory. A window goes there without passing
// through registers, and ahead of its use:
//
//   %a = load x[...]              prefetch @0, x[...]
//   %c = mma %a, %b, %acc         %stage = acquire @0
//                                 %pending = mma %stage, ...
//                                 %c = await_mma %pending
//                                 release @0
//
// These ops stay where the load and the product were, so no pass needs to know a loop's shape. Any
// other operand is written by the threads that hold it, or stays in their registers. A window that
// takes them many loads goes in a loop, some rows at a time.
#include <algorithm>
#include <map>
#include <set>

#include "compiler/analysis/resources.h"
#include "compiler/schedule/async/row_offsets.h"
#include "compiler/schedule/async/stages.h"
#include "compiler/schedule/mma/fragments.h"
#include "compiler/schedule/mma/operands.h"
#include "compiler/transform/run_ahead.h"

namespace tile {
namespace {

using namespace ir;

// A matrix as it is before any transposes, and which of its axes is K.
struct Matrix {
  Value* tile;
  int k_axis;
};

Matrix untransposed(Value* factor, int k_axis) {
  if (!is_defined_by(factor, OpKind::Permute)) return {factor, k_axis};
  return untransposed(source_of(*factor->definition), factor->definition->get<Axes>()[k_axis]);
}

// Of the matrix that a load gives once any leading axes are merged; -1 if none is.
int contiguous_axis(const Op& load) {
  const int axis = plan_of<AccessPlan>(load).unit_axis;
  if (is_box(load)) return axis;
  return axis == load.result()->type.rank() - 1 ? 1 : -1;
}

bool is_only_converted(const Value* factor) {
  const Op* op = factor->definition;
  if (op == nullptr || factor->layout) return false;
  if (op->kind == OpKind::Permute || computes(*op, ScalarOp::Convert))
    return is_only_converted(source_of(*op));
  return op->kind == OpKind::ReadStage || splittable_load(factor);
}

// The axis along which a stage's rows run. Only 16-bit operands can be read across them, and a
// warpgroup's share must then start with a panel.
int inner_axis_for(const Matrix& matrix, int warpgroups_across) {
  const Type& type = matrix.tile->type;
  const Op* load = source_load(matrix.tile);
  const int unit_axis = load != nullptr ? contiguous_axis(*load) : -1;
  const int natural = unit_axis >= 0 ? unit_axis : 1;
  const SharedTile tile{.row_bytes = type.shape[natural] * 2};
  const bool fits = byte_size(type.element) == 2 &&
                    tile.row_bytes % SharedTile::kNarrowestPanel == 0 &&
                    tile.panels() % warpgroups_across == 0;
  return fits ? natural : matrix.k_axis;
}

// A window is staged: otherwise each column of warps would load it from global memory again.
bool may_stay_in_registers(const Op& product) {
  const Value* a = MatmulOp(product).a();
  const auto& plan = plan_of<MmaPlan>(product);
  return !source_load(a) &&
         (plan.unit_columns == 1 || (plan.unit == MatrixUnit::Warp && !is_only_converted(a)));
}

class OperandStager {
 public:
  OperandStager(ScheduledKernel& kernel, const PassContext& context)
      : kernel_(kernel),
        context_(context),
        nesting_(kernel.body),
        aliasing_(kernel, context.assumptions),
        room_(free_shared_bytes(kernel, context.target) - kSpareSharedBytes -
              context.reserved_shared_bytes) {}

  void run() {
    reserve_first_stages();
    stage_other_loads();
    rewrite(kernel_.body, [&](Region& region, Position op) {
      if (op->kind == OpKind::Mma) stage_factors(region, op);
    });
    for (const Staged& staged : staged_) {
      Position after = std::next(staged.last_user.op);
      if (staged.last_user.op->kind == OpKind::Mma && after->kind == OpKind::AwaitMma) ++after;
      Builder builder(kernel_, *staged.last_user.region, after);
      builder.set_span(staged.last_user.op->span);
      builder.add(OpKind::Release, {}, {}, staged.stage->type.stage_of);
    }
  }

 private:
  struct Staged {
    Value* stage;
    Cursor last_user;  // In the region that defines the tile.
  };

  // Another product fixes such a factor's layout, and wgmma transposes a stage for nothing.
  bool turns_other_factor(const Op& product) const {
    const Value* a = MatmulOp(product).a();
    return plan_of<MmaPlan>(product).unit == MatrixUnit::Warpgroup &&
           byte_size(a->type.element) == 2 && is_defined_by(a, OpKind::Permute) &&
           left_factors_.contains(source_of(*a->definition));
  }

  void reserve_first_stages() {
    std::set<const Value*> tiles;
    walk(kernel_.body, [&](const Op& op) {
      if (op.kind != OpKind::Mma) return;
      const MatmulOp product(op);
      left_factors_.insert(product.a());
      if (!is_defined_by(product.a(), OpKind::Compute) || !may_stay_in_registers(op))
        tiles.insert(untransposed(product.a(), 1).tile);
      tiles.insert(untransposed(product.b(), 0).tile);
      for (const Value* factor : product.factors()) {
        if (const Op* load = source_load(factor)) windows_.insert(load);
      }
    });
    for (const Value* tile : tiles) room_ -= bytes_of(tile->type);
  }

  // Loads that reach a product through other ops, or not at all, as packed weights or a bias do.
  // They wait in stages too, and are read from there into registers.
  void stage_other_loads() {
    int64_t second_stages = 0;  // The products' own come first.
    for (const Op* load : windows_) {
      if (nesting_.enclosing_loop(*load)) second_stages += bytes_of(load->result()->type);
    }
    room_ -= second_stages;
    rewrite(kernel_.body, [&](Region& region, Position load) {
      if (load->kind != OpKind::Load || windows_.contains(&*load) || early_.contains(&*load) ||
          !nesting_.enclosing_loop(*load))
        return;
      const auto product = std::ranges::find(region.ops, OpKind::Mma, &Op::kind);
      const Type& type = load->result()->type;
      if (product == region.ops.end() || type.rank() != 2 ||
          type.shape[0] % SharedTile::kRowsOfPattern != 0 ||
          bytes_of(type) < context_.heuristics().least_bytes_to_stage ||
          byte_size(type.element) > 4 || std::ranges::count(region.yields, load->result()) > 0)
        return;
      Stages stages{.tile = {type.shape[0], type.shape[1] * byte_size(type.element)},
                    .read_by_warps = true};
      room_ -= bytes_of(type);
      choose_copy(*load, 1, plan_of<MmaPlan>(*product).unit, stages);
      if (stages.copy == CopyMethod::Threads) {
        room_ += bytes_of(type);
        return;
      }
      const int buffer = add_stages(kernel_, load->span, stages);
      const Builder before(kernel_, region, load);
      prefetch(before, *load, buffer);
      load->operands = {before.value(OpKind::Acquire, {}, {.stage_of = buffer}, buffer)};
      load->kind = OpKind::ReadStage;
      load->attribute = buffer;
      load->plan = nullptr;
      Builder::after(kernel_, region, load).add(OpKind::Release, {}, {}, buffer);
    });
    room_ += second_stages;
  }

  void prefetch(const Builder& out, const Op& load, int buffer) {
    if (kernel_.stages.at(buffer).copy == CopyMethod::TmaLoad) {
      out.add(OpKind::Prefetch, make_tma_box(out, load, context_), {}, buffer);
      return;
    }
    Value* rows = is_box(load)                     ? nullptr
                  : producer_rows_.contains(&load) ? producer_rows_.at(&load)
                                                   : row_offsets(load, kernel_.stages.at(buffer));
    out.add(OpKind::Prefetch, make_box(out, load, rows), {}, buffer);
  }

  Value* row_offsets(const Op& load, const Stages& stages) {
    const Layout pieces = stages.layout_of_pieces(kernel_.threads);
    return add_row_offsets(kernel_, Nesting(kernel_.body), load, collapse(pieces, Axes{1}),
                           stages.has_producer);
  }

  bool producer_can_copy(const Op& load, Stages stages) {
    if (!can_run_in_producer(kernel_, load, aliasing_)) return false;
    if (is_box(load)) return true;
    stages.has_producer = true;
    Value* rows = row_offsets(load, stages);
    if (rows != nullptr) producer_rows_[&load] = rows;
    return rows != nullptr;
  }

  void stage_factors(Region& region, Position op) {
    const MatmulOp product(*op);
    auto& plan = edit_plan<MmaPlan>(*op);
    const Type type = op->result()->type;
    const Layout layout = accumulator_layout(plan, type.shape);
    const Builder before(kernel_, region, op);

    // What was computed in this iteration is in registers now; an older tile would tie them up.
    const bool in_registers = may_stay_in_registers(*op) && !turns_other_factor(*op) &&
                              home_of(product.a(), *op).region == &region;
    if (in_registers)
      product.a() = before.exchange(product.a(), left_operand_layout(plan, type.shape[0]));
    product.accumulator() = before.exchange(product.accumulator(), layout);
    if (!in_registers) plan.a_is_k_major = stage(*op, product.a(), 1);
    plan.b_is_k_major = stage(*op, product.b(), 0);

    op->result()->layout = layout;
    if (plan.unit != MatrixUnit::Warpgroup) return;
    const Builder after = Builder::after(kernel_, region, op);
    after.intercept(
        op->results[0], {.element = type.element, .shape = type.shape, .is_pending = true},
        [&](Value* pending) { return after.value(OpKind::AwaitMma, {pending}, type, 0); });
    op->result()->layout = layout;
    awaited_[std::next(op)->result()] = &region;
  }

  Cursor home_of(const Value* tile, const Op& user) const {
    return nesting_.cursor_in(
        awaited_.contains(tile) ? *awaited_.at(tile) : *nesting_.of(tile).region, user);
  }

  void remark(const Op& load, FastPath path, Why missed) {
    kernel_.remarks.push_back({load.span, path, missed, buffer_of(load)});
  }

  // Replaces the factor with its stage, and gives whether that is K-major.
  bool stage(const Op& product, Value*& factor, int k_axis) {
    const Matrix matrix = untransposed(factor, k_axis);
    const auto& plan = plan_of<MmaPlan>(product);
    const bool is_shared_out = k_axis == 0 && plan.unit == MatrixUnit::Warpgroup;
    const int inner = inner_axis_for(matrix, is_shared_out ? plan.unit_columns : 1);
    const Cursor home = home_of(matrix.tile, product);
    const auto [entry, is_new] = known_.try_emplace({matrix.tile, inner}, staged_.size());
    if (is_new) {
      const int buffer = fill(matrix.tile, inner, home, product);
      const Builder builder(kernel_, *home.region, home.op);
      staged_.push_back({builder.value(OpKind::Acquire, {}, {.stage_of = buffer}, buffer), home});
    }
    Staged& staged = staged_[entry->second];
    staged.last_user = home;
    factor = staged.stage;
    kernel_.stages.at(factor->type.stage_of).read_by_warps |= plan.unit == MatrixUnit::Warp;
    return inner == matrix.k_axis;
  }

  int fill(Value* tile, int inner, Cursor home, const Op& product) {
    const Type& type = tile->type;
    Stages stages{.tile = {type.shape[1 - inner], type.shape[inner] * byte_size(type.element)}};
    // Before the stages that are acquired here, so that one barrier serves all.
    Position position = home.op;
    while (position != home.region->ops.begin() && std::prev(position)->kind == OpKind::Acquire)
      --position;
    Builder builder(kernel_, *home.region, position);

    const Op* load = source_load(tile);
    if (load != nullptr && nesting_.of(*load).region != home.region) {
      remark(*load, FastPath::Prefetch, {Obstacle::ReshapedElsewhere});
    } else if (load != nullptr) {
      choose_copy(*load, inner, plan_of<MmaPlan>(product).unit, stages);
    }
    const int buffer = add_stages(kernel_, product.span, stages);
    if (stages.copy != CopyMethod::Threads) {
      builder.set_span(load->span);
      prefetch(builder, *load, buffer);
      return buffer;
    }
    // Soon after the load, so that its registers are free for the next.
    const Op* splittable = splittable_load(tile);
    const auto first = std::ranges::find_if(home.region->ops, [&](const Op& op) {
      return load != nullptr ? &op == tile->definition : &op == splittable;
    });
    const bool is_near = first != home.region->ops.end();
    const int64_t all_rows = stages.tile.rows;
    const int64_t rows =
        splittable != nullptr && is_near ? rows_at_once(*splittable, all_rows) : all_rows;
    if (load != nullptr || rows < all_rows) builder = Builder::after(kernel_, *home.region, first);
    const auto number = [&](int64_t value) { return builder.integer(ScalarType::I32, value); };
    const auto write = [&](Value* part, Value* first_row) {
      builder.add(OpKind::WriteStage,
                  {inner == 0 ? builder.permute(part, {1, 0}) : part, first_row}, {}, buffer);
      return Values();
    };
    if (rows == all_rows) {
      write(tile, number(0));
    } else {
      builder.loop({number(0), number(all_rows), number(rows)}, {}, [&](const Values& row) {
        return write(load_part(builder, tile, 1 - inner, row[0], rows), row[0]);
      });
    }
    return buffer;
  }

  int64_t rows_at_once(const Op& load, int64_t all_rows) const {
    const int64_t row = element_count(load.result()->type.shape) / all_rows;
    const int64_t most = context_.heuristics().most_loads_at_once * kernel_.threads *
                         plan_of<AccessPlan>(load).width / row;
    int64_t rows = all_rows;
    while (rows > SharedTile::kRowsOfPattern && (rows > most || all_rows % rows != 0))
      rows -= SharedTile::kRowsOfPattern;
    return rows;
  }

  void choose_copy(const Op& load, int inner, MatrixUnit unit, Stages& stages) {
    const Op* owner = nesting_.of(load).owner;
    const int count = owner != nullptr ? 2 : 1;
    const int64_t more_bytes = (count - 1) * stages.tile.bytes();
    if (const Why why = why_not_prefetched(load, inner, more_bytes))
      return remark(load, FastPath::Prefetch, why);

    // Only a kernel with wgmma can give a producer's registers to the other warps.
    const bool suits_producer = unit == MatrixUnit::Warpgroup;
    bool by_tma = context_.target.arch->has(kTma);
    if (by_tma) {
      Why why = suits_producer || context_.heuristics().tma_feeds_mma_sync
                    ? why_not_tma(kernel_, load, context_)
                    : Why{Obstacle::NeedsWgmma};
      if (!why && suits_producer && !can_run_in_producer(kernel_, load, aliasing_))
        why = {Obstacle::TilePosition};
      if (why) remark(load, FastPath::TmaLoad, why);
      by_tma = !why;
    }
    stages.copy_bytes = plan_of<AccessPlan>(load).width * byte_size(load.result()->type.element);
    stages.has_producer = suits_producer && (by_tma || producer_can_copy(load, stages));
    if (suits_producer && !by_tma)
      remark(load, FastPath::ProducerCopy,
             {stages.has_producer ? Obstacle::None : Obstacle::TilePosition});
    if (!stages.has_producer && (owner == nullptr || !is_counted_loop(*owner)))
      return remark(load, FastPath::Prefetch, {Obstacle::NotInCountedLoop});
    if (!stages.has_producer) {
      const IterationSlice iteration(kernel_, *owner, std::array{&load});
      if (!iteration.can_run_early(aliasing_))
        return remark(load, FastPath::Prefetch, {Obstacle::LatePosition});
      early_.insert(iteration.sources().begin(), iteration.sources().end());
    } else {
      BackwardSlice slice(kernel_.body);
      slice.add(load);
      early_.insert(slice.ops().begin(), slice.ops().end());
    }

    remark(load, by_tma ? FastPath::TmaLoad : FastPath::Prefetch, {});
    stages.copy = by_tma ? CopyMethod::TmaLoad : CopyMethod::CpAsync;
    stages.tensor = buffer_of(load);
    stages.count = count;
    room_ -= more_bytes;
  }

  Why why_not_prefetched(const Op& load, int inner, int64_t bytes) const {
    const auto& plan = plan_of<AccessPlan>(load);
    if (const Why why = why_not_async(kernel_, load, context_)) return why;
    if (!plan.invariant) return {Obstacle::MayChange};
    if (contiguous_axis(load) != inner)
      return {windows_.contains(&load) && is_box(load) ? Obstacle::KIsNotContiguous
                                                       : Obstacle::RowsAreNotContiguous};
    const auto fill = constant_of(AccessOp(load).fill());
    if (!fill || fill->bits != 0) return {Obstacle::NonzeroFill};

    return {bytes > room_ ? Obstacle::NoRoomBesideAll : Obstacle::None};
  }

  ScheduledKernel& kernel_;
  const PassContext& context_;
  Nesting nesting_;
  Aliasing aliasing_;
  std::unordered_map<const Value*, const Region*> awaited_;  // Their ops are newer than `nesting_`.
  std::map<std::pair<const Value*, int>, size_t> known_;     // By tile and inner axis.
  std::vector<Staged> staged_;
  std::set<const Value*> left_factors_;
  std::set<const Op*> early_;    // These compute a prefetch's address, so they must not be staged.
  std::set<const Op*> windows_;  // The loads that products read as they are.
  std::map<const Op*, Value*> producer_rows_;  // The row offsets of gathers that a producer copies.
  int64_t room_;                               // Shared memory that no stage has been promised yet.
};

}  // namespace

void stage_operands(ScheduledKernel& kernel, const PassContext& context) {
  if (!contains(kernel.body, OpKind::Mma)) return;
  OperandStager(kernel, context).run();
  remove_dead_code(kernel, context);
  plan_accesses(kernel, context);
}

}  // namespace tile
