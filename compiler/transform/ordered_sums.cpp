#include "compiler/transform/ordered_sums.h"

#include <algorithm>

#include "compiler/analysis/footprints.h"
#include "compiler/analysis/resources.h"
#include "compiler/analysis/uniformity.h"
#include "compiler/transform/tape.h"
#include "compiler/transform/unshare_tiles.h"

namespace tile {
namespace {

using namespace ir;

// A loop whose count only the launch knows is taken to be this long.
constexpr int64_t kUsualIterations = 32;
constexpr double kMostExtraTraffic = 0.03;

double bytes_moved_in(const Region& region) {
  double bytes = 0;
  for (const Op& op : region.ops) {
    if (is_access(op)) bytes += static_cast<double>(bytes_of(AccessOp(op).value()->type));
    const int64_t times =
        op.kind == OpKind::For ? constant_int(ForOp(op).stop()).value_or(kUsualIterations) : 1;
    for (const Region& inner : op.regions)
      bytes += static_cast<double>(times) * bytes_moved_in(inner);
  }
  return bytes;
}

}  // namespace

bool are_terms_small(const Kernel& kernel, int summed) {
  double bytes = 0;
  for (const Op* add : accesses_to(kernel, summed))
    bytes += static_cast<double>(bytes_of(add->result()->type));
  // They are stored in place of the atomic, and read once more.
  return bytes <= kMostExtraTraffic * bytes_moved_in(kernel.body);
}

std::set<int> tape_terms(Kernel& kernel, const std::set<int>& summed) {
  unshare_tiles(kernel);
  analyze_uniformity(kernel);
  Tapes tapes(kernel);
  Values terms;
  for (const int buffer : summed) {
    for (const Op* add : accesses_to(kernel, buffer)) {
      Value* term = AccessOp(*add).written();
      if (tapes.nesting().enclosing_loop(*add) != nullptr || !tapes.can_hold(term)) return {};
      if (std::ranges::count(terms, term) == 0) terms.push_back(term);
    }
  }
  std::set<int> buffers;
  for (Value* term : terms) buffers.insert(tapes.record(term));
  return buffers;
}

}  // namespace tile
