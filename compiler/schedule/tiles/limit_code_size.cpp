// A thread's code has an instruction for each of its items, so a short kernel on large tiles with
// few threads can still be enormous.
#include <fmt/format.h>

#include <algorithm>

#include "compiler/diagnostics/diagnostic.h"
#include "compiler/ir/query.h"
#include "compiler/layout/rounding.h"
#include "compiler/schedule/passes.h"

namespace tile {
namespace {

using namespace ir;

constexpr int64_t kMaxOpsOfAThread = 1'000'000;

// `repeats` is how many times the region is written out.
void count_ops(const Region& region, int64_t repeats, int threads, int64_t& total) {
  for (const Op& op : region.ops) {
    const int64_t items =
        op.kind == OpKind::Extract ? 1 : std::max<int64_t>(ceil_div(largest_size(op), threads), 1);
    total += repeats * (op.regions.empty() ? items : 1);
    if (total > kMaxOpsOfAThread) {
      throw CompileError("kernel-too-large", op.span,
                         fmt::format("counting each of its items, a thread has more than {} "
                                     "operations by here",
                                     kMaxOpsOfAThread))
          .note("use more threads or smaller tiles, or a plain `for`, which is not unrolled");
    }
    const bool for_each_item = op.kind != OpKind::If && !is_loop(op);
    for (const Region& inner : op.regions)
      count_ops(inner, for_each_item ? items : repeats, threads, total);
  }
}

}  // namespace

void limit_code_size(ScheduledKernel& kernel, const PassContext& /*context*/) {
  int64_t total = 0;
  count_ops(kernel.body, 1, kernel.threads, total);
}

}  // namespace tile
