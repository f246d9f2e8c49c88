#include "compiler/analysis/overhang.h"

#include <algorithm>
#include "compiler/analysis/ranges.h"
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
  Search(const Exposure& exposure, const Kernel& kernel, const Nesting& nesting, LaunchValues& host)
      : exposure_(exposure),
        overhang_(exposure.overhang),
        kernel_(kernel),
        nesting_(nesting),
        host_(host) {
    for (const Edge& edge : overhang_.outside) {
      counters_.merge(counters_of(nesting, position_of(edge)));
      counters_.merge(counters_of(nesting, extent_of(edge)));
    }
  }

  Value* run() {
    std::vector<Sample> samples{sample(End::Last), sample(End::First)};
    for (const Counter counter : counters_) {
      Values counts{wide(0), crossing_of(counter, wide(0))};
      // A later window's result may be dropped, where that of the first to hang over is not.
      if (!exposure_.stores.empty()) {
        Value* last_inside = crossing_of(counter, last_of(overhang_.outside.front()));
        counts.push_back(last_inside ? host_(Add, {last_inside, wide(1)}) : nullptr);
      }
      for (Value* count : counts) {
        if (count == nullptr) return nullptr;
        samples.emplace_back(sample(End::Last)).pin(counter, count);
      }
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

  Value* last_of(const Edge& edge) const {
    return host_.last_position(length_of(edge), kernel_.index_type);
  }
  // Null stands for a term that only the device knows.
  Value* all_of(const Values& terms) const {
    Value* all = host_.boolean(true);
    for (Value* term : terms) all = term ? host_(And, {all, term}) : all;
    return std::ranges::count(terms, nullptr) == 0 || constant_int(all) == 0 ? all : nullptr;
  }
  Value* negation(Value* test) const { return test ? host_(Not, {test}) : nullptr; }

  // The last count at which that element of the window is inside the tensor. That need not be the
  // last count, under a test of the index or in a grid-stride loop.
  Value* crossing_of(Counter counter, Value* element) const {
    const Edge& edge = overhang_.outside.front();
    Sample first = sample(End::First);
    Sample second = sample(End::First);
    second.pin(counter, wide(1));
    Value* start = wide(first, position_of(edge), End::First);
    Value* next = wide(second, position_of(edge), End::First);
    Value* extent = wide(first, extent_of(edge), End::First);
    if (start == nullptr || next == nullptr || extent == nullptr) return nullptr;
    Value* room = host_(Sub, {host_(Sub, {extent, wide(1)}), host_(Add, {start, element})});
    return host_(Div, {room, host_(Sub, {next, start})});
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
        is_far ? host_(Sub, {last_of(edge), wide(edge.cut)}) : wide(is_gathered ? 0 : edge.cut);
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

  Value* is_outside_at(const Edge& edge, Value* element, Sample& sample) const {
    const Value* given = position_of(edge);
    Value* position = sample.element_of(given, Values(given->type.rank(), element));
    Value* extent = wide(sample, extent_of(edge), End::First);
    if (position == nullptr || extent == nullptr) return nullptr;
    position = host_.convert(position, kWide);
    if (!axis_of(edge).gathered) position = host_(Add, {position, element});
    return host_(Or, {host_(Lt, {position, wide(0)}), host_(Ge, {position, extent})});
  }

  // The window's element that is `beyond` past the tensor's last one at that end, or the nearest to
  // it. For gathered positions that is a guess.
  Value* border_of(const Edge& edge, End end, int64_t beyond, Sample& sample) const {
    Value* origin = wide(sample, position_of(edge), End::First);
    Value* extent = wide(sample, extent_of(edge), End::First);
    if (origin == nullptr || extent == nullptr) return wide(0);
    Value* position = end == End::Last ? host_(Add, {extent, wide(beyond - 1)}) : wide(-beyond);
    return host_(Max, {host_(Min, {host_(Sub, {position, origin}), last_of(edge)}), wide(0)});
  }

  // For the padded `element`, in the first or the last real row.
  Value* holds(const Condition& condition, Value* element, End row, Sample& sample) const {
    using enum Condition::Place;
    const Edge& edge = overhang_.outside.front();
    Values terms;
    Values coordinates(condition.test->type.rank(), wide(0));
    for (const Exposure::Rows& rows : exposure_.rows) {
      if (rows.test != condition.test) continue;
      coordinates[rows.axis] = border_of(rows.edge, row, 0, sample);
      terms.push_back(negation(is_outside_at(rows.edge, coordinates[rows.axis], sample)));
    }
    if (condition.place == Nearest || condition.place == Farthest)
      element =
          border_of(edge, condition.place == Nearest ? edge.end : opposite(edge.end), 0, sample);
    if (!coordinates.empty()) coordinates[condition.axis] = element;
    Value* test = condition.place == OnHost ? condition.test->definition->result()
                                            : sample.element_of(condition.test, coordinates);
    terms.push_back(condition.holds ? test : negation(test));
    return all_of(terms);
  }

  Value* is_exposed_at(Value* element, Sample& sample) const {
    Values terms;
    for (const Edge& edge : overhang_.outside)
      terms.push_back(is_outside_at(edge, element, sample));
    for (const Edge& edge : overhang_.inside)
      terms.push_back(negation(is_outside_at(edge, element, sample)));
    Value* in_any_row = host_.boolean(false);
    for (const End row : {End::First, End::Last}) {
      Values tests;
      for (const Condition& condition : overhang_.conditions)
        tests.push_back(holds(condition, element, row, sample));
      if (Value* known = all_of(tests)) in_any_row = host_(Or, {in_any_row, known});
    }
    terms.push_back(in_any_row);
    Value* exposed = all_of(terms);
    return exposed ? exposed : host_.boolean(false);
  }

  // Whether the windows still lie on each other, so that an element of one is that of all.
  bool are_in_step() const {
    const std::vector<Edge>& outside = overhang_.outside;
    const auto is_in_step = [&](const Edge& edge) {
      return edge.throughout == nullptr &&
             (edge.spacing == 1 || outside.size() + overhang_.inside.size() == 1);
    };
    return std::ranges::all_of(outside, is_in_step) &&
           std::ranges::all_of(overhang_.inside, is_in_step);
  }

  // The padding's outermost element is tried, and where others may differ from it, its innermost.
  Value* has_exposed_element(Sample& sample) const {
    Values inside;
    for (const Edge& edge : overhang_.inside) inside.push_back(negation(is_outside(edge, sample)));
    const bool is_masked = !overhang_.conditions.empty();
    Value* found = is_masked ? host_.boolean(false) : all_of(inside);
    if (found == nullptr || !are_in_step() || (!is_masked && inside.empty())) return found;
    const Edge& first = overhang_.outside.front();
    Value* innermost = border_of(first, first.end, 1, sample);
    for (const Edge& edge : overhang_.outside)
      innermost = host_(first.end == End::Last ? Max : Min,
                        {innermost, border_of(edge, first.end, 1, sample)});
    found = host_(Or, {found, is_exposed_at(innermost, sample)});
    if (!is_masked || first.group > 1) return found;
    Value* outermost =
        first.end == End::Last ? host_(Sub, {last_of(first), wide(first.cut)}) : wide(first.cut);
    return host_(Or, {found, is_exposed_at(outermost, sample)});
  }

  // False only if the store is known to drop what the padding has changed.
  Value* keeps(const Exposure::Store& store, Sample& sample) const {
    const Edge& edge = overhang_.outside.front();
    Value* kept = host_.boolean(true);
    const auto& axes = store.op->get<Access>().axes;
    for (size_t axis = 0; axis < axes.size() && edge.end == End::Last; ++axis) {
      const Edge written{store.op, axis};
      const bool has_groups = store.groups >= 0 && axes[axis].tile_axis == store.groups;
      // The samples tell nothing of a position that other counters move.
      if (!axes[axis].bounded || (axes[axis].tile_axis >= 0 && !has_groups) ||
          counters_of(nesting_, position_of(written)) != counters_)
        continue;
      Value* element = has_groups
                           ? host_(Div, {border_of(edge, End::Last, 1, sample), wide(edge.group)})
                           : wide(0);
      if (Value* is_dropped = is_outside_at(written, element, sample))
        kept = host_(And, {kept, negation(is_dropped)});
    }
    return kept;
  }

  Value* is_found_in(Sample& sample) const {
    Values terms{runs_in(*exposure_.use, sample), has_exposed_element(sample)};
    for (const Edge& edge : overhang_.outside)
      terms.insert(terms.end(), {is_outside(edge, sample), runs_in(*edge.access, sample)});
    Value* is_kept = host_.boolean(exposure_.stores.empty());
    for (const Exposure::Store& store : exposure_.stores)
      is_kept = host_(Or, {is_kept, keeps(store, sample)});
    terms.push_back(is_kept);
    return all_of(terms);
  }

  const Exposure& exposure_;
  const Overhang& overhang_;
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

Value* occurs(const Exposure& exposure, const Kernel& kernel, const Nesting& nesting,
              LaunchValues& host) {
  const Ranges ranges(kernel, nesting);
  for (const Edge& edge : exposure.overhang.outside) {
    const bool starts_inside =
        edge.end == End::First && !axis_of(edge).gathered && ranges.of(position_of(edge)).low >= 0;
    if (starts_inside || !may_overhang(edge)) return host.boolean(false);
  }
  return Search(exposure, kernel, nesting, host).run();
}

}  // namespace tile
