// Layouts, and the operations that see them.
#include <array>

#include "compiler/check/builtins/builtin.h"
#include "compiler/check/limits.h"
#include "compiler/check/values/arithmetic.h"
#include "compiler/check/values/conversions.h"
#include "compiler/check/values/expect.h"
#include "compiler/check/values/tiles.h"

namespace tile::check {
namespace {

using enum ScalarOp;
using ir::OpKind;

const Layout& layout_argument(const Call& call, size_t index) {
  return expect<Layout>(call.out, call[index], call.what, "a layout");
}

// It may have more axes than a tile, for `reshape` to merge.
Shape box(const Call& call) { return known_shape(call.out, call.arguments, call.out.span); }

Value threads(Call& call) { return Layout::threads(box(call)); }
Value items(Call& call) { return Layout::items(box(call)); }
Value copies(Call& call) { return Layout::copies(known_size(call.out, call[0])); }
Value thread_count(Call& call) { return Number::integer(layout_argument(call, 0).thread_count()); }
Value item_count(Call& call) { return Number::integer(layout_argument(call, 0).item_count()); }

Value coordinate(Call& call) {
  Emitter& out = call.out;
  const Layout& layout = layout_argument(call, 0);
  const Number thread = cast(out, expect_integer(out, call[1], "a thread"), ScalarType::I32);
  const Number item = cast(out, expect_integer(out, call[2], "an item"), ScalarType::I32);
  // It varies with its arguments even along an axis that they do not split.
  const Number zero = compute(out, Mul, {compute(out, Add, {thread, item}), Number::integer(0)});
  Numbers result(layout.rank(), zero);
  for (const Digit& digit : layout.digits()) {
    if (digit.axis < 0) continue;
    const Number above = compute(
        out, Div, {digit.owner == Owner::Thread ? thread : item, Number::integer(digit.stride)});
    const Number value = compute(out, Rem, {above, Number::integer(digit.size)});
    result[digit.axis] = compute(
        out, Add, {result[digit.axis], compute(out, Mul, {value, Number::integer(digit.weight)})});
  }
  return Array{std::move(result)};
}

const std::optional<Layout>& layout_if_stated(const Call& call) {
  if (const auto* view = call[0].as<View>(); view && view->is_window()) return view->layout;
  if (!is_tile(call[0].value)) throw wrong_kind(call.out, call[0], call.what, "a tile or a window");
  return call[0].as<Number>()->layout();
}

Value has_layout(Call& call) { return Number::boolean(layout_if_stated(call).has_value()); }

Value stated_layout(Call& call) {
  if (const auto& layout = layout_if_stated(call)) return *layout;
  throw error("layout-not-stated", call[0].span,
              "{} needs a stated layout, but the compiler picks this one's", call.what)
      .note("state one, as in `exchange(t, blocked(32, 4))`");
}

Value exchange_tile(Call& call) {
  const Number tile = expect_tile(call.out, call[0], call.what);
  return exchange(call.out, tile,
                  fit_layout(call.out, layout_argument(call, 1), tile.shape(), call[1].span));
}

Value local(Call& call) {
  const Number tile = expect_tile(call.out, call[0], call.what);
  const int64_t count = stated_layout(call).as<Layout>()->item_count();
  if (count > kMaxArrayLength)
    throw error("array-length", call.out.span, "an array may have at most {} elements, not {}",
                kMaxArrayLength, count);
  const ir::Values& items =
      call.out.add(OpKind::Local, {tile}, std::vector(count, ir::Type{tile.type()})).results;
  return Array{{items.begin(), items.end()}};
}

Value assemble(Call& call) {
  const Numbers& items =
      expect<Array>(call.out, call[0], call.what, "an array of each thread's items").elements;
  if (call[0].as<Array>()->holds_tiles())
    throw wrong_kind(call.out, call[0], call.what, "an array of scalars");
  const Shape shape =
      with_rank(layout_argument(call, 1), std::max(layout_argument(call, 1).rank(), 1)).shape();
  const Layout layout = fit_layout(call.out, layout_argument(call, 1), shape, call[1].span);
  if (std::ssize(items) != layout.item_count()) {
    throw error("item-count-mismatch", call[0].span,
                "this array has {}, but the layout gives each thread {}",
                count_of(items.size(), "element"), layout.item_count())
        .note(call[1].span, "the layout is " + to_string(layout));
  }
  const Number tile = call.out.value(OpKind::Assemble, items, {items[0].type(), shape});
  tile.run_time()->layout = layout;
  return tile;
}

constexpr auto kBuiltins = std::to_array<Builtin>({
    {"threads", "sizes...", threads},
    {"items", "sizes...", items},
    {"copies", "n", copies},
    {"thread_count", "layout", thread_count},
    {"item_count", "layout", item_count},
    {"coordinate", "layout, thread, item", coordinate},
    {"has_layout", "x", has_layout},
    {"layout", "x", stated_layout},
    {"exchange", "t, layout", exchange_tile},
    {"local", "t", local},
    {"assemble", "values, layout", assemble},
});

}  // namespace

Builtins layout_builtins() { return kBuiltins; }

}  // namespace tile::check
