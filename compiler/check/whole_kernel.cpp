#include "compiler/check/whole_kernel.h"

#include <algorithm>

#include "compiler/check/exact_extents.h"
#include "compiler/check/launch_rules.h"
#include "compiler/check/limits.h"
#include "compiler/check/rounded_literals.h"
#include "compiler/check/thread_rules.h"
#include "compiler/ir/query.h"
#include "compiler/ir/rewrite.h"
#include "compiler/transform/bind_rows.h"
#include "compiler/transform/loop_rows.h"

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

// An adjoint is far faster for one length than for any.
std::optional<ir::Kernel> for_known_sizes(const Emitter& out, const ir::Kernel& with_rows) {
  std::map<int, int64_t> lengths;
  for (const int size : row_sizes(with_rows)) {
    const auto known = out.known_sizes.find(with_rows.sizes[size]);
    if (known == out.known_sizes.end() || known->second < 1 ||
        known->second > kMaxTileElements / thickest_row(with_rows))
      return std::nullopt;
    lengths[size] = known->second;
  }
  return bind_rows_exactly(with_rows, lengths);
}

bool settle_rows(Emitter& out) try {
  if (row_sizes(out.kernel).empty()) return true;
  auto with_rows = std::make_shared<const ir::Kernel>(ir::clone(out.kernel));
  loop_rows(out.kernel, out.differentiated);
  if (!out.differentiated) {
    out.kernel.with_rows = std::move(with_rows);
  } else if (auto exact = for_known_sizes(out, *with_rows)) {
    out.kernel = std::move(*exact);
    out.relies_on_known_sizes = true;
  }
  return true;
} catch (const CompileError& failure) {
  out.diagnostics.report(failure.diagnostic);
  return false;
}

// A `tid()` means the same wherever it is written, so transforms need find it in one place only.
void hoist_indices(ir::Kernel& kernel) {
  const auto grid = std::ranges::find(kernel.body.ops, ir::OpKind::Grid, &ir::Op::kind);
  if (grid == kernel.body.ops.end()) return;
  const auto after_grid = std::next(grid);
  ir::rewrite(kernel.body, [&](ir::Region& region, ir::Position op) {
    if (op->kind == ir::OpKind::Tid && &region != &kernel.body)
      kernel.body.ops.splice(after_grid, region.ops, op);
  });
}

}  // namespace

bool check_whole_kernel(Emitter& out) {
  hoist_indices(out.kernel);
  const bool is_valid =
      check_thread_rules(out) && check_rounded_literals(out) &&
      (out.kernel.is_pipeline ? OutputReads(out).check(out.kernel.body) : check_exact_extents(out));
  if (is_valid) add_launch_rules(out);
  return is_valid && settle_rows(out);
}

}  // namespace tile::check
