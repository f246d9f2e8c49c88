#include "compiler/analysis/padding.h"

#include <algorithm>
#include <utility>

#include "compiler/analysis/padding_cases.h"

namespace tile {
namespace {

using namespace ir;
using enum ScalarOp;

using Tracks = std::vector<Track>;  // One for each axis of a tile.

class Follower {
 public:
  Follower(const PaddingContext& context, const std::set<const Value*>& unfilled,
           const BatchedProducts& batches)
      : context_(context), nesting_(context.nesting), unfilled_(unfilled), batches_(batches) {}

  void follow(const Region& region) {
    for (const Op& op : region.ops) follow(op);
  }

  std::vector<HarmfulPadding> take_findings() { return std::move(findings_); }

 private:
  void follow(const Op& op) {
    if (op.kind == OpKind::If) return follow_branch(op);
    if (is_loop(op)) return follow_loop(op);
    if (!involves_tiles(op)) return;
    if (!op.results.empty() && batches_.contains(op.result()))
      return define_product(op.result(), batches_.at(op.result()));
    switch (op.kind) {
      case OpKind::Iota:
        return define(op.result(), [&](int axis) {
          return Track{.is_position = axis == axis_of(op), .varies = axis == axis_of(op)};
        });
      case OpKind::Splat:
        return define(op.result(), [](int) { return Track{.varies = false}; });
      case OpKind::Compute:
        return define(op.result(), [&](int axis) { return compute(op, axis); });
      case OpKind::Map:
        return follow_map(op);
      case OpKind::Reduce:
      case OpKind::Scan:
        return follow_combination(op);
      case OpKind::Matmul:
        return follow_product(op);
      case OpKind::Load:
        return define(op.result(), [&](int axis) { return load(op, axis); });
      case OpKind::Store:
      case OpKind::Atomic:
        return follow_write(op);
      case OpKind::Gather:
      case OpKind::Scatter:
        return follow_permutation(op);
      default:
        return follow_shape(op);
    }
  }

  Track track(const Value* value, int axis) const {
    const auto found = tracks_.find(value);
    return found != tracks_.end() ? found->second[axis] : Track{.varies = value->type.is_tile()};
  }
  Lane lane(const Value* value, int axis) const { return {track(value, axis), unpadded(value)}; }
  std::vector<Lane> lanes(std::span<Value* const> values, int axis) const {
    std::vector<Lane> all;
    for (const Value* value : values) all.push_back(lane(value, axis));
    return all;
  }

  template <class Make>
  void define(const Value* value, const Make& track_along) {
    Tracks tracks;
    for (int axis = 0; axis < value->type.rank(); ++axis) tracks.push_back(track_along(axis));
    if (!tracks.empty()) tracks_[value] = std::move(tracks);
  }

  void report(const Op& use, Case harmful, Value* harmless_if = nullptr) {
    // The first edge takes the blame.
    std::vector<Edge>& edges = harmful.overhang.outside;
    const auto unmeant = std::ranges::find(edges, false, &Edge::is_filled);
    if (unmeant == edges.end()) return;
    std::iter_swap(edges.begin(), unmeant);
    auto& known = reported_[&use];
    if (std::ranges::count(known, std::pair(harmful.overhang, harmless_if)) > 0) return;
    known.emplace_back(harmful.overhang, harmless_if);
    findings_.push_back({&use, harmless_if, harmful.overhang});
  }

  PaddingValue fold(ScalarOp op, const Value* result, std::span<const PaddingValue> values) const {
    return fold_padding(context_, op, result->type.element, values);
  }

  static size_t access_axis(const Op& access, int tile_axis) {
    const auto& axes = access.get<Access>().axes;
    return std::ranges::find(axes, tile_axis, &AccessAxis::tile_axis) - axes.begin();
  }

  Edge edge_of(const Op& access, size_t axis, End end) {
    constexpr size_t kEdgesCompared = 64;
    Edge edge{&access, axis, end, static_cast<int>(edges_.size())};
    for (const Edge& other : std::span(edges_).last(std::min(edges_.size(), kEdgesCompared))) {
      if (coincide(nesting_, edge, other)) edge.id = other.id;
    }
    if (std::cmp_equal(edge.id, edges_.size())) edges_.push_back(edge);
    return edge;
  }

  Track load(const Op& op, int tile_axis) {
    const size_t axis = access_axis(op, tile_axis);
    Track result;
    if (op.get<Access>().axes[axis].gathered) {
      const Track indices = track(AccessOp(op).position(axis), tile_axis);
      // Indices that are data are not a window's overhang, but their own padding picks real rows.
      if (!indices.is_position || !indices.cases.empty())
        return {.cases = forget_values(indices).cases, .is_masked = indices.is_masked};
    }
    for (const End end : {End::Last, End::First}) {
      Edge edge = edge_of(op, axis, end);
      edge.is_filled = !unfilled_.contains(op.result());
      // A stated 0 answers for its own load alone. Any other fill may be there to mask the rest.
      const Scalar zero{op.result()->type.element, 0};
      if (!edge.is_filled || (may_overhang(edge) && constant_of(op.operands.back()) == zero)) {
        result.cases.push_back({{{edge}}, end, zero});
      } else {
        result.is_masked |= may_overhang(edge);
      }
    }
    return result;
  }

  Track compute(const Op& op, int axis) const {
    const ScalarOp kind = op.get<ScalarOp>();
    const std::vector<Lane> operands = lanes(op.operands, axis);
    if (kind == Select && concatenates(op, axis))
      return either(operands[1].track, operands[2].track);
    Track result = combine(operands, [&](auto values) { return fold(kind, op.result(), values); });
    if ((is_comparison(kind) && result.is_position) || (kind == Select && masks(operands)))
      return {.is_masked = true};
    return result;
  }

  // `concat` is a choice between slices that reach past their tiles.
  static bool concatenates(const Op& choice, int axis) {
    const Value* part = choice.operands[2];
    return is_defined_by(part, OpKind::Slice) &&
           part->definition->operands[0]->type.shape[axis] < part->type.shape[axis];
  }

  // A choice by other data than what is chosen, such as a loaded mask.
  static bool masks(const std::vector<Lane>& operands) {
    const Track& test = operands[0].track;
    const Track chosen = either(operands[1].track, operands[2].track);
    const bool is_first_padded = !operands[1].track.cases.empty();
    const bool picks_padding = std::ranges::any_of(test.cases, [&](const Case& each) {
      return each.value == PaddingValue(Scalar::from_bool(is_first_padded));
    });
    return test.varies && is_first_padded == operands[2].track.cases.empty() && !picks_padding &&
           !share_a_load(test, chosen);
  }

  void follow_map(const Op& op) {
    std::vector<Tracks> results(op.results.size());
    for (int axis = 0; axis < source_of(op)->type.rank(); ++axis) {
      std::vector<Lane> operands = lanes(op.operands, axis);
      // The function has what it needs to test the position.
      for (Lane& operand : operands) operand.track.is_masked |= operand.track.is_position;
      for_each_case(operands, [&](const Case& joint, auto values) {
        if (const Op* write = map_padding(context_, op, values).harmful_write)
          report(*write, joint);
      });
      for (size_t i = 0; i < results.size(); ++i) {
        results[i].push_back(combine(
            operands, [&](auto values) { return map_padding(context_, op, values).results[i]; }));
      }
    }
    for (size_t i = 0; i < results.size(); ++i) tracks_[op.results[i]] = results[i];
  }

  void follow_combination(const Op& op) {
    const bool scans = op.kind == OpKind::Scan;
    const Axes axes = scans ? Axes{axis_of(op)} : op.get<Reduction>().axes;
    const std::optional<ScalarOp> kind = combining_op(op);
    for (const int axis : axes) {
      for_each_case(lanes(op.operands, axis), [&](const Case& joint, auto values) {
        // What comes after a scan's elements does not reach them.
        if (scans && joint.end == End::Last) return;
        if (kind && is_neutral(nesting_, *kind, values[0], source_of(op))) return;
        const bool may_vanish =
            kind &&
            is_neutral(nesting_, *kind, Scalar{op.result()->type.element, 0}, source_of(op));
        report(op, joint, may_vanish ? is_zero_at_launch(context_, values[0]) : nullptr);
      });
    }
    for (const Value* result : op.results) {
      define(result, [&](int axis) {
        const bool is_combined = std::ranges::count(axes, axis) > 0;
        if (is_combined && !scans) return Track{.varies = false};
        return combine(lanes(op.operands, axis), [&](auto values) {
          const bool stays = kind && !is_combined && std::holds_alternative<Scalar>(values[0]) &&
                             fold(*kind, result, std::array{values[0], values[0]}) == values[0];
          return stays ? values[0] : PaddingValue();
        });
      });
    }
  }

  static bool is_zero(const PaddingValue& value) {
    return std::holds_alternative<Scalar>(value) && std::get<Scalar>(value).as_double() == 0;
  }

  void follow_product(const Op& op) {
    const MatmulOp product(op);
    for_each_case({lane(product.a(), 1), lane(product.b(), 0)},
                  [&](const Case& joint, auto values) {
                    if (!is_zero(values[0]) && !is_zero(values[1])) report(op, joint);
                  });
    define_product(op.result(), {product.a(), product.b(), product.accumulator()});
  }

  // The rows are a's and the columns b's. Both have the batch axes.
  void define_product(const Value* result, const BatchedProduct& product) {
    const int columns = result->type.rank() - 1;
    define(result, [&](int axis) {
      std::vector<Lane> operands;
      if (axis != columns) operands.push_back(lane(product.a, axis));
      if (axis != columns - 1) operands.push_back(lane(product.b, axis));
      operands.push_back(lane(product.accumulator, axis));
      Track sum = combine(operands, [&](auto values) {
        const bool vanishes = std::ranges::any_of(values.first(values.size() - 1), is_zero);
        return vanishes ? values.back() : PaddingValue();
      });
      sum.varies = true;
      sum.is_position = false;
      return sum;
    });
  }

  void follow_write(const Op& op) {
    const Access& access = op.get<Access>();
    if (!writes_memory(op)) return;
    const bool accumulates = op.kind == OpKind::Atomic && access.atomic <= AtomicOp::Xor;
    for (size_t axis = 0; axis < access.axes.size(); ++axis) {
      const AccessAxis& along = access.axes[axis];
      if (along.tile_axis < 0) continue;
      const Lane index = lane(AccessOp(op).position(axis), along.tile_axis);
      const bool scatters = along.gathered && !index.track.cases.empty();
      if (!scatters && (!accumulates || (along.gathered && !index.track.is_position))) continue;
      for_each_case(
          {index, lane(op.operands.back(), along.tile_axis)}, [&](Case joint, auto values) {
            const auto* position = std::get_if<Scalar>(values.data());
            if (is_idle_write(op, values[1]) || (scatters && position && position->as_double() < 0))
              return;
            if (scatters || keep_inside(joint.overhang, edge_of(op, axis, joint.end)))
              report(op, joint);
          });
    }
  }

  void follow_permutation(const Op& op) {
    const int moved = axis_of(op);
    if (op.kind == OpKind::Scatter) {
      for (const Case& ranks : track(GatherOp(op).indices(), moved).cases) report(op, ranks);
    }
    define(op.result(), [&](int axis) {
      if (axis == moved && op.kind == OpKind::Scatter) return Track{};
      const Track indices = forget_values(track(GatherOp(op).indices(), axis));
      return axis == moved ? indices : either(track(source_of(op), axis), indices);
    });
  }

  void follow_shape(const Op& op) {
    if (op.kind == OpKind::Detach || op.kind == OpKind::Exchange) {
      for (size_t i = 0; i < op.results.size(); ++i)
        define(op.results[i], [&](int axis) { return track(op.operands[i], axis); });
      return;
    }
    if (op.results.size() != 1 || op.operands.empty() || !source_of(op)->type.is_tile()) return;
    const Value* source = source_of(op);
    define(op.result(), [&](int axis) {
      switch (op.kind) {
        case OpKind::Broadcast:
          return source->type.shape[axis] == op.result()->type.shape[axis] ? track(source, axis)
                                                                           : Track{.varies = false};
        case OpKind::Permute:
          return track(source, op.get<Axes>()[axis]);
        case OpKind::Flip:
          return axis == axis_of(op) ? flipped(track(source, axis)) : track(source, axis);
        case OpKind::Slice:
          return slice(op, axis);
        case OpKind::Reshape:
          return reshape(source, op.result()->type.shape, axis);
        default:
          return Track{};
      }
    });
  }

  Track slice(const Op& op, int axis) const {
    Track result = track(source_of(op), axis);
    const auto origin = constant_int(op.operands[2 + axis]);
    const int64_t length = source_of(op)->type.shape[axis];
    for (Case each : std::exchange(result.cases, {})) {
      if (!origin) break;
      const int64_t cut =
          each.end == End::First ? *origin : length - *origin - op.result()->type.shape[axis];
      const auto is_this_axis = [&](const Edge& edge) {
        return !edge.access->get<Access>().axes[edge.axis].gathered && length_of(edge) == length;
      };
      if (cut > 0 && (cut >= length || !std::ranges::all_of(each.overhang.outside, is_this_axis)))
        continue;
      for (Edge& edge : each.overhang.outside) edge.cut += std::max<int64_t>(cut, 0);
      result.cases.push_back(each);
    }
    return result;
  }

  // In row-major order an axis spans the strides from its own to the next one's. The new axis has
  // the padding of each old one that it overlaps.
  Track reshape(const Value* source, const Shape& shape, int axis) const {
    const auto stride = [](const Shape& of, int at) {
      return element_count(Shape(of.begin() + at + 1, of.end()));
    };
    const int64_t low = stride(shape, axis);
    const int64_t high = low * shape[axis];
    Track result{.varies = false};
    for (int old = 0; old < source->type.rank(); ++old) {
      const int64_t old_low = stride(source->type.shape, old);
      const int64_t old_high = old_low * source->type.shape[old];
      if (std::max(low, old_low) >= std::min(high, old_high)) continue;
      Track part = track(source, old);
      for (Case& each : part.cases) {
        for (Edge& edge : each.overhang.outside)
          edge.group = high < old_high ? high / old_low : edge.group;
      }
      result = either(result, part);
    }
    return result;
  }

  static PaddingValue same_in_both(std::span<const PaddingValue> values) {
    return values[0] == values[1] ? values[0] : PaddingValue();
  }

  void follow_branch(const Op& op) {
    for (const Region& side : op.regions) follow(side);
    for (size_t i = 0; i < op.results.size(); ++i) {
      define(op.results[i], [&](int axis) {
        return either(track(op.regions[0].yields[i], axis), track(op.regions[1].yields[i], axis));
      });
    }
  }

  // A window that moves with the loop hangs over in one iteration, and the others' elements are
  // real. So only the padding of windows that stay put is carried round. If moving ones change
  // nothing, an element is still padding where they all hang over.
  bool moves_in(const Op& loop, const Case& padded) const {
    return std::ranges::any_of(padded.overhang.outside, [&](const Edge& edge) {
      const Value* position = AccessOp(*edge.access).position(edge.axis);
      if (nesting_.encloses(loop, edge.throughout)) return true;  // It moves with an inner loop.
      return nesting_.encloses(loop, edge.access) &&
             (loop.kind == OpKind::Loop ? nesting_.is_defined_in(position, loop)
                                        : counters_of(nesting_, position).contains({&loop}));
    });
  }

  void follow_loop(const Op& op) {
    constexpr int kMostRounds = 3;
    const Region& body = op.regions[0];
    const size_t count = op.results.size();
    const auto initial = std::span(op.operands).last(count);
    const auto carried = std::span(body.arguments).last(count);
    const auto next = std::span(body.yields).last(count);
    const auto around = [&](size_t i, int axis, bool leaves) {
      Track again = track(next[i], axis);
      std::vector<Case> moving;
      for (Case each : std::exchange(again.cases, {})) {
        const bool moves = moves_in(op, each);
        if (moves && !leaves) continue;
        if (moves && each.value != PaddingValue(carried[i])) {
          moving.push_back({each.overhang, each.end});
          continue;
        }
        for (Edge& edge : each.overhang.outside) edge.throughout = moves ? &op : edge.throughout;
        again.cases.push_back(each);
      }
      Track result =
          combine({lane(initial[i], axis), {again, unpadded(next[i])}}, [&](auto values) {
            return values[1] == PaddingValue(carried[i]) ? values[0] : same_in_both(values);
          });
      return either(result, {.cases = moving});
    };
    // What an earlier visit found is a better start, and keeps nested loops from multiplying.
    for (size_t i = 0; i < count; ++i) {
      if (!tracks_.contains(carried[i]))
        define(carried[i], [&](int axis) { return either(track(initial[i], axis), {}); });
    }
    for (int round = 0, changed = 1; round < kMostRounds && changed > 0; ++round) {
      follow(body);
      changed = 0;
      for (size_t i = 0; i < count; ++i) {
        define(carried[i], [&](int axis) {
          Track joined = around(i, axis, false);
          changed += joined != track(carried[i], axis);
          return joined;
        });
      }
    }
    for (size_t i = 0; i < count; ++i)
      define(op.results[i], [&](int axis) { return around(i, axis, true); });
  }

  const PaddingContext& context_;
  const Nesting& nesting_;
  const std::set<const Value*>& unfilled_;
  const BatchedProducts& batches_;
  std::unordered_map<const Value*, Tracks> tracks_;
  std::vector<Edge> edges_;
  std::unordered_map<const Op*, std::vector<std::pair<Overhang, Value*>>> reported_;
  std::vector<HarmfulPadding> findings_;
};

}  // namespace

std::vector<HarmfulPadding> find_harmful_padding(const PaddingContext& context,
                                                 const std::set<const Value*>& unfilled,
                                                 const BatchedProducts& batches) {
  Follower follower(context, unfilled, batches);
  follower.follow(context.kernel.body);
  return follower.take_findings();
}

}  // namespace tile
