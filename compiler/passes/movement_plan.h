// What plan_movement leaves on an op for lower/.
#pragma once

#include <variant>
#include <vector>

#include "compiler/ir/ir.h"
#include "compiler/layout/exchange_plan.h"
#include "compiler/layout/row_plan.h"
#include "compiler/layout/scan_plan.h"

namespace tile::ir {

struct ScanPlan {
  std::vector<ScanLevel> levels;
  // The function may loop or read memory, so it must see only real elements. If the layout has
  // excess, a last bool travels with the operands to say which those are.
  bool guarded = false;
  std::vector<ScalarType> types;
  // In the scratch, by level and then by type.
  std::vector<std::vector<int64_t>> offsets;
};

struct MovementPlan {
  std::variant<ExchangePlan, RowPlan, ScanPlan> route;
};

}  // namespace tile::ir
