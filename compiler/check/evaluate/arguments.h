// Which argument of a call goes to which parameter.
#pragma once

#include "compiler/check/builtins/builtin.h"

namespace tile::check {

struct Argument {
  ast::Name name;  // Empty when given by position.
  Operand operand;
};

using Arguments = std::vector<Argument>;

// These give an operand for each parameter, Absent where one that is optional was left out, and
// throw at `call` if the arguments do not fit. A function's generic parameters come last.
Operands match_arguments(const Builtin& builtin, const Arguments& arguments, Span call,
                         bool from_library);
Operands match_arguments(const ast::Function& function, const Arguments& arguments, Span call);

// "name(a, b = 0)", without what is private to the library.
std::string signature_of(const ast::Function& function);

}  // namespace tile::check
