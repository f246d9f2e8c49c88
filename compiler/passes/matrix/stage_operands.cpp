// The tensor cores read their operands from shared memory. A window goes there without passing
// through registers, and ahead of its use:
//
//   %a = load x[...]              fetch ring, x[...]
//   %c = matmul %a, %b, %acc      %slot = open ring
//                                 %started = matmul %slot, ...
//                                 %c = await %started
//                                 release ring
//
// Any other operand is written by the threads that hold it, or stays in their registers. A window
// that takes them many loads goes in a loop, some rows at a time.
#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "compiler/ir/query.h"
#include "compiler/passes/matrix/fragments.h"
#include "compiler/passes/matrix/loop_steps.h"
#include "compiler/passes/matrix/matrix_passes.h"
#include "compiler/passes/matrix/staging.h"

namespace tile {
namespace {

using namespace ir;
using Position = Builder::Position;

// Each load that is under way takes registers for its address and its test, beside its result.
constexpr int64_t kMostLoadsAtOnce = 32;

// A matrix as it is before any transposes, and which of its axes is summed over.
struct Source {
  Value* tile;
  int depth_axis;
};

Source source_of(Value* operand, int depth_axis) {
  if (!is_defined_by(operand, OpKind::Permute)) return {operand, depth_axis};
  return source_of(operand->definition->operands[0], operand->definition->get<Axes>()[depth_axis]);
}

// Only 16-bit operands can be read across their rows.
int inner_axis_for(const Source& source) {
  const Type& type = source.tile->type;
  const Op* load = window_behind(source.tile);
  const int unit_axis = load != nullptr ? load->get<Access>().plan.unit_axis : -1;
  const int natural = unit_axis >= 0 ? unit_axis : 1;
  const bool fits =
      byte_size(type.element) == 2 && type.shape[natural] * 2 % SharedTile::kNarrowestPanel == 0;
  return fits ? natural : source.depth_axis;
}

// Every column of warps would load a window again.
bool may_stay_in_registers(const Op& product) {
  const Value* a = product.operands[0];
  return !window_behind(a) &&
         (product.get<Product>().unit_columns == 1 || !divisible_window_behind(a));
}

Value* in_layout(Builder& builder, Value* tile, const Layout& layout) {
  Value* moved = builder.value(OpKind::Exchange, {tile}, tile->type);
  moved->layout = layout;
  return moved;
}

class Stager {
 public:
  Stager(Kernel& kernel, const PassContext& context) : kernel_(kernel), context_(context) {}

  void run() {
    reserve_one_slot_each();
    visit(kernel_.body, nullptr);
    for (const Staged& staged : staged_) {
      Position after = std::next(staged.last_user);
      if (staged.last_user->kind == OpKind::Matmul && after->kind == OpKind::Await) ++after;
      Builder builder(kernel_, *staged.region, after);
      builder.set_span(staged.last_user->span);
      builder.add(OpKind::Release, {}, {}, staged.buffer);
    }
  }

 private:
  struct Place {
    Region* region;
    const Op* owner;
    Position position;
  };
  struct Staged {
    int buffer;
    Value* address;
    Region* region;
    Position last_user;
  };

  void reserve_one_slot_each() {
    std::set<const Value*> tiles;
    walk(kernel_.body, [&](const Op& op) {
      if (op.kind != OpKind::Matmul) return;
      const bool may_stay =
          is_defined_by(op.operands[0], OpKind::Compute) && may_stay_in_registers(op);
      if (!may_stay) tiles.insert(source_of(op.operands[0], 1).tile);
      tiles.insert(source_of(op.operands[1], 0).tile);
    });
    room_ =
        context_.target.arch->shared_bytes - kSpareSharedBytes - bytes_of_shared_buffers(kernel_);
    for (const Value* tile : tiles)
      room_ -= element_count(tile->type.shape) * byte_size(tile->type.element);
  }

  void visit(Region& region, const Op* owner) {
    const size_t depth = path_.size();
    path_.push_back({&region, owner, {}});
    for (const Value* argument : region.arguments) depths_[argument] = depth;
    for (auto op = region.ops.begin(); op != region.ops.end(); ++op) {
      path_[depth].position = op;
      if (op->kind == OpKind::Matmul) rewrite(region, op);
      for (Region& inner : op->regions) visit(inner, &*op);
      for (const Value* result : op->results) depths_[result] = depth;
    }
    path_.pop_back();
  }

  void rewrite(Region& region, Position op) {
    auto& product = std::get<Product>(op->attribute);
    const Shape shape = op->result()->type.shape;
    const Layout layout = accumulator_layout(product, shape);
    Builder before(kernel_, region, op);
    Value*& a = op->operands[0];
    // What was computed in this iteration is in registers now; an older tile would tie them up.
    const bool in_registers = may_stay_in_registers(*op) && depths_.at(a) + 1 == path_.size();
    if (in_registers) a = in_layout(before, a, left_operand_layout(product, shape[0]));
    op->operands[2] = in_layout(before, op->operands[2], layout);
    if (!in_registers) product.a = stage(a, 1, product.unit);
    product.b = stage(op->operands[1], 0, product.unit);

    op->result()->layout = layout;
    if (product.unit != MatrixUnit::Warpgroup) return;
    Value* result = op->result();
    op->results[0] = &kernel_.values->emplace_back(*result);
    Op& await = Builder(kernel_, region, std::next(op)).add(OpKind::Await, {op->result()}, {}, 0);
    await.span = op->span;
    await.results = {result};
    result->definition = &await;
  }

  Product::Operand stage(Value*& operand, int depth_axis, MatrixUnit unit) {
    const Source source = source_of(operand, depth_axis);
    const int inner = inner_axis_for(source);
    const Place& home = path_[depths_.at(source.tile)];
    const auto [entry, is_new] = known_.try_emplace({source.tile, inner}, staged_.size());
    if (is_new) {
      const int buffer = fill(source.tile, inner, home, unit);
      Builder builder(kernel_, *home.region, home.position);
      staged_.push_back(
          {buffer, builder.value(OpKind::Open, {}, {ScalarType::I32}, buffer), home.region, {}});
    }
    Staged& staged = staged_[entry->second];
    staged.last_user = home.position;
    kernel_.buffers[staged.buffer].staging->read_by_warps |= unit == MatrixUnit::Warp;
    operand = staged.address;
    return {staged.buffer, inner == source.depth_axis};
  }

  int fill(Value* tile, int inner, const Place& home, MatrixUnit unit) {
    const Type& type = tile->type;
    Staging staging{.tile = {type.shape[1 - inner], type.shape[inner] * byte_size(type.element)}};
    // Before the slots that are opened here, so that one barrier serves all.
    Position position = home.position;
    while (position != home.region->ops.begin() && std::prev(position)->kind == OpKind::Open)
      --position;
    Builder builder(kernel_, *home.region, position);

    const Op* load = window_behind(tile);
    if (load != nullptr) choose_feed(*load, inner, home, unit, staging);
    const int buffer = add_staging(kernel_, path_.back().position->span, staging);
    if (staging.feed != Feed::Threads) {
      builder.set_span(load->span);
      builder.add(OpKind::Fetch, make_box(builder, *load), {}, buffer);
      return buffer;
    }
    // Soon after the load, so that its registers are free for the next.
    const Op* divisible = divisible_window_behind(tile);
    const auto first = std::ranges::find_if(
        home.region->ops, [&](const Op& op) { return &op == load || &op == divisible; });
    const bool is_near = first != home.region->ops.end();
    const int64_t rows = divisible != nullptr && is_near ? rows_at_once(*divisible, staging.tile)
                                                         : staging.tile.rows;
    if (load != nullptr || rows < staging.tile.rows) {
      builder = Builder(kernel_, *home.region, std::next(first));
      builder.set_span(first->span);
    }
    if (rows == staging.tile.rows) {
      write(builder, buffer, tile, inner, builder.integer(ScalarType::I32, 0));
      return buffer;
    }
    Region& body = add_counted_loop(builder, staging.tile.rows, rows).regions[0];
    Value* part = load_part(kernel_, body, tile, 1 - inner, body.arguments[0], rows);
    write(Builder(kernel_, body, first->span), buffer, part, inner, body.arguments[0]);
    return buffer;
  }

  int64_t rows_at_once(const Op& load, const SharedTile& tile) const {
    const int64_t row = element_count(load.result()->type.shape) / tile.rows;
    const int64_t most = kMostLoadsAtOnce * kernel_.threads * load.get<Access>().plan.width / row;
    int64_t rows = tile.rows;
    while (rows > SharedTile::kRowsOfPattern && (rows > most || tile.rows % rows != 0))
      rows -= SharedTile::kRowsOfPattern;
    return rows;
  }

  static void write(Builder builder, int buffer, Value* tile, int inner, Value* first_row) {
    if (const Type& type = tile->type; inner == 0)
      tile = builder.value(OpKind::Permute, {tile}, {type.element, {type.shape[1], type.shape[0]}},
                           Axes{1, 0});
    builder.add(OpKind::Stage, {tile, first_row}, {}, buffer);
  }

  void choose_feed(const Op& load, int inner, const Place& home, MatrixUnit unit,
                   Staging& staging) {
    const auto remark = [&](const std::string& text) {
      kernel_.remarks.emplace_back(
          load.span, fmt::format("`{}` {}", kernel_.buffers[load.get<Access>().buffer].name, text));
    };
    const int slots = home.owner != nullptr ? 2 : 1;
    std::string why = why_not_ahead(load, inner, (slots - 1) * staging.tile.bytes());
    if (why.empty() && unit == MatrixUnit::Warpgroup) {
      why = why_not_in_bulk(kernel_, load, context_);
      if (why.empty()) staging.feed = Feed::Bulk;
      if (!why.empty()) remark("does not use TMA, because " + std::exchange(why, ""));
    }
    if (why.empty() && staging.feed != Feed::Bulk) {
      if (is_counted_loop(home.owner)) staging.feed = Feed::AsyncCopy;
      if (!is_counted_loop(home.owner)) why = "it is not directly in a `for` that runs to its end";
    }
    if (!why.empty()) return remark("passes through registers, because " + why);
    staging.tensor = load.get<Access>().buffer;
    staging.slots = slots;
    room_ -= (slots - 1) * staging.tile.bytes();
  }

  std::string why_not_ahead(const Op& load, int inner, int64_t bytes) const {
    const auto& access = load.get<Access>();
    if (context_.target.check) return "`--check` watches each access";
    if (std::string why = why_not_in_pieces(kernel_, load); !why.empty()) return why;
    if (!access.plan.invariant) return "the kernel may write it";
    if (access.plan.unit_axis != inner)
      return "the tensor cores need this type to be contiguous along the summed axis";
    const auto fill = constant_of(load.operands.back());
    if (!fill || fill->bits != 0) return "its fill is not 0";
    if (!can_run_ahead(kernel_, load))
      return "its position, or whether it is loaded, depends on a tile or on memory that changes";
    if (bytes > room_)
      return "there would be no room for its stages if all shared buffers were live at once";
    return "";
  }

  Kernel& kernel_;
  const PassContext& context_;
  std::vector<Place> path_;  // The op being visited in each enclosing region.
  std::unordered_map<const Value*, size_t> depths_;
  std::map<std::pair<const Value*, int>, size_t> known_;  // By tile and inner axis.
  std::vector<Staged> staged_;
  int64_t room_ = 0;  // In shared memory, for second slots.
};

}  // namespace

void stage_operands(Kernel& kernel, const PassContext& context) {
  if (!contains(kernel.body, OpKind::Matmul)) return;
  Stager(kernel, context).run();
  remove_dead_code(kernel, context);
  plan_accesses(kernel, context);
}

}  // namespace tile
