#include "compiler/dispatch/forms.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <limits>
#include <ranges>
#include <set>

#include "compiler/analysis/resources.h"
#include "compiler/dispatch/capacities.h"
#include "compiler/dispatch/tensor_needs.h"
#include "compiler/transform/bind_rows.h"
#include "compiler/transform/merge_blocks.h"
#include "compiler/transform/stage_rows.h"

namespace tile {
namespace {

using namespace ir;

constexpr size_t kMostValues = 10'000;  // A larger kernel's forms would take too long to work out.
constexpr size_t kCandidatesOfObject = 4;
constexpr int kRunBytes = 64;
constexpr int64_t kRowOfWarp = 1024;
constexpr std::array kRowKinds{"", "aligned ", "contiguous "};  // By Form::Needs.
constexpr int64_t kLargestMergedTile = 1 << 19;

Form body_part(Form form) {
  form.is_split = false;
  form.needs = Form::Needs::Nothing;
  form.padded.clear();
  return form;
}

int64_t largest_elements(const Kernel& kernel) {
  const Op* largest = largest_tile(kernel);
  return largest != nullptr ? largest_size(*largest) : 0;
}

// Such tiles can be taken in parts, so they may be larger than a block.
bool only_reduces(const Kernel& kernel) {
  return std::ranges::all_of(kernel.body.ops, [](const Op& op) {
    return !involves_tiles(op) || is_access(op) || op.kind == OpKind::Compute ||
           op.kind == OpKind::Reduce;
  });
}

Form split(Form form) {
  form.is_split = true;
  return form;
}

}  // namespace

bool Forms::can_be_rewritten() const {
  return !target_.check && kernel_.has_blocks && kernel_.values->size() <= kMostValues;
}

// A CPU splits no loops, and its objects have only the forms for rows.
bool Forms::may_have_forms() const { return target_.arch != nullptr && can_be_rewritten(); }

const std::shared_ptr<const Kernel>& Forms::body_of(const Form& form) {
  const auto [entry, is_new] = bodies_.try_emplace(body_part(form));
  if (!is_new) return entry->second;
  std::optional<Kernel> body = merged_body_of(form);
  if (body && form.is_staged) body = stage_rows(*body);
  if (body) entry->second = std::make_shared<const Kernel>(std::move(*body));
  return entry->second;
}

std::optional<Kernel> Forms::merged_body_of(const Form& form) const {
  std::optional<Kernel> body;
  if (form.capacity > 0 && form.least == form.capacity) {
    std::map<int, int64_t> lengths;
    for (const int size : row_sizes(*kernel_.with_rows)) lengths[size] = form.capacity;
    body = bind_rows_exactly(*kernel_.with_rows, lengths);
  } else if (form.capacity > 0) {
    body = bind_rows(*kernel_.with_rows, form.least, form.capacity, !form.is_staged);
  } else {
    body = clone(form.candidate < 0 ? kernel_ : *kernel_.candidates.at(form.candidate));
  }
  return form.merged > 1 ? merge_blocks(*body, form.merged_axis, form.merged) : std::move(body);
}

const CostModel& Forms::model_of(const Form& form) {
  return models_.try_emplace(body_part(form), *body_of(form), target_).first->second;
}

std::vector<Form> Forms::with_each_candidate() {
  const int stages = target_.arch != nullptr && target_.arch->has(kMma)
                         ? target_.heuristics().least_stages_to_share_processor
                         : 1;
  std::vector<Form> forms(1);
  for (int i = 0; i < std::ssize(kernel_.candidates); ++i) {
    const Kernel& candidate = *kernel_.candidates[i];
    if (products_fit(candidate, stages, target_.shared_bytes(),
                     most_accumulators(candidate, target_)))
      forms.push_back({.candidate = i});
  }
  return forms;
}

// With at least `least` blocks in each, and more if they are small.
void Forms::add_merged(Form form, int axis, int64_t least, std::vector<Form>& forms) {
  const Kernel& body = *body_of(form);
  const int64_t elements = largest_elements(body);
  if (elements == 0) return;
  const int64_t filling = target_.heuristics().elements_of_merged_block / elements;
  // On a CPU, a row of a few vectors does as well alone.
  int64_t fewest = target_.arch != nullptr ? 4 : 32;
  // A warp is done with such a row sooner than the next block starts. A skewed one must stay alone.
  if (target_.arch != nullptr && form.capacity > 0 && form.capacity % kElementsOfVector == 0 &&
      elements < kRowOfWarp)
    fewest = 2;
  const int64_t most =
      only_reduces(body) ? kLargestMergedTile : target_.heuristics().largest_tile_without_cluster;
  form.merged_axis = axis;
  form.merged = static_cast<int>(std::bit_floor<uint64_t>(
      std::min(std::max(filling >= fewest ? filling : 1, least), most / elements)));
  if (form.merged > 1 && std::ranges::count(forms, form) == 0 && body_of(form))
    forms.push_back(form);
}

// Where neighbouring blocks take neighbouring elements, one block takes a run of them.
void Forms::add_merged_columns(const Form& form, HostValues& host, std::vector<Form>& forms) {
  for (const Op& op : body_of(form)->body.ops) {
    if (!is_access(op) || !involves_tiles(op)) continue;
    const AccessOp access(op);
    const int bytes = byte_size(access.value()->type.element);
    for (size_t i = 0; i < access.axes().size(); ++i) {
      if (is_defined_by(access.position(i), OpKind::Tid) && host_can_compute(access.stride(i)) &&
          constant_int(host(access.stride(i))) == bytes)
        add_merged(form, axis_of(*access.position(i)->definition), kRunBytes / bytes, forms);
    }
  }
}

Form Forms::merged_if_short(const Form& form) {
  std::vector<Form> forms{form};
  if (may_have_forms())
    add_merged(form, static_cast<int>(grid_of(kernel_).operands.size()) - 1, 1, forms);
  return forms.back();
}

// Rows of a fixed length that only meet elementwise math need no thread of their own, and
// flatten_dense_windows serves them.
std::optional<Form> Forms::staged(Form form) {
  form.is_staged = false;
  form.merged = 1;
  if (!may_have_forms()) return std::nullopt;
  const Kernel& body = *body_of(form);
  if (!kernel_.with_rows && !contains(body.body, OpKind::Reduce)) return std::nullopt;
  const int64_t elements = largest_elements(body);
  if (elements < 2 || elements > target_.heuristics().shortest_row_to_align) return std::nullopt;
  form.is_staged = true;
  form.merged = rows_to_stage(body);
  form.merged_axis = static_cast<int>(grid_of(kernel_).operands.size()) - 1;
  // The largest tile may instead be one that all rows share.
  const bool suits = body_of(form) && largest_elements(*body_of(form)) == form.merged * elements;
  return suits ? std::optional(form) : std::nullopt;
}

std::optional<Form> Forms::staged_if_unaligned(const Form& form, HostValues& host) {
  const std::optional<Form> result = staged(form);
  if (!result) return std::nullopt;
  const Kernel merged = *merged_body_of(*result);
  const bool pays = constant_of(has_runs_of_rows(merged, host))->bits != 0 &&
                    constant_of(has_unaligned_rows(merged, host))->bits != 0;
  return pays ? result : std::nullopt;
}

Assumptions Forms::needs_of(const Form& form, const Kernel& launched) const {
  return assumptions_for(launched, form.needs,
                         form.capacity > 0 ? row_sizes(*kernel_.with_rows) : std::vector<int>());
}

Value* Forms::suits(const Form& form, HostValues& host) const {
  const Builder& out = host.out();
  Value* suits = meets(kernel_, needs_of(form, kernel_), host);
  const bool may_overlap = form.needs == Form::Needs::Nothing && form.merged == 1 &&
                           !form.is_split && form.padded.empty() &&
                           !splits_rows(kernel_, form, target_);
  if (form.is_staged)
    suits = out(ScalarOp::And, {suits, has_runs_of_rows(*merged_body_of(form), host)});
  if (const int blocks = cluster_for_rows(kernel_, form, target_); blocks > 1) {
    Value* limit = host.input(OpKind::ClusterLimit, ScalarType::I64);
    suits = out(ScalarOp::And, {suits, out(ScalarOp::Ge, {limit, out.number_like(limit, blocks)})});
  }
  if (!may_overlap)
    suits = out(ScalarOp::And, {suits, host.input(OpKind::Disjoint, ScalarType::Bool)});
  return form.capacity > 0 ? out(ScalarOp::And, {suits, fits_capacity(kernel_, form, host)})
                           : suits;
}

// A row that is held whole beats one that is read again, so those forms rank below every time: the
// tighter first, and then the one that assumes more. Odd rows are staged wherever they can be.
Estimate Forms::estimate(const Form& form, HostValues& host) {
  const Builder& out = host.out();
  Estimate estimate{};
  if (form.capacity > 0) {
    // Aligned short rows need no shared memory, which is worth a looser fit.
    const double dense = form.capacity <= target_.heuristics().shortest_row_to_align ? 1.51 : 1.01;
    const double assumed = (form.least == form.capacity ? 1.001 : 1) *
                           (form.merged > 1 ? 1.002 : 1) * (form.is_staged ? 1.002 : 1) *
                           (form.needs == Form::Needs::Dense ? dense : 1);
    const double strides = form.needs == Form::Needs::Nothing ? 1 : kLargestMergedTile;
    estimate.time =
        out.number(ScalarType::F64, -assumed * strides / static_cast<double>(form.capacity));
  } else if (form.is_staged) {
    estimate.time = out.number(ScalarType::F64, 0);
  } else {
    estimate = model_of(form).estimate(form, host);
  }
  estimate.time =
      out(ScalarOp::Select, {suits(form, host), estimate.time,
                             out.number(ScalarType::F64, std::numeric_limits<double>::infinity())});
  return estimate;
}

std::vector<int> Forms::best_candidates(const HostValues::Known& launch, size_t count) {
  Kernel scratch{.index_type = kernel_.index_type};
  HostValues host(Builder(scratch, scratch.body), launch);
  std::multimap<double, int> ranked;
  for (const Form& form : with_each_candidate()) {
    const auto time_of = [&](const Form& each) {
      return constant_of(estimate(each, host).time)->as_double();
    };
    const bool may_split = may_have_forms() && model_of(form).can_split();
    ranked.emplace(std::min(time_of(form), time_of(may_split ? split(form) : form)),
                   form.candidate);
  }
  std::vector<int> best;
  for (const auto& [time, candidate] : ranked | std::views::take(count)) best.push_back(candidate);
  return best;
}

Form Forms::best_for(const HostValues::Known& launch, bool is_disjoint) {
  Kernel scratch{.index_type = kernel_.index_type};
  HostValues host(Builder(scratch, scratch.body), launch);
  // Even where `auto` sizes are not compared for speed, a `require` may rule out the kernel's own.
  const bool compares_sizes = can_be_rewritten() && is_disjoint && !kernel_.with_rows;
  if (!compares_sizes && !kernel_.candidates.empty() &&
      std::isinf(constant_of(estimate({}, host).time)->as_double())) {
    if (const int other = best_candidates(launch, 1).front(); other >= 0)
      return {.candidate = other};
  }
  if (!can_be_rewritten() && !kernel_.with_rows) return {};
  Form written = kernel_.with_rows ? capacity_for(kernel_, target_, host, is_disjoint) : Form();
  if (!can_be_rewritten() || !is_disjoint) return written;
  std::vector<Form> forms = kernel_.with_rows ? std::vector{written} : with_each_candidate();
  if (forms.size() == 1) {
    if (const auto form = staged_if_unaligned(written, host)) return *form;
    add_merged(written, static_cast<int>(grid_of(kernel_).operands.size()) - 1, 1, forms);
    add_merged_columns(written, host, forms);
  }
  if (written.capacity > 0) return forms.back();
  const bool has_loops = contains(kernel_.body, OpKind::For);
  if (forms.size() == 1 && !has_loops && !contains(kernel_.body, OpKind::Matmul)) return forms[0];

  Form best = forms[0];
  double least = std::numeric_limits<double>::infinity();
  const auto consider = [&](const Form& form) {
    const double time = constant_of(model_of(form).estimate(form, host).time)->as_double();
    if (time >= least) return;
    least = time;
    best = form;
  };
  for (const Form& plain : forms) {
    const CostModel& model = model_of(plain);
    Form padded = plain;
    for (const auto& [buffer, axes] : model.operands()) {
      const auto holds = [](const Value* condition) { return constant_of(condition)->bits != 0; };
      if (holds(has_aligned_rows(model.normalized(), buffer, axes, kWidestAccess, host)) &&
          !holds(has_cramped_rows(model.normalized(), buffer, host)))
        continue;
      const auto row = std::ranges::find_if(axes, [&](int axis) {
        return holds(is_contiguous(model.normalized(), buffer, axis, host));
      });
      padded.padded.emplace_back(buffer, row != axes.end() ? *row : axes.back());
    }
    for (const Form& form : padded == plain ? std::vector{plain} : std::vector{plain, padded}) {
      consider(form);
      if (may_have_forms() && model.can_split()) consider(split(form));
    }
  }
  return best;
}

std::vector<Form> Forms::for_any_launch() {
  std::vector<Form> forms =
      may_have_forms() && !kernel_.with_rows ? with_each_candidate() : std::vector<Form>(1);
  if (kernel_.with_rows) {
    for (const Form& form : capacities_of_object(kernel_, target_)) {
      if (!form.is_staged) {
        forms.push_back(form.needs == Form::Needs::Nothing ? form : merged_if_short(form));
      } else if (const auto merged = staged(form)) {
        forms.push_back(*merged);
      }
    }
    return forms;
  }
  if (!may_have_forms()) return {};
  forms.resize(std::min(forms.size(), kCandidatesOfObject));
  const size_t sizes = forms.size();
  if (sizes == 1) {
    const std::optional<Form> rows = staged(forms[0]);
    if (rows && has_odd_rows(*merged_body_of(*rows))) {
      forms.push_back(*rows);
    } else {
      add_merged(forms[0], static_cast<int>(grid_of(kernel_).operands.size()) - 1, 1, forms);
    }
  }
  // The largest tiles suit a very long loop, and the smallest a short one.
  for (const size_t i : std::set<size_t>{0, sizes - 1}) {
    if (contains(kernel_.body, OpKind::For) && model_of(forms[i]).can_split())
      forms.push_back(split(forms[i]));
  }
  for (Form& form : std::span(forms).subspan(1)) form.needs = Form::Needs::Dense;
  if (contains(kernel_.body, OpKind::Matmul)) {
    Form padded = forms[0];
    for (const auto& [buffer, axes] : model_of(padded).operands())
      padded.padded.emplace_back(buffer, std::ranges::max(axes));
    if (!padded.padded.empty()) forms.push_back(padded);
  }
  return forms.size() > 1 ? forms : std::vector<Form>();
}

std::string Forms::describe(const Form& form) {
  std::vector<std::string> parts;
  for (const auto& [name, value] : body_of(form)->auto_values)
    parts.push_back(fmt::format("{} = {}", name, value));
  if (form.capacity > 0)
    parts.push_back(fmt::format("{}rows of {}{}", kRowKinds[static_cast<size_t>(form.needs)],
                                form.least == form.capacity ? "" : "up to ", form.capacity));
  if (form.merged > 1)
    parts.push_back(fmt::format("{} blocks along axis {} as one", form.merged, form.merged_axis));
  if (form.is_staged) parts.emplace_back("through shared memory");
  if (form.is_split) parts.emplace_back("loops split between blocks");
  for (const auto& [buffer, axis] : form.padded)
    parts.push_back(fmt::format("`{}` copied to aligned rows", kernel_.buffers[buffer].name));
  if (form.capacity == 0 && kernel_.with_rows)
    parts.insert(parts.begin(), "rows of any length, in loops");
  return parts.empty() ? "as written" : fmt::format("{}", fmt::join(parts, ", "));
}

}  // namespace tile
