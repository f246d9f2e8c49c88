// `x.name` on structs and arrays.
#pragma once

#include "compiler/check/values/emitter.h"

namespace tile::check {

Value field_of(Emitter& out, const Operand& base, const ast::Name& name);
Value with_field(Emitter& out, const Operand& base, const ast::Name& name, const Operand& field);

// What to write in place of another language's `tl.load` or `threadIdx.x`. Empty for other names.
std::string advice_for_prefix(std::string_view prefix);

}  // namespace tile::check
