#include "compiler/analysis/overhang.h"

#include <algorithm>
#include "compiler/ir/rows.h"

namespace tile {
namespace {

using namespace ir;
using enum ScalarOp;

constexpr ScalarType kWide = ScalarType::I64;

const AccessAxis& axis_of(const Edge& edge) { return edge.access->get<Access>().axes[edge.axis]; }
const Value* position_of(const Edge& edge) { return AccessOp(*edge.access).position(edge.axis); }
const Value* extent_of(const Edge& edge) { return AccessOp(*edge.access).extent(edge.axis); }

// Past a small depth they count as different.
bool written_alike(const Nesting& nesting, const Value* a, const Value* b, int depth = 8) {
  if (a == b) return true;
  if (depth == 0 || a == nullptr || b == nullptr || a->type.element != b->type.element)
    return false;
  const auto alike = [&](const Value* p, const Value* q) {
    return written_alike(nesting, p, q, depth - 1);
  };
  for (const Value** value : {&a, &b}) {
    while ((*value)->definition && keeps_ends(*(*value)->definition))
      *value = (*value)->definition->operands[0];
  }
  if (a == b) return true;
  if (a->definition == nullptr || b->definition == nullptr) {
    const auto x = induction_of(nesting, a);
    const auto y = induction_of(nesting, b);
    return x && y && x->loop == y->loop && x->subtracts == y->subtracts &&
           alike(x->start, y->start) && alike(x->step, y->step);
  }
  const Op& x = *a->definition;
  const Op& y = *b->definition;
  if (x.kind != y.kind) return false;
  if (x.kind == OpKind::Constant) return constant_of(a) == constant_of(b);
  if (x.kind == OpKind::Tid || x.kind == OpKind::Iota)
    return axis_of(x) == axis_of(y) && a->type == b->type;
  return x.kind == OpKind::Compute && x.get<ScalarOp>() == y.get<ScalarOp>() &&
         std::ranges::equal(x.operands, y.operands, alike);
}

class Search {
 public:
  Search(const Overhang& overhang, const Op& op, const Kernel& kernel, const Nesting& nesting,
         LaunchValues& host)
      : overhang_(overhang), op_(op), kernel_(kernel), nesting_(nesting), host_(host) {
    for (const Edge& edge : overhang.outside) {
      counters_.merge(counters_of(nesting, position_of(edge)));
      counters_.merge(counters_of(nesting, extent_of(edge)));
    }
  }

  Value* run() {
    std::vector<Sample> samples{sample(End::Last), sample(End::First)};
    for (const Counter counter : counters_) {
      Value* crossing = crossing_of(counter);
      if (crossing == nullptr) return nullptr;
      for (Value* count : {wide(0), crossing})
        samples.emplace_back(sample(End::Last)).pin(counter, count);
    }
    Value* any = host_.boolean(false);
    for (Sample& each : samples) {
      Value* found = is_found_in(each);
      if (found == nullptr) return nullptr;
      any = host_(Or, {any, found});
    }
    return any;
  }

 private:
  Sample sample(End end) const { return {kernel_, nesting_, host_, end}; }
  Value* wide(int64_t number) const { return host_.integer(kWide, number); }
  Value* wide(Sample& sample, const Value* value, End element) const {
    Value* known = sample.value_of(value, element);
    return known ? host_.convert(known, kWide) : nullptr;
  }

  // The count at which the window holds the tensor's last element. That need not be the last count,
  // under a test of the index or in a grid-stride loop.
  Value* crossing_of(Counter counter) const {
    const Edge& edge = overhang_.outside.front();
    Sample first = sample(End::First);
    Sample second = sample(End::First);
    second.pin(counter, wide(1));
    Value* start = wide(first, position_of(edge), End::First);
    Value* next = wide(second, position_of(edge), End::First);
    Value* extent = wide(first, extent_of(edge), End::First);
    if (start == nullptr || next == nullptr || extent == nullptr) return nullptr;
    return host_(Div,
                 {host_(Sub, {host_(Sub, {extent, wide(1)}), start}), host_(Sub, {next, start})});
  }

  Value* is_outside(const Edge& edge, Sample& sample) const {
    if (edge.throughout == nullptr) return is_outside_now(edge, sample);
    std::vector<Counter> loops;
    for (const Op* loop = nesting_.enclosing_loop(*edge.access);
         nesting_.encloses(*edge.throughout, loop); loop = nesting_.enclosing_loop(*loop))
      loops.push_back({loop});
    Sample first = sample.with(loops, End::First);
    Sample last = sample.with(loops, End::Last);
    Value* at_first = is_outside_now(edge, first);
    Value* at_last = is_outside_now(edge, last);
    return at_first && at_last ? host_(And, {at_first, at_last}) : nullptr;
  }

  Value* is_outside_now(const Edge& edge, Sample& sample) const {
    Value* origin = wide(sample, position_of(edge), edge.end);
    Value* extent = wide(sample, extent_of(edge), edge.end);
    if (origin == nullptr || extent == nullptr) return nullptr;
    const bool is_gathered = axis_of(edge).gathered;
    const bool is_far = edge.end == End::Last && !is_gathered;
    Value* along =
        is_far
            ? host_(Sub, {host_.last_position(length_of(edge), kernel_.index_type), wide(edge.cut)})
            : wide(is_gathered ? 0 : edge.cut);
    Value* position = host_(Add, {origin, along});
    Value* before = host_(Lt, {position, wide(0)});
    Value* past = host_(Ge, {position, extent});
    Value* outside = is_gathered ? host_(Or, {before, past}) : is_far ? past : before;
    if (edge.group == 1 || is_gathered) return outside;
    Value* border = is_far ? host_(Sub, {extent, origin}) : origin;
    return host_(And, {outside, host_(Ne, {host_(Rem, {border, wide(edge.group)}), wide(0)})});
  }

  // A test of data that involves the window's own counters may be what keeps it inside.
  bool may_guard(const Value* condition) const {
    return std::ranges::any_of(counters_of(nesting_, condition),
                               [&](Counter counter) { return counters_.contains(counter); });
  }

  Value* runs_in(const Op& op, Sample& sample) const {
    Value* runs = sample.has_blocks();
    for (const Op* loop = nesting_.enclosing_loop(op); loop;
         loop = nesting_.enclosing_loop(*loop)) {
      if (Value* known = sample.has_iterations(*loop)) runs = host_(And, {runs, known});
    }
    for (const auto& [condition, holds] : nesting_.conditions_of(op)) {
      Value* known = sample.value_of(condition, End::First);
      if (known == nullptr && may_guard(condition)) return nullptr;
      if (known != nullptr) runs = host_(And, {runs, holds ? known : host_(Not, {known})});
    }
    return runs;
  }

  Value* is_found_in(Sample& sample) const {
    Values terms{runs_in(op_, sample)};
    for (const Edge& edge : overhang_.outside)
      terms.insert(terms.end(), {is_outside(edge, sample), runs_in(*edge.access, sample)});
    for (const Edge& edge : overhang_.inside) {
      Value* outside = is_outside(edge, sample);
      terms.push_back(outside ? host_(Not, {outside}) : nullptr);
    }
    Value* all = host_.boolean(true);
    for (Value* term : terms) all = term ? host_(And, {all, term}) : all;
    const bool is_known = std::ranges::count(terms, nullptr) == 0;
    return is_known || constant_int(all) == 0 ? all : nullptr;
  }

  const Overhang& overhang_;
  const Op& op_;
  const Kernel& kernel_;
  const Nesting& nesting_;
  LaunchValues& host_;
  std::set<Counter> counters_;
};

}  // namespace

int64_t length_of(const Edge& edge) {
  return AccessOp(*edge.access).value()->type.shape[axis_of(edge).tile_axis];
}

bool may_overhang(const Edge& edge) {
  const auto origin = constant_int(position_of(edge));
  if (!origin) return true;
  if (edge.end == End::First) return *origin < 0;
  if (*origin <= 0 && is_defined_by(extent_of(edge), OpKind::Size))
    return length_of(edge) != row_length(size_number_of(*extent_of(edge)->definition));
  const auto extent = constant_int(extent_of(edge));
  return !extent || *origin > *extent - length_of(edge);
}

int64_t shift_of(const Edge& edge) {
  const Value* position = position_of(edge);
  int64_t shift = constant_int(position).value_or(0);
  if (is_computed_by(position, Add) || is_computed_by(position, Sub)) {
    const Values& terms = position->definition->operands;
    const int64_t sign = is_computed_by(position, Add) ? 1 : -1;
    shift = constant_int(terms[0]).value_or(0) + sign * constant_int(terms[1]).value_or(0);
  }
  return shift % length_of(edge) == 0 ? 0 : shift;
}

bool coincide(const Nesting& nesting, const Edge& a, const Edge& b) {
  return a.end == b.end && length_of(a) == length_of(b) &&
         axis_of(a).gathered == axis_of(b).gathered &&
         written_alike(nesting, position_of(a), position_of(b)) &&
         written_alike(nesting, extent_of(a), extent_of(b));
}

Value* occurs(const Overhang& overhang, const Op& op, const Kernel& kernel, const Nesting& nesting,
              LaunchValues& host) {
  if (!std::ranges::all_of(overhang.outside, may_overhang)) return host.boolean(false);
  return Search(overhang, op, kernel, nesting, host).run();
}

}  // namespace tile
