#include "compiler/check/values/value.h"

#include <fmt/ranges.h>

#include "compiler/check/errors.h"
#include "compiler/check/limits.h"
#include "compiler/ir/query.h"

namespace tile::check {
namespace {

std::string extent_text(const Number& extent, const ir::Kernel& kernel) {
  if (extent.is_known()) return to_string(extent);
  const ir::Value* value = extent.run_time();
  return ir::is_defined_by(value, ir::OpKind::Size) ? kernel.sizes[value->definition->get<int>()]
                                                    : "?";
}

std::string layout_suffix(const std::optional<Layout>& layout) {
  return layout ? " in " + to_string(*layout) : "";
}

struct TypeText {
  std::string operator()(const Number& number) const {
    if (!number.is_tile()) return std::string(name_of(number.type()));
    return fmt::format("tile<{}>{}{}", name_of(number.type()), shape_text(number.shape()),
                       layout_suffix(number.layout()));
  }
  std::string operator()(const Array& array) const {
    const ScalarType type = array.elements.empty() ? ScalarType::I32 : array.elements[0].type();
    return fmt::format("array<{}>[{}]", name_of(type), array.elements.size());
  }
  std::string operator()(const Tuple& tuple) const {
    std::vector<std::string> members;
    for (const Value& member : tuple.members) members.push_back(type_text(member, kernel));
    return fmt::format("({})", fmt::join(members, ", "));
  }
  std::string operator()(const View& view) const {
    std::vector<std::string> extents;
    for (const Number& extent : view.shape()) extents.push_back(extent_text(extent, kernel));
    return fmt::format("{}<{}>[{}]{}", view.is_window() ? "window" : "tensor",
                       name_of(view.element), fmt::join(extents, ", "), layout_suffix(view.layout));
  }
  std::string operator()(ScalarType) const { return "type"; }
  std::string operator()(const Layout&) const { return "layout"; }
  std::string operator()(const std::string&) const { return "string"; }
  std::string operator()(ir::MemoryOrder) const { return "memory order"; }
  std::string operator()(ir::AtomicScope) const { return "scope"; }
  std::string operator()(const Function&) const { return "function"; }
  std::string operator()(const auto&) const { return "nothing"; }

  const ir::Kernel& kernel;
};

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

Numbers View::shape() const {
  if (is_window()) return literals_of(lengths());
  Numbers extents;
  for (const Axis& axis : axes) extents.push_back(axis.extent);
  return extents;
}

size_t count_parts(const std::vector<Value>& values, Span span) {
  size_t parts = values.size();
  for (const Value& value : values) {
    if (const auto* tuple = value.as<Tuple>()) parts += tuple->parts;
    if (const auto* function = value.as<Function>()) parts += function->parts;
  }
  if (parts > kMaxParts)
    throw error("too-many-parts", span, "this value is made of more than {} others", kMaxParts);
  return parts;
}

Value make_tuple(std::vector<Value> members, Span span) {
  const size_t parts = count_parts(members, span);
  size_t weight = 0;
  for (const Value& member : members) weight += 1 + weight_of(member);
  return Tuple{std::move(members), parts, weight};
}

size_t weight_of(const Value& value) {
  if (const auto* array = value.as<Array>()) return array->elements.size();
  if (const auto* view = value.as<View>()) return view->picks.size();
  if (const auto* text = value.as<std::string>()) return text->size();
  return value.is<Tuple>() ? value.as<Tuple>()->weight : 0;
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

std::string shape_text(const Shape& shape) { return fmt::format("[{}]", fmt::join(shape, ", ")); }

}  // namespace tile::check
