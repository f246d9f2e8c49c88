// Lets an editor see the values that names take. The IR cannot tell: it has no names, and most
// values never reach it.
#pragma once

#include <functional>

#include "compiler/check/values/emitter.h"

namespace tile::check {

using Observer = std::function<void(Span name, const Value& value, const ir::Kernel& kernel)>;

// It sees every kernel that this thread checks, those that a pipeline launches included.
inline thread_local const Observer* observer = nullptr;

// In a trial the loop's variables are known, which would mislead.
inline void observe(const Emitter& out, Span name, const Value& value) {
  if (observer && !out.trial_deadline && !value.is<Poison>()) (*observer)(name, value, out.kernel);
}

}  // namespace tile::check
