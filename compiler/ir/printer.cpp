#include "compiler/ir/printer.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "compiler/ir/op_table.h"
#include "compiler/ir/query.h"
#include "compiler/ir/text_fields.h"
#include "runtime/launch/arguments.h"

namespace tile::ir {
namespace {

template <class Range, class Spell>
std::string list(const Range& items, const Spell& spell) {
  std::vector<std::string> parts;
  for (const auto& item : items) parts.push_back(spell(item));
  return fmt::format("{}", fmt::join(parts, ", "));
}

std::string spell(Scalar value) {
  if (value.type == ScalarType::Bool || value.type == ScalarType::I32)
    return tile::to_string(value);
  const double number = value.as_double();
  const bool is_plain = !is_float(value.type) || !std::isnan(number);
  const std::string text = !is_plain                       ? fmt::format("{:#x}", value.bits)
                           : value.type == ScalarType::F64 ? fmt::format("{}", number)
                           : is_float(value.type) ? fmt::format("{}", static_cast<float>(number))
                                                  : tile::to_string(value);
  return fmt::format("{}:{}", text, name_of(value.type));
}

std::string quoted(const std::string& text) {
  std::string result = "\"";
  for (const char letter : text) {
    if (letter == '"' || letter == '\\' || letter == '\n') result += '\\';
    result += letter == '\n' ? 'n' : letter;
  }
  return result + '"';
}

std::string after(const std::string& word, const std::string& fields) {
  return fields.empty() ? "" : " " + word + fields;
}

// Collects each field's text.
struct FieldTexts {
  template <class T>
  void operator()(std::string_view name, const T& value) {
    if constexpr (std::is_same_v<T, bool>) {
      texts.push_back(value ? std::string(name) : fmt::format("{} = false", name));
    } else if constexpr (Named<T>) {
      texts.push_back(fmt::format("{} = {}", name, names(value).at(static_cast<size_t>(value))));
    } else if constexpr (std::is_same_v<T, ScalarType>) {
      texts.push_back(fmt::format("{} = {}", name, name_of(value)));
    } else if constexpr (std::is_same_v<T, std::string>) {
      texts.push_back(fmt::format("{} = {}", name, quoted(value)));
    } else {
      texts.push_back(fmt::format("{} = {}", name, value));
    }
  }
  void buffer(std::string_view name, int number) {
    texts.push_back(fmt::format("{} = {}", name, number < 0 ? "" : buffer_names.at(number)));
  }

  const std::vector<std::string>& buffer_names;
  std::vector<std::string> texts = {};
};

class Printer {
 public:
  Printer(const Kernel& kernel, const Schedule& schedule) : kernel_(kernel), schedule_(schedule) {
    int unnamed = 0;
    for (const Buffer& buffer : kernel.buffers)
      buffers_.push_back(buffer.parameter < 0 ? fmt::format("@{}", unnamed++) : buffer.name);
  }

  std::string print() {
    const std::string parameters = list(kernel_.parameters, [&](const Parameter& parameter) {
      const auto buffer = std::ranges::find(kernel_.buffers, &parameter - kernel_.parameters.data(),
                                            &Buffer::parameter);
      return fmt::format("{}: {}{}", parameter.name, declared_type(parameter),
                         parameter.is_tensor ? changed(*buffer, Buffer{.parameter = 0}) : "");
    });
    text_ =
        fmt::format("{} {}<{}>({}){}", kernel_.is_pipeline ? "pipeline" : "kernel", kernel_.name,
                    fmt::join(kernel_.sizes, ", "), parameters, changed(kernel_, Kernel()));
    text_ += after("schedule", changed(schedule_, Schedule()));
    for (size_t i = 0; i < kernel_.buffers.size(); ++i) {
      const Buffer& buffer = kernel_.buffers[i];
      if (buffer.parameter >= 0) continue;
      text_ +=
          fmt::format("\n  {}: {}{}", buffers_[i], to_string(Type{buffer.element, buffer.shape}),
                      changed(buffer, Buffer()));
      const int number = static_cast<int>(i);
      if (schedule_.offsets.contains(number))
        text_ += fmt::format(" at {}", schedule_.offsets.at(number));
      if (schedule_.stages.contains(number))
        text_ += " stages" + changed(schedule_.stages.at(number), Stages());
    }
    print(kernel_.body, 1);
    return text_ + "\n";
  }

 private:
  // The fields that differ from their defaults, in angle brackets.
  template <class T>
  std::string changed(const T& value, T defaults) const {
    FieldTexts given{buffers_};
    FieldTexts usual{buffers_};
    fields(given, const_cast<T&>(value));
    fields(usual, defaults);
    std::erase_if(given.texts,
                  [&](const auto& text) { return std::ranges::count(usual.texts, text); });
    return given.texts.empty() ? "" : fmt::format(" <{}>", fmt::join(given.texts, ", "));
  }

  void print(const Region& region, int depth) {
    if (!region.arguments.empty()) text_ += fmt::format(" |{}|", declare(region.arguments));
    text_ += " {\n";
    for (const Op& op : region.ops) {
      if (op.kind != OpKind::Constant) print(op, depth);
    }
    if (!region.yields.empty())
      text_ += fmt::format("{:{}}yield {}\n", "", 2 * depth, names_of(region.yields));
    text_ += fmt::format("{:{}}}}", "", 2 * depth - 2);
  }

  void print(const Op& op, int depth) {
    text_.append(2 * static_cast<size_t>(depth), ' ');
    if (!op.results.empty()) text_ += declare(op.results) + " = ";
    text_ += op.kind == OpKind::Compute ? info(op.get<ScalarOp>()).name : name_of(op.kind);
    for (const std::string& part :
         {attribute(op), names_of(is_access(op) ? AccessOp(op).data() : op.operands)}) {
      if (!part.empty()) text_ += " " + part;
    }
    text_ += changed(op, Op{.attribute = default_attribute(info(op.kind).attribute)});
    if (op.plan) text_ += after("plan", changed(*op.plan, default_plan(op)));
    for (const Region& region : op.regions) print(region, depth + 1);
    text_ += "\n";
  }

  std::string attribute(const Op& op) {
    switch (info(op.kind).attribute) {
      case AttributeKind::Number:
      case AttributeKind::Axis:
        return fmt::format("[{}]", op.get<int>());
      case AttributeKind::Parameter:
        return kernel_.parameters[op.get<int>()].name;
      case AttributeKind::Size:
        return kernel_.sizes[op.get<int>()];
      case AttributeKind::Buffer:
        return buffers_[op.get<int>()];
      case AttributeKind::Axes:
        return fmt::format("{}", op.get<Axes>());
      case AttributeKind::TensorAxis:
        return fmt::format("{}[{}]", buffers_[op.get<Axes>()[0]], op.get<Axes>()[1]);
      case AttributeKind::Text:
        return quoted(op.get<std::string>());
      case AttributeKind::Reduction:
        return fmt::format("{}", op.get<Reduction>().axes);
      case AttributeKind::Access:
        return access(op);
      case AttributeKind::Pieces:
        return "[" +
               list(op.get<Pieces>(),
                    [&](const Piece& p) { return "piece" + changed(p, Piece()); }) +
               "]";
      case AttributeKind::Callee:
        return fmt::format("{}({})", kernel_.launched[op.get<Callee>().kernel]->name,
                           list(op.get<Callee>().buffers,
                                [&](int buffer) { return buffer < 0 ? "_" : buffers_[buffer]; }));
      case AttributeKind::None:
      case AttributeKind::Scalar:
      case AttributeKind::ScalarOp:

      case AttributeKind::Product:
      case AttributeKind::Assembly:
        break;
    }
    return "";
  }

  std::string access(const Op& op) {
    const auto& access = op.get<Access>();
    std::vector<std::string> axes;
    int next_tile_axis = 0;
    for (size_t i = 0; i < access.axes.size(); ++i) {
      const AccessAxis& axis = access.axes[i];
      std::string text = name(AccessOp(op).position(i));
      if (axis.tile_axis >= 0) {
        text += fmt::format(" +: {}", AccessOp(op).value()->type.shape[axis.tile_axis]);
        if (axis.tile_axis != next_tile_axis++) text += fmt::format(" as {}", axis.tile_axis);
      }
      // `of` is an extent that is tested, and `within` one that is only known.
      const auto extent = constant_of(AccessOp(op).extent(i));
      if (axis.bounded || !extent || extent->bits != 0)
        text += (axis.bounded ? " of " : " within ") + name(AccessOp(op).extent(i));
      axes.push_back(text + " by " + name(AccessOp(op).stride(i)));
    }
    std::string place = fmt::format("{}[{}]", buffers_[access.buffer], fmt::join(axes, ", "));
    if (op.kind != OpKind::Atomic) return place;
    return fmt::format("{} {}", names(access.atomic).at(static_cast<size_t>(access.atomic)), place);
  }

  std::string name(const Value* value) {
    if (const auto constant = constant_of(value)) return spell(*constant);
    return fmt::format("%{}", numbers_.try_emplace(value, numbers_.size()).first->second);
  }

  std::string names_of(std::span<Value* const> values) {
    return list(values, [&](const Value* value) { return name(value); });
  }

  std::string declare(const Values& values) {
    return list(values, [&](const Value* value) {
      const char* level = value->level == Level::Launch   ? "launch "
                          : value->level == Level::Thread ? "varying "
                                                          : "";
      return fmt::format("{}: {}{}{}", name(value), level,
                         value->type.stage_of < 0 ? to_string(value->type)
                                                  : "stage " + buffers_[value->type.stage_of],
                         value->layout ? " in " + tile::to_string(*value->layout) : "");
    });
  }

  const Kernel& kernel_;
  const Schedule& schedule_;
  std::vector<std::string> buffers_;
  std::unordered_map<const Value*, size_t> numbers_;
  std::string text_;
};

}  // namespace

std::string to_string(const Type& type) {
  if (!type.is_tile()) return std::string(name_of(type.element));
  return fmt::format("{}{}{}", type.is_pending ? "pending " : "", name_of(type.element),
                     type.shape);
}

std::string to_string(const Kernel& kernel) { return Printer(kernel, {}).print(); }

std::string to_string(const ScheduledKernel& kernel) { return Printer(kernel, kernel).print(); }

}  // namespace tile::ir
