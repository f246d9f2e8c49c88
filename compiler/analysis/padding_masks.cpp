#include "compiler/analysis/padding_masks.h"

#include <algorithm>
#include <array>
#include <utility>

namespace tile {
namespace {

using namespace ir;
using enum ScalarOp;

bool is_number(const PaddingValue& value, double number) {
  return std::holds_alternative<Scalar>(value) && std::get<Scalar>(value).as_double() == number;
}

// A choice by other data than what is chosen, such as a loaded mask.
bool masks(const std::vector<Lane>& operands) {
  const Track& test = operands[0].track;
  const Track chosen = either(operands[1].track, operands[2].track);
  return test.varies && operands[1].track.cases.empty() != operands[2].track.cases.empty() &&
         !share_a_load(test, chosen);
}

// A test of padding against a scalar parameter goes one way or the other for the whole launch.
void split_at_launch(Track& test) {
  for (const Case& each : std::exchange(test.cases, {})) {
    const auto* known = std::get_if<KnownAtLaunch>(&each.value);
    for (const bool holds : {true, false}) {
      if (known == nullptr && !holds) continue;
      Case& outcome = test.cases.emplace_back(each);
      if (known == nullptr) continue;
      outcome.value = Scalar::from_bool(holds);
      outcome.overhang.conditions.push_back({known->value, holds, 0, Condition::Place::OnHost});
    }
  }
}

// Whether the mask picks a value that is there to stand for the padding.
bool picks_replacement(const Joint& joint, const std::vector<Lane>& operands) {
  if (!std::holds_alternative<Scalar>(joint.values[0])) return false;
  const size_t picked = is_number(joint.values[0], 0) ? 2 : 1;
  const size_t other = 3 - picked;
  if (joint.is_padded[picked] || is_number(joint.value, 0)) return false;
  // A window's data, a 1, and what stands opposite an infinity are what the mask lets pass.
  return joint.is_padded[other] || (operands[picked].track.cases.empty() &&
                                    !is_number(joint.value, 1) && !is_extreme(joint.values[other]));
}

}  // namespace

Track compute_track(const PaddingContext& context, const Op& op, int axis,
                    std::vector<Lane> operands) {
  const ScalarOp kind = op.get<ScalarOp>();
  bool is_mask = false;
  if (kind == Select) {
    Track& test = operands[0].track;
    is_mask = is_masked(test) || masks(operands);
    if (test.splits.empty() &&
        (is_mask || is_masked(operands[1].track) || is_masked(operands[2].track)))
      test.splits = splits_on(op.operands[0], axis);
    if (is_mask) split_at_launch(test);
  }
  Track result = combine(operands, [&](Joint& joint) {
    joint.value = fold_padding(context, kind, op.result()->type.element, joint.values);
    if (is_mask && picks_replacement(joint, operands)) {
      joint.is_replaced = true;
      for (Edge& edge : joint.overhang.outside) edge.is_meant |= !is_extreme(joint.value);
    } else if (joint.overhang.outside.empty() && std::holds_alternative<Scalar>(joint.value)) {
      // As in `v + (f32(mask) - 1) * 1e4`.
      joint.is_replaced = !is_number(joint.value, 0) && !is_number(joint.value, 1);
    }
  });
  if (is_comparison(kind) && std::exchange(result.is_position, false)) {
    result.splits = splits_on(op.result(), axis);
    // Whatever padding it has read, the author is testing where an element lies.
    for (Case& each : result.cases) {
      if (!std::holds_alternative<Scalar>(each.value)) each.overhang.conditions = {Condition()};
    }
  }
  return result;
}

void unless_real_elements_tie(Case& padded, ScalarOp op, const Track& operand) {
  const auto* own = std::get_if<Scalar>(&padded.value);
  if (own == nullptr || (op != Min && op != Max)) return;
  for (const Case& split : operand.splits) {
    const auto* real = std::get_if<Scalar>(&split.value);
    if (real == nullptr || evaluate(op, real->type, std::array{*real, *own}) != *real) continue;
    const std::vector<Condition>& when = split.overhang.conditions;
    for (const auto place : {Condition::Place::Nearest, Condition::Place::Farthest}) {
      const bool is_simple = when.size() == 1 && when[0].place == Condition::Place::Padding;
      padded.overhang.conditions.push_back(
          is_simple ? Condition{when[0].test, !when[0].holds, when[0].axis, place} : Condition());
    }
  }
}

}  // namespace tile
