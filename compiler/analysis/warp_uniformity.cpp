#include "compiler/analysis/warp_uniformity.h"

#include <algorithm>

#include "compiler/analysis/affine.h"
#include "compiler/arch/arch.h"
#include "compiler/ir/query.h"

namespace tile {
namespace {

using namespace ir;
using enum ScalarOp;

constexpr int kLaneBits = 5;

// A thread's number in its block or in the grid. Division rounds a negative one the other way.
bool is_thread_number(const Value* value, int threads) {
  const Affine form = affine_form(value, Affine::Wrapping::Possible);
  return form.constant >= 0 && std::ranges::all_of(form.terms, [&](const auto& term) {
           const auto [index, factor] = term;
           return factor > 0 && factor <= threads &&
                  (is_defined_by(index, OpKind::ThreadIndex) || is_defined_by(index, OpKind::Tid));
         });
}

bool is_whole_warps(const Value* divisor) {
  return constant_int(divisor).value_or(1) % kWarpSize == 0;
}

}  // namespace

WarpUniformity::WarpUniformity(const Kernel& kernel) : kernel_(kernel) {
  // Every value starts as the same in all lanes, and the set grows until nothing changes.
  size_t known = 0;
  do {
    known = differing_.size();
    visit(kernel.body, false);
  } while (differing_.size() > known);
}

const Value* WarpUniformity::divergence_of(const Op& op) const {
  if (op.kind != OpKind::If && !is_loop(op)) return nullptr;
  Values control(op.operands.begin(),
                 op.operands.end() - (is_loop(op) ? std::ssize(op.results) : 0));
  if (is_loop(op)) control.push_back(LoopOp(op).continues());
  const auto found =
      std::ranges::find_if(control, [&](const Value* each) { return differs_by_lane(each); });
  return found == control.end() ? nullptr : *found;
}

void WarpUniformity::mark(const Value* value, bool differs) {
  if (differs && value->level == Level::Thread) differing_.insert(value);
}

void WarpUniformity::visit(const Region& region, bool in_varying_statement) {
  for (const Op& op : region.ops) {
    const bool diverges = divergence_of(op) != nullptr;
    if (op.kind == OpKind::For) mark(ForOp(op).index(), diverges);
    if (op.kind == OpKind::If || is_loop(op)) {
      for (const Region& inner : op.regions)
        visit(inner, in_varying_statement || has_varying_control(op));
    }
    for (size_t i = 0; i < op.results.size(); ++i) {
      if (is_loop(op)) {
        const LoopOp loop(op);
        const Value* carried = loop.carried()[i];
        mark(carried,
             differs_by_lane(loop.initial()[i]) ||
                 (loop.next()[i] != carried && (diverges || differs_by_lane(loop.next()[i]))));
        mark(op.results[i], differs_by_lane(carried));
      } else if (op.kind == OpKind::If) {
        mark(op.results[i], diverges || differs_by_lane(op.regions[0].yields[i]) ||
                                differs_by_lane(op.regions[1].yields[i]));
      } else if (op.results[i]->level == Level::Thread) {
        mark(op.results[i], op.kind == OpKind::Detach ? differs_by_lane(op.operands[i])
                                                      : result_differs(op, in_varying_statement));
      }
    }
  }
}

bool WarpUniformity::result_differs(const Op& op, bool in_varying_statement) const {
  const bool operands_differ =
      std::ranges::any_of(op.operands, [&](const Value* each) { return differs_by_lane(each); });
  switch (op.kind) {
    case OpKind::Ballot:
      return false;
    case OpKind::Shuffle: {
      // A lane that the last warp lacks gives each thread its own value.
      const int in_last_warp = kernel_.threads % kWarpSize;
      const Value* lane = op.operands[1];
      const bool exists =
          in_last_warp == 0 || (constant_int(lane).value_or(-1) & (kWarpSize - 1)) < in_last_warp;
      return differs_by_lane(op.operands[0]) && (differs_by_lane(lane) || !exists);
    }
    case OpKind::Compute:
      return operands_differ && !drops_lane(op);
    case OpKind::Load: {
      // Where a write may race with it, lanes may read before and after that.
      const Buffer& buffer = kernel_.buffers[buffer_of(op)];
      return operands_differ ||
             (buffer.is_shared()
                  ? in_varying_statement
                  : kernel_.parameters[buffer.parameter].permission != Permission::Read);
    }
    case OpKind::Asm:
    case OpKind::Extract:
    case OpKind::MatchAny:
      return operands_differ;
    default:
      return true;
  }
}

// If the integer is that remainder plus the warp's own multiple of 32, this is 0. If it is the lane
// more than that, it is 1.
std::optional<int64_t> WarpUniformity::lane_factor(const Value* value, int64_t remainder) const {
  if (!is_integer(value->type.element)) return {};
  const Affine form = affine_form(value, Affine::Wrapping::Possible);
  int64_t lanes = 0;
  for (const auto& [term, factor] : form.terms) {
    if (is_defined_by(term, OpKind::ThreadIndex)) {
      lanes += factor;
    } else if (differs_by_lane(term) || factor % kWarpSize != 0) {
      return {};
    }
  }
  if ((form.constant - remainder) % kWarpSize != 0 || (lanes != 0 && lanes != 1)) return {};
  return lanes;
}

// Whether it takes 32 consecutive numbers, from a multiple of 32, to one result.
bool WarpUniformity::drops_lane(const Op& op) const {
  if (op.operands.size() != 2) return false;
  const Value* left = op.operands[0];
  const Value* right = op.operands[1];
  const auto is_run = [&](const Value* value) { return lane_factor(value) == 1; };
  const auto is_cut = [&](const Value* low, const Value* high) {
    return (is_run(low) && lane_factor(high) == 0) ||
           (is_run(high) && lane_factor(low, kWarpSize - 1) == 0);
  };
  switch (op.get<ScalarOp>()) {
    case Lt:
    case Ge:
      return is_cut(left, right);
    case Gt:
    case Le:
      return is_cut(right, left);
    case Shr:
      return is_run(left) && constant_int(right) >= kLaneBits;
    case And:
      return (is_run(left) && is_whole_warps(right)) || (is_run(right) && is_whole_warps(left));
    case Div:
      return is_run(left) && is_whole_warps(right) && is_thread_number(left, kernel_.threads);
    case Sub: {
      const Op* lane = right->definition;
      const bool is_lane =
          lane && ((computes(*lane, Rem) && is_whole_warps(lane->operands[1]) &&
                    is_thread_number(left, kernel_.threads)) ||
                   (computes(*lane, And) && constant_int(lane->operands[1]) == kWarpSize - 1));
      return is_lane && lane->operands[0] == left && is_run(left);
    }
    default:
      return false;
  }
}

}  // namespace tile
