// The functions that Tile cannot write in itself. Each is one row of a table, at the end of the
// file that implements it.
#pragma once

#include <functional>

#include "compiler/check/values/emitter.h"

namespace tile::check {

struct Call {
  Emitter& out;
  const Builtin& builtin;
  std::string what;    // "`name`", for messages.
  Operands arguments;  // One for each parameter; those left out are Absent.
  std::function<Value(const Operand& function, Operands arguments)> invoke;
  bool in_kernel = false;  // Rather than in a `fn`.
  size_t names_bound = 0;  // By the tuple pattern that takes the result, if one does.

  const Operand& operator[](size_t index) const { return arguments[index]; }
};

struct Builtin {
  std::string_view name;
  // "x, shape, axis?": `?` marks what may be left out, and "sizes..." alone takes any number.
  std::string_view parameters;
  Value (*run)(Call&);
  // The first argument names a place: an element `x[i]` is passed without being read.
  bool takes_place = false;
  std::optional<ScalarOp> op = {};  // If it is that op and no more.
};

using Builtins = std::span<const Builtin>;

Builtins collective_builtins();
Builtins gradient_builtins();
Builtins kernel_builtins();
Builtins layout_builtins();
Builtins matrix_builtins();
Builtins memory_builtins();
Builtins shape_builtins();

// A builtin function, type or constant.
const Value* find_builtin(std::string_view name);
std::vector<std::string_view> builtin_names();

// Writes the operands, as `print` does.
void emit_print(Emitter& out, const Operands& operands);
// Combines a tile's elements along the axis with one op. The axis stays, with size 1,
// unless it is the only one.
Number reduce_with(Emitter& out, ScalarOp op, const Number& tile, int axis);

}  // namespace tile::check
