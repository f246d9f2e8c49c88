#include "compiler/transform/tape.h"

#include <fmt/format.h>

#include <algorithm>
#include <limits>

#include "compiler/analysis/affine.h"
#include "compiler/analysis/host_bounds.h"
#include "compiler/analysis/host_values.h"

namespace tile {
namespace {

using namespace ir;
using enum ScalarOp;
using enum ScalarType;

constexpr size_t kMostTileAxes = 4;  // A tensor has five.

int64_t longest_extent(const Kernel& kernel) {
  return kernel.index_type == I32 ? std::numeric_limits<int32_t>::max() : int64_t{1} << 46;
}

// Whether each thread of a block has a value of its own.
bool is_per_thread(const Kernel& kernel, const Nesting& nesting, const Value* value) {
  const Op* owner = nesting.of(value).owner;
  return kernel.has_blocks && !value->type.is_tile() &&
         (value->level == Level::Thread || (owner != nullptr && owner->per_thread));
}

}  // namespace

void Tape::write(const Builder& out, Value* value) const {
  out.add(OpKind::Store, joined(slot.operands, {value}), {}, slot.access).per_thread = per_thread;
}

Value* Tape::read(const Builder& out) const {
  Op& load =
      out.add(OpKind::Load, joined(slot.operands, {out.zero({type.element})}), {type}, slot.access);
  load.per_thread = per_thread;
  return load.result();
}

int declare_tensor(const Builder& out, const std::string& name, ScalarType element,
                   Permission permission, const Values& extents) {
  Kernel& kernel = out.kernel();
  const int buffer = static_cast<int>(kernel.buffers.size());
  kernel.buffers.push_back(
      {name, element, static_cast<int>(kernel.parameters.size()), {}, out.span()});
  kernel.parameters.push_back(
      {name, element, true, permission, std::vector(extents.size(), Dimension{"?"})});
  out.add(OpKind::Extents, extents, {}, buffer);
  return buffer;
}

Value* as_extent(const Builder& out, Value* count) {
  Value* longest = out.integer(I64, longest_extent(out.kernel()));
  return out.convert(out(Min, {count, longest}), out.kernel().index_type);
}

Value* is_addressable(const Builder& out, const Values& extents) {
  Value* fits = out.boolean(true);
  for (Value* extent : extents) {
    Value* longest = out.integer(extent->type.element, longest_extent(out.kernel()));
    fits = out(And, {fits, out(Lt, {extent, longest})});
  }
  return fits;
}

void require_addressable(const Builder& out, const Values& extents) {
  out.add(OpKind::Require, {is_addressable(out, extents)}, {},
          std::string(
              "there is no gradient: it may have to keep more values than an i32 counts, so this "
              "needs `index(i64)`"));
}

bool Tapes::can_hold(const Value* value) const {
  if (long_axes(value->type.shape).size() > kMostTileAxes ||
      !std::ranges::all_of(grid_of(kernel_).operands, host_can_compute) ||
      (is_per_thread(kernel_, nesting_, value) && kernel_.threads == 0))
    return false;
  Region unused;
  HostBounds bounds(nesting_, Builder(kernel_, unused));
  for (const Op* owner = nesting_.of(value).owner; owner; owner = nesting_.of(*owner).owner) {
    if (owner->kind != OpKind::If && bounds.most_iterations(*owner) == nullptr) return false;
  }
  return true;
}

// Threads come last, so that neighbours have neighbouring slots.
std::vector<Tapes::Counter> Tapes::counters_of(const Builder& out, const Builder& host,
                                               const Value* value, bool per_thread) const {
  HostBounds bounds(nesting_, host);
  std::vector<Counter> counters;
  for (const Op* owner = nesting_.of(value).owner; owner; owner = nesting_.of(*owner).owner) {
    if (owner->kind == OpKind::For)
      counters.insert(counters.begin(), {ForOp(*owner).index(), bounds.most_iterations(*owner)});
  }
  const Values& grid = grid_of(kernel_).operands;
  for (int axis = 0; axis < std::ssize(grid); ++axis)
    counters.push_back({out.tid(axis), host(Max, {bounds.most(grid[axis]), host.integer(I64, 0)})});
  if (per_thread) counters.push_back({out.thread_index(), host.integer(I64, kernel_.threads)});
  return counters;
}

bool Tapes::counts_windows(const Value* index, const Value* tile, int axis) const {
  const auto is_index = [&](const Value* term) {
    return term == index ||
           (is_defined_by(term, OpKind::Tid) && is_defined_by(index, OpKind::Tid) &&
            axis_of(*term->definition) == axis_of(*index->definition));
  };
  const auto found = windows_.find(axes_.of(tile, axis));
  return found != windows_.end() && std::ranges::any_of(found->second, [&](const Affine& origin) {
           return std::ranges::any_of(origin.terms, [&](const auto& term) {
             return is_index(term.first) && term.second == tile->type.shape[axis];
           });
         });
}

Tapes::Tapes(Kernel& kernel) : kernel_(kernel), nesting_(kernel.body), axes_(kernel) {
  walk(kernel.body, [&](const Op& op) {
    for (size_t i = 0; is_access(op) && i < op.get<Access>().axes.size(); ++i) {
      const AccessOp access(op);
      if (access.axes()[i].tile_axis >= 0)
        windows_[axes_.of(access.value(), access.axes()[i].tile_axis)].push_back(
            affine_form(access.position(i), Affine::Wrapping::RuledOut));
    }
  });
}

Tape Tapes::declare(const Builder& out, const Value* value) {
  Builder host(kernel_, kernel_.body, kernel_.body.ops.begin());
  host.set_span(out.span());
  const ScalarType index = kernel_.index_type;
  const int buffer = static_cast<int>(kernel_.buffers.size());
  Tape tape{{{}, {.buffer = buffer}}, value->type, is_per_thread(kernel_, nesting_, value)};
  std::vector<Counter> counters = counters_of(out, host, value, tape.per_thread);

  std::map<int, Counter> windows;  // By the tile's axis.
  for (const int axis : long_axes(value->type.shape)) {
    const auto own = std::ranges::find_if(
        counters, [&](const Counter& each) { return counts_windows(each.index, value, axis); });
    Counter window{out.integer(index, 0), host.integer(I64, value->type.shape[axis])};
    if (own != counters.end()) {
      window.index =
          out(Mul, {out.convert(own->index, index), out.integer(index, value->type.shape[axis])});
      window.count = saturating_product(host, own->count, window.count);
      counters.erase(own);
    }
    windows.emplace(axis, window);
  }
  if (!counters.empty()) {
    Counter all{out.integer(index, 0), host.integer(I64, 1)};
    for (const auto& [each, count] : counters) {
      all.index =
          out(Add, {out(Mul, {all.index, out.convert(count, index)}), out.convert(each, index)});
      all.count = saturating_product(host, all.count, count);
    }
    windows.emplace(-1, all);
  }

  Values extents;
  std::vector<Dimension> shape;
  const auto add_axis = [&](int tile_axis, const Values& operands) {
    tape.slot.access.axes.push_back({.tile_axis = tile_axis});
    tape.slot.operands = joined(std::move(tape.slot.operands), operands);
  };
  for (const auto& [tile_axis, window] : windows) {
    Value* stride =
        out.value(OpKind::Stride, {}, {I64}, Axes{buffer, static_cast<int>(extents.size())});
    extents.push_back(as_extent(host, window.count));
    // As a size of the kernel's, an extent is worked out by the host alone.
    Value* extent = extents.back();
    shape.push_back({fmt::format("tape{}.{}", buffer, shape.size())});
    if (!constant_of(extent)) {
      shape.back().size = static_cast<int>(kernel_.sizes.size());
      kernel_.sizes.push_back(shape.back().text);
      extent = host.value(OpKind::Size, {}, {index}, shape.back().size);
    }
    add_axis(tile_axis, {window.index, extent, stride});
  }
  for (int axis = 0; axis < value->type.rank(); ++axis) {
    if (!windows.contains(axis))
      add_axis(axis, {out.integer(index, 0), out.integer(index, 1), out.integer(I64, 0)});
  }
  declare_tensor(host, fmt::format("tape{}", buffer), value->type.element, Permission::Out,
                 extents);
  kernel_.parameters.back().shape = shape;
  require_addressable(host, extents);
  return tape;
}

int Tapes::record(Value* result) {
  const Cursor made = nesting_.cursor_in(*nesting_.of(result).region, *result->definition);
  const Builder out = Builder::after(kernel_, *made.region, made.op);
  const Tape tape = declare(out, result);
  tape.write(out, result);
  return tape.slot.access.buffer;
}

}  // namespace tile
