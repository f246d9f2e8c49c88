#include "compiler/gradient/pipelines/pipeline_uses.h"

#include <algorithm>

#include "compiler/analysis/affine.h"
#include "compiler/gradient/gradient.h"

namespace tile::gradient {
namespace {

bool follows_from(const Value* value, const Value* source) {
  std::unordered_set<const Value*> seen{value};
  for (std::vector pending{value}; !pending.empty();) {
    const Value* next = pending.back();
    pending.pop_back();
    for (const Value* operand :
         is_defined_by(next, OpKind::Compute) ? next->definition->operands : Values()) {
      if (seen.insert(operand).second) pending.push_back(operand);
    }
  }
  return seen.contains(source);
}

// The one position that the view has along the axis with that stride, if it has just one.
std::optional<Affine> position_along(const LaunchOperand& view, const Value* stride) {
  if (std::ranges::any_of(view.strides,
                          [&](const Value* own) { return follows_from(own, stride); }))
    return std::nullopt;
  Affine position;
  for (const auto& [term, factor] : affine_form(view.offset, Affine::Wrapping::RuledOut).terms) {
    if (!follows_from(term, stride)) continue;
    if (!is_computed_by(term, ScalarOp::Mul)) return std::nullopt;
    const Values& sides = term->definition->operands;
    if (sides[0] != stride && sides[1] != stride) return std::nullopt;
    position.add(sides[sides[0] == stride ? 1 : 0], factor);
  }
  return position;
}

}  // namespace

PipelineUses::PipelineUses(const Kernel& pipeline) : pipeline_(pipeline), nesting_(pipeline.body) {
  walk(pipeline.body, [&](const Op& op) {
    if (op.kind == OpKind::Extents || op.kind == OpKind::Allocate)
      declarations_[buffer_of(op)] = &op;
    if (op.kind != OpKind::Launch) return;
    const std::vector<Parameter>& parameters = callee_of(pipeline, op).parameters;
    const std::vector<LaunchOperand> arguments = arguments_of(pipeline, op);
    for (int i = 0; i < std::ssize(arguments); ++i)
      uses_.emplace(arguments[i].buffer,
                    Use{&op, i, arguments[i], parameters[i].permission, parameters[i].type});
  });
}

std::vector<PipelineUses::Use> PipelineUses::uses(int buffer, bool writing) const {
  std::vector<Use> found;
  for (auto [use, end] = uses_.equal_range(buffer); use != end; ++use) {
    if (use->second.permission != (writing ? Permission::Read : Permission::Out))
      found.push_back(use->second);
  }
  return found;
}

bool PipelineUses::repeats(const Op& launch, int buffer) const {
  return nesting_.enclosing_loop(launch) != nesting_.enclosing_loop(*declarations_.at(buffer));
}

bool PipelineUses::is_written(int buffer) const { return !writes(buffer).empty(); }
bool PipelineUses::is_read(int buffer) const { return !reads(buffer).empty(); }

bool PipelineUses::is_written_from(const Op& op, int buffer, bool counting_itself) const {
  const Op* loop = nesting_.enclosing_loop(op);
  return std::ranges::any_of(writes(buffer), [&](const Use& use) {
    return nesting_.of(*use.launch).first >= nesting_.of(op).first + (counting_itself ? 0 : 1) &&
           (loop == nullptr || nesting_.encloses(*loop, use.launch));
  });
}

// Whether, from so many iterations later on, the one use is past the other's slice. That one may
// also come before the loop.
bool PipelineUses::moves_on(const Use& later, const Use& earlier, const Op& loop,
                            int iterations) const {
  if (loop.kind != OpKind::For || nesting_.enclosing_loop(loop) != nullptr) return false;
  const Value* index = ForOp(loop).index();
  const auto changes = [&](const auto& term) {
    return term.first != index && nesting_.is_defined_in(term.first, loop);
  };
  bool is_past = false;
  bool is_reshaped = false;  // Then a view may cross an axis by another one's stride.
  walk(pipeline_.body, [&](const Op& op) {
    if (op.kind != OpKind::Stride || buffer_of(op) != later.view.buffer) return;
    walk(pipeline_.body, [&](const Op& each) {
      is_reshaped |= each.kind == OpKind::Require && follows_from(each.operands[0], op.result());
    });
    const auto ahead = position_along(later.view, op.result());
    auto behind = position_along(earlier.view, op.result());
    if (!ahead || !behind || !ahead->terms.contains(index) ||
        std::ranges::any_of(ahead->terms, changes))
      return;
    const int64_t step = ahead->terms.at(index);
    if (!nesting_.encloses(loop, earlier.launch)) behind->terms[index] = step;
    is_past |= ahead->terms == behind->terms &&
               (ahead->constant + iterations * step - behind->constant) * step > 0;
  });
  return is_past && !is_reshaped;
}

const Op* PipelineUses::loop_around(const Use& a, const Use& b) const {
  const Op* loop = nesting_.enclosing_loop(*a.launch);
  while (loop != nullptr && !nesting_.encloses(*loop, b.launch))
    loop = nesting_.enclosing_loop(*loop);
  return loop;
}

bool PipelineUses::is_overwritten(const Use& use) const {
  const int buffer = use.view.buffer;
  if (nesting_.enclosing_loop(*declarations_.at(buffer)) != nullptr) return true;
  return std::ranges::any_of(writes(buffer), [&](const Use& write) {
    const Op* loop = loop_around(use, write);
    const bool is_next =
        nesting_.of(*write.launch).first >=
        nesting_.of(*use.launch).first + (use.permission == Permission::Out ? 1 : 0);
    return loop == nullptr ? is_next : !moves_on(write, use, *loop, is_next ? 0 : 1);
  });
}

bool PipelineUses::is_first_write(const Use& use) const {
  const Op* own = nesting_.enclosing_loop(*use.launch);
  return own != nullptr && pipeline_.buffers[use.view.buffer].is_scratch &&
         std::ranges::all_of(writes(use.view.buffer), [&](const Use& write) {
           const bool is_before = nesting_.of(*write.launch).first < nesting_.of(*use.launch).first;
           return (!is_before && loop_around(use, write) == nullptr) ||
                  moves_on(use, write, *own, is_before ? 0 : 1);
         });
}

bool PipelineUses::has_past(const Op& launch, int buffer) const {
  const int parameter = pipeline_.buffers[buffer].parameter;
  if (parameter >= 0 && pipeline_.parameters[parameter].permission == Permission::Mut) return true;
  return repeats(launch, buffer) || std::ranges::any_of(writes(buffer), [&](const Use& use) {
           return nesting_.of(*use.launch).first < nesting_.of(launch).first;
         });
}

bool PipelineUses::is_read_often(int buffer) const {
  constexpr size_t kFewReads = 3;
  const std::vector<Use> all = reads(buffer);
  return all.size() > kFewReads ||
         std::ranges::any_of(all, [&](const Use& use) { return repeats(*use.launch, buffer); });
}

const Op* PipelineUses::last_reader(int buffer) const {
  const std::vector<Use> all = reads(buffer);
  if (all.empty() || std::ranges::any_of(all, [&](const Use& use) {
        return use.type != pipeline_.buffers[buffer].element;
      }))
    return nullptr;
  const Op* last = all.back().launch;
  const bool always_runs =
      nesting_.of(*last).region == nesting_.of(*declarations_.at(buffer)).region;
  return always_runs && !is_written_from(*last, buffer, true) ? last : nullptr;
}

bool PipelineUses::is_read_as_written(int buffer) const {
  const std::vector<Use> read = reads(buffer);
  const std::vector<Use> written = writes(buffer);
  return pipeline_.buffers[buffer].is_scratch && read.size() == 1 && written.size() == 1 &&
         read[0].view == written[0].view;
}

bool PipelineUses::is_whole(const LaunchOperand& view) const {
  const Values& declared = declarations_.at(view.buffer)->operands;
  if (constant_int(view.offset) != 0 || view.extents.size() != declared.size()) return false;
  for (int axis = 0; axis < std::ssize(view.extents); ++axis) {
    const Value* extent = view.extents[axis];
    const bool is_all =
        extent == declared[axis] ||
        (constant_int(extent) && constant_int(extent) == constant_int(declared[axis])) ||
        (is_computed_by(extent, ScalarOp::Convert) &&
         extent->definition->operands[0] == declared[axis]);
    if (!is_all || !is_defined_by(view.strides[axis], OpKind::Stride) ||
        view.strides[axis]->definition->get<Axes>() != Axes{view.buffer, axis})
      return false;
  }
  return true;
}

bool PipelineUses::comes_first(const Use& first, const Use& second) const {
  const Nesting::Place& earlier = nesting_.of(*first.launch);
  const Op* later = second.launch;
  while (later != nullptr && nesting_.of(*later).region != earlier.region)
    later = nesting_.of(*later).owner;
  return later != nullptr && earlier.first < nesting_.of(*later).first;
}

bool PipelineUses::is_written_after(const Use& use) const {
  const Op* start = use.launch;
  while (const Op* loop = nesting_.enclosing_loop(*start)) start = loop;
  return std::ranges::any_of(writes(use.view.buffer), [&](const Use& write) {
    return nesting_.of(*write.launch).first >= nesting_.of(*start).first &&
           (write.launch != start || write.parameter != use.parameter);
  });
}

bool PipelineUses::is_drawn_once(int buffer) const {
  const int parameter = pipeline_.buffers[buffer].parameter;
  const std::vector<Use> all = writes(buffer);
  return parameter >= 0 && pipeline_.parameters[parameter].permission == Permission::Out &&
         all.size() == 1 && !repeats(*all[0].launch, buffer) &&
         unrepeatable_op(callee_of(pipeline_, *all[0].launch)) != nullptr;
}

std::vector<int> PipelineUses::state_of(const Op& loop) const {
  const auto is_inside = [&](const Use& use) { return nesting_.encloses(loop, use.launch); };
  std::vector<int> state;
  for (const auto& [buffer, declaration] : declarations_) {
    if (!nesting_.encloses(loop, declaration) && is_written_from(loop, buffer, true) &&
        std::ranges::any_of(reads(buffer), is_inside))
      state.push_back(buffer);
  }
  return state;
}

bool is_vouched_for(const Kernel& kernel) {
  return std::ranges::any_of(kernel.buffers, &Buffer::is_filled);
}

const Op* unrepeatable_op(const Kernel& kernel, Library library) {
  // An adjoint's atomics only move gradients.
  if (kernel.name.ends_with(adjoint_name("")) ||
      (library == Library::Trusted && is_vouched_for(kernel)))
    return nullptr;
  const Op* found = nullptr;
  const auto uses = count_uses(kernel);
  walk(kernel.body, [&](const Op& op) {
    if (found == nullptr && op.kind == OpKind::Launch)
      found = unrepeatable_op(callee_of(kernel, op), library);
    if (op.kind == OpKind::Atomic && !op.results.empty() && uses.contains(op.result())) found = &op;
  });
  return found;
}

}  // namespace tile::gradient
