#include "compiler/check/values/value.h"

#include <fmt/ranges.h>

#include "compiler/check/errors.h"
#include "compiler/check/limits.h"
#include "compiler/ir/query.h"
#include "compiler/ir/rows.h"

namespace tile::check {
namespace {

std::string extent_text(const Number& extent, const ir::Kernel& kernel) {
  if (extent.is_known()) return to_string(extent);
  const ir::Value* value = extent.run_time();
  return ir::is_defined_by(value, ir::OpKind::Size) ? kernel.sizes[value->definition->get<int>()]
                                                    : "?";
}

std::string lengths_text(const Shape& shape, const std::function<std::string(int)>& name_of_size) {
  std::vector<std::string> lengths;
  for (const int64_t length : shape)
    lengths.push_back(ir::is_row_length(length) ? name_of_size(ir::size_of_row(length))
                                                : std::to_string(length));
  return fmt::format("[{}]", fmt::join(lengths, ", "));
}

std::string layout_suffix(const std::optional<Layout>& layout) {
  return layout ? " in " + to_string(*layout) : "";
}

struct TypeText {
  std::string named(const Shape& shape) const {
    return lengths_text(shape, [&](int size) { return kernel.sizes[size]; });
  }

  std::string operator()(const Number& number) const {
    if (!number.is_tile()) return std::string(name_of(number.type()));
    return fmt::format("tile<{}>{}{}", name_of(number.type()), named(number.shape()),
                       layout_suffix(number.layout()));
  }
  std::string operator()(const Array& array) const {
    return fmt::format("array<{}>{}", array.elements.empty() ? "i32" : (*this)(array.elements[0]),
                       named(array.shape()));
  }
  std::string operator()(const Tuple& tuple) const {
    std::vector<std::string> members;
    for (const Value& member : tuple.members) members.push_back(type_text(member, kernel));
    return fmt::format("({})", fmt::join(members, ", "));
  }
  std::string operator()(const Struct& structure) const {
    std::vector<std::string> fields;
    for (size_t i = 0; i < structure.fields.size(); ++i) {
      fields.push_back(
          fmt::format("{}: {}", structure.fields[i], type_text(structure.members[i], kernel)));
    }
    return fmt::format("{} {{ {} }}", structure.name().empty() ? "struct" : structure.name(),
                       fmt::join(fields, ", "));
  }
  std::string operator()(const View& view) const {
    if (view.is_window())
      return fmt::format("window<{}>{}{}", name_of(view.element), named(view.lengths()),
                         layout_suffix(view.layout));
    std::vector<std::string> extents;
    for (const Number& extent : view.extents()) extents.push_back(extent_text(extent, kernel));
    return fmt::format("tensor<{}>[{}]", name_of(view.element), fmt::join(extents, ", "));
  }
  std::string operator()(None) const { return "`none`"; }
  std::string operator()(ScalarType) const { return "type"; }
  std::string operator()(const Layout&) const { return "layout"; }
  std::string operator()(const std::string&) const { return "string"; }
  std::string operator()(ir::MemoryOrder) const { return "memory order"; }
  std::string operator()(ir::AtomicScope) const { return "scope"; }
  std::string operator()(const Function&) const { return "function"; }
  std::string operator()(const auto&) const { return "nothing"; }

  const ir::Kernel& kernel;
};

Aggregate aggregate_of(std::vector<Value> members, Span span) {
  const size_t parts = count_parts(members, span);
  size_t weight = 0;
  for (const Value& member : members) weight += 1 + weight_of(member);
  if (weight > kMaxWeight)
    throw error("too-many-parts", span, "this value holds more than {} elements", kMaxWeight);
  return {std::move(members), parts, weight};
}

}  // namespace

Value::Value() {
  static const auto nothing = std::make_shared<const Node>();
  node_ = nothing;
}

Shape View::lengths() const {
  Shape lengths;
  for (const Side& side : sides) lengths.push_back(side.length);
  return lengths;
}

Numbers View::extents() const {
  Numbers extents;
  for (const Axis& axis : axes) extents.push_back(axis.extent);
  return extents;
}

size_t count_parts(const std::vector<Value>& values, Span span) {
  size_t parts = values.size();
  for (const Value& value : values) {
    if (const Aggregate* aggregate = as_aggregate(value)) parts += aggregate->parts;
    if (const auto* function = value.as<Function>()) parts += function->parts;
  }
  if (parts > kMaxParts)
    throw error("too-many-parts", span, "this value is made of more than {} others", kMaxParts);
  return parts;
}

Value make_tuple(std::vector<Value> members, Span span) {
  return Tuple{aggregate_of(std::move(members), span)};
}

Value make_struct(std::vector<std::string_view> fields, std::vector<Value> members, Definition type,
                  Span span) {
  return Struct{aggregate_of(std::move(members), span), std::move(fields), type};
}

const Aggregate* as_aggregate(const Value& value) {
  if (const auto* tuple = value.as<Tuple>()) return tuple;
  return value.as<Struct>();
}

bool have_same_members(const Value& a, const Value& b) {
  if (a.is<Tuple>() && b.is<Tuple>())
    return a.as<Tuple>()->members.size() == b.as<Tuple>()->members.size();
  const auto* x = a.as<Struct>();
  const auto* y = b.as<Struct>();
  return x && y && x->fields == y->fields &&
         (x->type == y->type || !x->type.function || !y->type.function);
}

size_t weight_of(const Value& value) {
  if (const auto* array = value.as<Array>()) return array->elements.size();
  if (const auto* view = value.as<View>()) return view->picks.size();
  if (const auto* text = value.as<std::string>()) return text->size();
  const Aggregate* aggregate = as_aggregate(value);
  return aggregate ? aggregate->weight : 0;
}

Numbers literals_of(const Shape& shape) {
  Numbers literals;
  for (const int64_t size : shape) literals.push_back(Number::integer(size));
  return literals;
}

std::optional<ScalarType> element_type(const Value& value) {
  if (const auto* number = value.as<Number>()) return number->type();
  if (const auto* view = value.as<View>()) return view->element;
  const auto* array = value.as<Array>();
  if (!array) return std::nullopt;
  return array->elements.empty() ? ScalarType::I32 : array->elements[0].type();
}

std::string type_text(const Value& value, const ir::Kernel& kernel) {
  return std::visit(TypeText{kernel}, value.node().content);
}

std::string shape_text(const Shape& shape) {
  return lengths_text(shape, [](int) { return "?"; });
}

}  // namespace tile::check
