#include "python/native/symbolic_shapes.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#include <algorithm>

#include "python/native/bound_call.h"
#include "runtime/support/user_error.h"

namespace tile::python {
namespace {

struct Term {
  nb::object object() const { return symbol ? symbol : nb::int_(value.as_int()); }
  Scalar known() const {
    return symbol ? Scalar::from_int(value.type, nb::cast<int64_t>(nb::int_(symbol))) : value;
  }

  Scalar value;  // Only its type counts if there is a symbol.
  nb::object symbol;
};

bool is_index(ScalarType type) { return type == ScalarType::I32 || type == ScalarType::I64; }

Term term_of(ScalarType type, nb::object number) {
  const bool is_known = PyLong_Check(number.ptr()) || !is_index(type);
  const Term term{{type}, std::move(number)};
  return is_known ? Term{term.known()} : term;
}

std::optional<Term> compute_symbolically(ScalarOp op, ScalarType type, const nb::object& a,
                                         const nb::object& b) {
  using enum ScalarOp;
  const auto truth = [](bool holds) { return Term{Scalar::from_bool(holds)}; };
  // Tile's division truncates, and Python's floors.
  if ((op == Div || op == Rem) && !(a >= nb::int_(0) && b > nb::int_(0))) return std::nullopt;
  switch (op) {
    case Add:
      return term_of(type, a + b);
    case Sub:
      return term_of(type, a - b);
    case Mul:
      return term_of(type, a * b);
    case Div:
      return term_of(type, a.floor_div(b));
    case Rem:
      return term_of(type, nb::module_::import_("operator").attr("mod")(a, b));
    case Min:
      return term_of(type, a <= b ? a : b);
    case Max:
      return term_of(type, a >= b ? a : b);
    case Eq:
      return truth(a.equal(b));
    case Ne:
      return truth(!a.equal(b));
    case Lt:
      return truth(a < b);
    case Le:
      return truth(a <= b);
    case Gt:
      return truth(a > b);
    case Ge:
      return truth(a >= b);
    case Convert:
      return is_index(type) ? std::optional(term_of(type, a)) : std::nullopt;
    default:
      return std::nullopt;
  }
}

class ShapeProgram {
 public:
  ShapeProgram(const BoundCall& call, const nb::dict& symbols)
      : call_(call),
        kernel_(call.code.interface),
        symbols_(symbols),
        registers_(kernel_.registers) {
    for (size_t next = 0; next < kernel_.shape_steps.size();) {
      const Step& step = kernel_.shape_steps[next++];
      if (step.kind == Step::Kind::Jump || step.kind == Step::Kind::JumpUnless) {
        if (step.operands.empty() || operand(step, 0).value.bits == 0) next = step.index;
      } else if (step.kind != Step::Kind::Require) {
        registers_[step.result] = value_of(step);
      }
    }
  }

  nb::list shape_of(const Parameter& parameter) const {
    nb::list shape;
    for (const Dimension& axis : parameter.shape) shape.append(registers_[axis.extent].object());
    return shape;
  }

 private:
  const Term& operand(const Step& step, size_t i) const { return registers_[step.operands[i]]; }

  nb::object size(int index) const {
    if (symbols_.contains(kernel_.sizes[index])) return symbols_[kernel_.sizes[index].c_str()];
    for (const Parameter& parameter : kernel_.parameters) {
      const auto axis = std::ranges::find(parameter.shape, index, &Dimension::size);
      if (axis != parameter.shape.end() && symbols_.contains(parameter.name))
        return symbols_[parameter.name.c_str()][axis - parameter.shape.begin()];
    }
    throw InternalError("a bound size has no source");
  }

  Term value_of(const Step& step) const {
    switch (step.kind) {
      case Step::Kind::Constant:
        return {{step.type, step.immediate}};
      case Step::Kind::Argument: {
        const Parameter& parameter = kernel_.parameters[step.index];
        if (symbols_[parameter.name.c_str()].is_none())
          throw UserError(about(parameter.name,
                                "a shape depends on it, so torch.compile needs a Python number"));
        return is_integer(parameter.type)
                   ? term_of(parameter.type, symbols_[parameter.name.c_str()])
                   : Term{std::get<Scalar>(call_.values[step.index])};
      }
      case Step::Kind::Size:
        return term_of(kernel_.index_type, size(step.index));
      case Step::Kind::Processors:
        return {Scalar::from_int(ScalarType::I32, call_.code.device.processors())};
      case Step::Kind::Compute:
        return compute(step);
      default:
        return operand(step, 0);
    }
  }

  Term compute(const Step& step) const {
    if (step.op == ScalarOp::Select) return operand(step, operand(step, 0).value.bits != 0 ? 1 : 2);
    const Term& a = operand(step, 0);
    const Term& b = operand(step, step.operands.size() - 1);
    if (a.symbol || b.symbol) {
      if (auto term = compute_symbolically(step.op, step.type, a.object(), b.object()))
        return *term;
    }
    std::vector<Scalar> values;
    for (const int place : step.operands) values.push_back(registers_[place].known());
    return {evaluate(step.op, step.type, values)};
  }

  const BoundCall& call_;
  const KernelManifest& kernel_;
  const nb::dict& symbols_;
  std::vector<Term> registers_;
};

}  // namespace

nb::list missing_outputs(JitKernel& kernel, Arguments& outline, const nb::dict& symbols) {
  const BoundCall call(kernel, outline.read(), {});
  std::vector<int64_t> sizes(call.sizes.size());
  bind_arguments(call.code.interface, call.arguments(), sizes);
  const ShapeProgram program(call, symbols);
  nb::list outputs;
  for (size_t i = 0; i < outline.objects.size(); ++i) {
    const Parameter& output = call.code.interface.parameters[i];
    if (outline.objects[i] || output.is_optional) continue;
    outputs.append(
        nb::make_tuple(kernel.parameters[i].name, name_of(output.type), program.shape_of(output)));
  }
  return outputs;
}

}  // namespace tile::python
