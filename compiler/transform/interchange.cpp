#include "compiler/transform/interchange.h"

#include <algorithm>

#include "compiler/analysis/aliasing.h"
#include "compiler/analysis/backward_slice.h"
#include "compiler/analysis/footprints.h"
#include "compiler/analysis/host_values.h"
#include "compiler/analysis/uniformity.h"
#include "compiler/ir/op_table.h"
#include "compiler/transform/combine_atomics.h"
#include "compiler/transform/dead_code.h"
#include "compiler/transform/nest_writer.h"
#include "compiler/transform/normalize.h"
#include "compiler/transform/regrid.h"
#include "compiler/transform/tape.h"
#include "compiler/transform/thread_state.h"
#include "compiler/transform/tidy_loops.h"
#include "compiler/transform/unshare_tiles.h"

namespace tile {
namespace {

using namespace ir;
using enum ScalarOp;

constexpr int kMostOps = 4000;
constexpr size_t kMostAdds = 128;
// An accumulator of 128 x 256, or two of half that.
constexpr int64_t kMostAccumulated = 2 * kMaxSummedInRegisters;
// Each owner computes again what it needs. That may multiply the kernel's work by this much.
constexpr int kMostRepetition = 3;

Accesses adds_to(const Kernel& kernel, const std::set<int>& summed) {
  Accesses adds;
  walk(kernel.body, [&](const Op& op) {
    if (is_access(op) && summed.contains(buffer_of(op))) adds.push_back(&op);
  });
  return adds;
}

// The products in the adds' own loops that they depend on.
std::set<const Op*> products_behind(const Kernel& kernel, const Accesses& adds) {
  const Nesting nesting(kernel.body);
  std::set<const Op*> products;
  for (const Op* add : adds) {
    BackwardSlice slice(kernel.body);
    slice.add(*add);
    for (const Op* op : slice.ops()) {
      if (op->kind == OpKind::Matmul && nesting.enclosing_loop(*op) == nesting.enclosing_loop(*add))
        products.insert(op);
    }
  }
  return products;
}

int arithmetic_in(const Kernel& kernel) {
  int count = 0;
  walk(kernel.body, [&](const Op& op) {
    const bool counts = op.kind == OpKind::Compute || is_access(op);
    count += counts && !op.results.empty() && is_float(op.result()->type.element) ? 1 : 0;
  });
  return count;
}

// Whether a float costs more to make again than to load.
bool is_costly(const Kernel& kernel, const Value* value) {
  const Op* op = value->definition;
  while (op != nullptr && (computes(*op, Convert) || keeps_ends(*op)))
    op = source_of(*op)->definition;
  if (op == nullptr || op->kind == OpKind::Load || !is_float(value->type.element)) return false;
  BackwardSlice sources(kernel.body);
  sources.add(value);
  return std::ranges::any_of(sources.ops(), [](const Op* source) {
    return source->kind == OpKind::Load && source->result()->type.is_tile();
  });
}

// Whether any block could do the work of any other, at any time.
bool can_move_work(const Kernel& whole, const Kernel& part, const std::set<int>& summed,
                   const std::set<int>& tapes) {
  const Aliasing aliasing(whole, {.disjoint = true});
  const Values& grid = grid_of(part).operands;
  bool can = std::ranges::all_of(grid, host_can_compute);
  int ops = 0;
  walk(part.body, [&](const Op& op) {
    can &= ++ops <= kMostOps && !has_trait(op, kLanes) && op.kind != OpKind::ThreadIndex &&
           op.kind != OpKind::Local && op.kind != OpKind::Assemble &&
           (op.kind != OpKind::Tid || axis_of(op) < std::ssize(grid));
    if (!is_access(op) || summed.contains(buffer_of(op)) || tapes.contains(buffer_of(op))) return;
    can &= !aliasing.may_change(buffer_of(op)) && !part.buffers[buffer_of(op)].is_shared();
  });
  return can;
}

// All that the adds need, with loads in place of the values that are on tape.
Kernel slice_for(const Kernel& kernel, const std::set<int>& summed, const std::set<int>& tapes) {
  Kernel part = clone(kernel);
  ValueMap taped;
  rewrite(part.body, [&](Region& region, Position op) {
    if (op->kind != OpKind::Store || !tapes.contains(buffer_of(*op))) return;
    const Value* value = AccessOp(*op).written();
    const Tape tape{{address_of(*op), op->get<Access>()}, value->type, op->per_thread};
    taped[value] = tape.read({part, region, op});
    region.ops.erase(op);
  });
  replace_uses(part.body, taped);
  for (const int tape : tapes)
    part.parameters[part.buffers[tape].parameter].permission = Permission::Read;
  canonicalize(part);
  keep_only(part, [&](const Op& op) {
    return is_declaration(op) || (is_access(op) && summed.contains(buffer_of(op)));
  });
  unshare_tiles(part);
  for (int axis = 0; axis < std::ssize(grid_of(part).operands); ++axis) {
    const auto is_it = [&](const Op& op) { return op.kind == OpKind::Tid && axis_of(op) == axis; };
    if (std::ranges::none_of(part.body.ops, is_it)) Builder(part, part.body).tid(axis);
  }
  return part;
}

// Adds that one nest of loops can make.
struct Group {
  Accesses adds;
  std::vector<OwnerAxis> owners;
  Accesses guests = {};  // These are made beside them, and stay atomic.
};

class Interchanger {
 public:
  Interchanger(const Kernel& source, Accesses adds, InterchangeFor aim)
      : source_(source), adds_(std::move(adds)), aim_(aim) {}

  std::optional<Kernel> run() && {
    if (!find_groups()) return std::nullopt;
    keep_only(part_, [](const Op& op) { return is_declaration(op) && op.kind != OpKind::Grid; });
    const std::vector<OwnerAxis>& owners = groups_[0].owners;
    Values grid;
    for (const OwnerAxis& owner : owners) grid.push_back(extent_of(owner));
    out_.add(OpKind::Grid, grid.empty() ? Values{out_.integer(part_.index_type, 1)} : grid, {});
    Values places;
    for (int axis = 0; axis < std::ssize(grid); ++axis) places.push_back(out_.tid(axis));
    write_from(0, grid, places);
    return std::move(part_);
  }

 private:
  const Value* extent_along(const Group& group, const OwnerAxis& owner) const {
    return AccessOp(*group.adds[0]).extent(owner.axis);
  }

  bool has_same_grid(const Group& a, const Group& b) const {
    return std::ranges::equal(a.owners, b.owners, [&](const OwnerAxis& x, const OwnerAxis& y) {
      if (!x.moves() || !y.moves())
        return x.kind == y.kind && x.index == y.index && x.part == y.part;
      return extent_along(a, x) == extent_along(b, y) &&
             AccessOp(*a.adds[0]).length(x.axis) == AccessOp(*b.adds[0]).length(y.axis);
    });
  }

  // It goes to one place throughout a loop whose other adds move on.
  bool is_guest(const Op& add) const {
    const Nesting& nesting = ownership_.nesting();
    const Op* loop = nesting.enclosing_loop(add);
    return loop != nullptr && nesting.stays_put(add, *loop) &&
           std::ranges::any_of(adds_, [&](const Op* other) {
             return nesting.enclosing_loop(*other) == loop && !nesting.stays_put(*other, *loop);
           });
  }

  // The new nest leaves out the iterations whose windows lie outside the owners' tensor. There the
  // guest's product must have a factor of zeros.
  bool can_host(const Group& group, const Op& guest) const {
    const Nesting& nesting = ownership_.nesting();
    const Value* term = AccessOp(guest).written();
    while (is_computed_by(term, Mul) && is_finite_constant(term->definition->operands[1]))
      term = source_of(*term->definition);
    if (nesting.of(guest).region != nesting.of(*group.adds[0]).region || guest.per_thread ||
        !is_defined_by(term, OpKind::Matmul) ||
        !is_zero_tile(MatmulOp(*term->definition).accumulator()))
      return false;
    BackwardSlice sources(source_.body);
    sources.add(guest);
    for (const Op* loop = nesting.enclosing_loop(guest); loop;
         loop = nesting.enclosing_loop(*loop)) {
      if (std::ranges::any_of(LoopOp(*loop).carried(),
                              [&](Value* v) { return sources.contains(v); }))
        return false;
    }
    const auto factor = load_of_factor(*term->definition, 1);
    return std::ranges::all_of(group.owners, [&](const OwnerAxis& owner) {
      if (!owner.moves()) return true;
      const AccessOp owned(*group.adds[0]);
      if (owner.kind == OwnerAxis::Kind::Slid || !factor ||
          owner.axis >= AccessOp(*factor->first).axes().size())
        return false;
      const AccessOp load(*factor->first);
      return load.axes()[owner.axis].bounded &&
             load.position(owner.axis) == owned.position(owner.axis) &&
             load.extent(owner.axis) == owned.extent(owner.axis) &&
             load.length(owner.axis) == owned.length(owner.axis);
    });
  }

  bool find_groups() {
    const Nesting& nesting = ownership_.nesting();
    Accesses guests;
    for (const Op* add : adds_) {
      if (aim_ == InterchangeFor::Speed && is_guest(*add)) {
        guests.push_back(add);
        continue;
      }
      const auto owners = ownership_.owners_of(*add);
      if (!owners || add->per_thread) return false;
      const Group own{{add}, *owners};
      if (!groups_.empty() && !has_same_grid(groups_[0], own)) return false;
      const auto same = std::ranges::find_if(groups_, [&](const Group& group) {
        return group.owners == own.owners &&
               nesting.of(*group.adds[0]).region == nesting.of(*add).region;
      });
      same != groups_.end() ? same->adds.push_back(add) : groups_.push_back(own);
    }
    for (const Op* guest : guests) {
      const auto host = std::ranges::find_if(
          groups_, [&](const Group& group) { return can_host(group, *guest); });
      if (host == groups_.end()) return false;
      host->guests.push_back(guest);
    }
    return aim_ == InterchangeFor::Order || (!groups_[0].owners.empty() && is_gain());
  }

  // Products must save atomics across blocks. Other adds must be shifted reads' and no more, since
  // a sum over the grid leaves too few blocks.
  bool is_gain() const {
    bool sums_blocks = false;
    bool moves = false;
    for (const auto& [adds, owners, guests] : groups_) {
      moves |= std::ranges::any_of(owners, [](const OwnerAxis& owner) { return owner.moves(); });
      for (const Value* index : ownership_.indices_around(*adds[0])) {
        const auto owner = std::ranges::find(owners, index, &OwnerAxis::index);
        sums_blocks |= index->definition != nullptr &&
                       constant_int(ownership_.count_of(index)) != 1 &&
                       (owner == owners.end() || (owner->part != nullptr && !owner->moves()));
      }
    }
    // A loop beside the adds' own would run again for each owner.
    bool repeats_loop = false;
    walk(source_.body, [&](const Op& op) {
      const Nesting& nesting = ownership_.nesting();
      repeats_loop |= is_loop(op) && std::ranges::none_of(adds_, [&](const Op* add) {
                        const Op* own = nesting.enclosing_loop(*add);
                        return nesting.encloses(op, add) || (own && nesting.encloses(*own, &op));
                      });
    });
    if (repeats_loop) return false;
    return products_behind(source_, adds_).empty() ? moves && !sums_blocks : moves || sums_blocks;
  }

  Value* ceiling(Value* count, Value* divisor) const {
    Value* one = out_.number_like(count, 1);
    return out_(Min, {count, out_(Add, {out_(Div, {out_(Sub, {count, one}), divisor}), one})});
  }

  Value* windows_in(Value* extent, const OwnerAxis& owner) const {
    const int64_t length = AccessOp(*groups_[0].adds[0]).length(owner.axis);
    return length == 1 ? extent : ceiling(extent, out_.integer(extent->type.element, length));
  }

  Value* host(const Value* value) {
    return out_.convert(copy_for_host(out_, value, host_values_), part_.index_type);
  }

  Value* extent_of(const OwnerAxis& owner) {
    Value* zero = out_.integer(part_.index_type, 0);
    Value* one = out_.integer(part_.index_type, 1);
    if (owner.moves()) {
      const Value* extent = extent_along(groups_[0], owner);
      if (host_can_compute(extent)) return windows_in(host(extent), owner);
      // Only the block can tell, so this is a guess, and each block loops over its share.
      return out_(Max, {host(grid_of(source_).operands.back()), one});
    }
    Value* count = out_(Max, {host(ownership_.count_of(owner.index)), zero});
    if (owner.kind == OwnerAxis::Kind::Same) return host(ownership_.count_of(owner.index));
    Value* divisor = host(owner.part->operands[1]);
    out_.set_span(owner.part->span);
    out_.add(OpKind::Require, {out_(Or, {out_(Gt, {divisor, zero}), out_(Eq, {count, zero})})}, {},
             std::string("there is no gradient: this divisor of a block's index is not positive"));
    divisor = out_(Max, {divisor, one});
    return owner.kind == OwnerAxis::Kind::Quotient ? ceiling(count, divisor)
                                                   : out_(Min, {count, divisor});
  }

  void write_from(size_t axis, const Values& grid, Values places) {
    const std::vector<OwnerAxis>& owners = groups_[0].owners;
    if (axis == owners.size()) return write_sums(places);
    const OwnerAxis& owner = owners[axis];
    if (!owner.moves() || host_can_compute(extent_along(groups_[0], owner)))
      return write_from(axis + 1, grid, places);
    Value* extent =
        NestWriter(ownership_, owners, places, out_).value(extent_along(groups_[0], owner));
    out_.loop({places[axis], windows_in(extent, owner), grid[axis]}, {}, [&](const Values& index) {
      places[axis] = index[0];
      write_from(axis + 1, grid, places);
      return Values();
    });
  }

  // Each sum is kept in registers, from the first nest to the last, and added once.
  void write_sums(const Values& places) {
    Region work;
    std::vector<std::pair<const Group*, const Op*>> sums;
    std::map<const Op*, size_t> sum_of;
    for (const Group& group : groups_) {
      Region nest;
      const Accesses written =
          NestWriter(ownership_, group.owners, places, {part_, nest, part_.span})
              .write(group.adds, group.guests);
      work.ops.splice(work.ops.end(), nest.ops);
      for (size_t i = 0; i < written.size(); ++i) {
        const auto same = std::ranges::find_if(sums, [&](const auto& sum) {
          return have_one_owner(group, *group.adds[i], *sum.second);
        });
        sum_of[written[i]] = same - sums.begin();
        if (same == sums.end()) sums.emplace_back(&group, group.adds[i]);
      }
    }
    tighten_loops(part_, work);
    Values totals;
    for (size_t i = 0; i < sums.size(); ++i) {
      Value* total = thread_state(
          part_, work, out_.zero(sums[i].second->result()->type),
          [&](const Op& op) { return sum_of.contains(&op) && sum_of.at(&op) == i; },
          [](const Builder& out, const Op& add, Value* sum) {
            return out(Add, {sum, AccessOp(add).written()});
          });
      totals.push_back(total);
    }
    remove_ops(work, [&](const Op& op) { return sum_of.contains(&op); });
    out_.splice(work.ops);
    for (size_t i = 0; i < sums.size(); ++i) {
      const auto& [group, model] = sums[i];
      out_.set_span(model->span);
      const Values address = NestWriter(ownership_, group->owners, places, out_).address_of(*model);
      out_.add(OpKind::Atomic, joined(address, {totals[i]}), {totals[i]->type}, model->attribute);
    }
  }

  // Whether the two adds now go to the same elements.
  static bool have_one_owner(const Group& group, const Op& add, const Op& other) {
    Values own = address_of(add);
    const Values others = address_of(other);
    if (buffer_of(add) != buffer_of(other) || own.size() != others.size() ||
        add.result()->type != other.result()->type)
      return false;
    for (const OwnerAxis& owner : group.owners) {
      if (owner.moves()) own[3 * owner.axis] = others[3 * owner.axis];
    }
    return own == others && std::ranges::equal(add.get<Access>().axes, other.get<Access>().axes, {},
                                               &AccessAxis::tile_axis, &AccessAxis::tile_axis);
  }

  const Kernel& source_;
  Accesses adds_;
  InterchangeFor aim_;
  Ownership ownership_{source_};
  std::vector<Group> groups_;
  Kernel part_ = clone(source_);
  Builder out_{part_, part_.body, source_.span};
  ValueMap host_values_;
};

}  // namespace

std::vector<std::set<int>> worth_interchanging(const Kernel& kernel, const std::set<int>& buffers) {
  struct Joint {
    std::set<const Op*> products;
    int64_t accumulated;
  };
  std::vector<std::set<int>> sets;
  std::vector<Joint> joints;
  const Footprints footprints(kernel);
  for (const int buffer : summed_buffers(kernel)) {
    const Accesses adds = accesses_to(kernel, buffer);
    if (!buffers.contains(buffer) || adds.size() > kMostAdds || footprints.touch_once(adds))
      continue;
    const Joint own{products_behind(kernel, adds), element_count(adds[0]->result()->type.shape)};
    if (own.accumulated > kMostAccumulated) continue;
    const auto joint = std::ranges::find_if(joints, [&](const Joint& other) {
      return other.accumulated + own.accumulated <= kMostAccumulated &&
             std::ranges::any_of(own.products,
                                 [&](const Op* op) { return other.products.contains(op); });
    });
    if (joint == joints.end()) {
      sets.push_back({buffer});
      joints.push_back(own);
    } else {
      sets[joint - joints.begin()].insert(buffer);
      joint->accumulated += own.accumulated;
    }
  }
  return sets;
}

std::set<int> tape_costly_operands(Kernel& kernel, const std::set<int>& summed) {
  unshare_tiles(kernel);
  analyze_uniformity(kernel);
  Tapes tapes(kernel);
  const Nesting& nesting = tapes.nesting();
  std::vector<Value*> costly;
  for (const Op* add : adds_to(kernel, summed)) {
    const Op* loop = nesting.enclosing_loop(*add);
    if (loop == nullptr || products_behind(kernel, {add}).empty()) continue;
    BackwardSlice slice(kernel.body);
    slice.add(*add);
    walk(loop->regions[0], [&](const Op& op) {
      for (Value* used : slice.contains(op) ? op.operands : Values()) {
        if (nesting.is_defined_in(used, *loop)) continue;
        while (used->definition != nullptr && keeps_ends(*used->definition))
          used = source_of(*used->definition);
        if (std::ranges::count(costly, used) == 0 && is_costly(kernel, used) &&
            tapes.can_hold(used))
          costly.push_back(used);
      }
    });
  }
  std::set<int> buffers;
  for (Value* value : costly) buffers.insert(tapes.record(value));
  canonicalize(kernel);
  return buffers;
}

std::optional<Kernel> interchange(const Kernel& kernel, const std::set<int>& summed,
                                  const std::set<int>& tapes, InterchangeFor aim) {
  const Kernel source = slice_for(kernel, summed, tapes);
  if (!can_move_work(kernel, source, summed, tapes)) return std::nullopt;
  std::optional<Kernel> part = Interchanger(source, adds_to(source, summed), aim).run();
  if (!part) return part;
  normalize(*part);
  remove_dead_code(*part);
  const Footprints footprints(*part);
  const auto is_plain = [&](int buffer) {
    return footprints.touch_once(accesses_to(*part, buffer));
  };
  const bool serves = aim == InterchangeFor::Order
                          ? std::ranges::all_of(summed, is_plain)
                          : arithmetic_in(*part) <= kMostRepetition * arithmetic_in(kernel);
  return serves ? std::move(part) : std::nullopt;
}

}  // namespace tile
