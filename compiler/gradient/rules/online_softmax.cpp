#include "compiler/gradient/rules/online_softmax.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "compiler/analysis/accumulation.h"
#include "compiler/analysis/affine.h"
#include "compiler/analysis/backward_slice.h"
#include "compiler/analysis/host_values.h"
#include "compiler/gradient/rules/cancelling.h"
#include "compiler/gradient/rules/masking.h"
#include "compiler/gradient/rules/responses.h"
#include "compiler/transform/dead_code.h"
#include "compiler/transform/thread_state.h"

namespace tile::gradient {
namespace {

using enum ScalarOp;
using enum Response::Kind;

bool is_exponential(const Op& op) {
  return computes(op, Exp) || computes(op, Exp2) || computes(op, FastExp) || computes(op, FastExp2);
}

// Whether the same few ops make them of the same values.
bool are_alike(const Value* a, const Value* b, int depth = 0) {
  constexpr int kDeepest = 4;
  const Op* x = a->definition;
  const Op* y = b->definition;
  if (a == b || x == nullptr || y == nullptr || depth == kDeepest) return a == b;
  const bool is_same_op = x->kind == OpKind::Compute
                              ? computes(*y, x->get<ScalarOp>())
                              : x->kind == y->kind && x->kind != OpKind::Permute && keeps_ends(*x);
  return is_same_op && a->type == b->type &&
         std::ranges::equal(x->operands, y->operands, [&](const Value* u, const Value* v) {
           return are_alike(u, v, depth + 1);
         });
}

bool is_minus_infinity(const Value* value) {
  if (is_defined_by(value, OpKind::Splat)) value = source_of(*value->definition);
  return is_float(value->type.element) && constant_of(value) &&
         constant_of(value)->as_double() == -INFINITY;
}

// With one level throughout, `exp(old - new)` is 1, and so drops out of its products and quotients.
void drop_rescaling(Region& body) {
  std::set<const Value*> zeros;
  std::set<const Value*> ones;
  ValueMap same;
  walk(body, [&](const Op& op) {
    if (op.results.size() != 1 || op.operands.empty()) return;
    const Value* a = op.operands.front();
    const Value* b = op.operands.back();
    const bool keeps = keeps_ends(op) || computes(op, Convert);
    if ((computes(op, Sub) && are_alike(a, b)) || (computes(op, Mul) && zeros.contains(b)) ||
        ((keeps || computes(op, Mul) || computes(op, Div)) && zeros.contains(a)))
      zeros.insert(op.result());
    if ((is_exponential(op) && zeros.contains(a)) || (keeps && ones.contains(a)))
      ones.insert(op.result());
    const bool divides = computes(op, Div) || computes(op, FastDiv);
    for (size_t side = divides ? 1 : 0; (divides || computes(op, Mul)) && side < 2; ++side) {
      if (ones.contains(op.operands[side]) && op.operands[1 - side]->type == op.result()->type)
        same[op.result()] = lookup(same, op.operands[1 - side]);
    }
  });
  replace_uses(body, same);
}

// Of a value that has one multiple of the scores, and the gradient of another: that one.
Value* scaled_for_gradient(const Value* value) {
  const Op* op = value->definition;
  if (!is_defined_by(value, OpKind::Detach) || !op->regions.empty() || op->operands.size() != 2 ||
      !is_computed_by(op->operands[0], Mul) || !is_computed_by(op->operands[1], Mul))
    return nullptr;
  return source_of(*op->operands[0]->definition) == source_of(*op->operands[1]->definition)
             ? op->operands[1]
             : nullptr;
}

// Whether an element of -inf can reach only exponentials, which then give 0. Its gradient is a
// multiple of that.
bool vanishes(const Region& region, const BackwardSlice& live, const Value* scores) {
  bool only = std::ranges::count(region.yields, scores) == 0;
  const std::function<void(const Op&)> visit = [&](const Op& op) {
    for (const Region& inner : op.regions) {
      for (size_t i = 0; i < inner.yields.size(); ++i) {
        if (inner.yields[i] == scores)
          only &= op.kind == OpKind::If && vanishes(region, live, op.results[i]);
      }
    }
    if (std::ranges::count(op.operands, scores) == 0 || !live.contains(op) || is_exponential(op))
      return;
    const bool is_once = op.operands.size() == 1 || op.operands[0] != op.operands[1];
    const bool passes = computes(op, Mul) || computes(op, Add) || computes(op, Convert) ||
                        ((computes(op, Sub) || computes(op, Div)) && op.operands[0] == scores) ||
                        (computes(op, Select) && is_minus_infinity(op.operands[2])) ||
                        (op.kind == OpKind::Detach && scaled_for_gradient(op.result()) != nullptr);
    only &= passes && is_once && vanishes(region, live, op.result());
  };
  walk(region, visit);
  return only;
}

// Whether the value is only tested, or divided by.
bool only_divides(const Region& region, const Value* value) {
  bool only = true;
  const auto is_yielded = [&](const Region& each) {
    return std::ranges::count(each.yields, value) > 0;
  };
  walk(region, [&](const Op& op) {
    only &= std::ranges::none_of(op.regions, is_yielded);
    if (std::ranges::count(op.operands, value) == 0) return;
    if (op.kind == OpKind::Broadcast || op.kind == OpKind::Reshape || computes(op, Convert) ||
        computes(op, Select) || computes(op, Max)) {
      only &= only_divides(region, op.result());
    } else if (computes(op, Div) || computes(op, FastDiv)) {
      only &= op.operands[0] != value;
    } else {
      only &= op.kind == OpKind::Compute && !is_float(op.result()->type.element);
    }
  });
  return only && !is_yielded(region);
}

class Settler {
 public:
  Settler(Kernel& kernel, Cursor loop) : kernel_(kernel), region_(*loop.region), loop_(loop.op) {}

  bool applies() {
    if (has_effects(*loop_)) return false;
    responses_.follow_running_maxima(*loop_);
    for (size_t i = 0; i < loop_->results.size(); ++i) {
      if (responses_.of(loop_->results[i]).kind == Scales && follows_results(loop_->results[i]))
        sums_.push_back(i);
    }
    return !sums_.empty() && !responses_.shows();
  }

  // Gives the second loop.
  Op& settle(Unmasked& unmasked) {
    Builder out = Builder::after(kernel_, region_, loop_);
    const Position rest = std::next(loop_);
    ValueMap copies;
    Op& second = out.copy(*loop_, copies);
    const Position place = std::prev(rest);
    out = Builder(kernel_, region_, place);

    ValueMap settled;
    for (size_t i = 0; i < second.results.size(); ++i) {
      Value* last = loop_->results[i];
      if (!responses_.families().contains(last)) continue;
      // A row with no score at all then has weights of 0, and not NaN.
      Value* is_empty = out(Eq, {last, out.number_like(last, -INFINITY)});
      Value* level = finals_[last] = out(Select, {is_empty, out.number_like(last, 0), last});
      for (const auto& [each, family] : responses_.families()) {
        if (family == LoopOp(*loop_).carried()[i]) settled[copies.at(each)] = level;
      }
      settle_choices(LoopOp(*loop_).carried()[i], copies, settled);
    }
    for (const auto& [guarded, level] : responses_.guards()) {
      if (responses_.families().contains(level))
        settled[copies.at(guarded)] = settled.at(copies.at(level));
    }
    replace_uses(second.regions[0], settled);
    for (const size_t i : sums_) LoopOp(second).initial()[i] = rescaled_start(out, i);
    drop_rescaling(second.regions[0]);
    BackwardSlice live(kernel_.body);
    for (const size_t i : sums_) live.add(second.results[i]);
    if (!spoils_padding(kernel_, live)) {
      note_unmasked(copies, unmasked);
      note_idle_masks(second, live, unmasked);
    }
    hand_over(second, rest);
    return second;
  }

  void detach_what_cancels() {
    for (const Value* result : Values(loop_->results)) {
      if (!finals_.contains(result) ||
          !cancels(region_, std::next(loop_), {const_cast<Value*>(result), finals_.at(result)}))
        continue;
      const Builder out = Builder::after(kernel_, region_, loop_);
      out.intercept(*std::ranges::find(loop_->results, result), result->type,
                    [&](Value* own) { return out.value(OpKind::Detach, {own}, own->type); });
    }
  }

  // A row with no score has a total of 0, whose logarithm sends back an infinite gradient. The
  // row's weights of 0 would turn that into NaN, past masks that the sweep leaves out. Dividing by
  // such a total needs no care: that result is NaN itself, or else it is not chosen.
  void mask_empty_rows() {
    for (const auto& [handover, level] : handovers_) {
      Value* own = handover->operands[0];
      if (own->type != loop_->results[level]->type || only_divides(region_, handover->result()))
        continue;
      Builder out(kernel_, region_, Nesting(region_).cursor_in(region_, *handover).op);
      Value* has_not_risen = out(Eq, {loop_->results[level], LoopOp(*loop_).initial()[level]});
      Value* is_empty = out(And, {has_not_risen, out(Eq, {own, out.number_like(own, 0)})});
      Op& rule = out.add(OpKind::Detach, handover->operands, {own->type});
      out.fill(rule.regions.emplace_back(), {wide(own->type)}, [&](const Values& gradients) {
        Value* g = gradients[0];
        Value* is_finite = out(Lt, {out(Abs, {g}), out.number_like(g, INFINITY)});
        return Values{out.where(out(Or, {is_finite, out(Not, {is_empty})}), g)};
      });
      handover->operands[1] = rule.result();
    }
  }

 private:
  bool is_constant(const Value* value) const {
    return !body_.contains(value) || host_can_compute(value);
  }

  bool follows_results(const Value* sum) const {
    // A reshape must be enough to line the levels up with the sum.
    if (!std::ranges::is_sorted(responses_.of(sum).lines)) return false;
    return std::ranges::all_of(responses_.of(sum).rates, [&](const auto& rate) {
      return rate.first.first->definition == &*loop_;
    });
  }

  // The library's marked choices all become the last one that the first loop made.
  void settle_choices(const Value* family, const ValueMap& copies, ValueMap& settled) {
    std::vector<const Op*> marks;
    walk(loop_->regions[0], [&](const Op& op) {
      const auto level = is_settling(op) ? responses_.families().find(op.operands[1])
                                         : responses_.families().end();
      if (level != responses_.families().end() && level->second == family) marks.push_back(&op);
    });
    if (marks.empty()) return;
    Region& body = loop_->regions[0];
    Value* initial = Builder(kernel_, region_, loop_).zero(marks[0]->result()->type);
    body.yields.push_back(thread_state(
        kernel_, body, add_carried(kernel_, *loop_, initial),
        [&](const Op& op) { return std::ranges::count(marks, &op) > 0; },
        [](const Builder&, const Op& mark, Value*) { return mark.operands[0]; }));
    for (const Op* mark : marks) settled[copies.at(mark->result())] = loop_->results.back();
  }

  // Without an iteration nothing fades, so -inf becomes 0 here as it does in the final level.
  Value* first_level(Builder& out, size_t index) {
    Value* first = LoopOp(*loop_).initial()[index];
    Value* is_empty = out(Eq, {first, out.number_like(first, -INFINITY)});
    Value* is_idle = out(Le, {ForOp(*loop_).stop(), ForOp(*loop_).start()});
    return out(Select, {out(And, {is_empty, is_idle}), out.number_like(first, 0), first});
  }

  // What a sum starts from, at the final level.
  Value* rescaled_start(Builder& out, size_t index) {
    Value* start = LoopOp(*loop_).initial()[index];
    if (is_zero_tile(start) || constant_of(start) == Scalar{start->type.element, 0}) return start;
    const Response& response = responses_.of(loop_->results[index]);
    const ScalarType type = wide(start->type.element);
    Value* exponent = nullptr;
    for (size_t i = 0; i < loop_->results.size(); ++i) {
      for (const auto& [term, rate] : response.rates) {
        if (term.first != loop_->results[i]) continue;
        Value* rise = out(Sub, {finals_.at(term.first), first_level(out, i)});
        rise = out(Mul, {out.convert(rise, type), out.number(type, rate)});
        for (const auto& [factor, power] : term.second) {
          ValueMap copies;
          Value* own = body_.contains(factor) ? copy_for_host(out, factor, copies)
                                              : const_cast<Value*>(factor);
          for (int times = 0; times < std::abs(power); ++times)
            rise = out(power > 0 ? Mul : Div, {rise, out.convert(own, type)});
        }
        exponent = out.plus(exponent, rise);
      }
    }
    Value* fading = out(Exp, {exponent});
    if (!response.lines.empty()) {
      Shape lines(start->type.shape.size(), 1);
      for (const int axis : response.lines) lines[axis] = start->type.shape[axis];
      fading = out.reshape(fading, lines);
    }
    fading = out.fit(response.lines.empty() ? out.fit(fading, {}) : fading, start->type.shape);
    return out.convert(out(Mul, {out.convert(start, type), fading}), start->type.element);
  }

  // The maximum need not bound a score whose weight is dropped afterwards, so that may be infinite.
  bool drops_weights() const {
    bool drops = false;
    walk(loop_->regions[0], [&](const Op& op) {
      drops |= computes(op, Select) && responses_.of(op.result()).kind == Scales;
    });
    return drops;
  }

  void note_unmasked(const ValueMap& copies, Unmasked& unmasked) const {
    const bool drops = drops_weights();
    walk(loop_->regions[0], [&](const Op& op) {
      if (op.results.size() != 1 || !copies.contains(op.result())) return;
      const Response::Kind kind = responses_.of(op.result()).kind;
      if (op.kind == OpKind::Matmul ||
          (kind == Scales && is_exponential(op) && op.result()->type.is_tile() && !drops) ||
          (kind == Shifts && computes(op, Mul)))
        unmasked.insert(copies.at(op.result()));
      if (kind != Shifts || !computes(op, Sub)) return;
      Value* scaled = is_computed_by(op.operands[0], Mul) ? op.operands[0]
                                                          : scaled_for_gradient(op.operands[0]);
      if (scaled != nullptr) unmasked.insert(lookup(copies, scaled));
    });
  }

  static void note_idle_masks(const Op& second, const BackwardSlice& live, Unmasked& unmasked) {
    walk(second.regions[0], [&](const Op& op) {
      if (computes(op, Select) && op.result()->type.is_tile() &&
          std::ranges::any_of(op.operands, is_minus_infinity) &&
          vanishes(second.regions[0], live, op.result()))
        unmasked.insert(op.result());
    });
  }

  void hand_over(Op& second, Position rest) {
    const Builder out(kernel_, region_, rest);
    for (const size_t i : sums_) {
      const auto level = std::ranges::find_if(loop_->results, [&](const Value* result) {
        return std::ranges::any_of(responses_.of(loop_->results[i]).rates,
                                   [&](const auto& rate) { return rate.first.first == result; });
      });
      out.intercept(loop_->results[i], loop_->results[i]->type, [&](Value* own) {
        Op& detach = out.add(OpKind::Detach, {own, second.results[i]}, {own->type});
        if (level != loop_->results.end())
          handovers_.push_back({&detach, static_cast<size_t>(level - loop_->results.begin())});
        return detach.result();
      });
    }
  }

  Kernel& kernel_;
  Region& region_;
  Position loop_;
  Nesting body_{loop_->regions[0]};
  Responses responses_{Responses::Of::Values, [this](const Value* v) { return is_constant(v); }};
  std::vector<size_t> sums_;  // The results that are scaled.
  ValueMap finals_;
  // For each sum: the op that sends its gradient to the second loop, and its level's result.
  struct Handover {
    Op* detach;
    size_t level;
  };
  std::vector<Handover> handovers_;
};

// Each loop comes before those inside it, and after those that follow it.
void find_loops(Region& region, std::vector<Cursor>& loops) {
  for (auto op = region.ops.end(); op != region.ops.begin();) {
    --op;
    if (op->kind == OpKind::For && op->results.size() > 1) loops.push_back({&region, op});
    if (op->kind != OpKind::For && op->kind != OpKind::If) continue;
    for (Region& inner : op->regions) find_loops(inner, loops);
  }
}

Cursor same_place_in(Kernel& copy, const Kernel& kernel, const Op& op) {
  const int number = Nesting(kernel.body).of(op).first;
  const Nesting nesting(copy.body);
  Cursor found{};
  rewrite(copy.body, [&](Region& region, Position each) {
    if (nesting.of(*each).first == number) found = {&region, each};
  });
  return found;
}

const Op& settle(Kernel& kernel, Cursor loop, Unmasked& unmasked) {
  Settler settler(kernel, loop);
  settler.applies();
  Op& second = settler.settle(unmasked);
  settler.detach_what_cancels();
  settler.mask_empty_rows();
  return second;
}

// A weight times the sum of a product and a term for each row, scaled by one `fma`. Null for any
// other share.
Value* scale_terms(const Builder& out, const Value* share, Value* scale) {
  if (!is_computed_by(share, Mul) || !is_computed_by(source_of(*share->definition), Add))
    return nullptr;
  const Values& terms = source_of(*share->definition)->definition->operands;
  const size_t side = is_defined_by(terms[0], OpKind::Broadcast) ? 0 : 1;
  if (!is_defined_by(terms[side], OpKind::Broadcast)) return nullptr;
  Value* for_rows = out(Mul, {source_of(*terms[side]->definition), scale});
  Value* sum = out(
      Fma, {terms[1 - side], scale, out.value(OpKind::Broadcast, {for_rows}, terms[side]->type)});
  return out(Mul, {sum, share->definition->operands[1]});
}

// A trial on a copy tells whether the second loop would only accumulate.
bool is_worth_settling(const Kernel& kernel, const Op& loop) {
  Kernel trial = clone(kernel);
  Unmasked unused;
  const Op* second = &settle(trial, same_place_in(trial, kernel, loop), unused);
  remove_dead_code(trial);
  bool accumulates = false;
  walk(trial.body,
       [&](const Op& op) { accumulates |= &op == second && accumulations_of(trial, op); });
  return accumulates;
}

}  // namespace

Unmasked settle_running_maxima(Kernel& kernel) {
  constexpr size_t kMostLoops = 8;
  Unmasked unmasked;
  std::vector<Cursor> loops;
  find_loops(kernel.body, loops);
  const Nesting nesting(kernel.body);
  std::vector<const Op*> settled;
  for (const Cursor loop : loops) {
    const auto holds_it = [&](const Op* outer) { return nesting.encloses(*outer, &*loop.op); };
    if (settled.size() == kMostLoops || std::ranges::any_of(settled, holds_it) ||
        !Settler(kernel, loop).applies() || !is_worth_settling(kernel, *loop.op))
      continue;
    settled.push_back(&*loop.op);
    settle(kernel, loop, unmasked);
  }
  return unmasked;
}

Value* pull_back_in_softmax(const Builder& out, ScalarOp op, const Values& operands, size_t operand,
                            Value* g) {
  if (op == Select) return is_minus_infinity(operands[3 - operand]) ? g : nullptr;
  if (op != Mul) {
    Value* share = out(Mul, {g, out(op, operands)});
    return op == Exp || op == FastExp ? share
                                      : out(Mul, {share, out.number_like(g, std::numbers::ln2)});
  }
  Value* scale = operands[1 - operand];
  const bool is_spread = is_defined_by(scale, OpKind::Broadcast);
  if (scale->type.is_tile() && !is_spread) return nullptr;
  // Only a whole tile is sure to be the scores. A scale's gradient meets their -inf.
  if (!operands[operand]->type.is_tile() || is_defined_by(operands[operand], OpKind::Broadcast))
    return nullptr;
  if (!is_computed_by(g, Mul) || !constant_of(g->definition->operands[1]))
    return out(Mul, {g, scale});
  Value* both =
      out(Mul, {is_spread ? source_of(*scale->definition) : scale, g->definition->operands[1]});
  if (is_spread) both = out.value(OpKind::Broadcast, {both}, scale->type);
  Value* share = g->definition->operands[0];
  Value* folded = is_spread || both->type.is_tile() ? nullptr : scale_terms(out, share, both);
  return folded != nullptr ? folded : out(Mul, {share, both});
}

}  // namespace tile::gradient
