#include "compiler/analysis/padding_cases.h"

#include <algorithm>
#include <utility>

namespace tile {
namespace {

// Each window that differs from the rest doubles the cases. Those with most padding come first.
constexpr size_t kMostCases = 16;
constexpr size_t kMostEdges = 16;

bool has(const std::vector<Edge>& edges, const Edge& edge) {
  return std::ranges::count(edges, edge.id, &Edge::id) > 0;
}

void add(std::vector<Edge>& edges, const std::vector<Edge>& more) {
  for (const Edge& edge : more) {
    const auto known = std::ranges::find(edges, edge.id, &Edge::id);
    if (known == edges.end()) {
      if (edges.size() < kMostEdges) edges.push_back(edge);
    } else if (known->is_filled) {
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

bool merge(Overhang& into, const Overhang& other) {
  std::vector<Edge> outside = into.outside;
  outside.insert(outside.end(), other.outside.begin(), other.outside.end());
  const auto fits = [&](const Edge& edge) { return can_be_inside(edge, outside); };
  if (!std::ranges::all_of(into.inside, fits) || !std::ranges::all_of(other.inside, fits))
    return false;
  add(into.outside, other.outside);
  add(into.inside, other.inside);
  return true;
}

// Of a stencil's windows, the one that leaves the tensor last tells whether any is inside.
bool leaves_last(const Edge& edge, const std::vector<Edge>& edges) {
  return std::ranges::none_of(edges, [&](const Edge& other) {
    return on_one_axis(edge, other) && (edge.end == End::Last ? shift_of(other) < shift_of(edge)
                                                              : shift_of(other) > shift_of(edge));
  });
}

struct Choice {
  Overhang overhang;
  std::vector<PaddingValue> values;
};

// The operand's cases at that end, and last the one in which it has no padding.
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
  options.push_back(whole);
  return options;
}

bool same_edges(const Overhang& a, const Overhang& b) {
  const auto key = [](const Edge& edge) {
    return std::tuple(edge.id, edge.group, edge.cut, edge.throughout, edge.is_filled);
  };
  return std::ranges::is_permutation(a.outside, b.outside, {}, key, key) &&
         std::ranges::is_permutation(a.inside, b.inside, {}, key, key);
}

void add(std::vector<Case>& cases, const Case& next) {
  const bool is_known = std::ranges::any_of(cases, [&](const Case& each) {
    return each.end == next.end && each.value == next.value &&
           same_edges(each.overhang, next.overhang);
  });
  if (!is_known && cases.size() < 2 * kMostCases) cases.push_back(next);
}

}  // namespace

void for_each_case(const std::vector<Lane>& operands,
                   const std::function<void(const Case&, PaddingValues)>& visit) {
  if (std::ranges::any_of(operands, [](const Lane& lane) { return lane.track.is_masked; }) ||
      std::ranges::all_of(operands, [](const Lane& lane) { return lane.track.cases.empty(); }))
    return;
  for (const End end : {End::Last, End::First}) {
    std::vector<Choice> choices(1);
    for (const Lane& operand : operands) {
      const std::vector<Case> options = options_of(operand, end);
      for (const Choice& earlier : std::exchange(choices, {})) {
        for (const Case& option : options) {
          Choice choice = earlier;
          choice.values.push_back(option.value);
          if (choices.size() < kMostCases && merge(choice.overhang, option.overhang))
            choices.push_back(std::move(choice));
        }
      }
    }
    for (const Choice& choice : choices) {
      if (!choice.overhang.outside.empty()) visit({choice.overhang, end}, choice.values);
    }
  }
}

Track combine(const std::vector<Lane>& operands,
              const std::function<PaddingValue(PaddingValues)>& fold) {
  Track result{.varies = false};
  for (const Lane& operand : operands) {
    result.is_masked |= operand.track.is_masked;
    result.is_position |= operand.track.is_position;
    result.varies |= operand.track.varies;
  }
  for_each_case(operands, [&](const Case& joint, PaddingValues values) {
    add(result.cases, {joint.overhang, joint.end, fold(values)});
  });
  return result;
}

Track either(Track a, const Track& b) {
  a.is_masked |= b.is_masked;
  a.is_position |= b.is_position;
  a.varies |= b.varies;
  for (const Case& each : b.cases) add(a.cases, each);
  if (a.is_masked) a.cases.clear();
  return a;
}

Track flipped(Track track) {
  for (Case& each : track.cases) each.end = opposite(each.end);
  return track;
}

Track forget_values(Track track) {
  for (Case& each : track.cases) each.value = {};
  track.is_position = false;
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

bool keep_inside(Overhang& overhang, const Edge& edge) { return merge(overhang, {{}, {edge}}); }

}  // namespace tile
