#include "compiler/analysis/footprints.h"

#include <algorithm>
#include <ranges>
#include <set>
#include <utility>

#include "compiler/analysis/host_values.h"
#include "compiler/analysis/program_order.h"

namespace tile {
namespace {

using namespace ir;
using enum ScalarOp;

// This keeps the work small.
constexpr size_t kMaxAccesses = 256;

// Null unless it is written as a product with that factor.
const Value* other_factor(const Value* product, const Value* factor) {
  if (product == nullptr || !is_computed_by(product, Mul)) return nullptr;
  const Values& factors = product->definition->operands;
  return factors[1] == factor ? factors[0] : factors[0] == factor ? factors[1] : nullptr;
}

// Whether the condition is `position < extent` for one of the access's axes, which it tests anyway.
bool is_own_bound(const Value* condition, const Op& access) {
  for (size_t i = 0; i < access.get<Access>().axes.size(); ++i) {
    if (is_computed_by(condition, Lt) && access.get<Access>().axes[i].bounded &&
        condition->definition->operands ==
            Values{AccessOp(access).position(i), AccessOp(access).extent(i)})
      return true;
  }
  return false;
}

// Whether the view's axes are the tensor's own, or `new`.
bool has_own_axes(const Op& access) {
  for (size_t i = 0; i < access.get<Access>().axes.size(); ++i) {
    const Value* stride = AccessOp(access).stride(i);
    if (!is_defined_by(stride, OpKind::Stride) && constant_int(stride) != 0) return false;
  }
  return true;
}

// Whether equal positions in the two name one element, and different ones do not.
bool same_view(const Op& a, const Op& b) {
  const auto strides_of = [](const Op& access) {
    std::set<const Value*> strides;
    for (const Value* operand : address_of(access)) {
      if (is_defined_by(operand, OpKind::Stride)) strides.insert(operand);
    }
    return strides;
  };
  if (has_own_axes(a) && has_own_axes(b) && strides_of(a) == strides_of(b)) return true;
  const auto& axes = a.get<Access>().axes;
  if (axes.size() != b.get<Access>().axes.size() ||
      AccessOp(a).value()->type.element != AccessOp(b).value()->type.element)
    return false;
  for (size_t i = 0; i < axes.size(); ++i) {
    const bool is_bounded = axes[i].bounded;
    if (AccessOp(a).stride(i) != AccessOp(b).stride(i) ||
        AccessOp(a).extent(i) != AccessOp(b).extent(i) ||
        is_bounded != b.get<Access>().axes[i].bounded || !host_can_compute(AccessOp(a).stride(i)) ||
        (!is_bounded && (AccessOp(a).position(i) != AccessOp(b).position(i) ||
                         !host_can_compute(AccessOp(a).position(i)))))
      return false;
  }
  return true;
}

// A bool of the host, which is false if the host cannot tell.
Value* is_not_negative(const Nesting& nesting, const Affine& sum, Builder& out) {
  if (!std::ranges::all_of(sum.terms | std::views::keys, host_can_compute))
    return out.boolean(false);
  Value* total = out.integer(ScalarType::I64, sum.constant);
  for (const Value* value : keys_in_order(nesting, sum.terms)) {
    ValueMap copies;
    Value* term = out.convert(copy_for_host(out, value, copies), ScalarType::I64);
    total = out(Add, {total, out(Mul, {term, out.integer(ScalarType::I64, sum.terms.at(value))})});
  }
  return out(Ge, {total, out.number_like(total, 0)});
}

}  // namespace

Accesses accesses_to(const Kernel& kernel, int buffer) {
  Accesses accesses;
  walk(kernel.body, [&](const Op& op) {
    if (is_access(op) && buffer_of(op) == buffer) accesses.push_back(&op);
  });
  return accesses;
}

bool same_elements(const Op& a, const Op& b) {
  const auto form = [](const AccessAxis& axis) { return std::pair(axis.tile_axis, axis.bounded); };
  return buffer_of(a) == buffer_of(b) && a.per_thread == b.per_thread &&
         AccessOp(a).value()->type == AccessOp(b).value()->type && address_of(a) == address_of(b) &&
         std::ranges::equal(a.get<Access>().axes, b.get<Access>().axes, {}, form, form);
}

Footprints::Footprints(const Kernel& kernel) : kernel_(kernel), nesting_(kernel.body) {
  for (const Op& op : kernel.body.ops) {
    if (op.kind == OpKind::Tid) tids_[axis_of(op)] = op.result();
    if (op.kind == OpKind::ThreadIndex) thread_ = op.result();
  }
  std::map<Values, std::array<const Value*, 2>> divisions;
  for (const Op& op : kernel.body.ops) {
    if ((!computes(op, Div) && !computes(op, Rem)) || !is_integer(op.result()->type.element) ||
        !host_can_compute(op.operands[1]))
      continue;
    auto& parts = divisions[op.operands];
    parts[computes(op, Div) ? 0 : 1] = op.result();
    if (parts[0] && parts[1]) splits_.push_back({op.operands[0], parts[0], parts[1]});
  }
}

bool Footprints::exclude_each_other(const Op& a, const Op& b) const {
  const auto others = nesting_.conditions_of(b);
  return std::ranges::any_of(nesting_.conditions_of(a), [&](const auto& condition) {
    return std::ranges::count(others, std::pair(condition.first, !condition.second)) > 0;
  });
}

// An index that the kernel never reads stands as null, which no position has. One that the access
// uses as `i / H` and `i % H` counts as those two.
Footprints::Variables Footprints::grid_variables(const Op& access) const {
  Variables variables;
  const Values& grid = grid_of(kernel_).operands;
  std::map<const Value*, const Value*> counts;
  for (int axis = 0; axis < std::ssize(grid); ++axis) {
    if (constant_int(grid[axis]) == 1) continue;
    const Value* index = tids_.contains(axis) ? tids_.at(axis) : nullptr;
    variables[index].add(grid[axis], 1);
    counts[index] = grid[axis];
  }
  std::set<const Value*> used;
  for (size_t axis = 0; axis < access.get<Access>().axes.size(); ++axis) {
    Affine position;
    position.add(AccessOp(access).position(axis), 1);
    for (const auto& [value, factor] : position.terms) used.insert(value);
  }
  for (const auto& [whole, quotient, remainder] : splits_) {
    if (!variables.contains(whole) || used.contains(whole) || !used.contains(remainder)) continue;
    const Value* divisor = remainder->definition->operands[1];
    const Value* others = counts[quotient] = other_factor(counts[whole], divisor);
    variables.erase(whole);
    variables[remainder].add(divisor, 1);
    // A value that the host cannot compute stands for a count that is not known.
    variables[quotient].add(others ? others : quotient, 1);
  }
  return variables;
}

std::optional<Footprints::Variables> Footprints::variables_of(const Op& access, bool alone) const {
  Variables variables = grid_variables(access);
  if (access.per_thread && kernel_.threads != 1) variables[thread_].constant = kernel_.threads;
  for (const Op* owner = nesting_.of(access).owner; owner; owner = nesting_.of(*owner).owner) {
    if (owner->kind == OpKind::If) continue;
    if (owner->kind != OpKind::For) return std::nullopt;
    variables[ForOp(*owner).index()].add(ForOp(*owner).stop(), 1);
  }
  // Under `if thread == 0`, the thread is no variable.
  for (const auto& [condition, holds] : nesting_.conditions_of(access)) {
    if (alone && holds && is_computed_by(condition, Eq) &&
        host_can_compute(condition->definition->operands[1]))
      variables.erase(condition->definition->operands[0]);
  }
  return variables;
}

std::optional<Footprints::Reaches> Footprints::reaches_of(const Op& access, bool alone) {
  const bool own_axes = has_own_axes(access);
  if (!own_axes && !alone) return std::nullopt;
  Reaches reaches;
  const auto& axes = access.get<Access>().axes;
  for (size_t i = 0; i < axes.size(); ++i) {
    const int64_t length = AccessOp(access).length(i);
    if (axes[i].gathered && length > 1) return std::nullopt;
    if (!own_axes && !axes[i].bounded && !host_can_compute(AccessOp(access).position(i)))
      return std::nullopt;
    if (!host_can_compute(AccessOp(access).stride(i))) return std::nullopt;
    if (constant_int(AccessOp(access).stride(i)) == 0) continue;
    Reach& reach = reaches[AccessOp(access).stride(i)];
    if (reach.length > 1 && length > 1) return std::nullopt;
    reach.origin.add(AccessOp(access).position(i), 1);
    reach.length *= length;
  }
  return reaches;
}

// Nothing unless their origins differ by constants.
std::optional<Footprints::Reach> Footprints::hull(const std::vector<Reaches>& all,
                                                  const Value* stride) {
  Reach whole = all[0].at(stride);
  for (const Reaches& reaches : all) {
    const auto found = reaches.find(stride);
    if (found == reaches.end() || found->second.origin.terms != whole.origin.terms)
      return std::nullopt;
    const Reach& reach = found->second;
    const int64_t end =
        std::max(whole.origin.constant + whole.length, reach.origin.constant + reach.length);
    whole.origin.constant = std::min(whole.origin.constant, reach.origin.constant);
    whole.length = end - whole.origin.constant;
  }
  return whole;
}

// In `tid + iteration * N`, with N values of tid, the iteration only continues tid's count. Takes
// that term out, and gives the iteration; null if there is none such.
const Value* Footprints::fold_grid_stride(Affine& origin, const Variables& variables) {
  for (const auto& [product, times] : origin.terms) {
    if (!is_computed_by(product, Mul) || !variables.contains(product->definition->operands[0]))
      continue;
    const Value* iteration = product->definition->operands[0];
    Affine step;
    step.add(product->definition->operands[1], times);
    for (const auto& [value, factor] : origin.terms) {
      if (value == iteration || !variables.contains(value) || variables.at(value).terms.empty())
        continue;
      Affine span{{}, variables.at(value).constant * factor};
      for (const auto& [term, each] : variables.at(value).terms) span.add(term, each * factor);
      if (span != step || !host_can_compute(product->definition->operands[1])) continue;
      origin.terms.erase(origin.terms.find(product));
      return iteration;
    }
  }
  return nullptr;
}

bool Footprints::are_digits(const Reach& reach, const Variables& variables, bool without_gaps) {
  std::multimap<int64_t, const Affine*> digits;
  for (const auto& [value, factor] : reach.origin.terms) {
    if (variables.contains(value)) {
      digits.emplace(std::abs(factor), &variables.at(value));
    } else if (!host_can_compute(value)) {
      return false;
    }
  }
  std::optional<int64_t> span = reach.length;
  for (const auto& [factor, count] : digits) {
    if (!span || factor < *span || (without_gaps && factor > *span)) return false;
    const bool known = count->terms.empty() && count->constant > 0;
    span = known ? std::optional(*span + factor * (count->constant - 1)) : std::nullopt;
  }
  return true;
}

bool Footprints::are_apart(const Reaches& a, const Reaches& b) {
  return std::ranges::any_of(a, [&](const auto& entry) {
    const auto other = b.find(entry.first);
    if (other == b.end() || other->second.origin.terms != entry.second.origin.terms) return false;
    const int64_t distance = other->second.origin.constant - entry.second.origin.constant;
    return distance >= entry.second.length || -distance >= other->second.length;
  });
}

bool Footprints::touch_once(const Accesses& accesses) const {
  if (accesses.empty() || accesses.size() > kMaxAccesses) return accesses.empty();
  const bool alone = accesses.size() == 1;
  const auto variables = variables_of(*accesses[0], alone);
  std::vector<Reaches> all;
  for (const Op* access : accesses) {
    const auto reaches = reaches_of(*access, alone);
    if (!reaches || !variables_of(*access, alone) ||
        access->per_thread != accesses[0]->per_thread ||
        nesting_.enclosing_loop(*access) != nesting_.enclosing_loop(*accesses[0]))
      return false;
    for (size_t i = 0; i < all.size(); ++i) {
      if (!are_apart(all[i], *reaches) && !exclude_each_other(*accesses[i], *access)) return false;
    }
    all.push_back(*reaches);
  }
  return untold_by(all, *variables).empty();
}

// The variables whose values an element's position does not tell.
Footprints::Variables Footprints::untold_by(const std::vector<Reaches>& all,
                                            const Variables& variables) {
  Variables untold = variables;
  for (const auto& [stride, reach] : all[0]) {
    auto whole = hull(all, stride);
    const Value* iteration = whole ? fold_grid_stride(whole->origin, variables) : nullptr;
    if (!whole || !are_digits(*whole, variables, false)) continue;
    if (iteration != nullptr) untold.erase(iteration);
    for (const auto& [value, factor] : whole->origin.terms) untold.erase(value);
  }
  return untold;
}

bool Footprints::is_private(const Op& access) const {
  const auto variables = variables_of(access, false);
  const auto reaches = reaches_of(access, true);
  return variables && reaches &&
         std::ranges::all_of(untold_by({*reaches}, *variables), [](const auto& entry) {
           return entry.first != nullptr && entry.first->definition == nullptr;  // A loop's count.
         });
}

// A write under `if i == 1` happens once, but a load outside it happens in every iteration.
bool Footprints::meet_only_in_step(const Op& load, const Op& write) const {
  const auto of_load = nesting_.conditions_of(load);
  const auto singles_out = [&](const auto& condition) {
    return is_computed_by(condition.first, Eq) && std::ranges::count(of_load, condition) == 0;
  };
  return same_elements(load, write) && touch_once({&write}) &&
         std::ranges::none_of(nesting_.conditions_of(write), singles_out);
}

void Footprints::require_no_wrapping(const Accesses& accesses, Builder& out) const {
  if (kernel_.index_type != ScalarType::I32 || accesses.empty()) return;
  const auto variables = variables_of(*accesses[0], true);
  const auto reaches = reaches_of(*accesses[0], true);
  if (!variables || !reaches) return;
  for (const Value* stride : keys_in_order(nesting_, *reaches)) {
    Affine room{{}, int64_t{1} << 32};
    for (const auto& [value, factor] : reaches->at(stride).origin.terms) {
      const auto count = variables->find(value);
      if (count == variables->end() || std::abs(factor) == 1 ||
          !std::ranges::all_of(count->second.terms,
                               [](const auto& term) { return host_can_compute(term.first); }))
        continue;
      room.constant -= std::abs(factor) * count->second.constant;
      for (const auto& [term, times] : count->second.terms)
        room.terms[term] -= times * std::abs(factor);
    }
    if (room.terms.empty() && room.constant >= 0) continue;
    out.set_span(accesses[0]->span);
    out.add(OpKind::Require, {is_not_negative(nesting_, room, out)}, {},
            std::string("there is no gradient: this position overflows an i32, so the kernel needs "
                        "`index(i64)`"));
  }
}

// Along some axis, from that many iterations later on.
bool Footprints::is_ahead(const Reaches& write, const Reaches& load, const Op& loop,
                          int iterations) const {
  const Value* counter = ForOp(loop).index();
  const auto holds_still = [&](const auto& term) {
    return term.first == counter ||
           (!nesting_.is_defined_in(term.first, loop) && term.first->level != Level::Thread);
  };
  return std::ranges::any_of(write, [&](const auto& entry) {
    const auto& [stride, written] = entry;
    const auto& terms = written.origin.terms;
    const auto read = load.find(stride);
    if (read == load.end() || read->second.origin.terms != terms || !terms.contains(counter) ||
        !std::ranges::all_of(terms, holds_still))
      return false;
    const int64_t step = terms.at(counter);
    const int64_t distance =
        written.origin.constant + iterations * step - read->second.origin.constant;
    return step > 0 ? distance >= read->second.length : -distance >= written.length;
  });
}

bool Footprints::leaves_behind(const Op& write, const Op& load, const Op& loop) const {
  if (!is_access(write) || !nesting_.encloses(loop, &write)) return false;
  const auto written = reaches_of(write, false);
  const auto read = reaches_of(load, false);
  if (!written || !read) return false;
  std::vector<const Op*> common;  // Outermost first.
  for (const Op* each = nesting_.enclosing_loop(load); nesting_.encloses(loop, each);
       each = nesting_.enclosing_loop(*each)) {
    if (nesting_.encloses(*each, &write)) common.insert(common.begin(), each);
  }
  for (const Op* each : common) {
    if (each->kind != OpKind::For || !is_ahead(*written, *read, *each, 1)) return false;
    if (is_ahead(*written, *read, *each, 0)) return true;
  }
  return nesting_.of(write).first < nesting_.of(load).first;
}

// Along each axis that tells anything: all that one block reaches in any thread and iteration. A
// loop with a run-time count stays a variable, and joins `loops`.
Footprints::Reaches Footprints::block_reaches_of(const Op& access, Variables& loops) const {
  for (const Op* loop = nesting_.enclosing_loop(access); loop;
       loop = nesting_.enclosing_loop(*loop)) {
    if (loop->kind != OpKind::For) continue;
    Affine count;
    count.add(ForOp(*loop).stop(), 1);
    loops[ForOp(*loop).index()] = count;
  }
  const auto count_of = [&](const Value* term) -> int64_t {
    if (term == thread_) return kernel_.threads;
    if (is_defined_by(term, OpKind::Iota)) return term->type.shape[axis_of(*term->definition)];
    const auto loop = loops.find(term);
    return loop != loops.end() && loop->second.terms.empty() ? loop->second.constant : 0;
  };
  Reaches reaches;
  const auto& axes = access.get<Access>().axes;
  for (size_t i = 0; i < axes.size(); ++i) {
    if (constant_int(AccessOp(access).stride(i)) == 0) continue;
    Reach& reach = reaches[AccessOp(access).stride(i)];
    reach.origin.add(AccessOp(access).position(i), 1);
    if (!axes[i].gathered) reach.length += AccessOp(access).length(i) - 1;
  }
  for (auto& [stride, reach] : reaches) {
    for (const auto& [term, factor] : std::exchange(reach.origin.terms, {})) {
      const int64_t last = count_of(term) - 1;
      if (last < 0) {
        reach.origin.terms[term] = factor;
        continue;
      }
      reach.origin.constant += std::min<int64_t>(factor * last, 0);
      reach.length += std::abs(factor) * last;
    }
  }
  return reaches;
}

bool Footprints::meet_only_within_blocks(const Accesses& reads, const Accesses& writes) const {
  if (reads.empty() || writes.empty() || grid_variables(*writes[0]).empty()) return true;
  Variables loops;
  const auto distinct = [&](const Accesses& accesses) {
    // Unrolled accesses differ only in their constants, and their hull stands for them all.
    std::vector<std::pair<const Op*, Reaches>> groups;
    for (const Op* access : accesses) {
      const Reaches next = block_reaches_of(*access, loops);
      const auto joins = [&](auto& group) {
        Reaches both;
        for (const auto& [stride, reach] : group.second) {
          if (const auto whole = hull({group.second, next}, stride)) both[stride] = *whole;
        }
        const bool is_alike = both.size() == next.size() && same_view(*group.first, *access);
        if (is_alike) group.second = both;
        return is_alike;
      };
      if (groups.size() <= kMaxAccesses && std::ranges::none_of(groups, joins))
        groups.emplace_back(access, next);
    }
    return groups;
  };
  const auto all_reads = distinct(reads);
  const auto all_writes = distinct(writes);
  if (std::max(all_reads.size(), all_writes.size()) > kMaxAccesses) return false;
  for (const auto& [write, written] : all_writes) {
    Variables variables = grid_variables(*write);
    variables.insert(loops.begin(), loops.end());
    for (const auto& [load, read] : all_reads) {
      const auto is_loop = [&](const auto& variable) { return loops.contains(variable.first); };
      if (!same_view(*load, *write) ||
          !std::ranges::all_of(untold_by({written, read}, variables), is_loop))
        return false;
    }
  }
  return true;
}

const Values& Footprints::extents_of(const Op& access) const {
  return std::ranges::find_if(kernel_.body.ops,
                              [&](const Op& op) {
                                return op.kind == OpKind::Extents &&
                                       buffer_of(op) == buffer_of(access);
                              })
      ->operands;
}

// Whether it has each of the tensor's axes, and only the tensor's own edges cut its window.
bool Footprints::sees_whole_tensor(const Op& access) const {
  const auto reaches = reaches_of(access, false);
  if (!reaches || reaches->size() != extents_of(access).size()) return false;
  const auto& axes = access.get<Access>().axes;
  for (size_t i = 0; i < axes.size(); ++i) {
    const Value* stride = AccessOp(access).stride(i);
    const auto origin = constant_int(AccessOp(access).position(i));
    const bool is_inside = origin >= 0 && constant_int(AccessOp(access).extent(i)) >=
                                              *origin + AccessOp(access).length(i);
    if (axes[i].gathered) return false;
    if (!axes[i].bounded || is_inside) continue;
    if (!is_defined_by(stride, OpKind::Stride) ||
        AccessOp(access).extent(i) != extents_of(access)[axis_of(*stride->definition)] ||
        std::ranges::count(address_of(access), stride) > 1)
      return false;
  }
  return true;
}

// A bool, known at launch: whether it runs in every block, thread and iteration that there is.
Value* Footprints::always_runs(const Op& access, Builder& out) const {
  Value* runs = out.boolean(true);
  for (auto place = nesting_.of(access); place.owner; place = nesting_.of(*place.owner)) {
    const Op& owner = *place.owner;
    if (runs_to_its_end(owner)) continue;
    if (owner.kind != OpKind::If) return out.boolean(false);
    const bool holds = place.region == owner.regions.data();
    const auto stores_the_same = [&](const Op& op) {
      return op.kind == OpKind::Store && same_elements(op, access);
    };
    if ((holds && is_own_bound(IfOp(owner).condition(), access)) ||
        std::ranges::any_of(owner.regions[holds ? 1 : 0].ops, stores_the_same))
      continue;
    if (!host_can_compute(IfOp(owner).condition())) return out.boolean(false);
    ValueMap copies;
    Value* condition = copy_for_host(out, IfOp(owner).condition(), copies);
    runs = out(And, {runs, holds ? condition : out(Not, {condition})});
  }
  return runs;
}

Value* Footprints::touch_all(const Accesses& accesses, Builder& out) const {
  Value* const no = out.boolean(false);
  Value* covered = out.boolean(true);
  std::vector<Reaches> all;
  int64_t elements = 0;
  for (const Op* access : accesses) {
    Value* runs = always_runs(*access, out);
    if (constant_int(runs) == 0 || !sees_whole_tensor(*access)) return no;
    covered = out(And, {covered, runs});
    // The two sides of a branch may touch the same elements, which would be counted twice.
    const Reaches reaches = *reaches_of(*access, true);
    if (!std::ranges::all_of(all, [&](const Reaches& other) { return are_apart(other, reaches); }))
      return no;
    all.push_back(reaches);
    elements += element_count(AccessOp(*access).value()->type.shape);
  }
  if (all.empty()) return no;
  Variables unused = *variables_of(*accesses[0], false);
  int64_t volume = 1;
  std::set<const Value*> seen;
  for (const Value* stride : address_of(*accesses[0])) {
    if (!all[0].contains(stride) || !seen.insert(stride).second) continue;
    const auto whole = hull(all, stride);
    if (!whole || !are_digits(*whole, unused, true)) return no;
    volume *= whole->length;
    // How far they reach before the first position, and past the last.
    Affine before{{}, -whole->origin.constant};
    Affine past{{}, whole->origin.constant + whole->length};
    past.add(extents_of(*accesses[0])[axis_of(*stride->definition)], -1);
    for (const auto& [value, factor] : whole->origin.terms) {
      if (const auto variable = unused.extract(value)) {
        Affine& side = factor > 0 ? past : before;
        for (const auto& [term, times] : variable.mapped().terms)
          side.add(term, times * std::abs(factor));
        side.constant += (variable.mapped().constant - 1) * std::abs(factor);
      } else {
        before.add(value, -factor);
        past.add(value, factor);
      }
    }
    covered = out(And, {covered, out(And, {is_not_negative(nesting_, before, out),
                                           is_not_negative(nesting_, past, out)})});
  }
  // What the position does not depend on must still happen once.
  for (const Value* variable : keys_in_order(nesting_, unused)) {
    Affine& count = unused.at(variable);
    --count.constant;
    covered = out(And, {covered, is_not_negative(nesting_, count, out)});
  }
  // The unread axes of the grid are one variable there, but any of them may be empty.
  const Values& grid = grid_of(kernel_).operands;
  for (int axis = 0; axis < std::ssize(grid); ++axis) {
    Affine others{{}, -1};
    others.add(grid[axis], 1);
    if (!tids_.contains(axis))
      covered = out(And, {covered, is_not_negative(nesting_, others, out)});
  }
  return volume == elements ? covered : no;
}

Value* Footprints::fills(int buffer, Builder& out) const {
  Accesses stores = accesses_to(kernel_, buffer);
  std::erase_if(stores, [](const Op* op) { return op->kind != OpKind::Store; });
  Value* filled =
      stores.size() > 1 && touch_once(stores) ? touch_all(stores, out) : out.boolean(false);
  for (const Op* store : std::span(stores).first(std::min(stores.size(), kMaxAccesses)))
    filled = out(Or, {filled, touch_all({store}, out)});
  return filled;
}

}  // namespace tile
