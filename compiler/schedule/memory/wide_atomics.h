#pragma once

#include "compiler/schedule/passes.h"

namespace tile {

// Whether the device has an instruction that does this atomic on several adjacent elements.
inline bool may_be_wide(const ir::Op& atomic, const ir::Kernel& kernel, const Target& target,
                        const std::unordered_map<const ir::Value*, int>& uses) {
  const auto& access = atomic.get<ir::Access>();
  return target.arch != nullptr && target.arch->has(kWideAtomics) && !target.check &&
         access.atomic == ir::AtomicOp::Add && ir::is_relaxed_atomic(atomic) &&
         access.scope == ir::AtomicScope::Device && !kernel.buffers[access.buffer].is_shared() &&
         ir::AccessOp(atomic).value()->type.element == ScalarType::F32 &&
         (atomic.results.empty() || !uses.contains(atomic.result()));
}

}  // namespace tile
