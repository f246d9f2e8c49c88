#include "compiler/ir/parser.h"

#include <algorithm>
#include <map>

#include "compiler/ir/builder.h"
#include "compiler/ir/op_table.h"
#include "compiler/ir/text_fields.h"
#include "compiler/ir/text_scanner.h"

namespace tile::ir {
namespace {

class Parser {
 public:
  explicit Parser(const SourceFile& file) : in_(file) {}

  ScheduledKernel parse() && {
    in_.skip_lines();
    kernel_.span = in_.here();
    if (!in_.accept_word("kernel")) in_.fail("expected `kernel`");
    kernel_.name = in_.word();
    if (in_.accept("<")) in_.list_until(">", [&] { kernel_.sizes.emplace_back(in_.word()); });
    in_.expect("(");
    in_.list_until(")", [&] { read_parameter(); });
    read_fields<Kernel>(kernel_);
    if (in_.accept_word("schedule")) read_fields<Schedule>(kernel_);
    for (in_.skip_lines(); in_.peek() == '@'; in_.skip_lines()) read_buffer();
    read_region(kernel_.body);
    in_.skip_lines();
    if (in_.peek() != '\0') in_.fail("expected the end of the file");
    return std::move(kernel_);
  }

 private:
  // Gives the field of one name its value.
  struct FieldReader {
    template <class T>
    void operator()(std::string_view name, T& member) {
      if (name != wanted) return;
      is_found = true;
      if constexpr (std::is_same_v<T, bool>) {
        member = !parser.in_.accept("=") || parser.in_.word() == "true";
      } else {
        parser.in_.expect("=");
        parser.read(member);
      }
    }
    void buffer(std::string_view name, int& member) {
      if (name != wanted) return;
      is_found = true;
      parser.in_.expect("=");
      member = parser.buffer();
    }

    Parser& parser;
    std::string_view wanted;
    bool is_found = false;
  };

  template <class T>
  void read_fields(T& owner) {
    if (!in_.accept("<")) return;
    in_.list_until(">", [&] {
      FieldReader reader{*this, in_.word()};
      fields(reader, owner);
      if (!reader.is_found) in_.fail(fmt::format("there is no field `{}` here", reader.wanted));
    });
  }

  template <class Names>
  int index_in(const Names& known, std::string_view what, auto projection) {
    const std::string_view name = in_.word();
    const auto found = std::ranges::find(known, name, projection);
    if (found == known.end()) in_.fail(fmt::format("`{}` is no {}", name, what));
    return static_cast<int>(found - known.begin());
  }

  void read(std::integral auto& number) { number = in_.integer(); }
  void read(std::string& text) { text = in_.quoted(); }
  void read(ScalarType& type) {
    const auto found = scalar_type_named(in_.word());
    if (!found) in_.fail("expected an element type");
    type = *found;
  }
  template <Named Enum>
  void read(Enum& value) {
    value = static_cast<Enum>(index_in(names(value), "value of this field", std::identity()));
  }
  void read(std::pair<int, int>& pair) {
    in_.expect("(");
    read(pair.first);
    in_.expect(",");
    read(pair.second);
    in_.expect(")");
  }
  void read(Piece& piece) {
    in_.expect("piece");
    read_fields(piece);
  }
  template <class T>
  void read(std::vector<T>& items) {
    in_.expect("[");
    in_.list_until("]", [&] { read(items.emplace_back()); });
  }
  void read(Type& type) {
    if (in_.accept_word("stage")) {
      type.stage_of = buffer();
      return;
    }
    type.is_pending = in_.accept_word("pending");
    read(type.element);
    if (in_.peek() == '[') read(type.shape);
  }

  int buffer() { return index_in(buffer_names_, "buffer", std::identity()); }

  void read_parameter() {
    const Span span = in_.here();
    Parameter& parameter = kernel_.parameters.emplace_back(Parameter{std::string(in_.word())});
    in_.expect(":");
    parameter.permission = in_.accept_word("out")   ? Permission::Out
                           : in_.accept_word("mut") ? Permission::Mut
                                                    : Permission::Read;
    parameter.is_tensor = in_.accept("tensor<");
    read(parameter.type);
    if (!parameter.is_tensor) return;
    in_.expect(">[");
    in_.list_until("]", [&] {
      const std::string text(in_.expression());
      const auto size = std::ranges::find(kernel_.sizes, text);
      parameter.shape.push_back({text, size == kernel_.sizes.end()
                                           ? -1
                                           : static_cast<int>(size - kernel_.sizes.begin())});
    });
    const int index = static_cast<int>(kernel_.parameters.size()) - 1;
    buffer_names_.push_back(parameter.name);
    read_fields(
        kernel_.buffers.emplace_back(Buffer{parameter.name, parameter.type, index, {}, span}));
  }

  void read_buffer() {
    const Span span = in_.here();
    buffer_names_.emplace_back(in_.word());
    in_.expect(":");
    Type type;
    read(type);
    Buffer& buffer = kernel_.buffers.emplace_back(Buffer{"", type.element, -1, type.shape, span});
    read_fields(buffer);
    const int number = static_cast<int>(kernel_.buffers.size()) - 1;
    if (in_.accept_word("at")) read(kernel_.offsets[number]);
    if (in_.accept_word("stages")) read_fields(kernel_.stages[number]);
  }

  Layout layout_factor() {
    const std::string_view name = in_.word();
    in_.expect("(");
    Shape box;
    if (name == "reshape") {
      const Layout whole = layout();
      in_.expect(",");
      read(box);
      in_.expect(")");
      const bool fits = element_count(box) == element_count(whole.shape());
      if (const auto reshaped = fits ? reshape(whole, box) : std::nullopt) return *reshaped;
      in_.fail("the layout cannot have that shape");
    }
    in_.list_until(")", [&] { read(box.emplace_back()); });
    if (name == "threads") return Layout::threads(box);
    if (name == "items") return Layout::items(box);
    if (name != "copies" || box.size() != 1) in_.fail("expected a layout");
    return Layout::copies(box[0]);
  }

  Layout layout() {
    Layout product = layout_factor();
    while (in_.accept("*")) product = product * layout_factor();
    return product;
  }

  Value* declaration() {
    const std::string name(in_.word());
    in_.expect(":");
    Value* value = values_[name] = kernel_.new_value({});
    value->level = in_.accept_word("launch")    ? Level::Launch
                   : in_.accept_word("varying") ? Level::Thread
                                                : Level::Block;
    read(value->type);
    if (in_.accept_word("in")) value->layout = layout();
    return value;
  }

  Scalar scalar(std::string_view text) {
    if (text == "true" || text == "false") return Scalar::from_bool(text == "true");
    ScalarType type = ScalarType::I32;
    if (in_.accept(":")) read(type);
    if (text.starts_with("0x")) return {type, in_.number<uint64_t>(text.substr(2), 16)};
    if (type == ScalarType::U64) return {type, in_.number<uint64_t>(text)};
    if (!is_float(type)) return Scalar::from_int(type, in_.number<int64_t>(text));
    return Scalar::from_double(
        type, type == ScalarType::F64 ? in_.number<double>(text) : in_.number<float>(text));
  }

  Value* constant(Scalar value) {
    Value*& known = constants_[{value.type, value.bits}];
    if (!known) known = Builder(kernel_, kernel_.body, kernel_.body.ops.begin()).constant(value);
    return known;
  }

  Value* operand() {
    const std::string_view text = in_.word();
    if (!text.starts_with('%')) return constant(scalar(text));
    const auto found = values_.find(text);
    if (found == values_.end()) in_.fail(fmt::format("`{}` is not defined", text));
    return found->second;
  }

  void read_operands(Values& operands) {
    if (std::string_view("\n<|{}").find(in_.peek()) != std::string_view::npos) return;
    do {
      operands.push_back(operand());
    } while (in_.accept(","));
  }

  void read_access(Op& op) {
    auto& access = std::get<Access>(op.attribute);
    if (op.kind == OpKind::Atomic) read(access.atomic);
    access.buffer = buffer();
    int next_tile_axis = 0;
    in_.expect("[");
    in_.list_until("]", [&] {
      Value* position = operand();
      AccessAxis& axis = access.axes.emplace_back(AccessAxis{.gathered = position->type.is_tile()});
      if (in_.accept("+:")) {
        in_.integer();  // The value's type has the length too.
        axis.tile_axis = next_tile_axis++;
        if (in_.accept_word("as")) read(axis.tile_axis);
      }
      axis.bounded = in_.accept_word("of");
      const bool has_extent = axis.bounded || in_.accept_word("within");
      Value* extent = has_extent ? operand() : constant({kernel_.index_type, 0});
      in_.expect("by");
      op.operands.insert(op.operands.end(), {position, extent, operand()});
    });
  }

  Attribute attribute(AttributeKind kind) {
    const auto read_as = [&]<class T>(T value) {
      read(value);
      return value;
    };
    const auto axis = [&] {
      const Axes axes = read_as(Axes());
      if (axes.size() != 1) in_.fail("expected one number");
      return axes[0];
    };
    switch (kind) {
      case AttributeKind::Number:
      case AttributeKind::Axis:
        return axis();
      case AttributeKind::Parameter:
        return index_in(kernel_.parameters, "parameter", &Parameter::name);
      case AttributeKind::Size:
        return index_in(kernel_.sizes, "size", std::identity());
      case AttributeKind::Buffer:
        return buffer();
      case AttributeKind::Axes:
        return read_as(Axes());
      case AttributeKind::TensorAxis:
        return Axes{buffer(), axis()};
      case AttributeKind::Text:
        return in_.quoted();
      case AttributeKind::Reduction:
        return Reduction{read_as(Axes())};
      case AttributeKind::Pieces:
        return read_as(Pieces());
      case AttributeKind::Scalar:
      case AttributeKind::ScalarOp:
      case AttributeKind::Callee:
        in_.fail("this op cannot be written by its name");
      case AttributeKind::None:
      case AttributeKind::Access:

      case AttributeKind::Product:
      case AttributeKind::Assembly:
        break;
    }
    return default_attribute(kind);
  }

  void read_op(Op& op) {
    op.span = in_.here();
    if (in_.peek() == '%') in_.list_until("=", [&] { op.results.push_back(declaration()); });
    for (Value* result : op.results) result->definition = &op;
    const std::string_view name = in_.word();
    const auto arithmetic = scalar_op_named(name);
    const auto kind = arithmetic ? OpKind::Compute : op_named(name);
    if (!kind) in_.fail(fmt::format("`{}` is no op", name));
    op.kind = *kind;
    op.attribute = arithmetic ? *arithmetic : attribute(info(op.kind).attribute);
    if (std::holds_alternative<Access>(op.attribute)) read_access(op);
    if (in_.peek() != 'p') read_operands(op.operands);  // No operand starts as `plan` does.
    read_fields(op);
    if (in_.accept_word("plan")) read_fields(edit_plan(op) = default_plan(op));
    while (in_.peek() == '|' || in_.peek() == '{') read_region(op.regions.emplace_back());
  }

  void read_region(Region& region) {
    if (in_.accept("|")) in_.list_until("|", [&] { region.arguments.push_back(declaration()); });
    in_.expect("{");
    for (in_.skip_lines(); !in_.accept("}"); in_.skip_lines()) {
      if (in_.accept_word("yield")) {
        read_operands(region.yields);
      } else {
        read_op(region.ops.emplace_back());
      }
    }
  }

  TextScanner in_;
  ScheduledKernel kernel_;
  std::vector<std::string> buffer_names_;
  std::map<std::string, Value*, std::less<>> values_;
  std::map<std::pair<ScalarType, uint64_t>, Value*> constants_;
};

}  // namespace

ScheduledKernel parse_kernel(const SourceFile& file) { return Parser(file).parse(); }

}  // namespace tile::ir
