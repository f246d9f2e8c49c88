#include <array>

#include "compiler/ir/verifier.h"
#include "compiler/passes/matrix/matrix_passes.h"
#include "compiler/passes/passes.h"
#include "compiler/passes/plan_movement.h"

namespace tile {
namespace {

struct Pass {
  std::string_view name;
  void (*run)(ir::Kernel&, const PassContext&);
};

constexpr auto kPasses = std::to_array<Pass>({
    {"specialize", specialize},
    {"simplify", simplify},
    {"remove_dead_code", remove_dead_code},
    {"end_polling", end_polling},
    {"plan_products", plan_products},
    {"align_rows", align_rows},
    {"split_large_tiles", split_large_tiles},
    {"simplify", simplify},
    {"rematerialize", rematerialize},
    {"remove_dead_code", remove_dead_code},
    {"plan_accesses", plan_accesses},
    {"stage_operands", stage_operands},
    {"send_results", send_results},
    {"order_blocks", order_blocks},
    {"map_blocks", map_blocks},
    {"choose_threads", choose_threads},
    {"limit_code_size", limit_code_size},
    {"infer_layouts", infer_layouts},
    {"simplify", simplify},
    {"remove_dead_code", remove_dead_code},
    {"overlap_products", overlap_products},
    {"plan_movement",
     [](ir::Kernel& kernel, const PassContext& context) { plan_movement(kernel, context.target); }},
    {"plan_sharing", plan_sharing},
    {"size_rings", size_rings},
    {"prefetch_loops", prefetch_loops},
    {"allocate_shared", allocate_shared},
    {"place_barriers", place_barriers},
    {"limit_registers", limit_registers},
});

}  // namespace

void run_passes(ir::Kernel& kernel, const PassContext& context) {
  ir::verify(kernel, "the checker");
  // Verifying takes longer than most passes, which a very large kernel would feel.
  const bool blames_each_pass = kernel.values->size() < 10'000;
  for (const Pass& pass : kPasses) {
    pass.run(kernel, context);
    if (blames_each_pass) ir::verify(kernel, pass.name);
  }
  if (!blames_each_pass) ir::verify(kernel, "the passes");
}

}  // namespace tile
