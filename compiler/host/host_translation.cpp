#include "compiler/host/host_translation.h"

#include <fmt/format.h>

#include <algorithm>

#include "compiler/analysis/backward_slice.h"
#include "compiler/diagnostics/diagnostic.h"
#include "compiler/host/host_program.h"
#include "compiler/ir/query.h"

namespace tile {
namespace {

using namespace ir;
using enum ScalarOp;

constexpr ScalarType kWide = ScalarType::I64;

// A pipeline's scratch tensors lie one after another in its workspace.
class Workspace {
 public:
  struct Tensor {
    int address;
    int bytes;
    std::vector<int> strides;
  };

  explicit Workspace(StepWriter& out) : out_(out), used_(out.new_register()) {
    out_.copy(used_, out_.wide(0));
  }

  int used() const { return used_; }
  const Tensor& operator[](int buffer) const { return tensors_.at(buffer); }

  void allocate(int buffer, ScalarType element, const std::vector<int>& extents,
                const std::string& location) {
    constexpr double kMostBytes = 0x1p48;
    Tensor tensor{-1, out_.wide(byte_size(element)), std::vector<int>(extents.size())};
    int estimate = out_.compute(Convert, ScalarType::F64, {tensor.bytes});
    for (size_t axis = extents.size(); axis-- > 0;) {
      const int extent = out_.compute(Convert, kWide, {extents[axis]});
      out_.require(out_.test(Ge, extent, out_.wide(0)),
                   location + ": an extent cannot be negative");
      tensor.strides[axis] = out_.compute(
          Select, kWide, {out_.test(Gt, extent, out_.wide(1)), tensor.bytes, out_.wide(0)});
      tensor.bytes = out_.compute(Mul, kWide, {tensor.bytes, extent});
      estimate = out_.compute(Mul, ScalarType::F64,
                              {estimate, out_.compute(Convert, ScalarType::F64, {extent})});
    }
    out_.require(
        out_.test(Le, estimate, out_.constant(Scalar::from_double(ScalarType::F64, kMostBytes))),
        location + ": no device has the memory for this tensor");
    tensor.address = out_.add({.kind = Step::Kind::Scratch, .operands = {used_, tensor.bytes}});
    const int padded = out_.compute(Add, kWide, {tensor.bytes, out_.wide(kScratchAlignment - 1)});
    out_.copy(
        used_,
        out_.compute(Add, kWide,
                     {used_, out_.compute(And, kWide, {padded, out_.wide(-kScratchAlignment)})}));
    tensors_[buffer] = std::move(tensor);
  }

 private:
  StepWriter& out_;
  int used_;
  std::unordered_map<int, Tensor> tensors_;
};

// A `require` is checked even under control that the host cannot decide.
bool host_can_skip(const Op& op) {
  return op.kind != OpKind::If || IfOp(op).condition()->level != Level::Launch;
}

class Translator {
 public:
  Translator(const Kernel& kernel, StepWriter& out, std::initializer_list<OpKind> roots,
             SizeOverflow overflow)
      : kernel_(kernel),
        out_(out),
        needed_(kernel.body, kernel.is_pipeline ? nullptr : host_can_skip),
        sizes_(kernel.body) {
    walk(kernel.body, [&](const Op& op) {
      if (std::ranges::count(roots, op.kind) == 0) return;
      needed_.add(op);
      if (overflow == SizeOverflow::Refuses && op.kind != OpKind::Require &&
          op.kind != OpKind::Launch)
        sizes_.add(op);
    });
    if (std::ranges::count(roots, OpKind::Allocate) > 0) workspace_.emplace(out);
    translate(kernel.body);
  }

  HostRegisters take_registers() { return std::move(registers_); }

 private:
  int operator[](const Value* value) const { return registers_.at(value); }
  std::vector<int> operands_of(const Op& op) const {
    std::vector<int> operands;
    for (const Value* operand : op.operands) operands.push_back((*this)[operand]);
    return operands;
  }

  void translate(const Region& region) {
    for (const Op& op : region.ops) {
      if (needed_.contains(op)) {
        translate(op);
      } else {
        for (const Region& inner : op.regions) translate(inner);
      }
    }
  }

  void translate(const Op& op) {
    switch (op.kind) {
      case OpKind::Constant:
        registers_[op.result()] = out_.constant(op.get<Scalar>());
        return;
      case OpKind::Compute:
        return compute(op);
      case OpKind::If:
        return branch(op);
      case OpKind::For:
      case OpKind::Loop:
        return loop(op);
      case OpKind::Require:
        return out_.require((*this)[op.operands[0]], located(op, op.get<std::string>()));
      case OpKind::Grid:
      case OpKind::Extents:
        return;
      case OpKind::Allocate:
        return workspace_->allocate(buffer_of(op), kernel_.buffers[buffer_of(op)].element,
                                    operands_of(op), op.span.location());
      case OpKind::Clear:
        return out_.act({.kind = Step::Kind::Zero,
                         .operands = {address(buffer_of(op)), (*workspace_)[buffer_of(op)].bytes}});
      case OpKind::Launch:
        return launch(op);
      case OpKind::Address:
        registers_[op.result()] = address(buffer_of(op));
        return;
      case OpKind::Stride:
        if (!kernel_.buffers[buffer_of(op)].is_scratch) break;
        registers_[op.result()] = (*workspace_)[buffer_of(op)].strides[axis_of(op)];
        return;
      default:
        break;
    }
    const auto input = is_access(op) ? std::nullopt : input_of(kernel_, op);
    if (!input) throw InternalError(fmt::format("the host cannot run `{}`", name_of(op.kind)));
    registers_[op.result()] = out_.add(*input);
  }

  static std::string located(const Op& op, const std::string& message) {
    return op.span ? op.span.location() + ": " + message : message;
  }

  int address(int buffer) {
    if (kernel_.buffers[buffer].is_scratch) return (*workspace_)[buffer].address;
    return out_.add({.kind = Step::Kind::Address, .index = kernel_.buffers[buffer].parameter});
  }

  void launch(const Op& op) {
    const auto& callee = op.get<Callee>();
    const std::vector<Parameter>& parameters = kernel_.launched[callee.kernel]->parameters;
    std::vector<int> operands = operands_of(op);
    for (size_t i = 0, next = 0; i < parameters.size();
         next += 1 + 2 * parameters[i++].shape.size()) {
      if (parameters[i].is_tensor)
        operands[next] = out_.compute(Add, kWide, {address(callee.buffers[i]), operands[next]});
    }
    operands.insert(operands.begin(), workspace_->used());
    out_.act({.kind = Step::Kind::Call,
              .operands = operands,
              .index = callee.kernel,
              .message = op.span.location()});
  }

  void compute(const Op& op) {
    const ScalarOp kind = op.get<ScalarOp>();
    const ScalarType type = op.result()->type.element;
    std::vector<int> operands = operands_of(op);
    const int result = registers_[op.result()] = out_.compute(kind, type, operands);
    // A size that wrapped would silently leave out part of the work.
    if (!sizes_.contains(op) || type != ScalarType::I32 ||
        (kind != Add && kind != Sub && kind != Mul))
      return;
    for (int& operand : operands) operand = out_.compute(Convert, kWide, {operand});
    out_.require(
        out_.test(Eq, out_.compute(kind, kWide, operands), out_.compute(Convert, kWide, {result})),
        located(op,
                fmt::format("this size does not fit an i32; add the clause `index(i64)` to the {}",
                            kernel_.is_pipeline ? "pipeline" : "kernel")));
  }

  // Through new registers, since a value may be both a source and a destination.
  void assign(std::span<Value* const> destinations, std::span<Value* const> sources) {
    std::vector<std::pair<const Value*, int>> copies;
    for (size_t i = 0; i < destinations.size(); ++i) {
      if (!needed_.contains(destinations[i])) continue;
      copies.emplace_back(destinations[i], out_.new_register());
      out_.copy(copies.back().second, (*this)[sources[i]]);
    }
    for (const auto& [destination, source] : copies) {
      if (!registers_.contains(destination)) registers_[destination] = out_.new_register();
      out_.copy(registers_[destination], source);
    }
  }

  void branch(const Op& op) {
    const size_t to_else = out_.jump_unless((*this)[IfOp(op).condition()]);
    translate(IfOp(op).then());
    assign(op.results, IfOp(op).then().yields);
    const size_t to_end = out_.jump();
    out_.land(to_else);
    translate(IfOp(op).otherwise());
    assign(op.results, IfOp(op).otherwise().yields);
    out_.land(to_end);
  }

  void loop(const Op& op) {
    const Region& body = op.regions[0];
    const auto carry = [&](const Values& values) {
      const auto sources = std::span(values).last(op.results.size());
      assign(op.results, sources);
      assign(LoopOp(op).carried(), sources);
    };
    carry(op.operands);
    std::vector<size_t> exits;
    const bool counted = op.kind == OpKind::For;
    const int index = counted ? registers_[ForOp(op).index()] = out_.new_register() : -1;
    if (counted) out_.copy(index, (*this)[ForOp(op).start()]);
    const int used_before = workspace_ ? out_.new_register() : -1;
    if (workspace_) out_.copy(used_before, workspace_->used());
    const size_t top = out_.here();
    if (counted)
      exits.push_back(out_.jump_unless(comes_before(op, index, (*this)[ForOp(op).stop()])));
    if (workspace_) out_.copy(workspace_->used(), used_before);
    translate(body);
    const int go_on = out_.new_register();
    out_.copy(go_on, (*this)[LoopOp(op).continues()]);
    carry(body.yields);
    exits.push_back(out_.jump_unless(go_on));
    if (counted) {
      const int next =
          out_.compute(Add, ForOp(op).start()->type.element, {index, (*this)[ForOp(op).step()]});
      exits.push_back(out_.jump_unless(comes_before(op, index, next)));  // Else it wrapped.
      out_.copy(index, next);
    }
    out_.jump_to(top);
    for (const size_t exit : exits) out_.land(exit);
  }

  // In the direction of the loop's step; never, if that is 0.
  int comes_before(const Op& loop, int a, int b) {
    const int step = (*this)[ForOp(loop).step()];
    const int zero = out_.constant({ForOp(loop).step()->type.element, 0});
    return out_.test(Or, out_.test(And, out_.test(Gt, step, zero), out_.test(Lt, a, b)),
                     out_.test(And, out_.test(Lt, step, zero), out_.test(Gt, a, b)));
  }

  const Kernel& kernel_;
  StepWriter& out_;
  BackwardSlice needed_;
  BackwardSlice sizes_;
  std::optional<Workspace> workspace_;
  HostRegisters registers_;
};

}  // namespace

HostRegisters translate_for_host(const Kernel& kernel, StepWriter& out,
                                 std::initializer_list<OpKind> roots, SizeOverflow overflow) {
  return Translator(kernel, out, roots, overflow).take_registers();
}

}  // namespace tile
