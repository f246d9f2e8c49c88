#pragma once

// The syntax tree: plain data that mirrors grammar/Tile.g4. Names are views of the source text.

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "compiler/diagnostics/source.h"

namespace tile::ast {

struct Expr;
struct Stmt;
struct Function;
using ExprPtr = std::unique_ptr<Expr>;

struct Name {
  std::string_view text;
  Span span;
};

enum class Operator {
  logical_or,
  logical_and,
  equal,
  not_equal,
  less,
  less_equal,
  greater,
  greater_equal,
  bit_or,
  bit_xor,
  bit_and,
  shift_left,
  shift_right,
  add,
  subtract,
  multiply,
  divide,
  remainder,
  negate,
  logical_not,
  bit_not,
};

std::string_view spelling(Operator op);
std::optional<Operator> binary_operator(std::string_view spelling);

// `f32`, `T`, `dtype(x)`, `tile<f32>[M, N] in L`, `(A, B)`, or a struct: `Ray` or `Bodies<f32, N>`.
struct Type {
  enum class Kind { named, container, tuple };
  Kind kind = Kind::named;
  Span span;
  Name container;   // tile, tensor, window, array or a struct
  ExprPtr element;  // the whole of a named type, or what a container holds
  std::optional<std::vector<ExprPtr>> shape;
  bool has_leading_axes = false;  // The first extent follows `...`.
  ExprPtr layout;
  std::vector<Type> members;
  std::vector<ExprPtr> more_arguments;  // Of a struct, after `element`.
};

// `x`, `_` or `(a, b)`.
struct Pattern {
  enum class Kind { name, wildcard, tuple };
  Kind kind = Kind::name;
  Span span;
  std::vector<Pattern> members;

  std::string_view name() const { return span.text(); }
};

struct Argument {
  Name name;  // empty when given by position
  ExprPtr value;
};

struct Subscript {
  // `first`, `first:second` (either may be missing), `first +: second` and `new`.
  enum class Kind { single, range, window, new_axis };
  Kind kind = Kind::single;
  Span span;
  ExprPtr first;
  ExprPtr second;
  ExprPtr step;  // Of a range.
};

struct IntegerLiteral {
  uint64_t value;
};
struct FloatLiteral {
  double value;
};
struct BoolLiteral {
  bool value;
};
struct StringLiteral {
  std::string value;
};
struct Wildcard {};
struct Unary {
  Operator op;
  ExprPtr operand;
};
struct Binary {
  Operator op;
  ExprPtr left;
  ExprPtr right;
};
struct Call {
  ExprPtr callee;
  std::vector<Argument> arguments;
};
struct Index {
  ExprPtr base;
  std::vector<Subscript> subscripts;
};
struct Field {
  ExprPtr base;
  Name name;
};
struct Tuple {
  std::vector<ExprPtr> members;
};
struct Array {
  std::vector<ExprPtr> elements;
};
struct Repeat {
  ExprPtr element;
  ExprPtr count;
};
struct Lambda {
  std::unique_ptr<Function> function;
};

struct Expr {
  using Node =
      std::variant<IntegerLiteral, FloatLiteral, BoolLiteral, StringLiteral, Name, Wildcard, Unary,
                   Binary, Call, Index, Field, Tuple, Array, Repeat, Lambda>;
  Span span;
  Node node;

  template <typename T>
  const T* as() const {
    return std::get_if<T>(&node);
  }
};

struct Block {
  Span span;
  std::vector<Stmt> statements;
};

struct Binding {
  enum class Kind { let, var, constant };
  Kind kind;
  Pattern pattern;
  std::optional<Type> type;
  ExprPtr value;
};

// `target = value`, or `target op= value`.
struct Assign {
  ExprPtr target;
  std::optional<Operator> op;
  ExprPtr value;
};
struct Evaluate {
  ExprPtr value;
};
// `else if` is an `if` that is the only statement of `otherwise`.
struct If {
  ExprPtr condition;
  Block then;
  Block otherwise;
};
struct For {
  bool unrolled;
  Pattern index;
  ExprPtr start;
  ExprPtr stop;
  ExprPtr step;
  Block body;
};
struct While {
  ExprPtr condition;
  Block body;
};
struct Break {};
struct Continue {};
struct Return {
  ExprPtr value;
};
struct Launch {
  Name callee;
  std::vector<Argument> arguments;
};

struct Stmt {
  using Node = std::variant<Binding, Assign, Evaluate, If, For, While, Break, Continue, Return,
                            Launch, Block>;
  Span span;
  Node node;

  template <typename T>
  const T* as() const {
    return std::get_if<T>(&node);
  }
};

struct Generic {
  enum class Constraint { none, floats, integers };
  Name name;
  Constraint constraint = Constraint::none;
  Span constraint_span;
  ExprPtr default_value;
};

struct Parameter {
  enum class Access { read, out, mut };
  Span span;
  Pattern pattern;  // only a lambda's can be more than a name
  Access access = Access::read;
  std::optional<Type> type;
  ExprPtr default_value;
};

// `blocks(M, N)` and its kin. `grad NAME` has NAME as its one argument.
struct Clause {
  Span span;
  Name name;
  std::vector<Argument> arguments;
};

struct Function {
  enum class Kind { fn, lambda, kernel, pipeline };
  Kind kind = Kind::fn;
  Span span;
  Name name;
  std::vector<Generic> generics;
  std::vector<Parameter> parameters;
  std::optional<Type> result;
  std::vector<Clause> clauses;
  Block body;  // a lambda's expression is wrapped in a `return`
  // A struct is the `fn` that makes one. Its parameters are the fields, and it has no body.
  bool is_struct = false;
};

struct Import {
  Span span;
  std::string target;
  bool is_library;  // `import name;` rather than `import "path";`
};

struct Constant {
  Name name;
  std::optional<Type> type;
  ExprPtr value;
};

struct File {
  std::vector<Import> imports;
  std::vector<Constant> constants;
  std::vector<Function> functions;
  // Only in a REPL entry: its statements, and a last expression that has no ';'.
  std::vector<Stmt> statements;
  ExprPtr result;
};

}  // namespace tile::ast
