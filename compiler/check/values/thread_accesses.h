// One thread moves an array or a struct: `read(x[i])`, `x[i] = a` and `atomic_add(x[i], a)`. Each
// element is an access of its own, and a later pass joins those that are adjacent.
#pragma once

#include <functional>

#include "compiler/check/values/emitter.h"

namespace tile::check {

// Of a view, or a tuple or a struct of them.
Value read_place(Emitter& out, const Operand& place);

// Calls `access` with each member of a tuple or a struct, and with the same member of the data.
Value for_each_member(Emitter& out, const Operand& place, const Operands& data,
                      const std::function<Value(const Operand&, const Operands&)>& access);

// Calls `access` with each element and its part of the data, and gives what that gives in the
// place's shape, if anything.
Value for_each_element(Emitter& out, const Operand& place, const Operands& data,
                       const std::function<Value(const View&, const Operands&)>& access);

}  // namespace tile::check
