#include "compiler/check/builtins/builtin.h"

#include <array>
#include <cmath>
#include <numbers>

#include "compiler/check/evaluate/struct_arithmetic.h"

namespace tile::check {
namespace {

using enum ScalarOp;

// The others are written as operators, `where` or conversions.
bool has_name(ScalarOp op) {
  return op != Rem && op != Neg && !(op >= And && op <= Shr) && !(op >= Eq && op <= Bitcast);
}

Value run_scalar_op(Call& call) {
  return apply_to_members(call.out, *call.builtin.op, call.arguments, call.what);
}

Builtins scalar_builtins() {
  static const std::vector<Builtin> builtins = [] {
    constexpr std::array<std::string_view, 3> kParameters = {"x", "x, y", "x, y, z"};
    std::vector<Builtin> rows;
    for (const ScalarOpInfo& op : scalar_ops()) {
      if (has_name(op.op))
        rows.push_back({.name = op.name,
                        .parameters = kParameters[op.arity - 1],
                        .run = run_scalar_op,
                        .op = op.op});
    }
    return rows;
  }();
  return builtins;
}

using Table = std::map<std::string_view, Value>;

Table make_table() {
  Table table{{"inf", Number::real(INFINITY)},
              {"nan", Number::real(NAN)},
              {"pi", Number::real(std::numbers::pi)},
              {"relaxed", ir::MemoryOrder::Relaxed},
              {"acquire", ir::MemoryOrder::Acquire},
              {"release", ir::MemoryOrder::Release},
              {"acq_rel", ir::MemoryOrder::AcqRel},
              {"device", ir::AtomicScope::Device},
              {"system", ir::AtomicScope::System},
              {"_absent", Absent{}},
              {"none", None{}}};
  for (int i = 0; i <= static_cast<int>(ScalarType::F64); ++i) {
    table.emplace(name_of(static_cast<ScalarType>(i)), static_cast<ScalarType>(i));
  }
  for (const Builtins group :
       {scalar_builtins(), collective_builtins(), gradient_builtins(), kernel_builtins(),
        layout_builtins(), matrix_builtins(), memory_builtins(), shape_builtins()}) {
    for (const Builtin& builtin : group)
      table.emplace(builtin.name, Function{builtin.name, &builtin});
  }
  return table;
}

const Table& table() {
  static const Table instance = make_table();
  return instance;
}

}  // namespace

const Value* find_builtin(std::string_view name) {
  const auto found = table().find(name);
  return found == table().end() ? nullptr : &found->second;
}

std::vector<std::string_view> builtin_names() {
  std::vector<std::string_view> names;
  for (const auto& [name, value] : table()) names.push_back(name);
  return names;
}

}  // namespace tile::check
