#include "python/native/determinism.h"

#include "compiler/analysis/atomic_order.h"
#include "compiler/check/program/program.h"
#include "compiler/gradient/pipelines/pipeline_uses.h"
#include "compiler/gradient/tangent/refusal.h"
#include "compiler/gradient/tangent/tangent.h"

namespace tile::python {
namespace {

// A name that the user has too counts as the user's.
Author author_of(const Program& program, const ir::Kernel& kernel) {
  const std::string name = kernel.name.substr(0, kernel.name.find(tangent_name("")));
  Author author = Author::User;
  for (const check::Module& module : program.modules) {
    if (!module.own_kernels.contains(name)) continue;
    if (!module.is_library) return Author::User;
    author = Author::Library;
  }
  return author;
}

std::optional<OrderDependence> first_dependence(const Program& program, const ir::Kernel& kernel,
                                                const Variants& variants) {
  for (size_t i = 0; i < kernel.launched.size(); ++i) {
    if (auto found = first_dependence(program, *kernel.launched[i], variants.launched[i]))
      return found;
  }
  if (variants.own.empty()) return std::nullopt;
  return find_order_dependence(kernel, author_of(program, kernel));
}

}  // namespace

std::string why_results_vary(const Program& program, const ir::Kernel& kernel,
                             const Variants& variants) {
  const auto found = first_dependence(program, kernel, variants);
  return found ? found->span.location() + ": " + found->reason : "";
}

void refuse_tickets(const Program& program, const ir::Kernel& kernel) {
  if (author_of(program, kernel) == Author::Library) return;
  for (const auto& callee : kernel.launched) refuse_tickets(program, *callee);
  const ir::Op* atomic = kernel.is_pipeline ? nullptr : gradient::unrepeatable_op(kernel);
  if (atomic == nullptr) return;
  throw gradient::no_tangent(atomic->span,
                             "it takes a second launch, in which this atomic may give other values",
                             "call a kernel that stores those values, and give them to this one");
}

}  // namespace tile::python
