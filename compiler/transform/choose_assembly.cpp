#include "compiler/transform/choose_assembly.h"

#include "compiler/ir/builder.h"

namespace tile {
namespace {

using namespace ir;

bool runs_text(const Target& target, const Assembly& assembly) {
  const Arch* first = arch_named(assembly.arch);
  if (target.cpu || first == nullptr) return false;
  // The instructions of an "a" architecture are in no later one.
  return first->name.ends_with('a') ? target.arch->name == first->name
                                    : target.arch->capability >= first->capability;
}

}  // namespace

bool is_test_of_cpu(const Op& op) {
  return op.kind == OpKind::Asm && op.get<Assembly>().arch == kTestOfCpu;
}

void choose_assembly(Kernel& kernel, const Target& target) {
  ValueMap by_body;
  rewrite(kernel.body, [&](Region& region, Position op) {
    if (op->kind != OpKind::Asm || op->regions.empty()) return;
    if (runs_text(target, op->get<Assembly>())) return op->regions.clear();
    Region& body = op->regions[0];
    if (is_test_of_cpu(*op)) body.yields = {Builder(kernel, body).boolean(target.arch == nullptr)};
    for (size_t i = 0; i < op->results.size(); ++i)
      by_body[op->results[i]] = lookup(by_body, body.yields[i]);
    region.ops.splice(op, body.ops);
    region.ops.erase(op);
  });
  if (!by_body.empty()) replace_uses(kernel.body, by_body);
}

}  // namespace tile
