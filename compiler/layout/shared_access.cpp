#include "compiler/layout/shared_access.h"

#include <algorithm>
#include <bit>
#include <numeric>

namespace tile {
namespace {

struct Element {
  int64_t offset;
  int item;
  Guard guard;
};

// How many of the elements, from the first, can go in one access.
size_t widest_run(std::span<const Element> elements, int64_t aligned_width) {
  const Element& first = elements.front();
  size_t limit = std::min<size_t>(std::gcd(aligned_width, first.offset), elements.size());
  size_t run = 1;
  while (run < limit && elements[run].offset == first.offset + static_cast<int64_t>(run) &&
         elements[run].guard == first.guard) {
    ++run;
  }
  return std::bit_floor(run);
}

// The most distinct units that fall in one bank.
int deepest_bank(std::span<const int64_t> units, int banks) {
  PerLane<int> depth{};
  int deepest = 0;
  for (auto unit = units.begin(); unit != units.end(); ++unit) {
    int& here = depth[*unit & (banks - 1)];
    if (here == 0 || std::find(units.begin(), unit, *unit) == unit) ++here;
    deepest = std::max(deepest, here);
  }
  return deepest;
}

}  // namespace

std::vector<SharedAccess> group_accesses(const Index& address, const std::vector<Bound>& bounds,
                                         std::span<const int> items, int element_bytes) {
  std::vector<Element> elements;
  for (size_t i = 0; i < items.size(); ++i) {
    if (auto guard = guard_for(bounds, i)) {
      elements.push_back({address.item[i], items[i], std::move(*guard)});
    }
  }
  std::ranges::stable_sort(elements, {}, &Element::offset);
  int64_t aligned_width =
      std::gcd(address.thread.common_factor(), int64_t{kWidestSharedAccess / element_bytes});
  std::vector<SharedAccess> accesses;
  for (std::span<const Element> rest = elements; !rest.empty();) {
    size_t run = widest_run(rest, aligned_width);
    accesses.push_back({rest.front().offset, {}, rest.front().guard});
    for (const Element& element : rest.first(run)) accesses.back().items.push_back(element.item);
    rest = rest.subspan(run);
  }
  return accesses;
}

int lanes_per_phase(int access_bytes) { return kBankRowBytes / std::max(access_bytes, 4); }

int count_wavefronts(const PerLane<int64_t>& addresses, int lanes, int width, int element_bytes) {
  int phase = lanes_per_phase(width * element_bytes);
  int unit_shift = std::countr_zero(static_cast<unsigned>(kBankRowBytes / phase));
  PerLane<int64_t> units;
  for (int lane = 0; lane < lanes; ++lane)
    units[lane] = addresses[lane] * element_bytes >> unit_shift;
  int wavefronts = 0;
  for (int first = 0; first < lanes; first += phase) {
    wavefronts +=
        deepest_bank(std::span(units).subspan(first, std::min(phase, lanes - first)), phase);
  }
  return wavefronts;
}

int least_wavefronts(int lanes, int access_bytes) {
  return (lanes - 1) / lanes_per_phase(access_bytes) + 1;
}

}  // namespace tile
