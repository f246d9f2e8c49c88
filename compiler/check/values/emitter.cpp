#include "compiler/check/values/emitter.h"

#include "compiler/check/limits.h"
#include "compiler/check/values/conversions.h"
#include "compiler/ir/builder.h"
#include "compiler/ir/query.h"
#include "compiler/ir/rows.h"

namespace tile::check {
namespace {

using ir::OpKind;

bool involves_other_threads(const ir::Op& op) {
  switch (op.kind) {
    case OpKind::Shuffle:
    case OpKind::Ballot:
    case OpKind::MatchAny:
    case OpKind::ThreadIndex:
    case OpKind::Clear:
      return true;
    default:
      return op.kind != OpKind::Extract && ir::involves_tiles(op);
  }
}

void check_host_can_run(const ir::Kernel& pipeline, const ir::Op& op) {
  const auto refuse = [&](std::string_view action) {
    return error("device-work-in-pipeline", op.span, "a pipeline runs on the host, so it cannot {}",
                 action);
  };
  if (ir::is_access(op)) {
    throw refuse("read or write a tensor")
        .note("do that in a kernel; `launch k(x[i])` gives one the element as a `tensor<...>[]`");
  }
  if (op.kind == OpKind::Print) throw refuse("print").note("launch a kernel that does");
  if (op.kind == OpKind::Assert)
    throw refuse("assert").note("`require` checks sizes and scalars at launch");
  if (op.kind == OpKind::Clear && pipeline.buffers[ir::buffer_of(op)].is_scratch) return;
  if (op.kind == OpKind::Clear)
    throw refuse("have a `shared` tensor")
        .note("`scratch` and `zeroed` make tensors for its kernels");
  if (involves_other_threads(op))
    throw refuse("work with tiles or threads").note("do that in a kernel, and `launch` it");
}

bool is_effect(const ir::Op& op) { return op.kind != OpKind::Loop && ir::has_effects(op); }

}  // namespace

ir::Op& Emitter::add(OpKind kind, const Numbers& operands, const std::vector<ir::Type>& results,
                     ir::Attribute attribute) {
  need_run_time();
  ops_ += 1 + (std::ssize(operands) + std::ssize(results)) / 4;
  if (ops_ > kMaxOps) {
    throw LimitReached{
        error(
            "kernel-too-large", span,
            "with its calls inlined and its loops unrolled, the kernel has more than {} operations",
            kMaxOps)
            .note("a plain `for` is not unrolled")};
  }
  ir::Values values;
  for (const Number& operand : operands) values.push_back(materialize(operand));
  ir::Op& op = ir::Builder(kernel, *region, span)
                   .add(kind, std::move(values), results, std::move(attribute));
  check_allowed(op);
  if (is_effect(op)) ++effects;
  return op;
}

Number Emitter::value(OpKind kind, const Numbers& operands, ir::Type result,
                      ir::Attribute attribute) {
  return add(kind, operands, {std::move(result)}, std::move(attribute)).result();
}

ir::Value* Emitter::materialize(const Number& number) {
  const Number typed = number.literal() ? settle(number, span) : number;
  ir::Value* value = typed.is_known()
                         ? ir::Builder(kernel, *region, span).constant(*typed.constant())
                         : typed.run_time();
  note_literals(typed, value);
  return value;
}

void Emitter::note_literals(const Number& number, const ir::Value* value) {
  if (number.type() == ScalarType::F32 && (number.recipe() || number.is_rounded))
    literal_values[value] = {number.recipe() != nullptr, number.is_rounded};
}

void Emitter::check_allowed(const ir::Op& op) const {
  if (kernel.is_pipeline) return check_host_can_run(kernel, op);
  if (body == Body::Combiner && is_effect(op) && op.kind != OpKind::Require) {
    throw error("effect-in-combiner", span,
                "the function of a `reduce` or `scan` cannot have effects")
        .note(body_span, "it is called here, any number of times and in any grouping");
  }
  if (!involves_other_threads(op)) return;
  if (body == Body::Map || body == Body::Combiner) {
    throw error(
        "block-operation-in-map", span,
        "a function that runs for each element cannot work on tiles or depend on its thread")
        .note(body_span, "it is called here")
        .note("compute this outside the function; reading `t[i, j]` inside is allowed");
  }
  if (!kernel.has_blocks) {
    CompileError failure = error("needs-blocks", span, "{} needs a kernel with `blocks(...)`",
                                 ir::involves_tiles(op) ? "a tile" : "this");
    if (op.kind == ir::OpKind::Load) failure.note("`read(...)` gives one thread an array");
    throw failure.note(
        "with `threads(...)` alone each thread works by itself; `blocks(M)` gives M groups of "
        "threads that share tiles");
  }
  for (ir::Value* result : op.results) {
    if (std::ranges::count_if(result->type.shape, ir::is_row_length) > 1) {
      throw error("run-time-extent", span,
                  "a tile may have one run-time extent, but this is a `{}`",
                  type_text(Number(result), kernel))
          .note(fmt::format("to compile the kernel for each value of a size, declare it as in "
                            "`kernel {}<N>(...)`",
                            kernel.name));
    }
    if (element_count(ir::fixed_part(result->type.shape)) <= kMaxTileElements) continue;
    throw error("tile-too-large", span,
                "a tile may have at most {} elements, but this one has the shape {}",
                kMaxTileElements, shape_text(result->type.shape));
  }
}

void Emitter::require(const Number& condition, std::string error_name, const std::string& message) {
  if (condition.is_false()) throw CompileError(std::move(error_name), span, message);
  if (!condition.is_known()) add(OpKind::Require, {condition}, {}, message);
}

void Emitter::spend(int64_t count) {
  steps += count;
  if (steps > kMaxSteps) {
    throw LimitReached{error("evaluation-too-long", span,
                             "compile-time evaluation takes more than {} steps", kMaxSteps)};
  }
  if (trial_deadline && steps > *trial_deadline) throw NeedsRunTime{};
}

Numbers Emitter::extents_of(const Shape& shape) const {
  if (!ir::is_row(shape)) return literals_of(shape);
  Numbers extents;
  for (const int64_t length : shape)
    extents.push_back(ir::is_row_length(length) ? sizes[ir::size_of_row(length)] : index(length));
  return extents;
}

std::string Emitter::describe(const Value& value) const {
  if (const auto* type = value.as<ScalarType>())
    return fmt::format("the type `{}`", name_of(*type));
  if (const auto* function = value.as<Function>())
    return function->name.empty() ? "a lambda" : fmt::format("the function `{}`", function->name);
  if (const auto* number = value.as<Number>(); number && number->literal())
    return "the number " + to_string(*number);
  const std::string text = type_text(value, kernel);
  if (value.as<Struct>()) return fmt::format("a `{}`", text);
  if (value.is<Tuple>()) return fmt::format("a tuple `{}`", text);
  if (!element_type(value)) return text == "nothing" || value.is<None>() ? text : "a " + text;
  return fmt::format("{} `{}`", text.find_first_of("aif") == 0 ? "an" : "a", text);
}

}  // namespace tile::check
