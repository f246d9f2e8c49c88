#include "runtime/launch/overlap.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>
#include <utility>

namespace tile {
namespace {

// Decides whether a distance is a sum of strides, each taken from 0 to `most` times.
class StrideSum {
 public:
  void add(uint64_t stride, uint64_t most) {
    if (stride > 0 && most > 0) terms_.push_back({stride, most});
  }

  bool may_reach(uint64_t distance) {
    std::ranges::sort(terms_, {}, &Term::stride);
    merge_runs();
    return search(terms_, distance);
  }

 private:
  struct Term {
    uint64_t stride;
    uint64_t most;
  };

  // A stride that only continues a shorter one's run is more steps of that one.
  void merge_runs() {
    std::vector<Term> merged;
    for (const Term& term : terms_) {
      const auto run = std::ranges::find_if(merged, [&](const Term& shorter) {
        return term.stride % shorter.stride == 0 &&
               term.stride / shorter.stride <= shorter.most + 1;
      });
      if (run == merged.end()) {
        merged.push_back(term);
      } else {
        run->most += term.most * (term.stride / run->stride);
      }
    }
    terms_ = std::move(merged);
  }

  // Tries each count of the longest stride that leaves a distance which the others can cover.
  bool search(std::span<const Term> terms, uint64_t distance) {
    if (terms.empty()) return distance == 0;
    const auto [stride, most] = terms.back();
    const auto others = terms.first(terms.size() - 1);
    uint64_t divisor = stride;
    for (const Term& term : terms.subspan(1)) divisor = std::gcd(divisor, term.stride);
    if (distance % divisor > terms[0].stride * terms[0].most) return false;
    uint64_t rest = 0;
    for (const Term& term : others) rest += term.stride * term.most;
    const uint64_t least = distance > rest ? (distance - rest - 1) / stride + 1 : 0;
    for (uint64_t count = least; count <= std::min(most, distance / stride); ++count) {
      if (--tries_left_ < 0 || search(others, distance - count * stride)) return true;
    }
    return false;
  }

  std::vector<Term> terms_;
  int tries_left_ = 100'000;
};

bool is_same_view(const TensorArgument& a, const TensorArgument& b) {
  if (a.address != b.address || a.type != b.type || !std::ranges::equal(a.shape, b.shape))
    return false;
  for (size_t axis = 0; axis < a.shape.size(); ++axis) {
    if (a.shape[axis] > 1 && a.strides[axis] != b.strides[axis]) return false;
  }
  return true;
}

// Visits each written tensor with each other that it overlaps, until a visit gives false.
template <class Visit>
bool all_overlaps(const KernelManifest& kernel, std::span<const LaunchArgument> values,
                  const Visit& visit) {
  for (size_t written = 0; written < values.size(); ++written) {
    const auto* a = std::get_if<TensorArgument>(&values[written]);
    if (!a || kernel.parameters[written].permission == Permission::Read) continue;
    for (size_t other = 0; other < values.size(); ++other) {
      const auto* b = std::get_if<TensorArgument>(&values[other]);
      const Overlap overlap = b && other != written ? overlap_of(*a, *b) : Overlap::None;
      if (overlap != Overlap::None && !visit(written, other, overlap)) return false;
    }
  }
  return true;
}

}  // namespace

// A byte of both is some steps up from a's lowest, and some steps down from b's highest.
Overlap overlap_of(const TensorArgument& a, const TensorArgument& b) {
  const ByteRange of_a = byte_range(a);
  const ByteRange of_b = byte_range(b);
  if (of_a.begin >= of_b.end || of_b.begin >= of_a.end) return Overlap::None;
  if (is_same_view(a, b)) return Overlap::SameView;
  StrideSum steps;
  for (const TensorArgument* tensor : {&a, &b}) {
    steps.add(1, byte_size(tensor->type) - 1);
    for (size_t axis = 0; axis < tensor->shape.size(); ++axis)
      steps.add(std::abs(tensor->strides[axis]), tensor->shape[axis] - 1);
  }
  return steps.may_reach(of_b.end - 1 - of_a.begin) ? Overlap::Partial : Overlap::None;
}

// Two elements first differ along some axis. Moved together, one of them is first along it.
bool overlaps_itself(const TensorArgument& tensor) {
  if (std::ranges::count(tensor.shape, 0) > 0) return false;
  for (size_t axis = 0; axis < tensor.shape.size(); ++axis) {
    const TensorArgument first{tensor.type, tensor.address, tensor.shape.subspan(axis + 1),
                               tensor.strides.subspan(axis + 1)};
    const ByteRange range = byte_range(first);
    const int64_t stride = tensor.strides[axis];
    if (tensor.shape[axis] == 1 ||
        std::cmp_greater_equal(std::abs(stride), range.end - range.begin))
      continue;
    std::vector<int64_t> shorter(tensor.shape.begin() + axis, tensor.shape.end());
    --shorter[0];
    const TensorArgument others{tensor.type, tensor.address + stride, shorter,
                                tensor.strides.subspan(axis)};
    if (overlap_of(first, others) != Overlap::None) return true;
  }
  return false;
}

bool written_tensors_are_disjoint(const KernelManifest& kernel,
                                  std::span<const LaunchArgument> values) {
  return all_overlaps(kernel, values, [](size_t, size_t, Overlap) { return false; });
}

void check_overlap(const KernelManifest& kernel, std::span<const LaunchArgument> values) {
  all_overlaps(kernel, values, [&](size_t written, size_t other, Overlap overlap) {
    const Parameter& target = kernel.parameters[written];
    const std::string& name = kernel.parameters[other].name;
    if (overlap == Overlap::Partial) {
      throw OverlapError(UserError(fmt::format(
          "`{0}` is written, and partly overlaps `{1}`: give a copy of `{1}`", target.name, name)));
    }
    if (std::ranges::count(target.races_with, static_cast<int>(other)) == 0) return true;
    throw OverlapError(UserError(
        fmt::format("`{0}` and `{1}` are the same view, and one block of `{2}` may read what "
                    "another writes: give a copy of `{1}`",
                    target.name, name, kernel.name)));
  });
}

// In order of address, a tensor can meet only those whose ranges are still open.
void check_apart(const KernelManifest& kernel, std::span<const LaunchArguments> launches) {
  struct Use {
    ByteRange range;
    const TensorArgument* tensor;
    const Parameter* parameter;
    size_t position;
  };
  std::vector<Use> uses;
  for (size_t position = 0; position < launches.size(); ++position) {
    for (size_t i = 0; i < launches[position].values.size(); ++i) {
      if (const auto* tensor = std::get_if<TensorArgument>(&launches[position].values[i]))
        uses.push_back({byte_range(*tensor), tensor, &kernel.parameters.at(i), position});
    }
  }
  std::ranges::sort(uses, {}, [](const Use& use) { return use.range.begin; });
  const auto check = [](const Use& use, std::vector<const Use*>& open) {
    std::erase_if(open, [&](const Use* other) { return other->range.end <= use.range.begin; });
    for (const Use* other : open) {
      if (other->position == use.position ||
          overlap_of(*use.tensor, *other->tensor) == Overlap::None)
        continue;
      throw UserError(
          fmt::format("`{}` at position {} overlaps `{}` at position {}, and one of them is "
                      "written: the launches of a list have no order",
                      other->parameter->name, other->position, use.parameter->name, use.position));
    }
  };
  std::vector<const Use*> read;
  std::vector<const Use*> written;
  for (const Use& use : uses) {
    const bool writes = use.parameter->permission != Permission::Read;
    check(use, written);
    if (writes) check(use, read);
    (writes ? written : read).push_back(&use);
  }
}

std::vector<size_t> overwritten_inputs(const KernelManifest& kernel,
                                       std::span<const LaunchArgument> values) {
  std::vector<size_t> inputs;
  all_overlaps(kernel, values, [&](size_t, size_t other, Overlap) {
    if (kernel.parameters[other].permission == Permission::Read &&
        std::ranges::count(inputs, other) == 0)
      inputs.push_back(other);
    return true;
  });
  return inputs;
}

}  // namespace tile
