#include "compiler/analysis/padding_cases.h"

#include <algorithm>
#include <utility>

namespace tile {
namespace {

// Each window that differs from the rest doubles the cases. Those with most padding come first.
constexpr size_t kMostCases = 16;
constexpr size_t kMostEdges = 16;
constexpr size_t kMostSplits = 4;
constexpr size_t kMostConditions = 4;

bool has(const std::vector<Edge>& edges, const Edge& edge) {
  return std::ranges::count(edges, edge.id, &Edge::id) > 0;
}

void add(std::vector<Edge>& edges, const std::vector<Edge>& more) {
  for (const Edge& edge : more) {
    const auto known = std::ranges::find(edges, edge.id, &Edge::id);
    if (known == edges.end()) {
      if (edges.size() < kMostEdges) edges.push_back(edge);
    } else if (known->is_meant) {
      *known = edge;
    }
  }
}

bool on_one_axis(const Edge& a, const Edge& b) {
  return a.axis == b.axis && ir::buffer_of(*a.access) == ir::buffer_of(*b.access);
}

// Shifted windows on one tensor are a stencil, whose zeros are its boundary. An element is padding
// only where the unshifted one hangs over, or all of them do.
bool can_be_inside(const Edge& edge, const std::vector<Edge>& outside) {
  const auto is_neighbour = [&](const Edge& other) { return on_one_axis(edge, other); };
  const auto is_centre = [&](const Edge& other) {
    return is_neighbour(other) && shift_of(other) == 0;
  };
  return !has(outside, edge) && (std::ranges::none_of(outside, is_neighbour) ||
                                 (shift_of(edge) != 0 && std::ranges::any_of(outside, is_centre)));
}

Condition negated(Condition condition) {
  condition.holds = !condition.holds;
  return condition;
}

// False if it contradicts one of them.
bool add(std::vector<Condition>& conditions, const Condition& next) {
  if (std::ranges::count(conditions, Condition()) > 0) return true;
  if (std::ranges::count(conditions, negated(next)) > 0) return false;
  if (std::ranges::count(conditions, next) == 0) conditions.push_back(next);
  if (next.test == nullptr || conditions.size() > kMostConditions) conditions = {Condition()};
  return true;
}

bool merge(Overhang& into, const Overhang& other) {
  std::vector<Edge> outside = into.outside;
  outside.insert(outside.end(), other.outside.begin(), other.outside.end());
  const auto fits = [&](const Edge& edge) { return can_be_inside(edge, outside); };
  if (!std::ranges::all_of(into.inside, fits) || !std::ranges::all_of(other.inside, fits))
    return false;
  add(into.outside, other.outside);
  add(into.inside, other.inside);
  return std::ranges::all_of(other.conditions,
                             [&](const Condition& each) { return add(into.conditions, each); });
}

// Of a stencil's windows, the one that leaves the tensor last tells whether any is inside.
bool leaves_last(const Edge& edge, const std::vector<Edge>& edges) {
  return std::ranges::none_of(edges, [&](const Edge& other) {
    return on_one_axis(edge, other) && (edge.end == End::Last ? shift_of(other) < shift_of(edge)
                                                              : shift_of(other) > shift_of(edge));
  });
}

// The operand's cases at that end, and last those in which it has no padding.
std::vector<Case> options_of(const Lane& operand, End end) {
  std::vector<Case> options;
  Case whole{.value = operand.otherwise};
  for (const Case& each : operand.track.cases) {
    if (each.end != end) continue;
    options.push_back(each);
    std::ranges::copy_if(
        each.overhang.outside, std::back_inserter(whole.overhang.inside), [&](const Edge& edge) {
          return edge.group == 1 && edge.cut == 0 && leaves_last(edge, each.overhang.outside);
        });
  }
  if (operand.track.splits.empty()) options.push_back(whole);
  for (const Case& split : operand.track.splits)
    options.emplace_back(split).overhang.inside = whole.overhang.inside;
  return options;
}

bool same_edges(const Overhang& a, const Overhang& b) {
  const auto key = [](const Edge& edge) {
    return std::tuple(edge.id, edge.group, edge.cut, edge.throughout, edge.is_meant, edge.spacing);
  };
  return std::ranges::is_permutation(a.outside, b.outside, {}, key, key) &&
         std::ranges::is_permutation(a.inside, b.inside, {}, key, key);
}

// Cases that differ only in one test's outcome become one.
void add(std::vector<Case>& cases, Case next) {
  std::vector<Condition>& conditions = next.overhang.conditions;
  const auto find = [&] {
    return std::ranges::find_if(cases, [&](const Case& each) {
      return each.end == next.end && each.value == next.value &&
             each.is_replaced == next.is_replaced && same_edges(each.overhang, next.overhang) &&
             std::ranges::is_permutation(each.overhang.conditions, conditions);
    });
  };
  if (find() != cases.end()) return;
  for (auto condition = conditions.begin(); condition != conditions.end(); ++condition) {
    *condition = negated(*condition);
    if (const auto other = find(); other != cases.end()) {
      cases.erase(other);
      conditions.erase(condition);
      return add(cases, std::move(next));
    }
    *condition = negated(*condition);
  }
  if (cases.size() < 2 * kMostCases) cases.push_back(std::move(next));
}

// The ways to take one option of each operand. Those that do not fit are left out.
std::vector<Joint> joints_of(const std::vector<std::vector<Case>>& options, End end) {
  std::vector<Joint> joints{{{.end = end}}};
  for (const std::vector<Case>& of_operand : options) {
    for (const Joint& earlier : std::exchange(joints, {})) {
      for (const Case& option : of_operand) {
        Joint joint = earlier;
        joint.values.push_back(option.value);
        joint.is_padded.push_back(!option.overhang.outside.empty());
        joint.is_replaced |= option.is_replaced;
        if (joints.size() < kMostCases && merge(joint.overhang, option.overhang))
          joints.push_back(std::move(joint));
      }
    }
  }
  return joints;
}

bool has_splits(const std::vector<Lane>& operands) {
  return std::ranges::any_of(operands, [](const Lane& lane) { return !lane.track.splits.empty(); });
}

// Splits that say nothing are dropped. Too many become one that is never reported.
void prune(std::vector<Case>& splits) {
  const auto tells = [](const Case& split) {
    return split.is_replaced || std::holds_alternative<Scalar>(split.value) ||
           std::ranges::count(split.overhang.conditions, Condition()) > 0;
  };
  if (std::ranges::none_of(splits, tells)) splits.clear();
  if (splits.size() > kMostSplits) splits = {{{.conditions = {Condition()}}}};
}

}  // namespace

void for_each_case(const std::vector<Lane>& operands,
                   const std::function<void(const Joint&)>& visit) {
  if (std::ranges::all_of(operands, [](const Lane& lane) { return lane.track.cases.empty(); }))
    return;
  for (const End end : {End::Last, End::First}) {
    std::vector<std::vector<Case>> options;
    for (const Lane& operand : operands) options.push_back(options_of(operand, end));
    for (Joint& joint : joints_of(options, end)) {
      const std::vector<Edge>& edges = joint.overhang.outside;
      // Nothing tells which element of a mask meets padding that has moved.
      const bool has_moved =
          std::ranges::any_of(edges, [](const Edge& edge) { return edge.spacing != 1; });
      for (size_t i = 0; has_moved && i < operands.size(); ++i) {
        if (!joint.is_padded[i] && !operands[i].track.splits.empty())
          joint.overhang.conditions = {Condition()};
      }
      if (!edges.empty()) visit(joint);
    }
  }
}

Track combine(const std::vector<Lane>& operands, const std::function<void(Joint&)>& fold) {
  Track result{.varies = false};
  for (const Lane& operand : operands) {
    result.is_position |= operand.track.is_position;
    result.varies |= operand.track.varies;
  }
  for_each_case(operands, [&](Joint joint) {
    fold(joint);
    add(result.cases, static_cast<const Case&>(joint));
  });
  if (!has_splits(operands)) return result;
  std::vector<std::vector<Case>> options;
  for (const auto& [track, otherwise] : operands)
    options.push_back(track.splits.empty() ? std::vector{Case{.value = otherwise}} : track.splits);
  for (Joint& joint : joints_of(options, End::Last)) {
    fold(joint);
    add(result.splits, static_cast<const Case&>(joint));
  }
  prune(result.splits);
  return result;
}

Track either(Track a, const Track& b) {
  a.is_position |= b.is_position;
  a.varies |= b.varies;
  for (const Case& each : b.cases) add(a.cases, each);
  for (const Case& each : b.splits) add(a.splits, each);
  prune(a.splits);
  return a;
}

Track flipped(Track track) {
  for (Case& each : track.cases) each.end = opposite(each.end);
  return moved(std::move(track));
}

Track forget_values(Track track) {
  for (Case& each : track.cases) each.value = {};
  for (Case& each : track.splits) each.value = {};
  prune(track.splits);
  track.is_position = false;
  return track;
}

Track moved(Track track) {
  for (Case& each : track.cases) {
    for (Edge& edge : each.overhang.outside) edge.spacing = 0;
  }
  for (Case& each : track.splits) each.overhang.conditions = {Condition()};
  return track;
}

bool share_a_load(const Track& a, const Track& b) {
  const auto share = [](const Case& x, const Case& y) {
    const std::vector<Edge>& edges = x.overhang.outside;
    return std::ranges::find_first_of(edges, y.overhang.outside, {}, &Edge::access,
                                      &Edge::access) != edges.end();
  };
  return std::ranges::find_first_of(a.cases, b.cases, share) != a.cases.end();
}

bool is_masked(const Track& track) {
  return !track.splits.empty() || std::ranges::any_of(track.cases, [](const Case& each) {
    return each.is_replaced || !each.overhang.conditions.empty();
  });
}

std::vector<Case> splits_on(const ir::Value* test, int axis) {
  std::vector<Case> splits;
  for (const bool holds : {true, false})
    splits.push_back({{.conditions = {{test, holds, axis}}}, End::Last, Scalar::from_bool(holds)});
  return splits;
}

Track provided(Track track, const Condition& condition) {
  for (std::vector<Case>* cases : {&track.cases, &track.splits}) {
    for (Case& each : std::exchange(*cases, {})) {
      if (add(each.overhang.conditions, condition)) cases->push_back(std::move(each));
    }
  }
  return track;
}

bool keep_inside(Overhang& overhang, const Edge& edge) { return merge(overhang, {{}, {edge}}); }

}  // namespace tile
