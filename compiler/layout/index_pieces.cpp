#include "compiler/layout/index_pieces.h"

#include <algorithm>
#include <bit>
#include <cstdlib>

#include "compiler/layout/costs.h"
#include "compiler/layout/rounding.h"
#include "compiler/layout/shared_access.h"

namespace tile {
namespace {

// Any cut is valid among items alone; these are the ones that leave no holes in the buffer.
bool cuts_items_evenly(const Index& index, int64_t radix) {
  auto congruent = [&](int64_t value) { return (value - index.item.front()) % radix == 0; };
  return (index.max() + 1) % radix == 0 || std::ranges::all_of(index.item, congruent);
}

std::vector<int64_t> candidate_cuts(const Index& source, const Index& target) {
  std::vector<int64_t> cuts = {2, 3, 5, 7};
  if (source.thread.is_zero() && target.thread.is_zero()) {
    std::erase_if(cuts, [&](int64_t radix) { return !cuts_items_evenly(source, radix); });
  }
  for (const Index* side : {&source, &target}) {
    for (const ThreadTerm& term : side->thread.terms()) {
      for (int64_t steps = 1; steps <= term.radix; ++steps) {
        if (term.radix % steps == 0) cuts.push_back(std::abs(term.coefficient) * steps);
      }
    }
  }
  int64_t largest = source.max();
  std::erase_if(cuts, [&](int64_t radix) { return radix < 2 || radix > largest; });
  std::ranges::sort(cuts);
  cuts.erase(std::unique(cuts.begin(), cuts.end()), cuts.end());
  return cuts;
}

IndexPiece make_piece(Index source, Index target, int64_t last) {
  int64_t low = std::max(source.min(), target.min());
  int64_t extent = std::max<int64_t>(std::min({source.max(), target.max(), last}) - low + 1, 0);
  return {std::move(source), std::move(target), low, extent, extent};
}

// Takes the smallest piece that both indices allow off their low end, and gives its radix.
std::optional<int64_t> cut_lowest(Index& source, Index& target, std::vector<IndexPiece>& pieces) {
  for (int64_t radix : candidate_cuts(source, target)) {
    auto sources = split_at(source, radix);
    auto targets = sources ? split_at(target, radix) : std::nullopt;
    if (!targets) continue;
    pieces.push_back(make_piece(std::move(sources->first), std::move(targets->first), radix - 1));
    source = std::move(sources->second);
    target = std::move(targets->second);
    return radix;
  }
  return std::nullopt;
}

// The stores or the loads, as the search sees them.
struct Side {
  Index IndexPiece::* index;
  int64_t items;
  std::vector<PerLane<int64_t>> by_lane;  // For each piece.
};

class Arranger {
 public:
  Arranger(const std::vector<IndexPiece>& pieces, const Transfer& transfer)
      : pieces_(pieces),
        element_bytes_(transfer.element_bytes),
        lanes_(std::min(transfer.block_threads, kWarpSize)),
        sides_{Side{&IndexPiece::source, std::ssize(transfer.source.items)},
               Side{&IndexPiece::target, std::ssize(transfer.target.items)}} {
    for (const IndexPiece& piece : pieces) {
      for (Side& side : sides_) side.by_lane.push_back((piece.*side.index).thread.in_first_warp());
      dense_elements_ *= piece.window;
    }
  }

  Arrangement best() const {
    std::optional<Trial> best;
    for (const Order& vector : vector_choices()) {
      Trial trial = start(vector);
      if (best && cost(trial) >= cost(*best)) continue;  // Conflicts only add to it.
      for (size_t piece : remaining_order(trial, vector)) place_with_padding(trial, piece);
      if (!best || cost(trial) < cost(*best)) best = std::move(trial);
    }
    return best->arrangement;
  }

 private:
  using Order = std::vector<size_t>;

  // An arrangement of some of the pieces.
  struct Trial {
    Arrangement arrangement;
    int64_t dense = 1;  // The elements so far, without padding.
    std::array<int, 2> widths = {1, 1};
    std::array<PerLane<int64_t>, 2> addresses{};
  };

  bool only_items(int side, size_t piece) const {
    return (pieces_[piece].*sides_[side].index).thread.is_zero();
  }

  // The first thread in which the piece differs from thread 0.
  int64_t first_change(int side, size_t piece) const {
    const ThreadSum& sum = (pieces_[piece].*sides_[side].index).thread;
    return sum.is_zero() ? kMaxThreads : sum.terms().front().divisor;
  }

  // The pieces that could make up a wide access, lowest first. Those that are items on both sides
  // widen both. After them, one side can go on, best by what are low lane bits on the other.
  std::vector<Order> vector_choices() const {
    size_t room = std::countr_zero(static_cast<unsigned>(kWidestSharedAccess / element_bytes_));
    Order common;
    std::array<Order, 2> own;
    for (size_t piece = 0; piece < pieces_.size(); ++piece) {
      if (pieces_[piece].window != 2) continue;
      bool stored = only_items(0, piece);
      bool loaded = only_items(1, piece);
      if (stored || loaded) (stored && loaded ? common : own[loaded]).push_back(piece);
    }
    common.resize(std::min(common.size(), room));
    std::vector<Order> choices;
    for (size_t extra = room - common.size(); extra > 0; --extra) {
      for (int side : {0, 1}) {
        if (own[side].size() < extra) continue;
        std::ranges::stable_sort(own[side], {},
                                 [&](size_t p) { return first_change(1 - side, p); });
        Order& choice = choices.emplace_back(common);
        choice.insert(choice.end(), own[side].begin(), own[side].begin() + extra);
      }
    }
    choices.push_back(common);
    return choices;
  }

  void place(Trial& trial, size_t piece, int64_t stride) const {
    trial.arrangement.strides[piece] = stride;
    trial.arrangement.elements = stride * pieces_[piece].window;
    trial.dense *= pieces_[piece].window;
    trial.addresses = addresses_with(trial, piece, stride);
  }

  std::array<PerLane<int64_t>, 2> addresses_with(const Trial& trial, size_t piece,
                                                 int64_t stride) const {
    auto addresses = trial.addresses;
    for (int side : {0, 1}) {
      for (int lane = 0; lane < lanes_; ++lane) {
        addresses[side][lane] += sides_[side].by_lane[piece][lane] * stride;
      }
    }
    return addresses;
  }

  Trial start(const Order& vector) const {
    Trial trial{{std::vector<int64_t>(pieces_.size()), 1}};
    for (size_t piece : vector) {
      for (int side : {0, 1}) {
        if (only_items(side, piece)) trial.widths[side] *= 2;
      }
      place(trial, piece, trial.arrangement.elements);
    }
    return trial;
  }

  bool varies_in_phase(const Trial& trial, int side, size_t piece) const {
    return first_change(side, piece) < lanes_per_phase(trial.widths[side] * element_bytes_);
  }

  // First what spreads the wider side over the banks, which needs no padding. Last what spreads
  // only the other side, so that its padding is repeated as seldom as can be.
  Order remaining_order(const Trial& trial, const Order& vector) const {
    int wide = trial.widths[1] > trial.widths[0] ? 1 : 0;
    Order order;
    for (size_t piece = 0; piece < pieces_.size(); ++piece) {
      if (pieces_[piece].window > 1 && std::ranges::count(vector, piece) == 0)
        order.push_back(piece);
    }
    std::ranges::stable_sort(order, {}, [&](size_t piece) {
      bool narrow_varies = varies_in_phase(trial, 1 - wide, piece);
      int group = varies_in_phase(trial, wide, piece) ? !narrow_varies : 2 + narrow_varies;
      return std::pair(group, first_change(group == 3 ? 1 - wide : wide, piece));
    });
    return order;
  }

  int64_t cost(const Trial& trial) const { return cost(trial.addresses, trial.widths); }

  int64_t cost(const std::array<PerLane<int64_t>, 2>& addresses, std::array<int, 2> widths) const {
    int64_t total = 0;
    for (int side : {0, 1}) {
      int wavefronts = count_wavefronts(addresses[side], lanes_, widths[side], element_bytes_);
      int64_t accesses = ceil_div(sides_[side].items, widths[side]);
      total += accesses * (wavefronts * kWavefrontCost + kInstructionCost);
    }
    return total;
  }

  void place_with_padding(Trial& trial, size_t piece) const {
    int64_t tight = trial.arrangement.elements;
    if (first_change(0, piece) >= lanes_ && first_change(1, piece) >= lanes_) {
      return place(trial, piece, tight);
    }
    // The pieces still to come repeat the padding, which may add half to the buffer.
    int64_t bank_row = kBankRowBytes / element_bytes_;
    int64_t repeats = dense_elements_ / trial.dense;
    int64_t most = std::min(bank_row - 1, std::max(dense_elements_ / 2, 4 * bank_row) / repeats);
    int64_t floor = cost(trial);
    std::pair best(INT64_MAX, tight);
    for (int64_t stride = tight; stride <= tight + most && best.first > floor;
         stride += std::ranges::max(trial.widths)) {
      best = std::min(best, {cost(addresses_with(trial, piece, stride), trial.widths), stride});
    }
    place(trial, piece, best.second);
  }

  const std::vector<IndexPiece>& pieces_;
  int element_bytes_;
  int lanes_;
  std::array<Side, 2> sides_;
  int64_t dense_elements_ = 1;
};

}  // namespace

std::vector<IndexPiece> cut_into_pieces(const Transfer& transfer) {
  std::vector<IndexPiece> pieces;
  for (size_t axis = transfer.extents.size(); axis-- > 0;) {
    Index source = transfer.source.axes[axis];
    Index target = transfer.target.axes[axis];
    int64_t last = transfer.extents[axis] - 1;
    while (std::optional<int64_t> radix = cut_lowest(source, target, pieces)) last /= *radix;
    pieces.push_back(make_piece(std::move(source), std::move(target), last));
  }
  return pieces;
}

Arrangement arrange(const std::vector<IndexPiece>& pieces, const Transfer& transfer) {
  return Arranger(pieces, transfer).best();
}

}  // namespace tile
