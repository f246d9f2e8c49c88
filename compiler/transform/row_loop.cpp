#include "compiler/transform/row_loop.h"

#include <bit>

#include <algorithm>
#include "compiler/analysis/combiners.h"

namespace tile {
namespace {

using namespace ir;
using enum ScalarOp;

constexpr int64_t kChunkElements = 8192;
constexpr int64_t kShortestChunk = 16;

class RowLoop {
 public:
  RowLoop(const std::vector<const Op*>& ops, const Rows& rows, const Builder& out)
      : ops_(ops), rows_(rows), out_(out) {
    for (const Op* op : ops) {
      Shape across = rows.row_of(*op)->type.shape;
      across[rows.axis_in(across)] = 1;
      length_ =
          std::clamp<int64_t>(std::bit_floor<uint64_t>(kChunkElements / element_count(across)),
                              kShortestChunk, length_);
    }
  }

  Values write(int direction, bool differentiated) {
    goes_backwards_ = direction < 0;
    const Op& last = *ops_.back();
    Value* extent = rows_.extent_of(rows_.row_of(last)->type.shape);
    const auto index = [&](int64_t value) { return out_.integer(extent->type.element, value); };
    Value* chunks = out_(Div, {out_(Add, {extent, index(length_ - 1)}), index(length_)});
    Values initial;
    for (const Op* op : ops_) initial = joined(initial, first_state_of(*op));

    const Op& loop = out_.repeat(chunks, initial, [&](const Values& arguments) {
      Value* number =
          goes_backwards_ ? out_(Sub, {out_(Sub, {chunks, index(1)}), arguments[0]}) : arguments[0];
      RowChunk chunk(rows_, length_, out_(Mul, {number, index(length_)}), differentiated);
      is_first_ = out_(Eq, {arguments[0], index(0)});
      Values next;
      for (const Op* op : ops_) {
        const auto state = arguments.begin() + 1 + std::ssize(next);
        next = joined(
            next,
            step(*op, {state, state + (has_state(*op) ? std::ssize(op->results) : 0)}, chunk));
      }
      return next;
    });
    if (!rows_.reduces_row(last)) return {};
    return finish(last, {loop.results.end() - std::ssize(last.results), loop.results.end()},
                  extent);
  }

 private:
  bool has_state(const Op& op) const {
    return rows_.reduces_row(op) || rows_.direction_of(op) != 0;
  }

  Shape with_length(Shape row, int64_t length) const {
    row[rows_.axis_in(row)] = length;
    return row;
  }

  // With an identity, chunks combine element by element, and threads meet once, after the loop.
  Values first_state_of(const Op& op) {
    if (!has_state(op)) return {};
    const bool reduces = op.kind == OpKind::Reduce;
    if (const auto identity = op.kind == OpKind::Slice ? std::nullopt : identity_of(op);
        identity && reduces)
      return {out_.fit(out_.constant(*identity), with_length(source_of(op)->type.shape, length_))};
    Values state;
    for (const Value* result : op.results) {
      const Type& type = result->type;
      state.push_back(
          reduces
              ? out_.zero(type)
              : out_.zero({type.element, type.rank() == 1 ? Shape() : with_length(type.shape, 1)}));
    }
    return state;
  }

  // One element along the row.
  Value* edge(Value* chunk, int axis, int64_t position) const {
    Type type = chunk->type;
    if (type.rank() == 1)
      return out_.value(OpKind::Extract, {chunk, out_.integer(ScalarType::I32, position)},
                        {type.element});
    Values operands{chunk, out_.constant({type.element, 0})};
    for (int i = 0; i < type.rank(); ++i)
      operands.push_back(out_.integer(ScalarType::I32, i == axis ? position : 0));
    type.shape[axis] = 1;
    return out_.value(OpKind::Slice, operands, type);
  }

  // Going backwards, a scan sees its row flipped, but a reduction's earlier chunks lie to the
  // right.
  Values after_earlier(const Op& op, const Values& earlier, const Values& own) {
    const bool own_is_left = goes_backwards_ && op.kind == OpKind::Reduce;
    return out_.branch(
        is_first_, [&](const Values&) { return own; },
        [&](const Values&) {
          Values spread;
          for (Value* value : earlier) spread.push_back(out_.fit(value, own[0]->type.shape));
          return own_is_left ? combine(op, own, spread, out_) : combine(op, spread, own, out_);
        });
  }

  Values step(const Op& op, const Values& state, RowChunk& chunk) {
    if (rows_.reduces_row(op) && identity_of(op))
      return combine(op, state,
                     {chunk.masked(source_of(op), out_.constant(*identity_of(op)), out_)}, out_);
    chunk.copy(op, out_);
    if (!has_state(op)) return {};
    Values own;
    for (Value* result : op.results) own.push_back(chunk.values.at(result));
    if (op.kind == OpKind::Reduce) return after_earlier(op, state, own);

    const int axis = rows_.axis_in(op.result()->type.shape);
    if (op.kind == OpKind::Slice) return {shift_in(op, axis, state[0], chunk)};
    own = after_earlier(op, state, own);
    chunk.define(op, own);
    for (Value*& total : own) total = edge(total, axis, length_ - 1);
    return own;
  }

  // A shift by one takes an element from the chunk before, and leaves one for the next.
  Value* shift_in(const Op& shift, int axis, Value* carried, RowChunk& chunk) {
    const int64_t entry = rows_.direction_of(shift) > 0 ? 0 : length_ - 1;
    Value* shifted = chunk.values.at(shift.result());
    Value* enters =
        out_(Eq, {out_.iota(shifted->type.shape, axis), out_.integer(ScalarType::I32, entry)});
    chunk.define(shift, {out_(Select, {enters, out_.fit(carried, shifted->type.shape), shifted})});
    return edge(chunk.values.at(source_of(shift)), axis, length_ - 1 - entry);
  }

  Values finish(const Op& reduce, const Values& state, Value* extent) {
    if (!identity_of(reduce)) return state;
    ValueMap map{{source_of(reduce), state[0]}};
    Value* total = out_.copy(reduce, map).result();
    // A sum's identity is -0, but a sum of nothing is 0.
    return {simple_combiner(reduce) == Add
                ? out_.where(out_(Gt, {extent, out_.number_like(extent, 0)}), total)
                : total};
  }

  const std::vector<const Op*>& ops_;
  const Rows& rows_;
  Builder out_;
  int64_t length_ = kChunkElements;
  bool goes_backwards_ = false;
  Value* is_first_ = nullptr;
};

}  // namespace

Values write_row_loop(const std::vector<const Op*>& ops, const Rows& rows, int direction,
                      bool differentiated, const Builder& out) {
  return RowLoop(ops, rows, out).write(direction, differentiated);
}

}  // namespace tile
