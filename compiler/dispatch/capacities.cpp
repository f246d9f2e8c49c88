#include "compiler/dispatch/capacities.h"

#include <algorithm>
#include <array>
#include <bit>
#include <utility>

#include "compiler/analysis/aliasing.h"
#include "compiler/transform/bind_rows.h"

namespace tile {
namespace {

using namespace ir;
using enum ScalarOp;

// align_rows starts a row up to so many elements early, and the whole should still suit a layout.
constexpr int64_t kSkew = 7;
constexpr int64_t kShortestOfObject = 8;
constexpr int64_t kLongestOfObject = 1 << 18;
// For tensors of any strides. Speed matters less there than the object's size.
constexpr std::array<int64_t, 3> kCoarseCapacities{32, 512, 8192};

int64_t longest_in_block(const Kernel& kernel, const Target& target) {
  return target.heuristics().largest_tile_without_cluster / thickest_row(*kernel.with_rows);
}

int64_t longest(const Kernel& kernel, const Target& target, bool is_disjoint) {
  const Kernel& written = *kernel.with_rows;
  const Aliasing aliasing(written, {.disjoint = true});
  const bool can_split =
      is_disjoint && target.arch != nullptr && !contains(written.body, OpKind::Scan) &&
      std::ranges::all_of(written.body.ops,
                          [&](const Op& op) { return aliasing.reads_only_constants(op); });
  if (!can_split) return longest_in_block(kernel, target);
  return target.heuristics().largest_tile_in_one_block * target.max_cluster() /
         thickest_row(written);
}

// Between numbers with three significant bits.
int64_t step_at(int64_t length) {
  return std::max<int64_t>(static_cast<int64_t>(std::bit_floor<uint64_t>(length)) / 4, 1);
}

// Of an object: 8, 16, 24, 32, 48, 64, 96 and so on, so that a row fills two thirds at least.
int64_t capacity_after(int64_t capacity) {
  const auto half = static_cast<int64_t>(std::bit_floor<uint64_t>(capacity)) / 2;
  return capacity + std::max(half, kShortestOfObject);
}

}  // namespace

Form capacity_for(const Kernel& kernel, const Target& target, HostValues& launch,
                  bool is_disjoint) {
  std::vector<int64_t> lengths;
  for (const int size : row_sizes(*kernel.with_rows))
    lengths.push_back(*constant_int(launch.input(OpKind::Size, kernel.index_type, size)));
  const auto [least, most] = std::ranges::minmax(lengths);
  const int64_t limit = longest(kernel, target, is_disjoint);
  if (least < 1 || most > limit) return {};
  const bool is_skewed = target.arch != nullptr &&
                         most >= target.heuristics().shortest_row_to_align &&
                         most % (kSkew + 1) != 0;
  const int64_t skew = is_skewed ? kSkew : 0;
  const int64_t capacity = round_up(most + skew, step_at(most + skew - 1)) - skew;
  if (least == capacity) return {.capacity = capacity, .least = least};
  const int64_t before = capacity - step_at(most + skew - 1);
  return {.capacity = std::min(capacity, limit), .least = least > before ? before + 1 : 1};
}

std::vector<Form> capacities_of_object(const Kernel& kernel, const Target& target) {
  std::vector<Form> forms;
  for (const int64_t capacity : kCoarseCapacities) {
    if (capacity <= longest_in_block(kernel, target))
      forms.push_back({.capacity = capacity, .least = 1});
  }
  if (target.check) return forms;
  if (target.arch == nullptr) {
    // Each is compiled for three instruction sets, so a CPU has fewer.
    for (int64_t capacity = kCoarseCapacities[0] * 2; capacity <= longest_in_block(kernel, target);
         capacity *= 2)
      forms.push_back(
          {.capacity = capacity, .least = capacity / 2 + 1, .needs = Form::Needs::ContiguousRows});
    return forms;
  }
  const int64_t limit = std::min(longest(kernel, target, true), kLongestOfObject);
  int64_t before = 0;
  for (int64_t capacity = kShortestOfObject; capacity <= limit;
       before = std::exchange(capacity, capacity_after(capacity))) {
    const bool is_skewed = capacity > target.heuristics().shortest_row_to_align;
    const int64_t least = std::max<int64_t>(before - kSkew, 1);
    forms.push_back({.capacity = capacity, .least = least, .needs = Form::Needs::Dense});
    forms.push_back({.capacity = capacity - (is_skewed ? kSkew : 0),
                     .least = least,
                     .needs = Form::Needs::ContiguousRows});
  }
  return forms;
}

Value* fits_capacity(const Kernel& kernel, const Form& form, HostValues& host) {
  const Builder& out = host.out();
  Value* fits = out.boolean(true);
  for (const int size : row_sizes(*kernel.with_rows)) {
    Value* length = host.input(OpKind::Size, kernel.index_type, size);
    Value* capacity = out.integer(kernel.index_type, form.capacity);
    Value* least = out.integer(kernel.index_type, form.least);
    fits = out(And, {fits, out(And, {out(Ge, {length, least}), out(Le, {length, capacity})})});
  }
  return fits;
}

bool splits_rows(const Kernel& kernel, const Form& form, const Target& target) {
  return form.capacity > 0 && form.capacity > longest_in_block(kernel, target);
}

}  // namespace tile
