#include "compiler/ir/printer.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <array>

#include "compiler/ir/query.h"
#include "runtime/launch/arguments.h"

namespace tile::ir {
namespace {

class Printer {
 public:
  explicit Printer(const Kernel& kernel) : kernel_(kernel) {}

  std::string print() {
    std::vector<std::string> parameters;
    for (const Parameter& parameter : kernel_.parameters)
      parameters.push_back(fmt::format("{}: {}", parameter.name, declared_type(parameter)));
    text_ = fmt::format("{} {}({})", kernel_.is_pipeline ? "pipeline" : "kernel", kernel_.name,
                        fmt::join(parameters, ", "));
    if (kernel_.threads > 0) text_ += fmt::format(" threads({})", kernel_.threads);
    if (kernel_.cluster > 1) text_ += fmt::format(" cluster({})", kernel_.cluster);
    if (kernel_.shared_bytes > 0) text_ += fmt::format(" shared({})", kernel_.shared_bytes);
    print(kernel_.body, 1);
    return text_ + "\n";
  }

 private:
  void print(const Region& region, int depth) {
    if (!region.arguments.empty()) text_ += fmt::format(" |{}|", declare(region.arguments));
    text_ += " {\n";
    for (const Op& op : region.ops) {
      if (op.kind != OpKind::Constant) print(op, depth);
    }
    if (!region.yields.empty()) {
      text_ += fmt::format("{:{}}yield {}\n", "", 2 * depth, names(region.yields));
    }
    text_ += fmt::format("{:{}}}}", "", 2 * depth - 2);
  }

  void print(const Op& op, int depth) {
    text_.append(2 * static_cast<size_t>(depth), ' ');
    if (!op.results.empty()) text_ += declare(op.results) + " = ";
    text_ += op.kind == OpKind::Compute ? info(op.get<ScalarOp>()).name : name_of(op.kind);
    const std::string operands = names(is_access(op) ? data_of(op) : op.operands);
    for (const std::string& part : {attribute(op), operands}) {
      if (!part.empty()) text_ += " " + part;
    }
    if (op.scratch.bytes > 0) {
      text_ += fmt::format(" scratch({} +: {})", op.scratch.offset, op.scratch.bytes);
    }
    for (const Region& region : op.regions) print(region, depth + 1);
    text_ += "\n";
  }

  std::string attribute(const Op& op) {
    if (is_access(op)) return access(op);
    switch (op.kind) {
      case OpKind::Argument:
        return kernel_.parameters[op.get<int>()].name;
      case OpKind::Size:
        return kernel_.sizes[op.get<int>()];
      case OpKind::Address:
      case OpKind::Extents:
      case OpKind::Clear:
      case OpKind::Allocate:
        return kernel_.buffers[op.get<int>()].name;
      case OpKind::Launch:
        return callee(op.get<Callee>());
      case OpKind::Stride:
        return fmt::format("{}.{}", kernel_.buffers[op.get<Axes>()[0]].name, op.get<Axes>()[1]);
      case OpKind::Permute:
        return fmt::format("{}", op.get<Axes>());
      case OpKind::Reduce:
        return fmt::format("{}", op.get<Reduction>().axes);
      case OpKind::Barrier:
        return fmt::format("({})", op.get<Sync>().reason);
      default:
        break;
    }
    if (const auto* axis = std::get_if<int>(&op.attribute)) return fmt::format("[{}]", *axis);
    const auto* message = std::get_if<std::string>(&op.attribute);
    return message != nullptr ? fmt::format("{:?}", *message) : "";
  }

  std::string callee(const Callee& callee) const {
    std::vector<std::string> tensors;
    for (const int buffer : callee.buffers)
      tensors.push_back(buffer < 0 ? "_" : kernel_.buffers[buffer].name);
    return fmt::format("{}({})", kernel_.launched[callee.kernel]->name, fmt::join(tensors, ", "));
  }

  // Each axis is POSITION [+: LENGTH] [< EXTENT] * STRIDE.
  std::string access(const Op& op) {
    constexpr std::array kAtomics{"add ", "min ",      "max ", "and ",  "or ",
                                  "xor ", "exchange ", "cas ", "load ", "store "};
    const auto& access = op.get<Access>();
    std::vector<std::string> axes;
    for (size_t i = 0; i < access.axes.size(); ++i) {
      const AccessAxis& axis = access.axes[i];
      std::string text = name(position_of(op, i));
      if (axis.tile_axis >= 0 && !axis.gathered) {
        text += fmt::format(" +: {}", accessed_value(op)->type.shape[axis.tile_axis]);
      }
      if (axis.bounded) text += " < " + name(extent_of(op, i));
      axes.push_back(text + " * " + name(stride_of(op, i)));
    }
    return fmt::format(
        "{}{}[{}]",
        op.kind == OpKind::Atomic ? kAtomics.at(static_cast<size_t>(access.atomic)) : "",
        kernel_.buffers[access.buffer].name, fmt::join(axes, ", "));
  }

  std::string name(const Value* value) {
    if (const auto constant = constant_of(value)) return tile::to_string(*constant);
    return fmt::format("%{}", numbers_.try_emplace(value, numbers_.size()).first->second);
  }

  std::string names(std::span<Value* const> values) {
    std::vector<std::string> parts;
    for (const Value* value : values) parts.push_back(name(value));
    return fmt::format("{}", fmt::join(parts, ", "));
  }

  std::string declare(const Values& values) {
    std::vector<std::string> parts;
    for (const Value* value : values) {
      parts.push_back(fmt::format("{}: {}", name(value), to_string(value->type)));
      if (value->layout) parts.back() += " in " + tile::to_string(*value->layout);
    }
    return fmt::format("{}", fmt::join(parts, ", "));
  }

  const Kernel& kernel_;
  std::unordered_map<const Value*, size_t> numbers_;
  std::string text_;
};

}  // namespace

std::string to_string(const Type& type) {
  if (!type.is_tile()) return std::string(name_of(type.element));
  return fmt::format("{}{}", name_of(type.element), type.shape);
}

std::string to_string(const Kernel& kernel) { return Printer(kernel).print(); }

}  // namespace tile::ir
