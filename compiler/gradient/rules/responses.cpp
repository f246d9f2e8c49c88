#include "compiler/gradient/rules/responses.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>
#include <utility>

#include "compiler/analysis/tile_axes.h"
#include "compiler/gradient/rules/derivatives.h"
#include "compiler/ir/nesting.h"

namespace tile::gradient {
namespace {

using enum ScalarOp;
using enum Response::Kind;

constexpr size_t kMostTerms = 16;
constexpr int kMostNesting = 4;

Response unknown() { return {Unknown}; }
bool moves(const Response& response) { return response.kind == Shifts || response.kind == Scales; }

// A constant such as log2(e) is only as exact as its type.
double tolerance_of(const Value* value) {
  return value->type.element == ScalarType::F64 ? 1e-15 : 2e-7;
}

Response scaled(Response response, double factor) {
  for (auto& [term, rate] : response.rates) rate *= factor;
  return response;
}

Response as(Response::Kind from, Response::Kind to, Response response) {
  if (!moves(response)) return response;
  response.kind = response.kind == from ? to : Unknown;
  return response;
}

// The rates of two shifts that are added, or of two scales that are multiplied.
Response sum_of(Response::Kind kind, Response a, const Response& b, double tolerance) {
  for (const Response::Kind wins : {Unknown, Open}) {
    if (a.kind == wins || b.kind == wins) return {wins};
  }
  if (a.kind == None || b.kind == None) return as(kind, kind, a.kind == None ? b : a);
  if (a.kind != kind || b.kind != kind || a.lines != b.lines) return unknown();
  for (const auto& [term, rate] : b.rates) {
    a.rates[term] += rate;
    if (std::abs(a.rates[term]) <= tolerance * std::abs(rate)) a.rates.erase(term);
  }
  return a.rates.empty() ? Response() : a.rates.size() > kMostTerms ? unknown() : a;
}

bool are_same(const Response& a, const Response& b, double tolerance) {
  if (!moves(a) || !moves(b)) return a.kind == b.kind;
  return sum_of(a.kind, a, scaled(b, -1), tolerance).kind == None;
}

Response renamed(Response response, const std::map<const Value*, const Value*>& names) {
  for (const auto& [term, rate] : std::exchange(response.rates, {})) {
    const auto name = names.find(term.first);
    response.rates[{name != names.end() ? name->second : term.first, term.second}] += rate;
  }
  return response;
}

// A level that an iteration does not hand on is another one in the next, so it describes nothing.
Response handed_on(const Response& response, const Nesting& body,
                   const std::map<const Value*, const Value*>& names) {
  for (const auto& [term, rate] : response.rates) {
    if (body.contains(term.first) && !names.contains(term.first)) return unknown();
  }
  return renamed(response, names);
}

std::optional<double> uniform_constant(const Value* value) {
  if (is_defined_by(value, OpKind::Splat)) value = source_of(*value->definition);
  const auto constant = constant_of(value);
  return constant ? std::optional(constant->as_double()) : std::nullopt;
}

// No scale changes a zero, and no shift an infinity.
bool absorbs(const Value* value, const Response& response) {
  const auto constant = uniform_constant(value);
  return constant && (response.kind == Scales ? *constant == 0
                                              : response.kind == Shifts && std::isinf(*constant));
}

// Whether the value is the carried one, raised by `maximum` in any branches and loops.
bool is_raised(const Value* value, const Value* carried, int depth = 0) {
  constexpr int kLongestChain = 12;
  const Op* op = value->definition;
  if (value == carried || op == nullptr || depth > kLongestChain) return value == carried;
  const auto raises = [&](const Value* source) { return is_raised(source, carried, depth + 1); };
  if (computes(*op, Max)) return std::ranges::any_of(op->operands, raises);
  const size_t place = std::ranges::find(op->results, value) - op->results.begin();
  if (op->kind == OpKind::For) return raises(LoopOp(*op).initial()[place]);
  return op->kind == OpKind::If && raises(op->regions[0].yields[place]) &&
         raises(op->regions[1].yields[place]);
}

// What it is a multiple or another shape of. Where that is -inf, so is it.
const Value* unscaled(const Value* value) {
  const Op* op = value->definition;
  if (op == nullptr) return value;
  if (computes(*op, Mul) && !op->operands[0]->type.is_tile()) return unscaled(op->operands[1]);
  const bool scales =
      (computes(*op, Mul) || computes(*op, Div)) && !op->operands[1]->type.is_tile();
  return scales || computes(*op, Convert) || op->kind == OpKind::Reshape ? unscaled(source_of(*op))
                                                                         : value;
}

// Whether each element of the level is at least the largest of the scores along those lines.
bool is_maximum_of(const Value* level, const Value* scores, const Axes& lines) {
  const auto is_largest = [&](const Value* side) {
    const Op* largest = unscaled(side)->definition;
    return largest != nullptr && largest->kind == OpKind::Reduce && combining_op(*largest) == Max &&
           largest->get<Reduction>().ranged_axis < 0 &&
           source_of(*largest)->type.shape == scores->type.shape &&
           unscaled(source_of(*largest)) == unscaled(scores) &&
           long_axes(largest->result()->type.shape) == lines;
  };
  return is_computed_by(level, Max) && std::ranges::any_of(level->definition->operands, is_largest);
}

}  // namespace

bool is_settling(const Op& op) {
  return op.kind == OpKind::Detach && op.regions.empty() && op.operands.size() == 2 &&
         op.results.size() == 1 && op.result()->type.element != op.operands[1]->type.element;
}

const Response& Responses::of(const Value* value) const {
  static const Response none;
  const auto found = known_.find(value);
  return found != known_.end() ? found->second : none;
}

void Responses::set_level(const Value* value, const Value* level) {
  known_[value] = {Shifts, {{{level, {}}, 1}}, long_axes(value->type.shape)};
}

void Responses::add_to_family(const Value* value, const Value* family) {
  families_[value] = family;
  set_level(value, value);
}

// Of a value that is one or the other, or of a sum of two that are scaled.
Response Responses::either(const Value* a, const Value* b) const {
  if (of(a).kind == Open || absorbs(a, of(b))) return of(b);
  if (of(b).kind == Open || absorbs(b, of(a))) return of(a);
  return are_same(of(a), of(b), tolerance_of(a)) ? of(a) : unknown();
}

Response Responses::times(Response shift, const Value* factor, int power) const {
  if (const auto constant = uniform_constant(factor))
    return std::isnormal(*constant) ? scaled(shift, std::pow(*constant, power)) : unknown();
  if (factor->type.is_tile() || !is_constant_(factor)) return unknown();
  for (const auto& [term, rate] : std::exchange(shift.rates, {})) {
    Response::Term own = term;
    own.second[factor] += power;
    if (own.second[factor] == 0) own.second.erase(factor);
    shift.rates[own] = rate;
  }
  return shift;
}

Response Responses::through_arithmetic(const Op& op) const {
  const ScalarOp kind = op.get<ScalarOp>();
  const Value* left = op.operands.front();
  const Value* right = op.operands.back();
  const Response& a = of(left);
  const Response& b = of(right);
  const double tolerance = tolerance_of(op.result());
  if (!is_float(op.result()->type.element))
    return what_ == Of::Derivatives && kind != Bitcast ? Response() : unknown();
  switch (kind) {
    case Add:
    case Sub:
      if (a.kind != Shifts && b.kind != Shifts) return either(left, right);
      if (!vanishes_under_guards(left, right) || !vanishes_under_guards(right, left))
        return unknown();
      return sum_of(Shifts, a, scaled(b, kind == Add ? 1 : -1), tolerance);
    case Mul:
    case Div:
    case FastDiv:
      if (a.kind == Shifts && b.kind == None) return times(a, right, kind == Mul ? 1 : -1);
      if (b.kind == Shifts && a.kind == None && kind == Mul) return times(b, left, 1);
      return sum_of(Scales, a, scaled(b, kind == Mul ? 1 : -1), tolerance);
    case Neg:
      return scaled(a, a.kind == Shifts ? -1 : 1);
    case Convert:
      return a;
    case Exp:
    case FastExp:
      return as(Shifts, Scales, a);
    case Exp2:
    case FastExp2:
      return as(Shifts, Scales, scaled(a, std::numbers::ln2));
    case Log:
      return as(Scales, Shifts, a);
    case Log2:
    case FastLog2:
      return as(Scales, Shifts, scaled(a, std::numbers::log2e));
    case Select:
      return of(left).kind == None ? either(op.operands[1], right) : unknown();
    default:
      return unknown();
  }
}

Response Responses::through_shape(const Op& op) const {
  Response response = of(source_of(op));
  const Shape& from = source_of(op)->type.shape;
  const Shape& to = op.result()->type.shape;
  const auto place_in = [](const Axes& axes, int axis) {
    return static_cast<int>(std::ranges::find(axes, axis) - axes.begin());
  };
  if (op.kind == OpKind::Reduce) {
    const Axes& summed = op.get<Reduction>().axes;
    const bool mixes_lines = std::ranges::any_of(
        response.lines, [&](int axis) { return std::ranges::count(summed, axis) > 0; });
    return combining_op(op) == Add && !mixes_lines ? as(Scales, Scales, response) : unknown();
  }
  for (int& axis : response.lines) {
    if (op.kind == OpKind::Permute) axis = place_in(op.get<Axes>(), axis);
    if (op.kind != OpKind::Reshape) continue;
    if (!differ_in_unit_axes(from, to)) return unknown();
    axis = long_axes(to)[place_in(long_axes(from), axis)];
  }
  return response;
}

Response Responses::through_product(const Op& op) const {
  const Response& a = of(MatmulOp(op).a());
  const Response& b = of(MatmulOp(op).b());
  if (std::ranges::count(a.lines, 1) + std::ranges::count(b.lines, 0) > 0) return unknown();
  Response product = sum_of(Scales, a, b, tolerance_of(op.result()));
  const Value* sum = MatmulOp(op).accumulator();
  if (of(sum).kind == Open || uniform_constant(sum) == 0) return product;
  return product.kind == Open || are_same(product, of(sum), tolerance_of(sum)) ? of(sum)
                                                                               : unknown();
}

Response Responses::through(const Op& op) {
  switch (op.kind) {
    case OpKind::Compute:
      return through_arithmetic(op);
    case OpKind::Splat:
    case OpKind::Broadcast:
    case OpKind::Reshape:
    case OpKind::Permute:
    case OpKind::Exchange:
    case OpKind::Reduce:
      return op.results.size() == 1 ? through_shape(op) : unknown();
    case OpKind::Matmul:
      return through_product(op);
    default:
      shows_ |= has_effects(op);
      return unknown();
  }
}

void Responses::follow(const Op& op) {
  if (op.kind == OpKind::If) return follow_branch(op);
  if (op.kind == OpKind::For) return follow_loop(op, {});
  for (const Value* result : op.results) {
    known_.erase(result);
    families_.erase(result);
  }
  if (is_settling(op)) return;
  if (op.kind == OpKind::Detach && op.regions.empty() && what_ == Of::Derivatives) {
    for (size_t i = op.results.size(); i < op.operands.size(); ++i)
      known_[op.results[i - op.results.size()]] = of(op.operands[i]);
    return;
  }
  for (const Value* operand : computes(op, Max) ? op.operands : Values()) {
    if (families_.contains(operand) && operand->type == op.result()->type)
      return add_to_family(op.result(), families_.at(operand));
  }
  if (follow_guard(op)) return;
  bool is_reached = false;
  for_each_use(op, [&](const Value* used) { is_reached |= of(used).kind != None; });
  if (!is_reached) return;
  const Response response = through(op);
  for (const Value* result : op.results) known_[result] = response;
}

bool Responses::follow_guard(const Op& op) {
  const Op* test = computes(op, Select) ? op.operands[0]->definition : nullptr;
  if (test == nullptr || test->kind != OpKind::Compute || test->operands.size() != 2 ||
      uniform_constant(test->operands[1]) != -INFINITY)
    return false;
  const size_t side = computes(*test, Eq) ? 2 : computes(*test, Ne) || computes(*test, Gt) ? 1 : 0;
  const Value* level = test->operands[0];
  if (side == 0 || op.operands[side] != level || !families_.contains(level) ||
      !std::isfinite(uniform_constant(op.operands[3 - side]).value_or(NAN)))
    return false;
  guards_[op.result()] = level;
  known_[op.result()] = of(level);
  return true;
}

// A guard changes the level only where that is -inf. The level's own scores then weigh nothing
// anyway.
bool Responses::vanishes_under_guards(const Value* shifted, const Value* other) const {
  return of(other).kind != None || std::ranges::all_of(guards_, [&](const auto& guard) {
           const auto follows_it = [&](const auto& rate) {
             return rate.first.first == guard.second;
           };
           return std::ranges::none_of(of(shifted).rates, follows_it) ||
                  is_maximum_of(guard.second, other, of(shifted).lines);
         });
}

void Responses::follow_branch(const Op& op) {
  shows_ |= of(IfOp(op).condition()).kind != None;
  for (const Region& side : op.regions) {
    for (const Op& inner : side.ops) follow(inner);
  }
  const Values& then = IfOp(op).then().yields;
  const Values& otherwise = IfOp(op).otherwise().yields;
  std::array<Renaming, 2> names;
  for (size_t i = 0; i < op.results.size(); ++i) {
    families_.erase(op.results[i]);
    if (!families_.contains(then[i]) || !families_.contains(otherwise[i]) ||
        families_.at(then[i]) != families_.at(otherwise[i]))
      continue;
    add_to_family(op.results[i], families_.at(then[i]));
    names[0][then[i]] = names[1][otherwise[i]] = op.results[i];
  }
  for (size_t i = 0; i < op.results.size(); ++i) {
    if (families_.contains(op.results[i])) continue;
    const Response a = renamed(of(then[i]), names[0]);
    const Response b = renamed(of(otherwise[i]), names[1]);
    known_[op.results[i]] = a.kind == Open || absorbs(then[i], b)        ? b
                            : b.kind == Open || absorbs(otherwise[i], a) ? a
                            : are_same(a, b, tolerance_of(then[i]))      ? a
                                                                         : unknown();
  }
}

void Responses::follow_running_maxima(const Op& loop) {
  std::set<size_t> starts;
  for (size_t i = 0; i < loop.results.size(); ++i) {
    if (is_float(loop.results[i]->type.element) &&
        is_raised(LoopOp(loop).next()[i], LoopOp(loop).carried()[i]))
      starts.insert(i);
  }
  if (!starts.empty()) follow_loop(loop, starts);
}

// One iteration shows what each carried value must be, and further ones prove it.
void Responses::follow_loop(const Op& op, const std::set<size_t>& starts) {
  const ForOp loop(op);
  const Nesting body(loop.body());
  const size_t count = op.results.size();
  Renaming from_initial;
  Renaming from_next;
  Renaming to_results;
  for (size_t i = 0; i < count; ++i) {
    const Value* carried = loop.carried()[i];
    families_.erase(carried);
    families_.erase(op.results[i]);
    known_[carried] = {Open};
    if (!starts.contains(i) && !families_.contains(loop.initial()[i])) continue;
    add_to_family(carried, starts.contains(i) ? carried : families_.at(loop.initial()[i]));
    from_initial[loop.initial()[i]] = from_next[loop.next()[i]] = carried;
    to_results[carried] = op.results[i];
  }
  const bool showed = shows_;
  const bool is_too_deep = ++nesting_ > kMostNesting;
  for (bool is_first = true, again = !is_too_deep; std::exchange(again, false); is_first = false) {
    shows_ = showed;
    for (const Op& inner : loop.body().ops) follow(inner);
    for (size_t i = 0; i < count; ++i) {
      const Value* carried = loop.carried()[i];
      if (families_.contains(carried) || of(carried).kind == Unknown) continue;
      const Response next = handed_on(of(loop.next()[i]), body, from_next);
      const Response initial = renamed(of(loop.initial()[i]), from_initial);
      const auto agrees = [&](const Response& other) {
        return are_same(of(carried), other, tolerance_of(carried));
      };
      // The caller scales what the outermost loop starts from.
      const bool starts_right = agrees(initial) || absorbs(loop.initial()[i], of(carried)) ||
                                initial.kind == Open || !starts.empty();
      if (is_first) {
        known_[carried] = moves(next) ? next : moves(initial) ? initial : Response();
      } else if (!agrees(next) || !starts_right) {
        known_[carried] = unknown();
      } else {
        continue;
      }
      again = true;
    }
  }
  --nesting_;
  shows_ |= is_too_deep || of(loop.continues()).kind != None;
  for (const Value* bound : loop.bounds()) shows_ |= of(bound).kind != None;
  for (size_t i = 0; i < count; ++i) {
    const Value* carried = loop.carried()[i];
    if (!families_.contains(carried)) {
      known_[op.results[i]] = renamed(of(carried), to_results);
      continue;
    }
    const auto next = families_.find(loop.next()[i]);
    shows_ |= next == families_.end() || next->second != families_.at(carried);
    add_to_family(op.results[i], families_.at(carried));
  }
}

}  // namespace tile::gradient
