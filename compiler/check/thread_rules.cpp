#include "compiler/check/thread_rules.h"

#include <algorithm>

#include "compiler/analysis/uniformity.h"
#include "compiler/analysis/warp_uniformity.h"
#include "compiler/check/limits.h"
#include "compiler/check/shared_races.h"
#include "compiler/check/why_varying.h"
#include "compiler/ir/op_table.h"
#include "compiler/ir/query.h"

namespace tile::check {
namespace {

using ir::Level;
using ir::OpKind;

bool is_lane_operation(const ir::Op& op) { return has_trait(op, ir::kLanes); }

bool is_tile_operation(const ir::Op& op) {
  return op.kind != OpKind::Extract && op.kind != OpKind::If && op.kind != OpKind::Detach &&
         !ir::is_loop(op) && ir::involves_tiles(op);
}

CompileError with_decision(CompileError failure, const ir::Op& statement,
                           const ir::Value* condition) {
  const Span decision = condition->definition ? condition->definition->span : statement.span;
  if (decision != failure.diagnostic.span && !ir::is_defined_by(condition, OpKind::ThreadIndex))
    failure.note(decision, "threads may part ways on this");
  return failure;
}

class Rules {
 public:
  explicit Rules(Emitter& out) : out_(out), kernel_(out.kernel) {}

  bool check() {
    analyze_uniformity(kernel_);
    choose_thread_count();
    check_uniform(kernel_.body);
    ir::walk(kernel_.body, [&](ir::Op& op) { check_launch_values(op); });
    if (errors_ == 0) warn_of_shared_races(kernel_, varying_statements_, out_.diagnostics);
    return errors_ == 0;
  }

 private:
  void report(CompileError failure, const ir::Value* varying = nullptr,
              std::string_view advice = {}) {
    if (++errors_ > kMaxErrors) return;
    if (varying)
      std::ranges::copy(why_varying(kernel_, varying),
                        std::back_inserter(failure.diagnostic.notes));
    if (!advice.empty()) failure.note(std::string(advice));
    out_.diagnostics.report(failure.diagnostic);
  }

  void check_uniform(const ir::Region& region) {
    for (const ir::Op& op : region.ops) {
      if (varying_control(op)) {
        check_varying_statement(op);
      } else if (is_tile_operation(op)) {
        check_scalars(op);
      } else {
        for (const ir::Region& inner : op.regions) check_uniform(inner);
      }
    }
  }

  void check_scalars(const ir::Op& op) {
    if (op.kind == OpKind::Assemble) return;
    std::set<const ir::Value*> own;
    for (const ir::Region& body : op.regions) {
      own.insert(body.arguments.begin(), body.arguments.end());
      ir::walk(body, [&](const ir::Op& inner) {
        own.insert(inner.results.begin(), inner.results.end());
        for (const ir::Region& region : inner.regions)
          own.insert(region.arguments.begin(), region.arguments.end());
      });
    }
    const ir::Value* varying = nullptr;
    ir::for_each_use(op, [&](const ir::Value* value) {
      if (!varying && value->level == Level::Thread && !own.contains(value)) varying = value;
    });
    if (!varying) return;
    report(
        error(
            "varying-operand", op.span,
            "this tile operation {} a scalar that is varying: it may differ from thread to thread",
            op.regions.empty() ? "takes" : "uses"),
        varying,
        "a tile belongs to the whole block; `assemble` makes one from each thread's values, and "
        "`t[i]` may have a varying index");
  }

  // One error for each varying `if` or loop.
  void check_varying_statement(const ir::Op& statement) {
    const ir::Op* offender = nullptr;
    for (const ir::Region& region : statement.regions) {
      ir::walk(region, [&](const ir::Op& op) {
        if (!offender && (is_tile_operation(op) || op.kind == OpKind::Clear)) offender = &op;
      });
    }
    if (!offender && !ir::involves_tiles(statement)) {
      if (check_lanes(statement, nullptr)) varying_statements_.push_back(&statement);
      return;
    }
    const ir::Value* condition = written_condition(varying_control(statement));
    const std::string_view what = !offender                         ? "the assignment of a tile"
                                  : offender->kind == OpKind::Clear ? "`shared`"
                                                                    : "a tile operation";
    CompileError failure =
        error("varying-control", offender ? offender->span : statement.span,
              "{} needs all the block's threads, but here control flow is varying", what);
    report(with_decision(failure, statement, condition), condition,
           "move it out of the branch or loop, or choose with `where`; what follows a varying "
           "`return`, `break` or `continue` is varying too");
  }

  // `divergent` is the outermost statement around the op on which a warp's lanes may part ways.
  bool check_lanes(const ir::Op& op, const ir::Op* divergent) {
    if (!has_lanes_) return true;
    if (!warps_) warps_.emplace(kernel_);
    if (divergent && is_lane_operation(op)) {
      const ir::Value* condition = written_condition(warps_->divergence_of(*divergent));
      report(with_decision(error("varying-control", op.span,
                                 "a lane operation needs all of a warp's threads, but here they "
                                 "may take different paths"),
                           *divergent, condition),
             condition,
             "move it out of the branch or loop, or test what is the same across a warp, such as "
             "`thread_index() / 32` or a `ballot`");
      return false;
    }
    if (!divergent && warps_->divergence_of(op)) divergent = &op;
    return std::ranges::all_of(op.regions, [&](const ir::Region& region) {
      return std::ranges::all_of(
          region.ops, [&](const ir::Op& inner) { return check_lanes(inner, divergent); });
    });
  }

  void check_launch_values(ir::Op& op) {
    if (op.kind != OpKind::Require && op.kind != OpKind::Grid && op.kind != OpKind::Extents) return;
    if (std::ranges::all_of(op.operands,
                            [](const ir::Value* value) { return value->level == Level::Launch; }))
      return;
    if (op.kind != OpKind::Require) {
      report(error("not-known-at-launch", op.span,
                   "an extent can depend only on sizes and scalar parameters"));
    } else if (out_.checkable_later.contains(op.operands[0])) {
      op.kind = OpKind::Assert;
    } else {
      report(
          error("not-known-at-launch", op.span,
                "this is checked at launch, so it can depend only on sizes and scalar parameters"),
          nullptr,
          op.span.text().starts_with("require") ? "`assert` checks while the kernel runs"
                                                : "the check is: " + op.get<std::string>());
    }
  }

  void choose_thread_count() {
    std::map<int64_t, Span> layouts;
    const ir::Op* lanes = nullptr;
    ir::walk(kernel_.body, [&](const ir::Op& op) {
      if (!lanes && is_lane_operation(op)) lanes = &op;
      for (const ir::Value* result : op.results) {
        if (result->layout) layouts.emplace(result->layout->thread_count(), op.span);
      }
    });
    kernel_.threads = out_.stated_threads > 0 || layouts.empty()
                          ? out_.stated_threads
                          : static_cast<int>(layouts.rbegin()->first);
    for (const auto& [count, span] : layouts) {
      if (kernel_.threads % count == 0) continue;
      report(error("layout-threads", span,
                   "this layout has {} threads, which do not divide the block's {}", count,
                   kernel_.threads)
                 .note(layouts.rbegin()->second, "the block has as many as this layout"),
             nullptr, "state a count that all the layouts divide, with the clause `threads(n)`");
    }
    has_lanes_ = lanes != nullptr;
    if (lanes && kernel_.threads == 0) {
      report(error("needs-thread-count", lanes->span,
                   "a lane operation needs a block with a stated thread count"),
             nullptr, "give the kernel both clauses, as in `blocks(M) threads(128)`");
    }
  }

  Emitter& out_;
  ir::Kernel& kernel_;
  std::vector<const ir::Op*> varying_statements_;
  bool has_lanes_ = false;
  std::optional<WarpUniformity> warps_;
  int errors_ = 0;
};

}  // namespace

bool check_thread_rules(Emitter& out) { return Rules(out).check(); }

}  // namespace tile::check
