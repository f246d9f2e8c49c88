// What an expression evaluates to. Only numbers reach the IR: everything else is a compile-time
// structure around them.
#pragma once

#include <memory>
#include <string>

#include "compiler/check/program/module.h"
#include "compiler/check/values/number.h"

namespace tile::check {

struct Builtin;

class Value {
 public:
  struct Node;

  Value();  // Nothing.
  // From any of Node's alternatives.
  template <typename Content>
    requires(!std::is_same_v<Content, Value>)
  Value(Content content);

  template <typename T>
  const T* as() const;
  template <typename T>
  bool is() const {
    return as<T>() != nullptr;
  }

  const Node& node() const { return *node_; }
  // Whether one is a copy of the other.
  bool is_same(const Value& other) const { return node_ == other.node_; }

 private:
  std::shared_ptr<const Node> node_;
};

// What a function without a result gives.
struct Nothing {};
// An optional argument that was left out.
struct Absent {};
// `none`: an optional tensor that was not given.
struct None {};
// What a name holds after an error in its statement.
struct Poison {};

// Scalars of one type, or all literals, or tiles of one type and shape. They are in row-major
// order.
struct Array {
  Numbers elements;
  Shape axes = {};  // Empty for one axis.

  Shape shape() const { return axes.empty() ? Shape{std::ssize(elements)} : axes; }
  bool holds_tiles() const { return !elements.empty() && elements[0].is_tile(); }
};

// What a tuple and a struct have in common.
struct Aggregate {
  std::vector<Value> members;
  size_t parts = 0;  // See kMaxParts.
  size_t weight = 0;
};

struct Tuple : Aggregate {};

struct Struct : Aggregate {
  std::vector<std::string_view> fields;
  Definition type;  // Null for one that indexing or a kernel's parameter gives.

  std::string_view name() const { return type.function ? type.function->name.text : ""; }
};

struct Function {
  struct Capture {
    Span name;
    Value value;
  };

  std::string_view name;
  const Builtin* builtin = nullptr;
  std::vector<Definition> overloads;
  // Of a lambda.
  std::vector<Capture> captures;
  bool in_kernel = false;
  size_t parts = 0;
};

// A tensor or a window. An element is a tensor of rank 0.
struct View {
  // A position that an index has fixed. Without an extent it is known to be valid.
  struct Pick {
    Number position;
    std::optional<Number> extent;
    Number stride;
  };
  struct Axis {
    Number start;  // Where `a:b` has moved position 0.
    Number extent;
    Number stride;  // An i64, in bytes; the others have the index type.
  };
  // Along one axis, a window's positions are origin + 0, 1, ..., or origin + `indices`.
  struct Side {
    Number origin;
    int64_t length;
    std::optional<Number> indices;
  };

  int buffer = 0;
  ScalarType element = ScalarType::F32;
  Permission permission = Permission::Read;
  Span declared;  // The parameter that gave it that permission.
  std::vector<Pick> picks;
  std::vector<Axis> axes;
  std::vector<Side> sides;  // One for each axis of a window; none for a tensor.
  std::optional<Layout> layout;

  bool is_window() const { return !sides.empty(); }
  Shape lengths() const;
  Numbers extents() const;  // Of its tensor.
};

struct Value::Node {
  std::variant<Nothing, Absent, None, Poison, Number, Array, Tuple, Struct, ScalarType, Layout,
               std::string, ir::MemoryOrder, ir::AtomicScope, Function, View>
      content;
};

template <typename Content>
  requires(!std::is_same_v<Content, Value>)
Value::Value(Content content) : node_(std::make_shared<Node>(Node{std::move(content)})) {}

template <typename T>
const T* Value::as() const {
  return std::get_if<T>(&node_->content);
}

// A value with the place that an error about it should mark.
struct Operand {
  Value value;
  Span span;

  template <typename T>
  const T* as() const {
    return value.as<T>();
  }
  bool is_given() const { return !value.is<Absent>(); }
};

using Operands = std::vector<Operand>;

Value make_tuple(std::vector<Value> members, Span span);
Value make_struct(std::vector<std::string_view> fields, std::vector<Value> members, Definition type,
                  Span span);
// Null unless it is a tuple or a struct.
const Aggregate* as_aggregate(const Value& value);
// Whether both are tuples of one length, or both structs with the same fields.
bool have_same_members(const Value& a, const Value& b);
Numbers literals_of(const Shape& shape);
// How many values it is made of. Throws at `span` past kMaxParts.
size_t count_parts(const std::vector<Value>& values, Span span);

// Roughly how much work it is to go through its numbers.
size_t weight_of(const Value& value);

// The type of a number, or of what an array or a view holds.
std::optional<ScalarType> element_type(const Value& value);

// As a type is written: "tile<f32>[4, 8]". An extent that only the launch knows is its size's name,
// or "?".
std::string type_text(const Value& value, const ir::Kernel& kernel);
std::string shape_text(const Shape& shape);

}  // namespace tile::check
