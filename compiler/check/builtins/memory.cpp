// Windows, loads, stores, atomics and shared tensors.
#include <array>

#include <algorithm>
#include "compiler/check/builtins/builtin.h"
#include "compiler/check/limits.h"
#include "compiler/check/restore.h"
#include "compiler/check/values/arithmetic.h"
#include "compiler/check/values/conversions.h"
#include "compiler/check/values/expect.h"
#include "compiler/check/values/structure.h"
#include "compiler/check/values/thread_accesses.h"
#include "compiler/check/values/tiles.h"
#include "compiler/check/values/views.h"

namespace tile::check {
namespace {

using ir::AtomicOp;
using ir::AtomicScope;
using ir::MemoryOrder;
using ir::OpKind;

View expect_window(const Call& call, const Operand& operand) {
  const auto* view = operand.as<View>();
  if (!view || !view->is_window()) throw wrong_kind(call.out, operand, call.what, "a window");
  return *view;
}

View place(const Call& call) {
  return whole_window(
      call.out,
      expect<View>(call.out, call[0], call.what, "a window, a tensor or an element of one"),
      call[0].span);
}

void check_rank(const Call& call, const Operand& operand, size_t given, const View& view) {
  if (given == view.axes.size()) return;
  throw error("rank-mismatch", operand.span, "this has {}, but {} has {}",
              count_of(given, "element"), call.out.describe(view),
              count_of(view.axes.size(), "axis", "axes"));
}

// One position for each axis of the view.
Numbers positions(const Call& call, const Operand& operand, const View& view) {
  Numbers numbers = expect_integers(call.out, operand, call.what);
  check_rank(call, operand, numbers.size(), view);
  for (Number& number : numbers) number = saturate(call.out, number, call.out.kernel.index_type);
  return numbers;
}

Value window(Call& call) {
  View view = expect<View>(call.out, call[0], call.what, "a tensor or a window");
  if (view.is_window() == call[1].is_given()) {
    throw error("window-lengths", call.out.span, "{}",
                view.is_window() ? "this window already has its lengths"
                                 : "a window on a tensor needs lengths")
        .note(
            "write `window(x, [64, 32], at = [r, c])` for a tensor, and `window(w, at = [r, c])` "
            "for a window");
  }
  if (call[1].is_given()) {
    const Shape lengths = known_shape(call.out, call[1]);
    check_rank(call, call[1], lengths.size(), view);
    for (const int64_t length : lengths) view.sides.push_back({call.out.index(0), length});
  }
  if (call[2].is_given()) {
    const Numbers origin = positions(call, call[2], view);
    for (size_t axis = 0; axis < origin.size(); ++axis) view.sides[axis].origin = origin[axis];
  }
  if (call[3].is_given())
    view.layout = fit_layout(call.out, expect<Layout>(call.out, call[3], "`layout`", "a layout"),
                             view.lengths(), call[3].span);
  return view;
}

Value moved(const Call& call, const Operand& operand) {
  if (as_aggregate(operand.value))
    return each_member(operand, [&](const Operand& member, size_t) { return moved(call, member); });
  View view = expect_window(call, operand);
  const Numbers step = expect_integers(call.out, call[1], call.what);
  check_rank(call, call[1], step.size(), view);
  for (size_t axis = 0; axis < step.size(); ++axis) {
    // A clamped step, as an origin may be, could bring a distant window back inside its tensor.
    const Number exact = coerce(call.out, step[axis], call.out.kernel.index_type, call[1].span);
    view.sides[axis].origin = offset_by(call.out, view.sides[axis].origin, exact);
  }
  return view;
}

Value move(Call& call) { return moved(call, call[0]); }

Value rebind(Call& call) {
  const View old = expect_window(call, call[0]);
  const auto* tensor = call[1].as<View>();
  if (!tensor || tensor->is_window()) throw wrong_kind(call.out, call[1], call.what, "a tensor");
  if (tensor->axes.size() != old.axes.size()) {
    throw error("rank-mismatch", call[1].span, "this tensor has {}, but the window has {}",
                count_of(tensor->axes.size(), "axis", "axes"), old.axes.size());
  }
  View view = *tensor;
  view.sides = old.sides;
  view.layout = old.layout;
  return view;
}

Value origin(Call& call) {
  Array result;
  for (const View::Side& side : expect_window(call, call[0]).sides)
    result.elements.push_back(side.origin);
  return result;
}

Value inside_tensor(Call& call) { return inside(call.out, expect_window(call, call[0])); }

// Runs the builtin again for each field of a struct, or for each element if its `count` data
// operands are arrays.
std::optional<Value> by_parts(Call& call, size_t count) {
  const Operands data(call.arguments.begin() + 1,
                      call.arguments.begin() + 1 + static_cast<ptrdiff_t>(count));
  const auto run = [&](const Value& part, const Operands& its_data) {
    Call of_one = call;
    of_one.arguments[0].value = part;
    std::ranges::copy(its_data, of_one.arguments.begin() + 1);
    return call.builtin.run(of_one);
  };
  if (call[0].as<Struct>()) {
    const auto has_tiles = [](const Operand& each) {
      return std::ranges::any_of(numbers_in(each.value), &Number::is_tile);
    };
    if (call.builtin.name == "load" || std::ranges::any_of(data, has_tiles)) {
      return for_each_member(call.out, call[0], data,
                             [&](const Operand& field, const Operands& its_data) {
                               return run(field.value, its_data);
                             });
    }
    return for_each_element(call.out, call[0], data, run);
  }
  const auto* view = call[0].as<View>();
  if (!view || view->axes.empty() || std::ranges::none_of(data, &Operand::as<Array>))
    return std::nullopt;
  return for_each_element(call.out, call[0], data, run);
}

Value load_place(Call& call) {
  if (const auto done = by_parts(call, 0)) return *done;
  const View view = place(call);
  check_readable(view, call[0].span);
  const Number result = load(call.out, view, expect_fill(call.out, call[1], view.element));
  if (!call[1].is_given() && may_leave_tensor(view))
    call.out.padding.unfilled_loads.insert(result.run_time());
  return result;
}

Number written(const Call& call, const View& view, const Operand& operand) {
  try {
    return data_for(call.out, view, operand);
  } catch (CompileError& failure) {
    mark_operands(call.out, failure, {call[0], operand});
    throw;
  }
}

Value read(Call& call) { return read_place(call.out, call[0]); }

Value store(Call& call) {
  if (const auto done = by_parts(call, 1)) return *done;
  const View view = place(call);
  check_writable(view, call[0].span);
  return access(call.out, OpKind::Store, view, {written(call, view, call[1])});
}

MemoryOrder order_of(const Call& call, const Operand& operand, AtomicOp op) {
  if (!operand.is_given()) return MemoryOrder::Relaxed;
  const auto order = expect<MemoryOrder>(call.out, operand, "`order`",
                                         "`relaxed`, `acquire`, `release` or `acq_rel`");
  const MemoryOrder own = op == AtomicOp::Load    ? MemoryOrder::Acquire
                          : op == AtomicOp::Store ? MemoryOrder::Release
                                                  : order;
  if (order != own && order != MemoryOrder::Relaxed) {
    throw error("atomic-order", operand.span, "the order of {} is `relaxed` or `{}`", call.what,
                op == AtomicOp::Load ? "acquire" : "release");
  }
  return order;
}

AtomicScope scope_of(const Call& call, const Operand& operand) {
  if (!operand.is_given()) return AtomicScope::Device;
  return expect<AtomicScope>(call.out, operand, "`scope`", "`device` or `system`");
}

template <AtomicOp op, Domain domain>
Value atomic(Call& call) {
  if (const auto done = by_parts(call, call.arguments.size() - 3)) return *done;
  const View view = place(call);
  if (op != AtomicOp::Load) check_writable(view, call[0].span);
  if (op != AtomicOp::Store) check_readable(view, call[0].span);
  if (is_float8(view.element)) {
    throw error("storage-only-type", call[0].span,
                "`{}` is for storage and `matmul`: it has no atomics", name_of(view.element))
        .note(
            "work in an `f32` tensor and round the result to 8 bits, or use the bits: `bitcast(u8, "
            "x)`");
  }
  if (!in_domain(domain, view.element))
    throw error("wrong-element-type", call[0].span, "{} does not work on `{}`", call.what,
                name_of(view.element));
  const size_t order = call.arguments.size() - 2;  // The scope follows it.
  Numbers data;
  for (size_t i = 1; i < order; ++i) data.push_back(written(call, view, call[i]));
  return access(call.out, OpKind::Atomic, view, data,
                {.atomic = op,
                 .order = order_of(call, call[order], op),
                 .scope = scope_of(call, call[order + 1])});
}

Value shared(Call& call) {
  Emitter& out = call.out;
  const auto type = expect<ScalarType>(out, call[0], call.what, "a type");
  const Shape shape =
      expect_integers(out, call[1], "a shape").empty() ? Shape() : known_shape(out, call[1]);
  View view{static_cast<int>(out.kernel.buffers.size()), type, Permission::Mut};
  out.need_run_time();
  out.kernel.buffers.push_back({fmt::format("shared{}", view.buffer), type, -1, shape, out.span});
  out.add(OpKind::Clear, {}, {}, view.buffer);
  --out.effects;
  int64_t stride = element_count(shape) * byte_size(type);
  for (const int64_t extent : shape) {
    stride /= extent;
    view.axes.push_back({out.index(0), out.index(extent),
                         Scalar::from_int(ScalarType::I64, stride_for_launch(extent, stride))});
  }
  return view;
}

template <bool zeroed>
Value scratch(Call& call) {
  Emitter& out = call.out;
  if (!out.kernel.is_pipeline || out.body == Emitter::Body::Signature) {
    throw error("scratch-outside-pipeline", out.span, "{} can be used only in a pipeline's body",
                call.what)
        .note("a block's own tensor is `shared(type, shape)`");
  }
  const auto type = expect<ScalarType>(out, call[0], call.what, "a type");
  Numbers extents;
  for (const Number& extent : expect_integers(out, call[1], "a shape"))
    extents.push_back(expect_extent(out, {extent, call[1].span}));
  if (extents.size() > kMaxTensorRank)
    throw error("bad-rank", call[1].span, "a tensor may have at most {} axes", kMaxTensorRank);

  View view{static_cast<int>(out.kernel.buffers.size()), type, Permission::Mut, out.span};
  const Restore effects(out.effects, out.effects);
  out.add(OpKind::Allocate, extents, {}, view.buffer);
  out.kernel.buffers.push_back({.name = fmt::format("scratch{}", view.buffer),
                                .element = type,
                                .span = out.span,
                                .is_scratch = true});
  if (zeroed) out.add(OpKind::Clear, {}, {}, view.buffer);
  for (const Number& extent : extents) {
    const ir::Axes which{view.buffer, static_cast<int>(view.axes.size())};
    view.axes.push_back(
        {out.index(0), extent, out.value(OpKind::Stride, {}, {ScalarType::I64}, which)});
  }
  return view;
}

constexpr std::string_view kUpdate = "place, value, order?, scope?";

constexpr auto kBuiltins = std::to_array<Builtin>({
    {"window", "x, lengths?, at?, layout?", window},
    {"move", "w, step", move},
    {"rebind", "w, tensor", rebind},
    {"origin", "w", origin},
    {"inside", "w", inside_tensor},
    {"shared", "type, shape", shared},
    {"scratch", "type, shape", scratch<false>},
    {"zeroed", "type, shape", scratch<true>},
    {"load", "place, fill?", load_place, true},
    {"read", "place", read, true},
    {"store", "place, value", store, true},
    {"atomic_add", kUpdate, atomic<AtomicOp::Add, Domain::Number>, true},
    {"atomic_min", kUpdate, atomic<AtomicOp::Min, Domain::Number>, true},
    {"atomic_max", kUpdate, atomic<AtomicOp::Max, Domain::Number>, true},
    {"atomic_and", kUpdate, atomic<AtomicOp::And, Domain::Bits>, true},
    {"atomic_or", kUpdate, atomic<AtomicOp::Or, Domain::Bits>, true},
    {"atomic_xor", kUpdate, atomic<AtomicOp::Xor, Domain::Bits>, true},
    {"atomic_exchange", kUpdate, atomic<AtomicOp::Exchange, Domain::Any>, true},
    {"atomic_cas", "place, expected, value, order?, scope?", atomic<AtomicOp::Cas, Domain::Any>,
     true},
    {"atomic_load", "place, order?, scope?", atomic<AtomicOp::Load, Domain::Any>, true},
    {"atomic_store", kUpdate, atomic<AtomicOp::Store, Domain::Any>, true},
});

}  // namespace

Builtins memory_builtins() { return kBuiltins; }

}  // namespace tile::check
