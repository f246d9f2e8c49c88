#include "compiler/layout/shared_plan.h"

#include <algorithm>

#include "compiler/layout/index_pieces.h"
#include "compiler/layout/rounding.h"

namespace tile {
namespace {

int64_t dense_elements(const std::vector<IndexPiece>& pieces) {
  int64_t elements = 1;
  for (const IndexPiece& piece : pieces) elements *= piece.window;
  return elements;
}

// Halves a round. It prefers a piece made of items, since every thread then takes part in every
// round, and among those the highest, since the lowest make the wide accesses.
bool narrow_a_window(std::vector<IndexPiece>& pieces) {
  IndexPiece* best = nullptr;
  int best_score = 0;
  for (IndexPiece& piece : pieces) {
    int score = piece.source.thread.is_zero() + piece.target.thread.is_zero();
    if (piece.window == 1 || score < best_score) continue;
    best = &piece;
    best_score = score;
  }
  if (best) best->window = ceil_div(best->window, 2);
  return best != nullptr;
}

Arrangement arrange_within(std::vector<IndexPiece>& pieces, const Transfer& transfer,
                           int64_t most_elements) {
  while (dense_elements(pieces) > most_elements && narrow_a_window(pieces)) continue;
  Arrangement arrangement = arrange(pieces, transfer);
  while (arrangement.elements > most_elements && narrow_a_window(pieces)) {
    arrangement = arrange(pieces, transfer);
  }
  return arrangement;
}

// The stores or the loads of all rounds.
struct Accessor {
  Index IndexPiece::* index;
  const std::vector<int>& items;
  std::vector<Bound> bounds;
  Index address;
};

Index address_of(Index IndexPiece::* index, const std::vector<IndexPiece>& pieces,
                 const Arrangement& arrangement) {
  Index address = Index::zero((pieces.front().*index).item.size());
  for (size_t i = 0; i < pieces.size(); ++i) address.add(pieces[i].*index, arrangement.strides[i]);
  return address;
}

std::vector<SharedAccess> accesses_of_round(Accessor accessor, int64_t round,
                                            const std::vector<IndexPiece>& pieces,
                                            const Arrangement& arrangement, int element_bytes) {
  for (size_t i = 0; i < pieces.size(); ++i) {
    const IndexPiece& piece = pieces[i];
    const Index& index = piece.*accessor.index;
    int64_t parts = ceil_div(piece.extent, piece.window);
    int64_t low = piece.low + round % parts * piece.window;
    int64_t high = std::min(low + piece.window, piece.low + piece.extent);
    round /= parts;
    accessor.address.add(-low * arrangement.strides[i]);
    if (index.min() < low || index.max() >= high) accessor.bounds.push_back({index, low, high});
  }
  return group_accesses(accessor.address, accessor.bounds, accessor.items, element_bytes);
}

void tally(SharedPlan& plan, const ThreadSum& base, std::vector<SharedAccess> SharedRound::* side,
           const Transfer& transfer) {
  int lanes = std::min(transfer.block_threads, kWarpSize);
  PerLane<int64_t> addresses = base.in_first_warp();
  std::array<int, kWidestSharedAccess + 1> by_width{};
  for (const SharedRound& round : plan.rounds) {
    for (const SharedAccess& access : round.*side) {
      int width = std::ssize(access.items);
      int& wavefronts = by_width[width];
      if (wavefronts == 0) {
        wavefronts = count_wavefronts(addresses, lanes, width, transfer.element_bytes);
      }
      plan.wavefronts += wavefronts;
      plan.conflicts += wavefronts - least_wavefronts(lanes, width * transfer.element_bytes);
    }
  }
}

}  // namespace

int SharedPlan::store_count() const {
  int count = 0;
  for (const SharedRound& round : rounds) count += std::ssize(round.stores);
  return count;
}

int SharedPlan::load_count() const {
  int count = 0;
  for (const SharedRound& round : rounds) count += std::ssize(round.loads);
  return count;
}

SharedPlan plan_shared(const Transfer& transfer, bool within_warp, int64_t budget_bytes) {
  SharedPlan plan{.within_warp = within_warp};
  std::vector<IndexPiece> pieces = cut_into_pieces(transfer);
  if (dense_elements(pieces) == 0) return plan;

  int64_t parts = within_warp ? ceil_div(transfer.block_threads, kWarpSize) : 1;
  int64_t alignment = kWidestSharedAccess / transfer.element_bytes;
  int64_t most_elements = budget_bytes / parts / kWidestSharedAccess * alignment;
  Arrangement arrangement = arrange_within(pieces, transfer, most_elements);
  int64_t part_elements = round_up(arrangement.elements, alignment);
  plan.bytes = parts * part_elements * transfer.element_bytes;

  Accessor stores{&IndexPiece::source, transfer.source.items, transfer.source.bounds};
  Accessor loads{&IndexPiece::target, transfer.target.items};
  stores.bounds.push_back({{transfer.source_copy, Index::zero(stores.items.size()).item}, 0, 1});
  for (Accessor* accessor : {&stores, &loads}) {
    accessor->address = address_of(accessor->index, pieces, arrangement);
    accessor->address.thread.add(ThreadSum({{kWarpSize, parts, 1}}), part_elements);
  }
  plan.store_base = stores.address.thread;
  plan.load_base = loads.address.thread;

  int64_t rounds = 1;
  for (const IndexPiece& piece : pieces) rounds *= ceil_div(piece.extent, piece.window);
  for (int64_t round = 0; round < rounds; ++round) {
    SharedRound next{accesses_of_round(stores, round, pieces, arrangement, transfer.element_bytes),
                     accesses_of_round(loads, round, pieces, arrangement, transfer.element_bytes)};
    if (!next.stores.empty() && !next.loads.empty()) plan.rounds.push_back(std::move(next));
  }
  if (plan.rounds.empty()) return {};
  tally(plan, plan.store_base, &SharedRound::stores, transfer);
  tally(plan, plan.load_base, &SharedRound::loads, transfer);
  return plan;
}

}  // namespace tile
