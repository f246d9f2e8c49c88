#include "compiler/ir/verifier.h"

#include <fmt/format.h>

#include <algorithm>
#include <unordered_set>
#include <utility>

#include "compiler/diagnostics/diagnostic.h"
#include "compiler/ir/query.h"

namespace tile::ir {
namespace {

using ValueSpan = std::span<Value* const>;

bool same_types(ValueSpan a, ValueSpan b) {
  return std::ranges::equal(a, b, {}, &Value::type, &Value::type);
}

bool same_elements(ValueSpan a, ValueSpan b) {
  const auto element = [](const Value* value) { return value->type.element; };
  return std::ranges::equal(a, b, {}, element, element);
}

bool is_scalar(const Value* value, ScalarType type) { return value->type == Type{type}; }

class Verifier {
 public:
  Verifier(const Kernel& kernel, std::string_view author) : kernel_(kernel), author_(author) {}

  void verify(const Region& region) {
    std::ranges::for_each(region.arguments, [&](const Value* value) { define(value, nullptr); });
    for (const Op& op : region.ops) verify(op);
    expect_visible(region.yields);
    for (const Value* value : region.arguments) visible_.erase(value);
    for (const Op& op : region.ops) {
      for (const Value* value : op.results) visible_.erase(value);
    }
  }

 private:
  void expect(bool condition, std::string_view rule) const {
    if (condition) return;
    throw InternalError(fmt::format("after {}, `{}` at {} breaks the rule: {}", author_,
                                    op_ != nullptr ? name_of(op_->kind) : kernel_.name,
                                    op_ != nullptr ? op_->span.location() : "", rule));
  }

  void expect_visible(const Values& values) const {
    for (const Value* value : values)
      expect(visible_.contains(value), "values are defined before use");
  }

  void define(const Value* value, const Op* definition) {
    expect(value->definition == definition, "a value names its definition");
    expect(visible_.insert(value).second, "a value is defined once");
    if (!value->layout) return;
    expect(std::ranges::equal(value->layout->shape(), value->type.shape, std::greater_equal()),
           "a layout covers its tile");
    expect(kernel_.threads == 0 || kernel_.threads % value->layout->thread_count() == 0,
           "a layout's threads divide the block's");
  }

  void verify(const Op& op) {
    op_ = &op;
    expect_visible(op.operands);
    for (const Region& region : op.regions) verify(region);
    op_ = &op;
    for (const Value* result : op.results) define(result, &op);
    if (is_access(op)) return verify_access(op);
    switch (op.kind) {
      case OpKind::Constant:
        return expect(is_scalar(op.result(), op.get<Scalar>().type), "it has its scalar's type");
      case OpKind::Grid:
      case OpKind::Extents:
      case OpKind::Allocate:
        return expect(std::ranges::all_of(
                          op.operands, [&](Value* v) { return is_scalar(v, kernel_.index_type); }),
                      "extents have the index type");
      case OpKind::Launch:
        return verify_launch(op);
      case OpKind::Compute:
        return verify_compute(op);
      case OpKind::Map:
        return verify_map(op);
      case OpKind::If:
        return verify_if(op);
      case OpKind::For:
      case OpKind::Loop:
        return verify_loop(op);
      case OpKind::Reduce:
      case OpKind::Scan:
        return verify_combiner(op);
      default:
        return verify_shapes(op);
    }
  }

  void verify_launch(const Op& op) const {
    const auto& call = op.get<Callee>();
    const Kernel& callee = *kernel_.launched.at(call.kernel);
    expect(call.buffers.size() == callee.parameters.size(), "it has a buffer for each parameter");
    std::vector<Type> types;
    for (size_t i = 0; i < call.buffers.size(); ++i) {
      const Parameter& parameter = callee.parameters[i];
      expect(parameter.is_tensor == (call.buffers[i] >= 0), "only tensors have buffers");
      types.insert(types.end(), 1 + 2 * parameter.shape.size(),
                   {parameter.is_tensor ? ScalarType::I64 : parameter.type});
    }
    types.insert(types.end(), callee.sizes.size(), {ScalarType::I64});
    expect(std::ranges::equal(op.operands, types, {}, &Value::type), "it gives each argument");
  }

  void verify_compute(const Op& op) const {
    const ScalarOp kind = op.get<ScalarOp>();
    expect(std::cmp_equal(op.operands.size(), info(kind).arity), "it has its arity");
    const ScalarType type = op.operands[kind == ScalarOp::Select ? 1 : 0]->type.element;
    expect(in_domain(info(kind).domain, type), "operands are in its domain");
    for (const Value* operand : op.operands) {
      expect(!operand->type.is_tile() || operand->type.shape == op.result()->type.shape,
             "tile operands have the result's shape");
    }
    if (kind == ScalarOp::Convert || kind == ScalarOp::Bitcast) return;
    expect(
        kind == ScalarOp::Shl || kind == ScalarOp::Shr || op.operands.back()->type.element == type,
        "operands have one type");
    expect(op.result()->type.element == (is_comparison(kind) ? ScalarType::Bool : type),
           "the result's type follows from the operands'");
  }

  void verify_map(const Op& op) const {
    expect(op.regions.size() == 1 && !op.operands.empty(), "it has a region and a tile");
    expect(same_elements(op.operands, op.regions[0].arguments) &&
               same_elements(op.results, op.regions[0].yields),
           "its region maps elements to elements");
    for (const Value* operand : op.operands) {
      expect(operand->type.is_tile() && operand->type.shape == op.operands[0]->type.shape,
             "operands are tiles of one shape");
    }
  }

  void verify_if(const Op& op) const {
    expect(op.regions.size() == 2 && is_scalar(op.operands.at(0), ScalarType::Bool),
           "it has two regions and a condition");
    for (const Region& region : op.regions) {
      expect(same_types(region.yields, op.results), "each region yields the results");
    }
  }

  void verify_loop(const Op& op) const {
    const size_t counted = op.kind == OpKind::For ? 1 : 0;
    const size_t carried = op.results.size();
    const Region& body = op.regions.at(0);
    expect(op.operands.size() == 3 * counted + carried &&
               body.arguments.size() == counted + carried && body.yields.size() == 1 + carried,
           "it carries as many values as it gives");
    expect(is_scalar(body.yields[0], ScalarType::Bool), "it first yields whether to go on");
    for (const Values* values : {&op.operands, &body.arguments, &body.yields}) {
      expect(same_types(ValueSpan(*values).last(carried), op.results),
             "carried values keep their types");
    }
    for (size_t i = 0; i < 3 * counted; ++i) {
      expect(op.operands[i]->type == body.arguments[0]->type, "its bounds have its index's type");
    }
  }

  void verify_combiner(const Op& op) const {
    const Region& body = op.regions.at(0);
    const size_t count = op.results.size();
    expect(op.operands.size() >= count && body.arguments.size() == 2 * count,
           "its region takes two of each tile's elements");
    expect(same_elements(ValueSpan(op.operands).first(count), op.results) &&
               same_elements(body.yields, op.results),
           "it keeps element types");
  }

  void verify_access(const Op& op) const {
    const auto& access = op.get<Access>();
    expect(op.operands.size() >= 3 * access.axes.size(), "each axis has three operands");
    const Type& type = accessed_value(op)->type;
    std::vector<int> uses(type.shape.size());
    for (size_t i = 0; i < access.axes.size(); ++i) {
      const AccessAxis& axis = access.axes[i];
      expect(position_of(op, i)->type ==
                 Type{kernel_.index_type, axis.gathered ? type.shape : Shape{}},
             "a position has the index type");
      expect(is_scalar(extent_of(op, i), kernel_.index_type), "an extent has the index type");
      expect(is_scalar(stride_of(op, i), ScalarType::I64), "a stride is an i64");
      expect(axis.tile_axis < type.rank(), "it names the tile's axes");
      if (axis.tile_axis >= 0) ++uses[axis.tile_axis];
    }
    expect(std::ranges::count(uses, 1) == type.rank(),
           "each axis of the tile has one of the access");
    for (const Value* data : data_of(op)) {
      expect(data->type == (op.kind == OpKind::Load ? Type{type.element} : type),
             "its data has its type");
    }
  }

  void verify_shapes(const Op& op) const {
    if (op.operands.empty() || op.results.empty()) return;
    const Type& from = op.operands[0]->type;
    const Type& to = op.result()->type;
    switch (op.kind) {
      case OpKind::Broadcast:
        return expect(std::ranges::equal(from.shape, to.shape,
                                         [](int64_t a, int64_t b) { return a == 1 || a == b; }),
                      "only axes of size 1 grow");
      case OpKind::Reshape:
      case OpKind::Permute:
        return expect(
            from.is_tile() && to.is_tile() && element_count(from.shape) == element_count(to.shape),
            "it keeps a tile's elements");
      case OpKind::Exchange:
      case OpKind::Flip:
      case OpKind::Scatter:
        return expect(from == to, "it keeps the type");
      case OpKind::Slice:
        return expect(from.rank() == to.rank() && op.operands.size() == 2 + from.shape.size(),
                      "it has an origin for each axis");
      case OpKind::Local:
        return expect(op.operands[0]->layout.has_value(), "the layout is stated");
      default:
        return;
    }
  }

  const Kernel& kernel_;
  std::string_view author_;
  const Op* op_ = nullptr;
  std::unordered_set<const Value*> visible_;
};

}  // namespace

void verify(const Kernel& kernel, std::string_view author) {
  Verifier(kernel, author).verify(kernel.body);
}

}  // namespace tile::ir
