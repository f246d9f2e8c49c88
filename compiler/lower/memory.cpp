// Lowers Load, Store and Clear.
//
// A thread's items move in groups of neighbours, one instruction each. If the tensor's edge can
// fall inside a group, there are two paths: a window wholly inside moves its groups with no test,
// and one on the edge moves single elements.
#include <map>

#include "compiler/ir/query.h"
#include "compiler/layout/thread_sum.h"
#include "compiler/lower/addresses.h"
#include "compiler/lower/ops.h"
#include "compiler/passes/plan_accesses.h"

namespace tile::lower {
namespace {

using llvm::Value;

struct Group {
  std::vector<int64_t> items;
  // Where the tile's own end may cut the group short: how many items are then left.
  size_t remnant = 0;
};

std::vector<Group> groups_of(const ir::Op& op, const Layout& layout) {
  const int64_t width = access_width(op, layout);
  const int axis = op.get<ir::Access>().plan.unit_axis;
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
    const int64_t left = ir::accessed_value(op)->type.shape[axis] - start[axis];
    if (left > 0 && left < ThreadSum::along(layout, axis).max() + width)
      groups.back().remnant = left % width;
  }
  return groups;
}

class Mover {
 public:
  Mover(Emitter& emitter, const ir::Op& op, Value* acts)
      : emitter_(emitter),
        op_(op),
        type_(ir::accessed_value(op)->type.element),
        addresses_(emitter, op),
        groups_(groups_of(op, addresses_.layout())),
        acts_(acts) {}

  Items load() {
    const Items packed = on_right_path([&](Path path) {
      Items values;
      for (const Group& group : groups_) values.push_back(load(group, path));
      return values;
    });
    Items items(addresses_.layout().item_count());
    for (size_t i = 0; i < groups_.size(); ++i) {
      for (auto [item, value] : llvm::zip(groups_[i].items, emitter_.from_memory(type_, packed[i])))
        items[item] = value;
    }
    return items;
  }

  void store() {
    on_right_path([&](Path path) {
      for (const Group& group : groups_) store(group, path);
      return Items();
    });
  }

 private:
  enum class Path : uint8_t { Anywhere, Inside, Edge };

  Items on_right_path(const std::function<Items(Path)>& move) {
    const bool groups_are_whole =
        groups_[0].items.size() == 1 || op_.get<ir::Access>().plan.whole_groups;
    // A GPU predicates an instruction for next to nothing.
    if (!ir::involves_tiles(op_) || (groups_are_whole && !emitter_.for_cpu()))
      return move(Path::Anywhere);
    return branch(
        emitter_.builder(), addresses_.window_inside(), [&] { return move(Path::Inside); },
        [&] { return move(Path::Edge); });
  }

  Value* may_touch(int64_t item, Path path) {
    Value* exists = emitter_.both(acts_, addresses_.in_tile(item));
    return is_false(exists)
               ? exists
               : emitter_.both(exists, addresses_.in_tensor(item, path == Path::Inside));
  }

  // Whether the group moves in one instruction.
  Value* moves_whole(const Group& group, Path path) {
    return path == Path::Edge ? emitter_.builder().getFalse() : may_touch(group.items.back(), path);
  }

  // Visits the items that must move alone when the group does not move whole.
  void for_each_single(const Group& group, Path path, Value* whole,
                       const std::function<void(size_t, Value*)>& visit) {
    for (size_t i = 0; i < (path == Path::Edge ? group.items.size() : group.remnant) && whole;
         ++i) {
      visit(i, emitter_.both(emitter_.builder().CreateNot(whole), may_touch(group.items[i], path)));
    }
  }

  Value* load(const Group& group, Path path) {
    const auto fetch = [&](int64_t item, Value* predicate, const Items& otherwise) {
      return emitter_.load_packed(addresses_.pointer(item), predicate,
                                  emitter_.to_memory(type_, otherwise),
                                  op_.get<ir::Access>().plan.invariant);
    };
    Items values(group.items.size(), emitter_.scalar(op_.operands.back()));
    Value* whole = moves_whole(group, path);
    for_each_single(group, path, whole, [&](size_t i, Value* predicate) {
      values[i] = emitter_.from_memory(type_, fetch(group.items[i], predicate, {values[i]}))[0];
    });
    return fetch(group.items[0], whole, values);
  }

  void store(const Group& group, Path path) {
    Items values;
    for (const int64_t item : group.items)
      values.push_back(emitter_.items(op_.operands.back())[item]);
    Value* whole = moves_whole(group, path);
    if (!is_false(whole)) emitter_.store(type_, values, addresses_.pointer(group.items[0]), whole);
    for_each_single(group, path, whole, [&](size_t i, Value* predicate) {
      emitter_.store(type_, values[i], addresses_.pointer(group.items[i]), predicate);
    });
  }

  Emitter& emitter_;
  const ir::Op& op_;
  ScalarType type_;
  Addresses addresses_;
  std::vector<Group> groups_;
  Value* acts_;
};

}  // namespace

void lower_load(Emitter& emitter, const ir::Op& op) {
  check_range(emitter, op);
  Value* acts = op.scratch.bytes > 0 ? emitter.acts_for(op, op.result()) : nullptr;
  emitter.define(op.result(), Mover(emitter, op, acts).load());
  share_results(emitter, op);
}

void lower_store(Emitter& emitter, const ir::Op& op) {
  check_range(emitter, op);
  Mover(emitter, op, emitter.acts_for(op, op.operands.back())).store();
}

// The allocator pads every shared tensor to whole vectors.
void lower_clear(Emitter& emitter, const ir::Op& op) {
  Builder& builder = emitter.builder();
  const ir::Buffer& buffer = emitter.kernel().buffers[op.get<int>()];
  const int64_t vectors =
      ceil_div(element_count(buffer.shape) * byte_size(buffer.element), kWidestAccess);
  const int threads = emitter.block_threads();
  Value* start = buffer_start(emitter, op.get<int>());
  count(
      builder, builder.getInt32(0), builder.getInt32(ceil_div(vectors, threads)), [&](Value* trip) {
        Value* vector = builder.CreateAdd(builder.CreateMul(trip, builder.getInt32(threads)),
                                          emitter.thread_index());
        emitter.store(
            ScalarType::U32, Items(kWidestAccess / 4, builder.getInt32(0)),
            builder.CreatePtrAdd(start, builder.CreateMul(vector, builder.getInt32(kWidestAccess))),
            vectors % threads == 0 ? nullptr
                                   : builder.CreateICmpULT(vector, builder.getInt32(vectors)));
      });
}

}  // namespace tile::lower
