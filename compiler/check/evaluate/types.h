// Written types: what they infer from a value, and how a value is made to fit them.
#pragma once

#include "compiler/check/evaluate/evaluator.h"

namespace tile::check {

// Finds the values of a function's generic parameters, and of the sizes that its tensors name.
class Inference {
 public:
  Inference(const Evaluator& evaluator, const ast::Function& function);

  void learn(const ast::Type& type, const Value& value);
  const Value* find(std::string_view name) const;
  // The same for a generic parameter, for which literals take a type that its constraint allows.
  std::optional<Value> find(const ast::Generic& generic) const;
  // The sizes, in order.
  const std::vector<Span>& sizes() const { return sizes_; }

 private:
  // A stronger source wins: a scalar can be converted, and a literal more easily.
  enum class Strength { Literal, Scalar, Container };
  struct Guess {
    Value value;
    Strength strength;
  };

  Inference(const Emitter& out, Definition structure);

  void learn_arguments(const ast::Type& type, const Struct& value);
  void add_sizes(const Evaluator& evaluator, const ast::Type& type);
  void guess(const ast::Expr& expr, const Value& value, Strength strength);

  const Emitter& out_;
  const Module& module_;
  std::map<std::string_view, std::optional<Guess>> guesses_;
  std::vector<Span> sizes_;
};

// A type's names are looked up in the evaluator's current scope.
class TypeMatcher {
 public:
  explicit TypeMatcher(Evaluator& evaluator) : evaluator_(evaluator), out_(evaluator.out) {}

  // The operand in the type, by implicit conversions. Throws if it does not fit.
  Value conform(const ast::Type& type, const Operand& operand);
  // The same for a parameter, whose tensor has no more permission than it declares.
  Value conform(const ast::Parameter& parameter, const Operand& operand);

  ScalarType element_of(const ast::Type& type);
  // What has been converted so far, to choose between overloads. An exact match costs nothing.
  int cost() const { return cost_; }

 private:
  Number conform_element(const ast::Type& type, ScalarType element, const Number& number,
                         Span span);
  Value conform_struct(const ast::Type& type, Definition structure, const Operand& operand);
  Value conform_container(const ast::Type& type, const Operand& operand);
  void check_shape(const ast::Type& type, const Operand& operand, const Numbers& shape);
  Layout layout_of(const ast::Type& type, const Shape& shape);
  CompileError mismatch(const ast::Type& type, const Operand& operand);

  Evaluator& evaluator_;
  Emitter& out_;
  int cost_ = 0;
};

// Null if the type is no struct.
Definition struct_named_by(const ast::Type& type, const Module& module);
// What it has in angle brackets.
std::vector<const ast::Expr*> arguments_of(const ast::Type& type);
void check_struct_arguments(const ast::Type& type, const ast::Function& structure);

Permission permission_of(const ast::Parameter& parameter);
// Its default is `none`.
bool is_optional(const ast::Parameter& parameter);
// Throws unless it is `tile`, `tensor`, `window` or `array`.
void check_container(const ast::Type& type);
// Whether both are scalars, both tiles of one rank, or the like.
bool is_same_kind(const ast::Type& type, const Value& value);

}  // namespace tile::check
