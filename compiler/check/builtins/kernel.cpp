// A thread's place in the launch, lane operations, checks and printing.
#include <algorithm>
#include <array>

#include "compiler/check/builtins/builtin.h"
#include "compiler/check/limits.h"
#include "compiler/check/values/conversions.h"
#include "compiler/check/values/expect.h"
#include "compiler/check/values/structure.h"
#include "compiler/check/values/views.h"
#include "compiler/ir/query.h"
#include "compiler/layout/picture.h"
#include "compiler/transform/choose_assembly.h"

namespace tile::check {
namespace {

using ir::OpKind;

Value tid(Call& call) {
  Emitter& out = call.out;
  if (!call.in_kernel || out.body == Emitter::Body::Signature) {
    throw error("tid-outside-kernel", out.span,
                "`tid()` can be used only in a kernel's body, not in a `fn` or a clause")
        .note("call it in the kernel, and pass the index as an argument");
  }
  if (!call.arguments.empty()) {
    throw error("tid-with-axis", out.span, "`tid()` takes no argument")
        .note("name as many indices as you need: `let (i, j) = tid();`");
  }
  const auto grid = std::ranges::find(out.kernel.body.ops, OpKind::Grid, &ir::Op::kind);
  const size_t extents =
      grid == out.kernel.body.ops.end() ? 1 : grid->operands.size();  // An entry has one block.
  const size_t available = extents + (out.stated_threads > 0 ? 1 : 0);
  if (call.names_bound > available) {
    CompileError failure =
        error("too-many-tid-indices", out.span,
              "this asks for {} indices, but the launch space has {}", call.names_bound, available);
    throw out.kernel.has_blocks && out.stated_threads == 0
        ? failure.note("the thread's index comes last, if the kernel states `threads(n)`")
        : failure;
  }
  std::vector<Value> indices;
  for (size_t axis = 0; axis < std::max<size_t>(call.names_bound, 1); ++axis) {
    indices.emplace_back(
        axis < extents ? out.value(OpKind::Tid, {}, {out.kernel.index_type}, static_cast<int>(axis))
                       : cast(out, out.value(OpKind::ThreadIndex, {}, {ScalarType::I32}),
                              out.kernel.index_type));
  }
  return call.names_bound == 0 ? indices[0] : make_tuple(std::move(indices), out.span);
}

Value block_threads(Call& call) {
  if (call.out.stated_threads == 0) {
    throw error("needs-thread-count", call.out.span, "{} needs a block with a stated thread count",
                call.what)
        .note("give the kernel both clauses, as in `blocks(M) threads(128)`");
  }
  return Number::integer(call.out.stated_threads);
}

Value thread_index(Call& call) {
  block_threads(call);
  return call.out.value(OpKind::ThreadIndex, {}, {ScalarType::I32});
}

Value processors(Call& call) {
  if (call.out.body != Emitter::Body::Signature && !call.out.kernel.is_pipeline) {
    throw error("processors-outside-clause", call.out.span,
                "`processors()` can be used only in a pipeline or a launch clause, as in "
                "`blocks(processors())`");
  }
  return call.out.value(OpKind::Processors, {}, {ScalarType::I32});
}

// Lets the library give a block a second form, for the one thread that it is on a CPU.
Value on_cpu(Call& call) {
  if (call.out.differentiated) return Number::boolean(false);
  ir::Value* no = call.out.materialize(Number::boolean(false));
  ir::Op& test = call.out.add(OpKind::Asm, {no}, {no->type}, ir::Assembly{kTestOfCpu, ""});
  test.regions.push_back({.yields = {no}});
  return Number(test.result());
}

Value shuffle(Call& call) {
  if (!holds_only(call[0].value, [](const Number& number) { return !number.is_tile(); }))
    throw wrong_kind(call.out, call[0], call.what, "a scalar");
  const Number lane = cast(call.out, expect_integer(call.out, call[1], "a lane"), ScalarType::I32);
  return transform(call[0].value, [&](const Number& value, Role) {
    return call.out.value(OpKind::Shuffle, {value, lane}, {value.type()});
  });
}

Value ballot(Call& call) {
  return call.out.value(OpKind::Ballot, {expect_condition(call.out, call[0])}, {ScalarType::U32});
}

Value match_any(Call& call) {
  return call.out.value(OpKind::MatchAny, {expect_scalar(call.out, call[0], call.what)},
                        {ScalarType::U32});
}

std::string message_of(const Call& call) {
  if (call[1].is_given()) return expect<std::string>(call.out, call[1], "a message", "a string");
  return fmt::format("`{}` is false", call[0].span.text());
}

Value require(Call& call) {
  const Number condition = expect_condition(call.out, call[0]);
  const std::string message = message_of(call);
  if (condition.is_false()) throw error("require-failed", call.out.span, "{}", message);
  if (!condition.is_known()) call.out.add(OpKind::Require, {condition}, {}, message);
  ++call.out.effects;
  return {};
}

Value assert_while_running(Call& call) {
  const Number condition = expect_condition(call.out, call[0]);
  const std::string message = message_of(call);
  if (!condition.is_true()) call.out.add(OpKind::Assert, {condition}, {}, message);
  ++call.out.effects;
  return {};
}

class Printer {
 public:
  explicit Printer(Emitter& out) : out_(out) {}

  void add(const Operand& operand) {
    if (const auto* text = operand.as<std::string>()) {
      add_text(*text);
    } else if (const auto* type = operand.as<ScalarType>()) {
      add_text(std::string(name_of(*type)));
    } else if (const auto* layout = operand.as<Layout>()) {
      add_text(element_count(layout->shape()) <= kMaxDrawnElements ? draw_text(*layout)
                                                                   : to_string(*layout));
    } else if (const auto* number = operand.as<Number>()) {
      add_numbers(number->is_tile() ? Piece::Kind::Tile : Piece::Kind::Scalar, operand, {*number},
                  number->shape());
    } else if (const auto* array = operand.as<Array>()) {
      if (!array->holds_tiles())
        return add_numbers(Piece::Kind::Array, operand, array->elements, array->shape());
      for (const Number& tile : array->elements) add({tile, operand.span});
    } else if (const auto* structure = operand.as<Struct>()) {
      add_text(structure->name().empty() ? "{" : fmt::format("{} {{", structure->name()));
      for (size_t i = 0; i < structure->fields.size(); ++i) {
        add_text(fmt::format("{}:", structure->fields[i]));
        add({structure->members[i], operand.span});
      }
      add_text("}");
    } else if (const auto* tuple = operand.as<Tuple>()) {
      for (const Value& member : tuple->members) add({member, operand.span});
    } else {
      add_shared(operand);
    }
  }

  void emit() { out_.add(OpKind::Print, numbers_, {}, pieces_); }

 private:
  void add_text(std::string text) {
    out_.spend(std::ssize(text) / 4);
    pieces_.push_back({Piece::Kind::Text, std::move(text)});
  }

  void add_numbers(Piece::Kind kind, const Operand& operand, const Numbers& numbers, Shape shape) {
    pieces_.push_back({kind, {}, *element_type(operand.value), std::move(shape)});
    for (const Number& number : numbers) numbers_.push_back(settle(number, operand.span));
  }

  void add_shared(const Operand& operand) {
    const auto* view = operand.as<View>();
    if (!view || view->is_window() || !out_.kernel.buffers[view->buffer].is_shared()) {
      throw wrong_kind(out_, operand, "`print`",
                       "a scalar, a tile, an array, a string, a type or a layout");
    }
    const Number content =
        load(out_, whole_window(out_, *view, operand.span), Scalar{view->element, 0});
    add_numbers(content.is_tile() ? Piece::Kind::SharedTensor : Piece::Kind::Scalar, operand,
                {content}, content.shape());
  }

  Emitter& out_;
  ir::Pieces pieces_;
  Numbers numbers_;
};

Value print(Call& call) {
  emit_print(call.out, call.arguments);
  return {};
}

constexpr auto kBuiltins = std::to_array<Builtin>({
    {"tid", "none...", tid},
    {"block_threads", "", block_threads},
    {"thread_index", "", thread_index},
    {"processors", "", processors},
    {"_on_cpu", "", on_cpu},
    {"shuffle", "x, lane", shuffle},
    {"ballot", "p", ballot},
    {"match_any", "x", match_any},
    {"require", "condition, message?", require},
    {"assert", "condition, message?", assert_while_running},
    {"print", "values...", print},
});

}  // namespace

void emit_print(Emitter& out, const Operands& operands) {
  Printer printer(out);
  for (const Operand& operand : operands) printer.add(operand);
  printer.emit();
}

Builtins kernel_builtins() { return kBuiltins; }

}  // namespace tile::check
