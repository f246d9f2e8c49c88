// The analyses that say how wide an access may be, and which of its bounds need a test.
#pragma once

#include <unordered_map>

#include "compiler/analysis/aliasing.h"
#include "compiler/analysis/divisibility.h"
#include "compiler/analysis/ranges.h"
#include "compiler/ir/query.h"

namespace tile {

struct AccessAnalyses {
  AccessAnalyses(const ir::Kernel& kernel, const Assumptions& assumptions)
      : nesting(kernel.body),
        ranges(kernel, nesting),
        divisibility(kernel, assumptions),
        aliasing(kernel, assumptions),
        uses(ir::count_uses(kernel)) {}

  ir::Nesting nesting;
  Ranges ranges;
  Divisibility divisibility;
  Aliasing aliasing;
  std::unordered_map<const ir::Value*, int> uses;
};

}  // namespace tile
