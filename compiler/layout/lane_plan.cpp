#include "compiler/layout/lane_plan.h"

#include <algorithm>
#include <bit>
#include <map>
#include <numeric>
#include <optional>
#include <tuple>

#include "compiler/layout/butterfly.h"
#include "compiler/layout/costs.h"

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
  if (round.taken_from[lane] < 0) return offered < 0 || offered == need.item;
  return round.taken_from[lane] == need.lane && offered == need.item;
}

void assign(Schedule& schedule, size_t round, size_t item, int lane, LaneSlot need) {
  schedule.rounds[round].offered_item[need.lane] = need.item;
  schedule.rounds[round].taken_from[lane] = need.lane;
  schedule.round_of[item][lane] = static_cast<int>(round);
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
      assign(schedule, round, item, lane, need);
    }
  }
  return schedule;
}

// A round for each item of the source, or of the result, so that this side needs no selects.
std::optional<Schedule> color_by_item(const LaneNeeds& needs, bool of_source) {
  Schedule schedule{{}, std::vector<Choices>(needs.size(), kAny)};
  for (size_t item = 0; item < needs.size(); ++item) {
    for (int lane = 0; lane < kWarpSize; ++lane) {
      LaneSlot need = needs[item][lane];
      if (!need.exists()) continue;
      size_t round = of_source ? need.item : item;
      if (round >= schedule.rounds.size()) schedule.rounds.resize(round + 1);
      if (!has_room(schedule.rounds[round], lane, need)) return std::nullopt;
      assign(schedule, round, item, lane, need);
    }
  }
  return schedule;
}

// A permutation of values, some power of which takes lane 0's choices to each other lane's.
struct Rotation {
  std::map<int, int> next;
  PerLane<int> power{};
};

std::optional<Rotation> rotation_like(const std::vector<Choices>& rows, int model_lane) {
  Rotation rotation;
  std::vector<int> turned;
  for (const Choices& row : rows) {
    rotation.next[row[0]] = row[model_lane];
    turned.push_back(row[0]);
  }
  auto is_moved = [&](const Choices& row) {
    return row[0] >= 0 && rotation.next.contains(row[model_lane]);
  };
  if (!std::ranges::all_of(rows, is_moved)) return std::nullopt;
  rotation.power.fill(-1);
  for (int power = 0; power < std::min<int>(std::ssize(rows), kWarpSize); ++power) {
    for (int lane = 0; lane < kWarpSize; ++lane) {
      auto agrees = [&](const Choices& row, int value) {
        return row[lane] < 0 || row[lane] == value;
      };
      if (rotation.power[lane] < 0 && std::ranges::equal(rows, turned, agrees))
        rotation.power[lane] = power;
    }
    for (int& value : turned) value = rotation.next.at(value);
  }
  return std::ranges::min(rotation.power) < 0 ? std::nullopt : std::optional(rotation);
}

std::optional<Rotation> find_rotation(const std::vector<Choices>& rows) {
  for (int lane = 1; lane < kWarpSize; ++lane) {
    if (std::optional<Rotation> rotation = rotation_like(rows, lane)) return rotation;
  }
  return std::nullopt;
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
    send(schedule, rounds_by_lanes);
    receive(schedule);
    return std::move(plan_);
  }

  LanePlan plan(const Butterfly& butterfly) {
    std::vector<int> held(source_items_);
    std::iota(held.begin(), held.end(), 0);
    int bit = 0;
    for (const Trade& trade : butterfly.trades) {
      if (std::exchange(bit, trade.bit) != trade.bit) {
        plan_.formulas.emplace_back(LaneBits{bit, {{0, kWarpSize - 1}}});
      }
      uint32_t high_lanes =
          kLanesWithBit[kLanesWithBit.size() - std::bit_width(static_cast<unsigned>(bit))];
      int& low = held[trade.low_item];
      int& high = held[trade.high_item];
      int got =
          step(LaneStep::Kind::Shuffle, {choose(high_lanes, high, low)}, plan_.formulas.size() - 1);
      low = &low == &high ? got : choose(high_lanes, low, got);
      high = choose(high_lanes, got, high);
    }
    std::vector<Choices> wanted;
    for (const PerLane<LaneSlot>& slots : butterfly.rest) {
      std::ranges::transform(slots, wanted.emplace_back().begin(),
                             [&](LaneSlot slot) { return held[slot.item]; });
    }
    plan_.results = select_all(wanted);
    return std::move(plan_);
  }

 private:
  // What a round delivers: an element, or one of those in a word.
  struct Arrival {
    int value = -1;
    int place = -1;
  };

  // The rounds that travel as one value.
  struct Word {
    std::span<const int> rounds;
    int formula;  // -1 if it stays in its lane.
  };

  int step(LaneStep::Kind kind, std::vector<int> operands, uint32_t detail = 0) {
    int next = source_items_ + static_cast<int>(plan_.steps.size());
    auto [entry, is_new] = known_steps_.try_emplace({kind, detail, operands}, next);
    if (is_new) plan_.steps.push_back({kind, std::move(operands), detail});
    return entry->second;
  }

  int choose(uint32_t lanes, int inside, int outside) {
    if (inside == outside || lanes == 0) return outside;
    return step(LaneStep::Kind::Select, {inside, outside}, lanes);
  }

  int select(const std::vector<Option>& options) {
    if (options.size() <= 1) return options.empty() ? -1 : options.front().value;
    uint32_t lanes = dividing_lanes(options);
    std::vector<Option> inside;
    std::vector<Option> outside;
    for (Option option : options) (option.lanes & lanes ? inside : outside).push_back(option);
    return step(LaneStep::Kind::Select, {select(inside), select(outside)}, lanes);
  }

  // A barrel shifter: a stage of selects for each bit of the power.
  std::vector<int> rotate(const std::vector<Choices>& rows, Rotation rotation) {
    std::map<int, int> values;
    for (const Choices& row : rows) values[row[0]] = row[0];
    for (int bit = 1; bit <= std::ranges::max(rotation.power); bit *= 2) {
      uint32_t lanes = 0;
      for (int lane = 0; lane < kWarpSize; ++lane)
        lanes |= uint32_t{(rotation.power[lane] & bit) != 0} << lane;
      std::map<int, int> selected;
      std::map<int, int> doubled;
      for (auto [value, next] : rotation.next) {
        selected[value] = choose(lanes, values[next], values[value]);
        doubled[value] = rotation.next[next];
      }
      values = std::move(selected);
      rotation.next = std::move(doubled);
    }
    std::vector<int> results;
    for (const Choices& row : rows) results.push_back(values[row[0]]);
    return results;
  }

  std::vector<int> select_all(const std::vector<Choices>& rows) {
    if (std::optional<Rotation> rotation = find_rotation(rows)) return rotate(rows, *rotation);
    std::vector<int> results;
    for (const Choices& row : rows) results.push_back(select(options_of(row)));
    return results;
  }

  // Rounds between the same lanes share a formula, and narrow elements a word.
  void send(const Schedule& schedule, const std::map<Choices, std::vector<int>>& rounds_by_lanes) {
    std::vector<Word> words;
    std::vector<Choices> offered;
    for (const auto& [taken_from, rounds] : rounds_by_lanes) {
      int formula = stays_put(taken_from) ? -1 : static_cast<int>(plan_.formulas.size());
      if (formula >= 0) plan_.formulas.push_back(fit_lane_formula(taken_from));
      for (std::span rest(rounds); !rest.empty(); rest = rest.subspan(words.back().rounds.size())) {
        words.push_back({rest.first(formula < 0 ? 1 : std::min(per_word_, rest.size())), formula});
        offered.push_back(offers(schedule, words.back().rounds));
      }
    }
    std::vector<int> values = select_all(offered);
    for (size_t i = 0; i < words.size(); ++i) {
      auto [rounds, formula] = words[i];
      int value = formula < 0 ? values[i] : step(LaneStep::Kind::Shuffle, {values[i]}, formula);
      for (int place = 0; place < std::ssize(rounds); ++place) {
        arrivals_[rounds[place]] = {value, rounds.size() > 1 ? place : -1};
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

  // Where an item is in its word, if that is the same in all lanes; else -1.
  int common_place(const Choices& rounds) const {
    int round = std::ranges::max(rounds);
    int place = round < 0 ? -1 : arrivals_[round].place;
    auto agrees = [&](int other) { return other < 0 || arrivals_[other].place == place; };
    return std::ranges::all_of(rounds, agrees) ? place : -1;
  }

  // Selects among whole words where it can, since their other elements need the same selects.
  void receive(const Schedule& schedule) {
    std::vector<Choices> wanted = schedule.round_of;
    for (Choices& row : wanted) {
      bool whole = common_place(row) >= 0;
      for (int& choice : row) {
        if (choice >= 0) choice = whole ? arrivals_[choice].value : unpack(arrivals_[choice]);
      }
    }
    plan_.results = select_all(wanted);
    for (size_t item = 0; item < wanted.size(); ++item) {
      plan_.results[item] = unpack({plan_.results[item], common_place(schedule.round_of[item])});
    }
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

int64_t LanePlan::cost(int element_bytes) const {
  int64_t total = count(LaneStep::Kind::Shuffle) * (kWavefrontCost + kInstructionCost) +
                  count(LaneStep::Kind::Select) * kSelectCost;
  if (element_bytes > 4) total *= 2;
  // Packing is left out: narrow elements need as much of it for wide shared accesses.
  for (const LaneFormula& formula : formulas)
    total += instruction_count(formula) * kInstructionCost;
  return total;
}

LanePlan plan_lanes(const LaneNeeds& needs, int source_items, int element_bytes) {
  LanePlan best = LanePlanner(source_items, element_bytes).plan(color_moves(needs));
  auto consider = [&](const auto& way) {
    if (!way) return;
    LanePlan other = LanePlanner(source_items, element_bytes).plan(*way);
    if (other.cost(element_bytes) < best.cost(element_bytes)) best = std::move(other);
  };
  consider(color_by_item(needs, true));
  consider(color_by_item(needs, false));
  consider(plan_butterfly(needs));
  return best;
}

}  // namespace tile
