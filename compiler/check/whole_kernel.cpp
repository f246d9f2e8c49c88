#include "compiler/check/whole_kernel.h"

#include <algorithm>

#include "compiler/check/exact_extents.h"
#include "compiler/check/launch_rules.h"
#include "compiler/check/rounded_literals.h"
#include "compiler/check/thread_rules.h"
#include "compiler/ir/query.h"

namespace tile::check {
namespace {

// An `out` tensor brings nothing in, so a launch may read it only after another has written it.
class OutputReads {
 public:
  explicit OutputReads(Emitter& out) : out_(out) {}

  bool check(const ir::Region& region) {
    for (const ir::Op& op : region.ops) {
      // An earlier iteration may have run any of a loop's launches.
      if (ir::is_loop(op))
        ir::walk(op.regions[0], [&](const ir::Op& inner) { note_writes(inner); });
      if (!std::ranges::all_of(op.regions, [&](const ir::Region& inner) { return check(inner); }))
        return false;
      if (!check_reads(op)) return false;
      note_writes(op);
    }
    return true;
  }

 private:
  template <class Visit>
  void for_each_output(const ir::Op& op, const Visit& visit) const {
    if (op.kind != ir::OpKind::Launch) return;
    const ir::Kernel& pipeline = out_.kernel;
    const auto& callee = op.get<ir::Callee>();
    for (size_t i = 0; i < callee.buffers.size(); ++i) {
      const ir::Buffer* buffer =
          callee.buffers[i] < 0 ? nullptr : &pipeline.buffers[callee.buffers[i]];
      if (buffer && !buffer->is_scratch &&
          pipeline.parameters[buffer->parameter].permission == Permission::Out)
        visit(*buffer, pipeline.launched[callee.kernel]->parameters[i].permission);
    }
  }

  void note_writes(const ir::Op& op) {
    for_each_output(op, [&](const ir::Buffer& buffer, Permission use) {
      if (use == Permission::Out) written_.insert(&buffer);
    });
  }

  bool check_reads(const ir::Op& op) {
    const ir::Buffer* unwritten = nullptr;
    for_each_output(op, [&](const ir::Buffer& buffer, Permission use) {
      if (use != Permission::Out && !written_.contains(&buffer)) unwritten = &buffer;
    });
    if (!unwritten) return true;
    out_.diagnostics.report(
        error("read-of-out", op.span,
              "this launch reads the `out` tensor `{}`, which no earlier one writes",
              unwritten->name)
            .note(unwritten->span, "declare it `mut` to read what the caller put there")
            .diagnostic);
    return false;
  }

  Emitter& out_;
  std::set<const ir::Buffer*> written_;
};

}  // namespace

bool check_whole_kernel(Emitter& out) {
  const bool is_valid =
      check_thread_rules(out) && check_rounded_literals(out) &&
      (out.kernel.is_pipeline ? OutputReads(out).check(out.kernel.body) : check_exact_extents(out));
  if (is_valid) add_launch_rules(out);
  return is_valid;
}

}  // namespace tile::check
