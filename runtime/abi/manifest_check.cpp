#include "runtime/abi/manifest_check.h"

#include <algorithm>
#include <stdexcept>
#include <utility>

#include "runtime/abi/launch_list.h"
#include "runtime/abi/tensor_map.h"

namespace tile {
namespace {

constexpr int kMostRegisters = 1 << 20;
constexpr size_t kMostPrintedAxes = 32;

void expect(bool condition, const char* otherwise) {
  if (!condition) throw std::invalid_argument(otherwise);
}

bool below(int64_t index, size_t count) { return index >= 0 && std::cmp_less(index, count); }

bool names_parameter(const KernelManifest& kernel, const Step& step, bool tensor) {
  return below(step.index, kernel.parameters.size()) &&
         kernel.parameters[step.index].is_tensor == tensor;
}

size_t operands_of_call(const KernelManifest& callee) {
  size_t count = 1 + callee.sizes.size();
  for (const Parameter& parameter : callee.parameters) count += 1 + 2 * parameter.shape.size();
  return count;
}

using Entries = std::vector<Entry>;

bool is_well_formed(const KernelManifest& kernel, const Entries& entries, const Step& step,
                    size_t step_count) {
  using enum Step::Kind;
  const bool has_result = below(step.result, kernel.registers);
  const size_t operands = step.operands.size();
  switch (step.kind) {
    case Constant:
    case Disjoint:
    case Processors:
    case ClusterLimit:
    case HasWorkspace:
    case Report:
    case FirstBlock:
      return has_result;
    case Argument:
      return has_result && names_parameter(kernel, step, false);
    case Size:
      return has_result && below(step.index, kernel.sizes.size());
    case Address:
      return has_result && names_parameter(kernel, step, true);
    case Stride:
      return has_result && names_parameter(kernel, step, true) &&
             step.immediate < kernel.parameters[step.index].shape.size();
    case Copy:
      return has_result && operands == 1;
    case Compute:
      return has_result && std::cmp_equal(operands, info(step.op).arity);
    case Jump:
      return below(step.index, step_count + 1);
    case JumpUnless:
      return operands == 1 && below(step.index, step_count + 1);
    case Require:
      return operands == 1;
    case Launch:
      return below(step.index, entries.size()) && below(entries[step.index].tensor_maps, operands);
    case Scratch:
      return has_result && operands == 2;
    case Zero:
      return operands == 2;
    case Call:
      return below(step.index, kernel.launched.size()) &&
             operands == operands_of_call(kernel.launched[step.index]);
    case TensorMap:
      return has_result && operands % 3 == 1 && operands >= 4 &&
             operands / 3 <= tile::TensorMap::kMostAxes;
  }
  return false;
}

void check_steps(const KernelManifest& kernel, const Entries& entries,
                 const std::vector<Step>& steps) {
  for (const Step& step : steps) {
    expect(is_well_formed(kernel, entries, step, steps.size()), "a step is malformed");
    for (const int operand : step.operands) {
      expect(below(operand, kernel.registers), "a step reads a register that does not exist");
    }
  }
}

bool is_for_shapes(const Step& step) { return step.kind < Step::Kind::Launch; }

bool has_possible_shape(const Piece& piece) {
  int32_t elements = 1;
  return piece.shape.size() <= kMostPrintedAxes &&
         std::ranges::all_of(piece.shape, [&](int64_t extent) {
           return extent >= 0 && !__builtin_mul_overflow(elements, extent, &elements);
         });
}

void check_kernel(const KernelManifest& kernel, const Entries& entries) {
  expect(below(kernel.registers, kMostRegisters), "the register count is impossible");
  for (const Parameter& parameter : kernel.parameters) {
    expect(parameter.is_tensor || parameter.shape.empty(), "a scalar has a shape");
    for (const Dimension& dimension : parameter.shape) {
      expect(below(dimension.extent, kernel.registers) &&
                 (dimension.size == -1 || below(dimension.size, kernel.sizes.size())),
             "a dimension is malformed");
    }
  }
  for (const Entry& entry : kernel.entries) {
    expect(below(entry.producers, entry.threads) && entry.threads > 0 && entry.cluster > 0 &&
               entry.shared_bytes >= 0 && entry.stack_bytes >= 0 &&
               below(entry.list_length, kLongestList + 1),
           "an entry is malformed");
  }
  for (const Site& site : kernel.sites) {
    expect(std::ranges::all_of(site.pieces, has_possible_shape), "a printed shape is impossible");
  }
  for (const Step& step : kernel.shape_steps) expect(is_for_shapes(step), "a step is out of place");
  check_steps(kernel, entries, kernel.shape_steps);
  check_steps(kernel, entries, kernel.launch_steps);
  for (const KernelManifest& callee : kernel.launched) check_kernel(callee, entries);
}

}  // namespace

void check_manifest(const Manifest& manifest) {
  for (const KernelManifest& kernel : manifest.kernels) check_kernel(kernel, kernel.entries);
}

}  // namespace tile
