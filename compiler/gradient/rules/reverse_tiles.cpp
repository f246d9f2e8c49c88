// Ops that move elements, and products.
#include "compiler/gradient/rules/masking.h"
#include "compiler/gradient/sweep.h"
#include "compiler/transform/write_sum.h"

namespace tile::gradient {

using enum ScalarOp;
using enum ScalarType;

void Sweep::reverse_shape(const Op& op, Value* g) {
  const Value* source = source_of(op);
  if (op.kind == OpKind::Reshape) g = out_.reshape(g, source->type.shape);
  if (op.kind == OpKind::Flip) g = out_.value(op.kind, {g}, g->type, op.attribute);
  if (op.kind == OpKind::Permute) {
    const Axes& axes = op.get<Axes>();
    Axes inverse(axes.size());
    for (int axis = 0; axis < std::ssize(axes); ++axis) inverse[axes[axis]] = axis;
    g = out_.permute(g, inverse);
  }
  give(source, g);
  if (unmasked_.contains(op.result())) unmasked_.insert(source);
}

void Sweep::reverse_slice(const Op& op, Value* g) {
  const Values origin = now(origin_of(op));
  const Type& source = SliceOp(op).tile()->type;
  Values back{g, out_.number_like(g, 0)};
  for (Value* position : origin) back.push_back(out_(Neg, {position}));
  give(SliceOp(op).tile(), out_.value(OpKind::Slice, back, wide(source)));
  if (!needs(SliceOp(op).fill())) return;
  Value* filled = out_.value(OpKind::Slice,
                             joined({out_.zero({Bool, source.shape}), out_.boolean(true)}, origin),
                             {Bool, g->type.shape});
  give(SliceOp(op).fill(), out_.where(filled, g));
}

void Sweep::reverse_extract(const Op& op, Value* g) {
  const Value* tile = source_of(op);
  const Values element = now(origin_of(op));
  if (op.per_thread) {
    atomic(AtomicOp::Add, shared_address(out_, shadow_of(tile), element), g, true);
    return;
  }
  for (int axis = 0; axis < tile->type.rank(); ++axis)
    g = out_.where(out_(Eq, {out_.iota(tile->type.shape, axis), element[axis]}), g);
  give(tile, g);
}

void Sweep::reverse_gather(const Op& op, Value* g) {
  const Value* tile = GatherOp(op).tile();
  Value* indices = now(GatherOp(op).indices());
  const int axis = axis_of(op);
  if (needs(tile)) {
    Values tiles;
    for (int other = 0; other < tile->type.rank(); ++other)
      tiles.push_back(other == axis ? indices : out_.iota(g->type.shape, other));
    const int shadow = shadow_of(tile);
    out_.map(joined(tiles, {g}), [&](const Values& elements) {
      const Values element(elements.begin(), elements.end() - 1);
      Value* index = element[axis];
      Value* found = out_(And, {out_(Ge, {index, out_.number(I32, 0)}),
                                out_(Lt, {index, out_.integer(I32, tile->type.shape[axis])})});
      const auto add = [&](const Values&) {
        atomic(AtomicOp::Add, shared_address(out_, shadow, element), elements.back(), true);
        return Values();
      };
      return out_.branch(found, add, [](const Values&) { return Values(); });
    });
  }
  if (!needs(GatherOp(op).fill())) return;
  Value* filled =
      out_.value(op.kind, {out_.zero({Bool, tile->type.shape}), indices, out_.boolean(true)},
                 {Bool, g->type.shape}, axis);
  give(GatherOp(op).fill(), out_.where(filled, g));
}

void Sweep::reverse_scatter(const Op& op, Value* g) {
  Value* ranks = now(GatherOp(op).indices());
  const int axis = axis_of(op);
  Value* own = out_.iota(g->type.shape, axis);
  Value* nobody = out_.number(I32, -1);
  Value* winners = out_.value(OpKind::Scatter, {own, ranks, nobody}, own->type, axis);
  Value* winner = out_.value(OpKind::Gather, {winners, ranks, nobody}, own->type, axis);
  Value* gathered = out_.value(OpKind::Gather, {g, ranks, out_.number_like(g, 0)}, g->type, axis);
  give(GatherOp(op).tile(), out_.where(out_(Eq, {winner, own}), gathered));
  if (needs(GatherOp(op).fill()))
    give(GatherOp(op).fill(), out_.where(out_(Eq, {winners, nobody}), g));
}

void Sweep::reverse_local(const Op& op) {
  if (needed_among(op.results).empty()) return;
  const Value* tile = source_of(op);
  const Layout& layout = *tile->layout;
  const Shape& shape = tile->type.shape;
  Values items;
  for (const Value* item : op.results) items.push_back(take_or_zero(item));
  if (element_count(layout.shape()) == kernel_.threads * layout.item_count()) {
    Value* whole = out_.value(OpKind::Assemble, items, {wide(tile->type.element), layout.shape()});
    whole->layout = layout;
    Values operands{whole, out_.number_like(whole, 0)};
    operands.resize(2 + shape.size(), out_.number(I32, 0));
    return give(tile, out_.value(OpKind::Slice, operands, wide(tile->type)));
  }
  // Several threads hold each element, and all their gradients count.
  const auto items_of = [&](Value* each) {
    return out_
        .add(OpKind::Local, {out_.exchange(each, layout)},
             std::vector(items.size(), Type{each->type.element}))
        .results;
  };
  const Values held = items_of(out_.fit(out_.boolean(true), shape));
  std::vector<Values> elements(items.size());
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    const Values coordinates = items_of(out_.iota(shape, axis));
    for (size_t i = 0; i < items.size(); ++i) elements[i].push_back(coordinates[i]);
  }
  for (size_t i = 0; i < items.size(); ++i)
    atomic(AtomicOp::Add, shared_address(out_, shadow_of(tile), elements[i]),
           out_.where(held[i], items[i]), true);
}

void Sweep::reverse_assemble(const Op& op, Value* g) {
  const Layout& layout = *op.result()->layout;
  Value* thread = out_.thread_index();
  Value* counts = out_(Lt, {thread, out_.integer(I32, layout.thread_count())});
  for (const Digit& digit : layout.digits()) {
    if (digit.axis >= 0 || digit.owner != Owner::Thread) continue;
    Value* copy = out_(
        Rem, {out_(Div, {thread, out_.integer(I32, digit.stride)}), out_.integer(I32, digit.size)});
    counts = out_(And, {counts, out_(Eq, {copy, out_.number(I32, 0)})});
  }
  const Op& items = out_.add(OpKind::Local, {out_.exchange(g, layout)},
                             std::vector(op.operands.size(), Type{g->type.element}));
  for (size_t i = 0; i < op.operands.size(); ++i)
    give(op.operands[i], out_.where(counts, items.results[i]), true);
}

// Any number of lanes may have read from one.
void Sweep::reverse_shuffle(const Op& op, Value* g) {
  const int sums = new_shared({g->type.element, {kernel_.threads}});
  out_.add(OpKind::Clear, {}, {}, sums);
  Value* thread = out_.thread_index();
  Value* source = out_.value(OpKind::Shuffle, {thread, now(op.operands[1])}, thread->type);
  atomic(AtomicOp::Add, shared_address(out_, sums, {source}), g, true);
  const Address own = shared_address(out_, sums, {thread});
  give(
      source_of(op),
      out_.value(OpKind::Load, joined(own.operands, {out_.number_like(g, 0)}), g->type, own.access),
      true);
}

// The operand again, from a load that ends where the lines that are written do.
Value* Sweep::load_counting_lines(const CountingLines& lines, const Value* operand) {
  const Op& op = *operand->definition;
  Values operands = now(op.operands);
  if (&op != lines.load) {
    operands[0] = load_counting_lines(lines, source_of(op));
  } else {
    const AccessOp write(*lines.write);
    Affine shift = affine_form(AccessOp(op).position(lines.load_axis), Affine::Wrapping::RuledOut);
    shift.add(write.position(lines.write_axis), -1);
    Value* moved = write_sum(out_, nesting_, shift, [&](const Value* term) { return now(term); });
    Value* end = out_(
        Add, {out_.convert(now(write.extent(lines.write_axis)), I64), out_.convert(moved, I64)});
    Value*& extent = operands[3 * lines.load_axis + 1];
    end = out_(Min, {out_(Max, {end, out_.integer(I64, 0)}), out_.convert(extent, I64)});
    end = out_.convert(end, kernel_.index_type);
    Value* cuts = hangs_over(out_, lines, [&](const Value* value) { return now(value); });
    extent = cuts != nullptr ? out_(Select, {cuts, end, extent}) : end;
  }
  return out_.value(op.kind, operands, operand->type, op.attribute);
}

// An operand may be NaN in a row or column that lies outside the tensor, or that `where` drops. The
// gradient is all zeros there, which in a product would not stop the NaN.
Value* Sweep::where_it_counts(const Op& product, int side, Value* g) {
  Value* operand = now(product.operands[side]);
  if (in_softmax_.contains(product.result())) return operand;
  if (const auto lines = counting_lines(kernel_, nesting_, memory_, product, side))
    return lines->are_aligned() ? operand : load_counting_lines(*lines, product.operands[side]);
  Shape lines = g->type.shape;
  lines[1 - side] = 1;
  Value* sizes = out_.fit(out_.fit(out_(Abs, {out_.widen(g)}), lines), operand->type.shape);
  return out_.where(out_.is_nonzero(sizes), operand);
}

// The gradient is rounded to the operands' type, for the tensor cores. Eight bits are too few.
void Sweep::reverse_matmul(const Op& op, Value* g) {
  const ScalarType given = MatmulOp(op).a()->type.element;
  const ScalarType type = is_float8(given) ? BF16 : given;
  const auto product = [&](Value* a, Value* b) {
    const Type result{g->type.element, {a->type.shape[0], b->type.shape[1]}};
    return out_.value(OpKind::Matmul, {a, b, out_.zero(result)}, result, op.attribute);
  };
  Value* rounded = out_.convert(g, type);
  const auto transposed = [&](Value* tile) {
    return is_defined_by(tile, OpKind::Permute) ? source_of(*tile->definition)
                                                : out_.permute(tile, {1, 0});
  };
  for (int side = 0; side < 2; ++side) {
    const Value* factor = MatmulOp(op).factors()[side];
    if (!needs(factor)) continue;
    Value* other = out_.convert(where_it_counts(op, 1 - side, rounded), type);
    // The gradient of a transposed tile is made the way that its source lies.
    if (is_defined_by(factor, OpKind::Permute)) {
      give(source_of(*factor->definition),
           side == 0 ? product(other, transposed(rounded)) : product(transposed(rounded), other));
    } else {
      give(factor,
           side == 0 ? product(rounded, transposed(other)) : product(transposed(other), rounded));
    }
  }
  give(MatmulOp(op).accumulator(), g);
}

}  // namespace tile::gradient
