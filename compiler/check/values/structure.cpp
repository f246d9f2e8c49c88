#include "compiler/check/values/structure.h"

#include <algorithm>

#include "compiler/check/values/conversions.h"
#include "compiler/check/values/tiles.h"

namespace tile::check {
namespace {

bool same_structure(const View& a, const View& b) {
  const auto bounded = [](const View::Pick& pick) { return pick.extent.has_value(); };
  const auto kind = [](const View::Side& side) {
    return std::pair(side.length, side.indices.has_value());
  };
  return a.buffer == b.buffer && a.element == b.element && a.permission == b.permission &&
         a.layout == b.layout && a.axes.size() == b.axes.size() &&
         std::ranges::equal(a.picks, b.picks, {}, bounded, bounded) &&
         std::ranges::equal(a.sides, b.sides, {}, kind, kind);
}

class Zipper {
 public:
  using Result = std::optional<Value>;

  explicit Zipper(const Combine& combine) : combine_(combine) {}

  Result operator()(const Number& a, const Number& b) const {
    return a.shape() == b.shape() ? Result(combine_(a, b, Role::Data)) : std::nullopt;
  }

  Result operator()(Array a, const Array& b) const {
    if (a.shape() != b.shape() ||
        (!a.elements.empty() && a.elements[0].shape() != b.elements[0].shape()))
      return std::nullopt;
    for (size_t i = 0; i < a.elements.size(); ++i) update(a.elements[i], b.elements[i], Role::Data);
    return a;
  }

  template <std::derived_from<Aggregate> T>
  Result operator()(const T& first, const T& b) const {
    T a = first;
    // One with no name passes for the other, whose operators must not be lost.
    if constexpr (std::same_as<T, Struct>) {
      if (!a.type.function) a.type = b.type;
    }
    for (size_t i = 0; i < a.members.size(); ++i) {
      const Result member = zip(a.members[i], b.members[i], combine_);
      if (!member) return std::nullopt;
      a.members[i] = *member;
    }
    return a;
  }

  Result operator()(View a, const View& b) const {
    if (!same_structure(a, b)) return std::nullopt;
    for (size_t i = 0; i < a.picks.size(); ++i) {
      update(a.picks[i].position, b.picks[i].position, Role::Data);
      if (a.picks[i].extent) update(*a.picks[i].extent, *b.picks[i].extent, Role::Geometry);
      update(a.picks[i].stride, b.picks[i].stride, Role::Geometry);
    }
    for (size_t i = 0; i < a.axes.size(); ++i) {
      update(a.axes[i].start, b.axes[i].start, a.is_window() ? Role::Geometry : Role::Data);
      update(a.axes[i].extent, b.axes[i].extent, Role::Geometry);
      update(a.axes[i].stride, b.axes[i].stride, Role::Geometry);
    }
    for (size_t i = 0; i < a.sides.size(); ++i) {
      update(a.sides[i].origin, b.sides[i].origin, Role::Data);
      if (a.sides[i].indices) update(*a.sides[i].indices, *b.sides[i].indices, Role::Data);
    }
    return a;
  }

  Result operator()(const Function& a, const Function& b) const {
    const auto same = [](const Function::Capture& x, const Function::Capture& y) {
      return x.value.is_same(y.value);
    };
    const bool equal = a.builtin == b.builtin && a.overloads == b.overloads &&
                       std::ranges::equal(a.captures, b.captures, same);
    return equal ? Result(a) : std::nullopt;
  }

  template <typename T>
  Result operator()(const T& a, const T& b) const {
    if constexpr (std::equality_comparable<T>) {
      if (a != b) return std::nullopt;
    }
    return a;
  }

 private:
  void update(Number& a, const Number& b, Role role) const { a = combine_(a, b, role); }

  const Combine& combine_;
};

CompileError changes_type(const Emitter& out, const Operand& operand, const Value& old) {
  CompileError failure =
      error("assignment-changes-type", operand.span, "the variable holds {}, but this is {}",
            out.describe(old), out.describe(operand.value));
  const auto* before = old.as<Number>();
  const auto* after = operand.as<Number>();
  if (before && after && !before->is_tile()) {
    return failure.note(
        fmt::format("a `var` keeps its first type: start it as a tile, as in `zeros({}, {})`",
                    name_of(after->type()), shape_text(after->shape())));
  }
  return failure.note("a `var` keeps its first type; `let` can give the name a new meaning");
}

Number conform_number(Emitter& out, const Number& number, const Number& old, Span span) {
  try {
    const Number converted = coerce_like(out, number, old, span);
    return old.layout() ? exchange(out, converted, *old.layout()) : converted;
  } catch (CompileError& failure) {
    if (number.type() != old.type() && widens(old.type(), number.type())) {
      failure.note(
          fmt::format("to lose nothing, start the variable as `{}(...)`", name_of(number.type())));
    }
    throw;
  }
}

void for_each_number(const Value& value, const std::function<void(const Number&)>& visit) {
  if (const Aggregate* aggregate = as_aggregate(value)) {
    for (const Value& member : aggregate->members) for_each_number(member, visit);
  } else if (const auto* function = value.as<Function>()) {
    for (const Function::Capture& capture : function->captures)
      for_each_number(capture.value, visit);
  } else {
    transform(value, [&](const Number& number, Role) {
      visit(number);
      return number;
    });
  }
}

}  // namespace

std::optional<Value> zip(const Value& a, const Value& b, const Combine& combine) {
  if (a.is<Poison>() || b.is<Poison>()) return Poison{};
  if (as_aggregate(a) && !have_same_members(a, b)) return std::nullopt;
  return std::visit(
      [&]<typename T>(const T& first) -> std::optional<Value> {
        const T* second = b.as<T>();
        return second ? Zipper(combine)(first, *second) : std::nullopt;
      },
      a.node().content);
}

Value transform(const Value& value, const std::function<Number(const Number&, Role)>& change) {
  return *zip(value, value,
              [&](const Number& number, const Number&, Role role) { return change(number, role); });
}

Numbers numbers_in(const Value& value) {
  Numbers numbers;
  transform(value, [&](const Number& number, Role) { return numbers.emplace_back(number); });
  return numbers;
}

bool holds_only(const Value& value, const std::function<bool(const Number&)>& is_wanted) {
  if (const Aggregate* aggregate = as_aggregate(value)) {
    return std::ranges::all_of(aggregate->members,
                               [&](const Value& member) { return holds_only(member, is_wanted); });
  }
  if (const auto* array = value.as<Array>()) return std::ranges::all_of(array->elements, is_wanted);
  return value.is<Number>() && is_wanted(*value.as<Number>());
}

Value each_member(const Operand& aggregate,
                  const std::function<Value(const Operand&, size_t)>& change) {
  std::vector<Value> members = as_aggregate(aggregate.value)->members;
  for (size_t i = 0; i < members.size(); ++i) members[i] = change({members[i], aggregate.span}, i);
  if (const auto* model = aggregate.as<Struct>())
    return make_struct(model->fields, std::move(members), model->type, aggregate.span);
  return make_tuple(std::move(members), aggregate.span);
}

ir::Values run_time_parts(const Value& value) {
  ir::Values parts;
  for_each_number(value, [&](const Number& number) {
    if (!number.is_known()) parts.push_back(number.run_time());
  });
  return parts;
}

ir::Values parts_and_ingredients(const Value& value) {
  ir::Values parts = run_time_parts(value);
  std::set<const Recipe*> seen;
  const std::function<void(const Number&)> add_ingredients = [&](const Number& number) {
    const Recipe* recipe = number.recipe();
    if (!recipe || !seen.insert(recipe).second) return;
    for (const Number& operand : recipe->operands) {
      if (!operand.is_known()) parts.push_back(operand.run_time());
      add_ingredients(operand);
    }
  };
  for_each_number(value, add_ingredients);
  return parts;
}

Value settle(const Value& value, Span span) {
  return transform(value, [&](const Number& number, Role) { return settle(number, span); });
}

Value settle_variable(const Value& value, Span span) {
  return transform(value, [&](const Number& number, Role) {
    const Number settled = settle(number, span);
    return is_float(settled.type()) ? settled : settled.without_recipe();
  });
}

Value as_assigned(const Emitter& out, const Value& value) {
  return transform(value, [&](Number part, Role) {
    part.assigned_at = out.steps;
    return part;
  });
}

Value conform_to_variable(Emitter& out, const Operand& operand, const Value& old) {
  if (operand.value.node().content.index() != old.node().content.index())
    throw changes_type(out, operand, old);
  if (const Aggregate* given = as_aggregate(operand.value)) {
    if (!have_same_members(operand.value, old)) throw changes_type(out, operand, old);
    return each_member({old, operand.span}, [&](const Operand& member, size_t i) {
      return conform_to_variable(out, {given->members[i], operand.span}, member.value);
    });
  }
  if (const auto* given = operand.as<View>()) {
    const View& before = *old.as<View>();
    if (given->element != before.element || given->axes.size() != before.axes.size() ||
        given->lengths() != before.lengths())
      throw changes_type(out, operand, old);
    View view = *given;
    if (before.layout) view.layout = before.layout;
    return view;
  }
  if (!element_type(old)) return operand.value;
  const auto converted =
      zip(operand.value, old, [&](const Number& number, const Number& before, Role) {
        return conform_number(out, number, before, operand.span);
      });
  if (!converted) throw changes_type(out, operand, old);
  return *converted;
}

}  // namespace tile::check
