#include "compiler/check/values/fields.h"

#include <algorithm>
#include <set>
#include <utility>

#include "compiler/check/values/indexing.h"
#include "compiler/check/values/structure.h"

namespace tile::check {
namespace {

size_t field_index(const Emitter& out, const Operand& base, const ast::Name& name) {
  const std::vector<std::string_view>& fields = base.as<Struct>()->fields;
  const auto found = std::ranges::find(fields, name.text);
  if (found != fields.end()) return found - fields.begin();
  CompileError failure = error("unknown-field", name.span, "{} has no field `{}`",
                               out.describe(base.value), name.text);
  suggest(failure, name.text, fields);
  throw CompileError(failure);
}

// `.x` to `.w` are an array's first four elements.
Subscripts component(const Emitter& out, const Operand& base, const ast::Name& name) {
  const size_t index =
      name.text.size() == 1 ? std::string_view("xyzw").find(name.text) : std::string_view::npos;
  const auto* array = base.as<Array>();
  if (array && index != std::string_view::npos) {
    if (std::cmp_greater_equal(index, array->shape()[0]))
      throw error("unknown-field", name.span, "{} has no field `{}`", out.describe(base.value),
                  name.text);
    return {{ast::Subscript::Kind::single,
             name.span,
             {Number::integer(static_cast<int64_t>(index)), name.span},
             {Absent{}, name.span}}};
  }
  const std::string advice = name.text == "to" || name.text == "astype"
                                 ? "a conversion is written f32(x)"
                             : name.text == "T" ? "write transpose(x)"
                             : base.as<View>() && index != std::string_view::npos
                                 ? "`read(...)` gives an array, which has `.x`, `.y`, `.z` and `.w`"
                                 : fmt::format("functions are called by name: {}(x)", name.text);
  throw error("member-access", name.span, "{} has no methods or fields", out.describe(base.value))
      .note(advice);
}

}  // namespace

Value field_of(Emitter& out, const Operand& base, const ast::Name& name) {
  if (const auto* structure = base.as<Struct>())
    return structure->members[field_index(out, base, name)];
  return index_value(out, base, component(out, base, name));
}

Value with_field(Emitter& out, const Operand& base, const ast::Name& name, const Operand& field) {
  if (!base.as<Struct>()) return with_part(out, base, component(out, base, name), field);
  const size_t chosen = field_index(out, base, name);
  return each_member(base, [&](const Operand& old, size_t i) {
    return i == chosen ? as_assigned(out, conform_to_variable(out, field, old.value)) : old.value;
  });
}

std::string advice_for_prefix(std::string_view prefix) {
  using Words = std::set<std::string_view>;
  if (Words{"tl", "wp", "np", "torch", "math", "triton", "ct"}.contains(prefix))
    return fmt::format("the library needs no prefix: drop `{}.`", prefix);
  if (Words{"threadIdx", "blockIdx", "blockDim"}.contains(prefix))
    return "tid() gives the indices of the launch; thread_index() and block_threads() describe the "
           "block";
  return {};
}

}  // namespace tile::check
