#include "compiler/layout/lane_formula.h"

#include <algorithm>
#include <optional>

namespace tile {
namespace {

constexpr int kLaneBits = 5;

bool fits(const LaneFormula& formula, const PerLane<int>& lanes) {
  for (int lane = 0; lane < kWarpSize; ++lane) {
    if (lanes[lane] >= 0 && evaluate(formula, lane) != lanes[lane]) return false;
  }
  return true;
}

std::optional<LaneFormula> fit_arithmetic(const PerLane<int>& lanes, int known) {
  for (int multiplier = 0; multiplier < kWarpSize; ++multiplier) {
    LaneArithmetic formula{multiplier, (lanes[known] - known * multiplier) & (kWarpSize - 1)};
    if (fits(formula, lanes)) return formula;
  }
  return std::nullopt;
}

// A linear map over GF(2), learned from examples by elimination. It is the identity on whatever the
// examples leave open.
class LinearMap {
 public:
  void learn(int input, int output) {
    for (int bit = kLaneBits - 1; bit >= 0; --bit) {
      if ((input >> bit & 1) == 0) continue;
      if (rows_[bit].input == 0) rows_[bit] = {input, output};
      input ^= rows_[bit].input;
      output ^= rows_[bit].output;
    }
  }

  int operator()(int input) const {
    int output = 0;
    for (int bit = kLaneBits - 1; bit >= 0; --bit) {
      if ((input >> bit & 1) == 0) continue;
      input ^= rows_[bit].input;
      output ^= rows_[bit].output;
    }
    return output ^ input;
  }

 private:
  struct Row {
    int input = 0;
    int output = 0;
  };
  std::array<Row, kLaneBits> rows_;  // By the highest bit of the input.
};

LaneBits closest_bits(const PerLane<int>& lanes, int known) {
  LinearMap map;
  for (int lane = 0; lane < kWarpSize; ++lane) {
    if (lanes[lane] >= 0) map.learn(lane ^ known, lanes[lane] ^ lanes[known]);
  }
  LaneBits formula{map(known) ^ lanes[known], {}};
  for (int shift = 1 - kLaneBits; shift < kLaneBits; ++shift) {
    int mask = 0;
    for (int bit = std::max(0, -shift); bit < std::min(kLaneBits, kLaneBits - shift); ++bit) {
      mask |= map(1 << bit) & (1 << (bit + shift));
    }
    if (mask != 0) formula.moves.push_back({shift, mask});
  }
  return formula;
}

LaneTable tabulate(const PerLane<int>& lanes) {
  LaneTable table{};
  for (int lane = 0; lane < kWarpSize; ++lane) {
    for (int bit = 0; bit < kLaneBits; ++bit) {
      table.planes[bit] |= static_cast<uint32_t>(std::max(lanes[lane], 0) >> bit & 1) << lane;
    }
  }
  return table;
}

}  // namespace

LaneFormula fit_lane_formula(const PerLane<int>& lanes) {
  int known = std::ranges::find_if(lanes, [](int lane) { return lane >= 0; }) - lanes.begin();
  if (std::optional<LaneFormula> arithmetic = fit_arithmetic(lanes, known)) return *arithmetic;
  if (LaneFormula bits = closest_bits(lanes, known); fits(bits, lanes)) return bits;
  return tabulate(lanes);
}

int evaluate(const LaneFormula& formula, int lane) {
  if (const auto* arithmetic = std::get_if<LaneArithmetic>(&formula)) {
    return (lane * arithmetic->multiplier + arithmetic->addend) % kWarpSize;
  }
  int result = 0;
  if (const auto* bits = std::get_if<LaneBits>(&formula)) {
    for (auto [shift, mask] : bits->moves) {
      result ^= (shift >= 0 ? lane << shift : lane >> -shift) & mask;
    }
    return result ^ bits->constant;
  }
  for (int bit = 0; bit < kLaneBits; ++bit) {
    result |= static_cast<int>(std::get<LaneTable>(formula).planes[bit] >> lane & 1) << bit;
  }
  return result;
}

int instruction_count(const LaneFormula& formula) {
  // Formulas that differ only in their constant share the rest.
  return std::holds_alternative<LaneTable>(formula) ? 3 * kLaneBits : 1;
}

}  // namespace tile
