#include "compiler/passes/pass_list.h"

#include <array>

#include "compiler/ir/verifier.h"
#include "compiler/passes/matrix/matrix_passes.h"
#include "compiler/passes/plan_movement.h"
#include "compiler/transform/fuse.h"
#include "compiler/transform/simplify.h"

namespace tile {
namespace {

template <void (*transform)(ir::Kernel&)>
void on_any_target(ir::Kernel& kernel, const PassContext& /*context*/) {
  transform(kernel);
}

constexpr auto kPasses = std::to_array<Pass>({
    {"specialize", specialize},
    {"simplify", on_any_target<simplify>},
    {"remove_dead_code", remove_dead_code},
    {"fuse_products", on_any_target<fuse_products>},
    {"remove_dead_code", remove_dead_code},
    {"end_polling", end_polling},
    {"plan_products", plan_products},
    {"align_rows", align_rows},
    {"split_large_tiles", split_large_tiles},
    {"simplify", on_any_target<simplify>},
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
    {"simplify", on_any_target<simplify>},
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

std::span<const Pass> pass_list() { return kPasses; }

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
