#include "compiler/layout/lane_plan.h"

#include <algorithm>
#include <map>
#include <tuple>

namespace tile {
namespace {

// For each lane a value, an item or a lane; -1 where any will do.
using Choices = PerLane<int>;

constexpr Choices kAny = [] {
  Choices any{};
  any.fill(-1);
  return any;
}();

// The lanes that have each bit of their number set.
constexpr std::array<uint32_t, 5> kLanesWithBit = {0xffff0000, 0xff00ff00, 0xf0f0f0f0, 0xcccccccc,
                                                   0xaaaaaaaa};

// One shuffle's worth of moves.
struct Round {
  Choices offered_item = kAny;
  Choices taken_from = kAny;
};

struct Schedule {
  std::vector<Round> rounds;
  std::vector<Choices> round_of;  // For each item of the result.
};

bool has_room(const Round& round, int lane, LaneSlot need) {
  int offered = round.offered_item[need.lane];
  if (round.taken_from[lane] >= 0)
    return round.taken_from[lane] == need.lane && offered == need.item;
  return offered < 0 || offered == need.item;
}

Schedule color_moves(const LaneNeeds& needs) {
  Schedule schedule{{}, std::vector<Choices>(needs.size(), kAny)};
  std::vector<Round>& rounds = schedule.rounds;
  PerLane<size_t> first_free{};
  for (size_t item = 0; item < needs.size(); ++item) {
    for (int lane = 0; lane < kWarpSize; ++lane) {
      LaneSlot need = needs[item][lane];
      if (!need.exists()) continue;
      size_t& free = first_free[lane];
      while (free < rounds.size() && rounds[free].taken_from[lane] >= 0) ++free;
      size_t round = free;
      while (round < rounds.size() && !has_room(rounds[round], lane, need)) ++round;
      if (round == rounds.size()) rounds.emplace_back();
      rounds[round].offered_item[need.lane] = need.item;
      rounds[round].taken_from[lane] = need.lane;
      schedule.round_of[item][lane] = static_cast<int>(round);
    }
  }
  return schedule;
}

bool stays_put(const Choices& taken_from) {
  for (int lane = 0; lane < kWarpSize; ++lane) {
    if (taken_from[lane] >= 0 && taken_from[lane] != lane) return false;
  }
  return true;
}

// A value and the lanes that want it.
struct Option {
  int value;
  uint32_t lanes;
};

std::vector<Option> options_of(const Choices& choices) {
  std::vector<Option> options;
  for (int lane = 0; lane < kWarpSize; ++lane) {
    if (choices[lane] < 0) continue;
    auto option = std::ranges::find(options, choices[lane], &Option::value);
    if (option == options.end()) option = options.insert(option, {choices[lane], 0});
    option->lanes |= 1U << lane;
  }
  return options;
}

// Lanes that part the options in two. A bit of the lane's number is best: the halves then recur in
// other items' trees, so that n items take n log n selects and not n squared.
uint32_t dividing_lanes(const std::vector<Option>& options) {
  for (uint32_t lanes : kLanesWithBit) {
    auto within = [](uint32_t set) { return [set](Option o) { return (o.lanes & ~set) == 0; }; };
    auto inside = std::ranges::count_if(options, within(lanes));
    auto outside = std::ranges::count_if(options, within(~lanes));
    if (inside > 0 && outside > 0 && inside + outside == std::ssize(options)) return lanes;
  }
  return options.back().lanes;
}

class LanePlanner {
 public:
  LanePlanner(int source_items, int element_bytes)
      : source_items_(source_items), per_word_(std::max(4 / element_bytes, 1)) {}

  LanePlan plan(const Schedule& schedule) {
    arrivals_.resize(schedule.rounds.size());
    std::map<Choices, std::vector<int>> rounds_by_lanes;
    for (int round = 0; round < std::ssize(schedule.rounds); ++round) {
      rounds_by_lanes[schedule.rounds[round].taken_from].push_back(round);
    }
    for (const auto& [taken_from, rounds] : rounds_by_lanes) send(schedule, taken_from, rounds);
    for (const Choices& rounds : schedule.round_of) plan_.results.push_back(receive(rounds));
    return std::move(plan_);
  }

 private:
  // What a round delivers: an element, or one of those in a word.
  struct Arrival {
    int value = -1;
    int place = -1;
  };

  int step(LaneStep::Kind kind, std::vector<int> operands, uint32_t detail = 0) {
    int next = source_items_ + static_cast<int>(plan_.steps.size());
    auto [entry, is_new] = known_steps_.try_emplace({kind, detail, operands}, next);
    if (is_new) plan_.steps.push_back({kind, std::move(operands), detail});
    return entry->second;
  }

  int select(const std::vector<Option>& options) {
    if (options.size() <= 1) return options.empty() ? -1 : options.front().value;
    uint32_t lanes = dividing_lanes(options);
    std::vector<Option> inside;
    std::vector<Option> outside;
    for (Option option : options) (option.lanes & lanes ? inside : outside).push_back(option);
    return step(LaneStep::Kind::Select, {select(inside), select(outside)}, lanes);
  }

  // Rounds between the same lanes share a formula, and narrow elements a word.
  void send(const Schedule& schedule, const Choices& taken_from, std::span<const int> rounds) {
    bool moves = !stays_put(taken_from);
    if (moves) plan_.formulas.push_back(fit_lane_formula(taken_from));
    while (!rounds.empty()) {
      auto word = rounds.first(moves ? std::min(per_word_, rounds.size()) : 1);
      rounds = rounds.subspan(word.size());
      int value = select(options_of(offers(schedule, word)));
      if (moves) value = step(LaneStep::Kind::Shuffle, {value}, plan_.formulas.size() - 1);
      for (int place = 0; place < std::ssize(word); ++place) {
        arrivals_[word[place]] = {value, word.size() > 1 ? place : -1};
      }
    }
  }

  Choices offers(const Schedule& schedule, std::span<const int> word) {
    Choices values = schedule.rounds[word.front()].offered_item;
    for (int lane = 0; lane < kWarpSize && word.size() > 1; ++lane) {
      if (values[lane] < 0) continue;
      std::vector<int> items;
      for (int round : word) items.push_back(schedule.rounds[round].offered_item[lane]);
      values[lane] = step(LaneStep::Kind::Pack, std::move(items));
    }
    return values;
  }

  int unpack(Arrival arrival) {
    if (arrival.place < 0) return arrival.value;
    return step(LaneStep::Kind::Unpack, {arrival.value}, arrival.place);
  }

  // Selects among whole words where it can, since their other elements need the same selects.
  int receive(const Choices& rounds) {
    std::vector<Option> options = options_of(rounds);
    if (options.empty()) return -1;
    int place = arrivals_[options.front().value].place;
    bool same_place = std::ranges::all_of(
        options, [&](Option option) { return arrivals_[option.value].place == place; });
    for (Option& option : options) {
      option.value = same_place ? arrivals_[option.value].value : unpack(arrivals_[option.value]);
    }
    return unpack({select(options), same_place ? place : -1});
  }

  int source_items_;
  size_t per_word_;
  LanePlan plan_;
  std::vector<Arrival> arrivals_;
  std::map<std::tuple<LaneStep::Kind, uint32_t, std::vector<int>>, int> known_steps_;
};

}  // namespace

int LanePlan::count(LaneStep::Kind kind) const {
  return static_cast<int>(std::ranges::count(steps, kind, &LaneStep::kind));
}

LanePlan plan_lanes(const LaneNeeds& needs, int source_items, int element_bytes) {
  return LanePlanner(source_items, element_bytes).plan(color_moves(needs));
}

}  // namespace tile
