#pragma once

#include <map>
#include <nlohmann/json.hpp>
#include <vector>

#include "tests/fuzz/mutation.h"

namespace tile {

using JsonValuesByKey = std::map<std::string, std::vector<nlohmann::json*>>;

inline void collect(nlohmann::json& value, const std::string& key, JsonValuesByKey& values) {
  values[key].push_back(&value);
  if (!value.is_structured()) return;
  for (const auto& member : value.items()) {
    collect(member.value(), value.is_array() ? key + "[]" : member.key(), values);
  }
}

// One value becomes another that has the same key, or an edge case.
inline std::string with_another_json_value(const std::string& text, Dice& dice) {
  using nlohmann::json;
  static const json edges = json::parse(
      R"([0, 1, 2, -1, 1025, 2147483647, -9223372036854775808, 18446744073709551615, 1.5, 1e300,
          true, false, [], [0], [-1, -1], [4294967296, 4294967296], "bool", "f64", "u64", "f8e5m2",
          "sqrt", "shl", "fma", "F8_E4M3", "BF16"])");
  json whole = json::parse(text, nullptr, false);
  if (whole.is_discarded()) return text;
  JsonValuesByKey values;
  collect(whole, "", values);
  const auto& alike = std::next(values.begin(), static_cast<int>(dice() % values.size()))->second;
  *pick(alike, dice) = dice() % 2 == 0 ? *pick(alike, dice) : pick(edges, dice);
  return whole.dump();
}

}  // namespace tile
