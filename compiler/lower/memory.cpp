// Lowers Load, Store and Clear, and the wide atomic adds, which move as stores do.
//
// A thread's items move in groups of neighbours, one instruction each. A group that an edge of the
// tensor or the tile cuts moves an element at a time, in a branch that few threads take.
#include <map>

#include "compiler/ir/query.h"
#include "compiler/layout/thread_sum.h"
#include "compiler/lower/addresses.h"
#include "compiler/lower/ops.h"

namespace tile::lower {
namespace {

using llvm::Value;

struct Group {
  std::vector<int64_t> items;
  bool at_end = false;  // In some thread, the end of the tile cuts it.
};

std::vector<Group> groups_of(const ir::Op& op) {
  const Layout layout = ir::AccessOp(op).value()->layout.value_or(Layout::copies(1));
  const int64_t width = ir::plan_of<ir::AccessPlan>(op).width_in(layout);
  const int axis = ir::plan_of<ir::AccessPlan>(op).unit_axis;
  std::map<Shape, size_t> by_start;
  std::vector<Group> groups;
  for (int64_t item = 0; item < layout.item_count(); ++item) {
    Shape start = layout.coordinate(0, item);
    const int64_t place = width > 1 ? start[axis] % width : 0;
    if (width > 1) start[axis] -= place;
    const auto [entry, is_new] = by_start.try_emplace(start, groups.size());
    if (is_new) groups.push_back({std::vector<int64_t>(width)});
    groups[entry->second].items[place] = item;
    if (!is_new || width == 1) continue;
    const int64_t left = ir::AccessOp(op).value()->type.shape[axis] - start[axis];
    groups.back().at_end =
        left > 0 && left % width != 0 && left < ThreadSum::along(layout, axis).max() + width;
  }
  return groups;
}

void write(Emitter& emitter, const ir::Op& op, llvm::ArrayRef<Value*> values, Value* pointer,
           Value* predicate) {
  const ScalarType type = ir::AccessOp(op).value()->type.element;
  if (op.kind == ir::OpKind::Store) return emitter.store(type, values, pointer, predicate);
  if (!is_false(predicate)) emitter.device().add_floats(values, pointer, predicate);
}

bool moves_several_scalars(const ir::Op& op) {
  return !ir::involves_tiles(op) && ir::plan_of<ir::AccessPlan>(op).width > 1;
}

void load_scalars(Emitter& emitter, const ir::Op& op) {
  const ScalarType type = op.result()->type.element;
  Addresses addresses(emitter, op);
  const Items fills(op.results.size(), emitter.scalar(ir::AccessOp(op).fill()));
  const ir::AccessPlan& plan = ir::plan_of<ir::AccessPlan>(op);
  Value* packed =
      emitter.load_packed(addresses.pointer(0), addresses.in_tensor(0),
                          emitter.to_memory(type, fills), plan.invariant && !plan.ahead);
  for (auto [result, value] : llvm::zip(op.results, emitter.from_memory(type, packed)))
    emitter.define(result, {value});
}

void store_scalars(Emitter& emitter, const ir::Op& op) {
  Addresses addresses(emitter, op);
  Items values;
  for (const ir::Value* value : ir::AccessOp(op).data()) values.push_back(emitter.scalar(value));
  write(emitter, op, values, addresses.pointer(0),
        emitter.both(emitter.acts_for(op, nullptr), addresses.in_tensor(0)));
}

// Whether more of the tensor lies behind the window, to which a vector that its end cuts belongs.
// Null if the plan does not ask.
Value* is_followed(Emitter& emitter, const ir::Op& op) {
  const int axis = ir::plan_of<ir::AccessPlan>(op).followed_along;
  if (axis < 0) return nullptr;
  Builder& builder = emitter.builder();
  const ir::AccessOp access(op);
  Value* extent = emitter.scalar(access.extent(axis));
  Value* last = builder.CreateSub(extent, llvm::ConstantInt::get(extent->getType(), 1));
  // An empty row, which may be anywhere, has a group that seems to reach into it.
  const int unit = ir::plan_of<ir::AccessPlan>(op).unit_axis;
  const size_t along =
      std::ranges::find(access.axes(), unit, &ir::AccessAxis::tile_axis) - access.axes().begin();
  return builder.CreateAnd({builder.CreateIsNotNull(emitter.scalar(access.extent(along))),
                            builder.CreateICmpSLT(emitter.scalar(access.position(axis)), last),
                            builder.CreateICmpSGE(emitter.scalar(access.stride(axis)),
                                                  builder.getInt64(kWidestAccess))});
}

class Mover {
 public:
  Mover(Emitter& emitter, const ir::Op& op, std::span<const Group> groups, Value* acts)
      : emitter_(emitter),
        op_(op),
        type_(ir::AccessOp(op).value()->type.element),
        addresses_(emitter, op),
        groups_(groups),
        acts_(acts),
        is_followed_(is_followed(emitter, op)) {
    if (tensor_may_cut(groups[0])) addresses_.hide_positions();
  }

  Items load() {
    const Items packed = on_right_path([&] {
      // The whole groups come first, so that a cut one does not hold up their loads.
      Items values;
      for (const Group& group : groups_)
        values.push_back(fetch(group.items[0], group.items.size(), is_read_whole(group)));
      const auto mend = [&](Mover& mover) {
        Items mended;
        for (auto [group, value] : llvm::zip(groups_, values))
          mended.push_back(mover.load_if_cut(group, value));
        return mended;
      };
      return where_cuts_may_be(mend, values);
    });
    Items items(addresses_.layout().item_count());
    for (size_t i = 0; i < groups_.size(); ++i) {
      for (auto [item, value] : llvm::zip(groups_[i].items, emitter_.from_memory(type_, packed[i])))
        items[item] = value;
    }
    return items;
  }

  void prefetch() {
    for (const Group& group : groups_)
      emitter_.device().prefetch(addresses_.pointer(group.items[0]), touches(group));
  }

  void store() {
    on_right_path([&] {
      for (const Group& group : groups_)
        write(emitter_, op_, stored(group), addresses_.pointer(group.items[0]), is_whole(group));
      return where_cuts_may_be([&](Mover& mover) {
        for (const Group& group : groups_) mover.store_if_cut(group);
        return Items();
      });
    });
  }

 private:
  // A GPU predicates an instruction for next to nothing. A CPU does better to test the window once.
  Items on_right_path(const std::function<Items()>& move) {
    if (!emitter_.for_cpu() || !ir::involves_tiles(op_)) return move();
    const auto path = [&](bool inside) {
      window_is_inside_ = inside;
      return move();
    };
    return branch(
        emitter_.builder(), addresses_.window_inside(), [&] { return path(true); },
        [&] { return path(false); });
  }

  Mover hidden() const {
    Mover copy = *this;
    copy.addresses_.hide_positions();
    return copy;
  }

  // Skips `mend` in a thread whose first and last items are inside, as all between them then are.
  Items where_cuts_may_be(const std::function<Items(Mover&)>& mend, const Items& otherwise = {}) {
    const bool gathered =
        std::ranges::any_of(op_.get<ir::Access>().axes, &ir::AccessAxis::gathered);
    if (!tensor_may_cut(groups_[0]) || gathered) return mend(*this);
    Value* inside = emitter_.both(addresses_.in_tensor(0),
                                  addresses_.in_tensor(addresses_.layout().item_count() - 1));
    for (const Group& group : groups_) {
      if (group.at_end) inside = emitter_.both(inside, addresses_.in_tile(group.items.back()));
    }
    const auto mend_hidden = [&] {
      Mover rare = hidden();
      return mend(rare);
    };
    return branch(emitter_.builder(), inside, [&] { return otherwise; }, mend_hidden);
  }

  Value* may_touch(int64_t item) {
    Value* exists = emitter_.both(acts_, addresses_.in_tile(item));
    return is_false(exists) ? exists
                            : emitter_.both(exists, addresses_.in_tensor(item, window_is_inside_));
  }

  bool tensor_may_cut(const Group& group) const {
    return group.items.size() > 1 && !window_is_inside_ &&
           !ir::plan_of<ir::AccessPlan>(op_).whole_groups;
  }

  Value* is_whole(const Group& group) {
    const int64_t last = group.items.back();
    if (!tensor_may_cut(group)) return may_touch(last);
    Value* exists = emitter_.both(acts_, addresses_.in_tile(last));
    return is_false(exists) ? exists
                            : emitter_.both(exists, addresses_.run_in_tensor(group.items[0], last));
  }

  Value* touches(const Group& group) {
    return emitter_.both(
        addresses_.in_tile(group.items[0]),
        addresses_.in_tensor(group.items[0], window_is_inside_, std::ssize(group.items)));
  }

  // Single elements would be asked for only once the vectors have come, which doubles the wait.
  Value* is_read_whole(const Group& group) {
    Value* whole = is_whole(group);
    if (!is_followed_ || !whole) return whole;
    Value* any = emitter_.both(is_followed_, emitter_.both(acts_, touches(group)));
    return emitter_.builder().CreateOr(whole, any);
  }

  Value* is_cut(const Group& group) {
    Builder& builder = emitter_.builder();
    if (!group.at_end && !tensor_may_cut(group)) return builder.getFalse();
    Value* whole = is_whole(group);
    if (!whole) return builder.getFalse();
    return emitter_.both(builder.CreateNot(whole), touches(group));
  }

  Value* fill() const { return emitter_.scalar(ir::AccessOp(op_).fill()); }

  Value* fetch(int64_t item, size_t count, Value* predicate, Value* otherwise = nullptr) {
    // To save registers, ptxas would move an invariant load past barriers to the end of the
    // iteration.
    const ir::AccessPlan& plan = ir::plan_of<ir::AccessPlan>(op_);
    return emitter_.load_packed(
        addresses_.pointer(item), predicate,
        emitter_.to_memory(type_, Items(count, otherwise ? otherwise : fill())),
        plan.invariant && !plan.ahead);
  }

  Value* load_if_cut(const Group& group, Value* otherwise) {
    const auto one_by_one = [&] {
      Mover rare = hidden();
      Builder& builder = emitter_.builder();
      Items values;
      for (auto [item, read] : llvm::zip(group.items, emitter_.from_memory(type_, otherwise))) {
        Value* wanted = rare.may_touch(item);
        Value* known = nullptr;
        if (is_followed_) {
          known = wanted ? builder.CreateSelect(wanted, read, fill()) : read;
          wanted = emitter_.both(wanted, builder.CreateNot(is_followed_));
        }
        values.append(emitter_.from_memory(type_, fetch(item, 1, wanted, known)));
      }
      return Items{emitter_.to_memory(type_, values)};
    };
    return emitter_.when(is_cut(group), one_by_one, {otherwise})[0];
  }

  Items stored(const Group& group) const {
    Items values;
    for (const int64_t item : group.items)
      values.push_back(emitter_.items(ir::AccessOp(op_).written())[item]);
    return values;
  }

  void store_if_cut(const Group& group) {
    emitter_.when(is_cut(group), [&] {
      Mover rare = hidden();
      for (auto [item, value] : llvm::zip(group.items, stored(group))) {
        write(emitter_, op_, value, addresses_.pointer(item), rare.may_touch(item));
      }
      return Items();
    });
  }

  Emitter& emitter_;
  const ir::Op& op_;
  ScalarType type_;
  Addresses addresses_;
  std::span<const Group> groups_;
  Value* acts_;
  Value* is_followed_;
  bool window_is_inside_ = false;
};

}  // namespace

void lower_load(Emitter& emitter, const ir::Op& op) {
  if (moves_several_scalars(op)) return load_scalars(emitter, op);
  if (ir::plan_of<ir::AccessPlan>(op).only_to_cache)
    return Mover(emitter, op, groups_of(op), nullptr).prefetch();
  check_range(emitter, op);
  Value* acts = ir::scratch_of(op).bytes > 0 ? emitter.acts_for(op, op.result()) : nullptr;
  emitter.define(op.result(), Mover(emitter, op, groups_of(op), acts).load());
  share_results(emitter, op);
}

void lower_store(Emitter& emitter, const ir::Op& op) {
  if (moves_several_scalars(op)) return store_scalars(emitter, op);
  check_range(emitter, op);
  Mover(emitter, op, groups_of(op), emitter.acts_for(op, ir::AccessOp(op).written())).store();
}

// The allocator pads every shared tensor to whole vectors.
void lower_clear(Emitter& emitter, const ir::Op& op) {
  Builder& builder = emitter.builder();
  const ir::Buffer& buffer = emitter.kernel().buffers[ir::buffer_of(op)];
  const int64_t vectors =
      ceil_div(element_count(buffer.shape) * byte_size(buffer.element), kWidestAccess);
  const int threads = emitter.block_threads();
  Value* start = buffer_start(emitter, ir::buffer_of(op));
  count(
      builder, builder.getInt32(0), builder.getInt32(ceil_div(vectors, threads)),
      [&](Value* iteration) {
        Value* vector = builder.CreateAdd(builder.CreateMul(iteration, builder.getInt32(threads)),
                                          emitter.thread_index());
        emitter.store(
            ScalarType::U32, Items(kWidestAccess / 4, builder.getInt32(0)),
            builder.CreatePtrAdd(start, builder.CreateMul(vector, builder.getInt32(kWidestAccess))),
            vectors % threads == 0 ? nullptr
                                   : builder.CreateICmpULT(vector, builder.getInt32(vectors)));
      });
}

}  // namespace tile::lower
