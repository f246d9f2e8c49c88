#include "compiler/check/exact_extents.h"

#include <unordered_map>

namespace tile::check {
namespace {

using ir::OpKind;

bool is_approximated(const ir::Op& op) {
  return op.kind == OpKind::Compute &&
         (op.get<ScalarOp>() == ScalarOp::Rsqrt || op.get<ScalarOp>() >= ScalarOp::Exp);
}

// A view's own checks, as of `reshape`, are Requires that the user did not write.
bool guards_memory(const ir::Op& op) {
  return op.kind == OpKind::Grid || op.kind == OpKind::Extents ||
         (op.kind == OpKind::Require && !op.span.text().starts_with("require"));
}

class Approximations {
 public:
  // Gives an approximated op on which the region's yields depend, or null.
  const ir::Op* follow(const ir::Region& region) {
    for (const ir::Op& op : region.ops) {
      const ir::Op* cause = is_approximated(op) ? &op : cause_among(op.operands);
      for (const ir::Region& inner : op.regions) {
        if (const ir::Op* inside = follow(inner)) cause = inside;
      }
      if (!cause) continue;
      for (const ir::Value* result : op.results) causes_.emplace(result, cause);
      if (!in_an_extent && guards_memory(op)) in_an_extent = cause;
    }
    return cause_among(region.yields);
  }

  const ir::Op* in_an_extent = nullptr;

 private:
  const ir::Op* cause_among(const ir::Values& values) const {
    for (const ir::Value* value : values) {
      if (const auto found = causes_.find(value); found != causes_.end()) return found->second;
    }
    return nullptr;
  }

  std::unordered_map<const ir::Value*, const ir::Op*> causes_;
};

}  // namespace

bool check_exact_extents(Emitter& out) {
  Approximations approximations;
  approximations.follow(out.kernel.body);
  if (!approximations.in_an_extent) return true;
  out.diagnostics.report(
      error("inexact-extent", approximations.in_an_extent->span,
            "an extent depends on this, which the host and the device may round differently")
          .note("compute it with integers, as with `clz` and `<<`, or make it a parameter")
          .diagnostic);
  return false;
}

}  // namespace tile::check
