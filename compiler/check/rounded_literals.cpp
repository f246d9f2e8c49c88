#include "compiler/check/rounded_literals.h"

#include <unordered_map>

#include "compiler/ir/query.h"

namespace tile::check {
namespace {

using ir::OpKind;

// What an f32 is computed from. These only gain bits, until nothing changes.
constexpr int kData = 1;
constexpr int kDefaultType = 2;
constexpr int kRounded = 4;

class Sources {
 public:
  explicit Sources(const Emitter& out) : out_(out) {
    do {
      changed_ = false;
      visit(out.kernel.body);
    } while (changed_);
  }

  // A value that was not visited belongs to an earlier entry of the REPL.
  int of(const ir::Value* value) const {
    if (const auto found = out_.literal_values.find(value); found != out_.literal_values.end()) {
      return (found->second.has_default_type ? kDefaultType : 0) |
             (found->second.is_rounded ? kRounded : 0);
    }
    const auto found = sources_.find(value);
    return found == sources_.end() ? kData : found->second;
  }

 private:
  void add(const ir::Value* value, int sources) {
    int& known = sources_[value];
    changed_ |= (known | sources) != known;
    known |= sources;
  }

  void visit(ir::Region& region) {
    for (ir::Op& op : region.ops) {
      if (ir::is_loop(op)) {
        visit_loop(op);
        continue;
      }
      const int given = of_operands(op);
      for (ir::Region& inner : op.regions) {
        for (const ir::Value* argument : inner.arguments) add(argument, given);
        visit(inner);
      }
      for (size_t i = 0; i < op.results.size(); ++i) {
        if (op.kind != OpKind::If && op.kind != OpKind::Map) {
          add(op.results[i], given);
          continue;
        }
        for (const ir::Region& inner : op.regions) add(op.results[i], of(inner.yields[i]));
      }
    }
  }

  void visit_loop(ir::Op& loop) {
    const std::span<ir::Value*> carried = ir::LoopOp(loop).carried();
    for (size_t i = 0; i < carried.size(); ++i) add(carried[i], of(ir::LoopOp(loop).initial()[i]));
    visit(loop.regions[0]);
    for (size_t i = 0; i < carried.size(); ++i) {
      add(carried[i], of(ir::LoopOp(loop).next()[i]));
      add(loop.results[i], of(carried[i]));
    }
  }

  int of_operands(const ir::Op& op) const {
    if (op.kind == OpKind::Constant) return 0;
    std::optional<int> sources;
    for (const ir::Value* operand : op.operands) {
      if (operand->type.element == ScalarType::F32) sources = sources.value_or(0) | of(operand);
    }
    return ir::is_access(op) ? kData : sources.value_or(kData);
  }

  const Emitter& out_;
  std::unordered_map<const ir::Value*, int> sources_;
  bool changed_ = false;
};

}  // namespace

bool check_rounded_literals(Emitter& out) {
  if (out.implicit_widenings.empty() || out.literal_values.empty()) return true;
  const Sources sources(out);
  bool is_exact = true;
  ir::walk(out.kernel.body, [&](const ir::Op& op) {
    if (op.kind != OpKind::Compute || !out.implicit_widenings.contains(op.result()) ||
        sources.of(op.operands[0]) != (kDefaultType | kRounded))
      return;
    is_exact = false;
    out.diagnostics.report(
        error("rounded-literal", op.span,
              "an `f64` meets a value of literals alone, which were rounded to `f32` by default")
            .note("give them their type where they are written, as in `var t: f64 = 0;` or "
                  "`f64(0.1)`; `f32(0.1)` says that seven digits will do")
            .diagnostic);
  });
  return is_exact;
}

}  // namespace tile::check
