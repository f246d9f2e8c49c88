// `fn f(...) asm(ARCH, "TEXT")`: a call becomes one op that holds both the text and the body, since
// the checker does not know the device.
#include <fmt/ranges.h>

#include <algorithm>

#include "compiler/arch/arch.h"
#include "compiler/check/evaluate/assembly_text.h"
#include "compiler/check/evaluate/evaluator.h"
#include "compiler/check/limits.h"
#include "compiler/check/values/expect.h"
#include "compiler/check/values/structure.h"
#include "compiler/ir/op_table.h"
#include "compiler/ir/query.h"

namespace tile::check {
namespace {

bool is_scalar_type(const ast::Type& type) {
  return scalar_type_named(type.span.text()).has_value();
}

// The text is written for registers of certain types. Gives the number of results.
size_t check_signature(const ast::Function& function, Span clause) {
  const auto refuse = [](Span span, std::string_view rule) {
    return error("bad-assembly", span, "a function with an `asm` clause {}", rule);
  };
  if (!function.generics.empty()) {
    throw refuse(function.generics[0].name.span, "cannot be generic")
        .note("write an overload for each type");
  }
  if (function.parameters.empty()) throw refuse(clause, "must have a parameter");
  for (const ast::Parameter& parameter : function.parameters) {
    if (parameter.type && is_scalar_type(*parameter.type)) continue;
    throw refuse(parameter.span, "must give each parameter a scalar type, such as `f32`")
        .note("`map(f, t)` applies such a function to a tile");
  }
  const std::optional<ast::Type>& result = function.result;
  const bool is_tuple = result && !result->members.empty();
  if (!result || !(is_tuple ? std::ranges::all_of(result->members, is_scalar_type)
                            : is_scalar_type(*result))) {
    throw refuse(result ? result->span : clause,
                 "must state its result: a scalar such as `-> f32`, or a tuple of them");
  }
  return is_tuple ? result->members.size() : 1;
}

ir::Assembly read_clause(const ast::Function& function, const ast::Clause& clause) {
  const std::vector<ast::Argument>& arguments = clause.arguments;
  const auto is_named = [](const ast::Argument& argument) { return !argument.name.text.empty(); };
  if (arguments.size() != 2 || std::ranges::any_of(arguments, is_named) ||
      !arguments[1].value->as<ast::StringLiteral>()) {
    throw error("bad-assembly", clause.span, "`asm` takes an architecture and a string")
        .note("as in `asm(sm_80, \"tanh.approx.f32 $0, $1;\")`");
  }
  const Span arch = arguments[0].value->span;
  if (!arch_named(arch.text())) {
    std::vector<std::string_view> names;
    for (const Arch& known : all_archs()) names.push_back(known.name);
    throw error("bad-assembly", arch, "unknown architecture `{}`", arch.text())
        .note(fmt::format("it is one of {}", fmt::join(names, ", ")));
  }
  const ast::Expr& text = *arguments[1].value;
  return {std::string(arch.text()),
          checked_assembly(text.as<ast::StringLiteral>()->value, text.span,
                           check_signature(function, clause.span), function.parameters.size())};
}

// Whatever else the body did would not happen where the text stands for it.
void check_only_computes(const ir::Region& body, Span clause) {
  ir::walk(body, [&](const ir::Op& op) {
    if (op.kind == ir::OpKind::Require || op.kind == ir::OpKind::Loop) return;
    if (!has_trait(op, ir::kEffect | ir::kIndex | ir::kLanes) && !ir::involves_tiles(op)) return;
    throw error("bad-assembly", op.span,
                "the body of a function with an `asm` clause can only compute with its arguments")
        .note(clause, "this text would not do the same");
  });
}

}  // namespace

Value Evaluator::run_beside_assembly(const ast::Clause& clause) {
  const ast::Function& function = *frame_->function;
  const ir::Assembly assembly = read_clause(function, clause);
  out.spend(std::ssize(assembly.text) / kLettersPerStep);  // Each call has a copy.
  Numbers operands;
  for (const ast::Parameter& parameter : function.parameters) {
    const Value& value = scope().value_of(*scope().find(parameter.pattern.name()));
    operands.push_back(expect_scalar(out, {value, at(parameter.span)}, "an `asm` clause"));
  }

  ir::Region body;
  Value result = [&] {
    const Restore into(out.region, &body);
    return run_body();
  }();
  check_only_computes(body, at(clause.span));
  // The compiler and the host have only the body, and a gradient comes from it.
  if (std::ranges::all_of(operands, &Number::is_known) || out.kernel.is_pipeline ||
      out.body == Emitter::Body::Signature || out.differentiated || out.in_rule) {
    out.region->ops.splice(out.region->ops.end(), body.ops);
    return result;
  }

  std::vector<ir::Type> types;
  transform(result, [&](const Number& number, Role) {
    const Restore into(out.region, &body);
    types.push_back(body.yields.emplace_back(out.materialize(number))->type);
    return number;
  });
  ir::Op& op = out.add(ir::OpKind::Asm, operands, types, assembly);
  op.span = at(clause.span);
  op.regions.push_back(std::move(body));
  auto next = op.results.begin();
  return transform(result, [&](const Number&, Role) { return *next++; });
}

}  // namespace tile::check
