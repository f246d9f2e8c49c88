#include "compiler/analysis/padding.h"

#include <algorithm>
#include <utility>

#include <cmath>
#include "compiler/analysis/combiners.h"
#include "compiler/analysis/padding_masks.h"
#include "compiler/analysis/padding_shapes.h"
#include "compiler/analysis/padding_uses.h"

namespace tile {
namespace {

using namespace ir;
using enum ScalarOp;

using Tracks = std::vector<Track>;  // One for each axis of a tile.

class Follower {
 public:
  // The loads in `factors` have a fill of 1 that is meant for a product.
  Follower(const PaddingContext& context, const PaddingNotes& notes, std::set<const Op*> factors)
      : context_(context), nesting_(context.nesting), notes_(notes), factors_(std::move(factors)) {}

  void follow(const Region& region) {
    for (const Op& op : region.ops) follow(op);
  }

  std::vector<HarmfulPadding> take_findings() { return std::move(findings_); }
  const std::set<const Op*>& factors() const { return factors_; }

 private:
  void follow(const Op& op) {
    if (op.kind == OpKind::If) return follow_branch(op);
    if (is_loop(op)) return follow_loop(op);
    if (!involves_tiles(op)) return;
    if (!op.results.empty() && notes_.batched_products.contains(op.result()))
      return define_product(op.result(), notes_.batched_products.at(op.result()));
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
    for (int axis = 0; axis < value->type.rank(); ++axis) {
      Track& track = tracks.emplace_back(track_along(axis));
      // The host works a mask out as a whole, however it was put together.
      if (value->type.element == ScalarType::Bool && !track.splits.empty())
        track.splits = splits_on(value, axis);
    }
    if (!tracks.empty()) tracks_[value] = std::move(tracks);
  }

  // Null if nobody is to blame, or it is known already. The first edge takes the blame.
  HarmfulPadding* report(const Op& use, Case harmful, Value* harmless_if = nullptr) {
    std::vector<Edge>& edges = harmful.overhang.outside;
    const auto unmeant = std::ranges::find(edges, false, &Edge::is_meant);
    if (unmeant == edges.end() ||
        std::ranges::count(harmful.overhang.conditions, nullptr, &Condition::test) > 0)
      return nullptr;
    std::iter_swap(edges.begin(), unmeant);
    auto& known = reported_[&use];
    if (std::ranges::count(known, std::pair(harmful.overhang, harmless_if)) > 0) return nullptr;
    known.emplace_back(harmful.overhang, harmless_if);
    HarmfulPadding& finding = findings_.emplace_back(Exposure{&use, harmful.overhang}, harmless_if);
    if (harmful.is_replaced && std::holds_alternative<Scalar>(harmful.value))
      finding.replacement = std::get<Scalar>(harmful.value);
    for (const Value* operand : use.operands) add_rows(finding, operand);
    return &finding;
  }

  // The windows that the finding's masks meet along their other axes.
  void add_rows(Exposure& finding, const Value* operand) const {
    const auto is_new = [&](const Condition& other) {
      const auto crosses = [&](const Condition& own) {
        return own.test == other.test && own.axis != other.axis;
      };
      const auto is_known = [&](const Exposure::Rows& rows) {
        return rows.test == other.test && rows.axis == other.axis;
      };
      return std::ranges::any_of(finding.overhang.conditions, crosses) &&
             std::ranges::none_of(finding.rows, is_known);
    };
    for (int axis = 0; axis < operand->type.rank() && !finding.overhang.conditions.empty();
         ++axis) {
      for (const Case& each : track(operand, axis).cases) {
        for (const Condition& other : each.overhang.conditions) {
          if (is_new(other))
            finding.rows.push_back({other.test, other.axis, each.overhang.outside.front()});
        }
      }
    }
  }

  // Zeros must be known to be neutral. What the author chose must be known not to be.
  bool counts(ScalarOp op, const Case& padded, const Value* tile) const {
    return padded.is_replaced ? spoils(nesting_, op, padded.value, tile)
                              : !is_neutral(nesting_, op, padded.value, tile);
  }

  const ResultUses& uses() {
    if (!uses_) uses_.emplace(context_.kernel, nesting_);
    return *uses_;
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
    const bool is_filled = !notes_.unfilled_loads.contains(op.result());
    const auto stated = constant_of(AccessOp(op).fill());
    const PaddingValue fill = stated ? PaddingValue(*stated) : PaddingValue();
    const bool is_meant = is_filled && !is_extreme(fill) && !factors_.contains(&op);
    if (op.get<Access>().axes[axis].gathered) {
      const Track indices = track(AccessOp(op).position(axis), tile_axis);
      // Indices that are data are not a window's overhang, but their own padding picks rows.
      if (!indices.is_position || !indices.cases.empty()) {
        Track rows = forget_values(indices);
        rows.varies = true;
        for (size_t i = 0; i < rows.cases.size(); ++i) {
          if (!is_negative(indices.cases[i].value)) continue;
          rows.cases[i].value = fill;
          rows.cases[i].is_replaced = !is_zero(fill);
          for (Edge& edge : rows.cases[i].overhang.outside) edge.is_meant = is_meant;
        }
        return rows;
      }
    }
    Track result;
    for (const End end : {End::Last, End::First}) {
      Edge edge = edge_of(op, axis, end);
      edge.is_meant = is_meant;
      if (!is_filled || may_overhang(edge))
        result.cases.push_back({{{edge}}, end, fill, !is_zero(fill)});
    }
    return result;
  }

  Track compute(const Op& op, int axis) const {
    const std::vector<Lane> operands = lanes(op.operands, axis);
    if (computes(op, Select) && concatenates(op, axis))
      return moved(either(operands[1].track, operands[2].track));
    return compute_track(context_, op, axis, operands);
  }

  // `concat` is a choice between slices that reach past their tiles.
  static bool concatenates(const Op& choice, int axis) {
    const Value* part = choice.operands[2];
    return is_defined_by(part, OpKind::Slice) &&
           part->definition->operands[0]->type.shape[axis] < part->type.shape[axis];
  }

  void follow_map(const Op& op) {
    std::vector<Tracks> results(op.results.size());
    for (int axis = 0; axis < source_of(op)->type.rank(); ++axis) {
      std::vector<Lane> operands = lanes(op.operands, axis);
      // The function has what it needs to test the position.
      for (auto& [track, otherwise] : operands) {
        if (track.is_position || is_masked(track)) track.splits = {{{.conditions = {Condition()}}}};
        if (is_masked(track)) track = provided(track, Condition());
      }
      for_each_case(operands, [&](const Joint& joint) {
        if (const Op* write = map_padding(context_, op, joint.values).harmful_write)
          report(*write, joint);
      });
      for (size_t i = 0; i < results.size(); ++i) {
        results[i].push_back(combine(operands, [&](Joint& joint) {
          joint.value = map_padding(context_, op, joint.values).results[i];
        }));
      }
    }
    for (size_t i = 0; i < results.size(); ++i) tracks_[op.results[i]] = results[i];
  }

  // The axis of a reduction's operand that counts the groups into which a reshape cut the window.
  int axis_of_groups(const Op& reduction, const Edge& edge) const {
    const Value* operand = source_of(reduction);
    for (int axis = 0; axis < operand->type.rank() && edge.group > 1; ++axis) {
      for (const Case& each : track(operand, axis).cases) {
        const Edge& other = each.overhang.outside.front();
        if (other.id == edge.id && other.spacing == edge.group) return axis;
      }
    }
    return -1;
  }

  void check_combination(const Op& op, int axis, Case padded) {
    const Value* tile = source_of(op);
    const auto note = notes_.purposes.find(op.result());
    const auto purpose = note == notes_.purposes.end() ? std::nullopt : std::optional(note->second);
    const bool ranks = purpose == Purpose::Argmin || purpose == Purpose::Argmax;
    const std::optional<ScalarOp> kind =
        ranks ? (purpose == Purpose::Argmin ? Min : Max) : simple_combiner(op);
    const auto* constant = std::get_if<Scalar>(&padded.value);
    if (kind == Mul && padded.is_replaced && constant && constant->as_double() == 1) {
      for (const Edge& edge : padded.overhang.outside) {
        if (constant_of(AccessOp(*edge.access).fill()) == *constant) factors_.insert(edge.access);
      }
    }
    // Each element counts in a mean, and of those that tie the first has the position.
    const bool always_counts =
        purpose == Purpose::Mean || (ranks && padded.end == End::First && !padded.is_replaced);
    Value* harmless_if = nullptr;
    if (!always_counts && kind) {
      if (!counts(*kind, padded, tile) ||
          (!ranks && constant && uses().is_beaten_later(op.result(), *kind, *constant)))
        return;
      unless_real_elements_tie(padded, *kind, track(tile, axis));
      harmless_if = is_neutral_at_launch(context_, *kind, padded.value, tile);
    } else if (padded.is_replaced && (purpose != Purpose::Mean || !constant)) {
      return;
    }
    HarmfulPadding* finding = report(op, padded, harmless_if);
    if (finding && op.kind == OpKind::Reduce)
      finding->stores = uses().stores_of(op, axis_of_groups(op, finding->overhang.outside.front()));
  }

  void follow_combination(const Op& op) {
    const bool scans = op.kind == OpKind::Scan;
    const Axes axes = scans ? Axes{axis_of(op)} : op.get<Reduction>().axes;
    const std::optional<ScalarOp> kind = simple_combiner(op);
    for (const int axis : axes) {
      const std::vector<Lane> operands = lanes(op.operands, axis);
      // Only its author knows what is neutral for a function, which may take the mask itself.
      if (!kind && !notes_.purposes.contains(op.result()) &&
          std::ranges::any_of(operands, is_masked, &Lane::track))
        continue;
      for_each_case(operands, [&](Joint joint) {
        joint.value = joint.values[0];
        // What comes after a scan's elements does not reach them.
        if (!scans || joint.end == End::First) check_combination(op, axis, joint);
      });
    }
    for (const Value* result : op.results) {
      define(result, [&](int axis) {
        const bool is_combined = std::ranges::count(axes, axis) > 0;
        if (is_combined && !scans) return Track{.varies = false};
        return combine(lanes(op.operands, axis), [&](Joint& joint) {
          const PaddingValue& each = joint.values[0];
          const bool stays = kind && (!is_combined || joint.end == End::First) &&
                             std::holds_alternative<Scalar>(each) &&
                             fold(*kind, result, std::array{each, each}) == each;
          joint.value = stays ? each : PaddingValue();
        });
      });
    }
  }

  static bool is_negative(const PaddingValue& value) {
    return std::holds_alternative<Scalar>(value) && std::get<Scalar>(value).as_double() < 0;
  }

  static bool is_zero(const PaddingValue& value) {
    return std::holds_alternative<Scalar>(value) && std::get<Scalar>(value).as_double() == 0;
  }

  void follow_product(const Op& op) {
    const MatmulOp product(op);
    for_each_case({lane(product.a(), 1), lane(product.b(), 0)}, [&](Joint joint) {
      joint.value = joint.values[joint.is_padded[0] ? 0 : 1];
      const auto is_infinite = [](const PaddingValue& value) {
        return std::holds_alternative<Scalar>(value) &&
               std::isinf(std::get<Scalar>(value).as_double());
      };
      if (std::ranges::any_of(joint.values, is_infinite) ||
          (std::ranges::none_of(joint.values, is_zero) && counts(Add, joint, product.a())))
        report(op, joint);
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
      Track sum = combine(operands, [&](Joint& joint) {
        const bool vanishes = std::any_of(joint.values.begin(), joint.values.end() - 1, is_zero);
        joint.value = vanishes ? joint.values.back() : PaddingValue();
      });
      sum.varies = true;
      sum.is_position = false;
      return sum;
    });
  }

  void follow_write(const Op& op) {
    const Access& access = op.get<Access>();
    if (!writes_memory(op)) return;
    const std::optional<ScalarOp> accumulates = accumulating_op(op);
    for (size_t axis = 0; axis < access.axes.size(); ++axis) {
      const AccessAxis& along = access.axes[axis];
      if (along.tile_axis < 0) continue;
      const Lane index = lane(AccessOp(op).position(axis), along.tile_axis);
      const bool scatters = along.gathered && !index.track.cases.empty();
      if (!scatters && (!accumulates || (along.gathered && !index.track.is_position))) continue;
      for_each_case({index, lane(op.operands.back(), along.tile_axis)}, [&](Joint joint) {
        joint.value = joint.values[1];
        if (is_idle_write(op, joint.value) || (scatters && is_negative(joint.values[0])) ||
            (joint.is_replaced && (scatters || !counts(*accumulates, joint, op.operands.back()))))
          return;
        if (scatters || keep_inside(joint.overhang, edge_of(op, axis, joint.end)))
          report(op, joint);
      });
    }
  }

  void follow_permutation(const Op& op) {
    const int along = axis_of(op);
    if (op.kind == OpKind::Scatter) {
      for (const Case& ranks : track(GatherOp(op).indices(), along).cases) {
        if (!ranks.is_replaced && !is_negative(ranks.value)) report(op, ranks);
      }
    }
    define(op.result(), [&](int axis) {
      if (axis == along && op.kind == OpKind::Scatter) return Track{};
      const Track indices = forget_values(track(GatherOp(op).indices(), axis));
      return axis == along ? indices : either(track(source_of(op), axis), indices);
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
    Tracks before;
    for (int axis = 0; axis < source->type.rank(); ++axis) before.push_back(track(source, axis));
    define(op.result(), [&](int axis) { return track_through_shape(op, before, axis); });
  }

  void follow_branch(const Op& op) {
    for (const Region& side : op.regions) follow(side);
    for (size_t i = 0; i < op.results.size(); ++i) {
      define(op.results[i], [&](int axis) {
        Tracks sides;
        for (const Region& side : op.regions) sides.push_back(track(side.yields[i], axis));
        if (std::ranges::none_of(sides, is_masked)) return either(sides[0], sides[1]);
        // A mask is often skipped where the window lies inside.
        for (size_t side = 0; side < 2; ++side) {
          if (sides[side].splits.empty())
            sides[side].splits = {{.value = unpadded(op.regions[side].yields[i])}};
          sides[side] = provided(sides[side], {IfOp(op).condition(), side == 0});
        }
        return either(sides[0], sides[1]);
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

  // What a test was in one iteration says nothing of the others.
  void forget_tests_in(const Op& loop, Case& carried) const {
    const auto changes = [&](const Condition& each) {
      return each.test && each.place != Condition::Place::OnHost &&
             nesting_.is_defined_in(each.test, loop);
    };
    if (std::ranges::any_of(carried.overhang.conditions, changes))
      carried.overhang.conditions = {Condition()};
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
      // What a loop accumulates is no mask.
      std::erase_if(again.splits,
                    [](const Case& each) { return !std::holds_alternative<Scalar>(each.value); });
      for (Case& each : again.splits) forget_tests_in(op, each);
      std::vector<Case> moving;
      for (Case each : std::exchange(again.cases, {})) {
        const bool moves = moves_in(op, each);
        if (moves && !leaves) continue;
        if (moves && each.value != PaddingValue(carried[i])) {
          // Later iterations change any value but an infinity.
          if (!is_extreme(each.value)) each.value = {};
          moving.push_back(each);
          continue;
        }
        forget_tests_in(op, each);
        for (Edge& edge : each.overhang.outside) edge.throughout = moves ? &op : edge.throughout;
        again.cases.push_back(each);
      }
      Track result =
          combine({lane(initial[i], axis), {again, unpadded(next[i])}}, [&](Joint& joint) {
            const bool stays =
                joint.values[1] == PaddingValue(carried[i]) || joint.values[0] == joint.values[1];
            joint.value = stays ? joint.values[0] : PaddingValue();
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
  const PaddingNotes& notes_;
  std::set<const Op*> factors_;
  std::optional<ResultUses> uses_;
  std::unordered_map<const Value*, Tracks> tracks_;
  std::vector<Edge> edges_;
  std::unordered_map<const Op*, std::vector<std::pair<Overhang, Value*>>> reported_;
  std::vector<HarmfulPadding> findings_;
};

}  // namespace

std::vector<HarmfulPadding> find_harmful_padding(const PaddingContext& context,
                                                 const PaddingNotes& notes) {
  Follower first(context, notes, {});
  first.follow(context.kernel.body);
  if (first.factors().empty()) return first.take_findings();
  Follower second(context, notes, first.factors());
  second.follow(context.kernel.body);
  return second.take_findings();
}

}  // namespace tile
