#include "compiler/check/values/thread_accesses.h"

#include "compiler/check/values/arrays.h"
#include "compiler/check/values/expect.h"
#include "compiler/check/values/indexing.h"
#include "compiler/check/values/structure.h"
#include "compiler/check/values/views.h"

namespace tile::check {
Value for_each_member(Emitter& out, const Operand& place, const Operands& data,
                      const std::function<Value(const Operand&, const Operands&)>& access) {
  const auto* places = place.as<Struct>();
  for (const Operand& operand : data) {
    // A struct of values has another type than the struct of tensors that holds it.
    const auto* values = operand.as<Struct>();
    if (places && values ? places->fields == values->fields
                         : have_same_members(place.value, operand.value))
      continue;
    throw error("struct-mismatch", operand.span, "this is {}, but it is written to {}",
                out.describe(operand.value), out.describe(place.value));
  }
  Value results = each_member(place, [&](const Operand& member, size_t i) {
    Operands parts = data;
    for (Operand& part : parts) part.value = Value(as_aggregate(part.value)->members[i]);
    return access(member, parts);
  });
  const std::vector<Value>& members = as_aggregate(results)->members;
  if (members[0].is<Nothing>()) return {};
  return places ? make_struct(places->fields, members, {}, place.span) : results;
}

Value read_place(Emitter& out, const Operand& place) {
  return for_each_element(out, place, {}, [&](const View& element, const Operands&) {
    check_readable(element, place.span);
    return load(out, element, Scalar{element.element, 0});
  });
}

Value for_each_element(Emitter& out, const Operand& place, const Operands& data,
                       const std::function<Value(const View&, const Operands&)>& access) {
  if (as_aggregate(place.value)) {
    return for_each_member(out, place, data, [&](const Operand& member, const Operands& parts) {
      return for_each_element(out, member, parts, access);
    });
  }
  expect<View>(out, place, "an access", "a tensor, or a struct of them");
  const auto [elements, shape] = elements_of(out, place);
  std::vector<Numbers> sources;
  for (const Operand& operand : data) {
    const auto* array = operand.as<Array>();
    if (array && array->holds_tiles()) {
      throw wrong_kind(out, operand, "a thread's access", "an array of scalars")
          .note("`stack` makes one tile of them, which `store` takes");
    }
    if (!array) expect_scalar(out, operand, "a thread's access");
    sources.push_back(elements_for(operand, shape));
  }
  Numbers results;
  for (size_t i = 0; i < elements.size(); ++i) {
    Operands parts = data;
    for (size_t j = 0; j < parts.size(); ++j) parts[j].value = sources[j][i];
    if (const Value result = access(elements[i], parts); result.is<Number>())
      results.push_back(*result.as<Number>());
  }
  if (results.empty() && !data.empty()) return {};
  return make_array(out, shape, std::move(results));
}

}  // namespace tile::check
