// Reaches the numbers inside a value, through arrays, tuples, structs and views.
#pragma once

#include <functional>

#include "compiler/check/values/emitter.h"

namespace tile::check {

// An extent or a stride that is known counts as part of its view's type.
enum class Role { Data, Geometry };

using Combine = std::function<Number(const Number&, const Number&, Role)>;

// A value like `a` whose numbers combine those of `a` and `b`. Nothing if the two differ in more
// than their numbers.
std::optional<Value> zip(const Value& a, const Value& b, const Combine& combine);
Value transform(const Value& value, const std::function<Number(const Number&, Role)>& change);

Numbers numbers_in(const Value& value);
// Whether it is made of tuples, structs and arrays with just such numbers in them.
bool holds_only(const Value& value, const std::function<bool(const Number&)>& is_wanted);
// A tuple or a struct like the operand. `change` also gets the member's place.
Value each_member(const Operand& aggregate,
                  const std::function<Value(const Operand&, size_t)>& change);

// The run-time numbers that it holds, a lambda's captures included.
ir::Values run_time_parts(const Value& value);
// The same, with those from which a wider type would compute them again.
ir::Values parts_and_ingredients(const Value& value);

// Gives each literal the type that it has with no context.
Value settle(const Value& value, Span span);
// The same for a `var`. An integer one is an i32 for good, so that a hash wraps alike whether its
// loop runs at compile time or not.
Value settle_variable(const Value& value, Span span);

// With each number marked as one that a `var` got just now.
Value as_assigned(const Emitter& out, const Value& value);
// The operand as the new value of a `var` that holds `old`: in its type and its stated layout.
Value conform_to_variable(Emitter& out, const Operand& operand, const Value& old);

}  // namespace tile::check
