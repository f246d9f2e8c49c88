// How a kernel's blocks would have to be laid out for each to own the elements that an atomic add
// goes to. The indices around the add, the grid's and the loops', either tell those elements or are
// summed over.
//
//   block (i, j): for k: y[i, k] += ...       i and k own; j is summed
//   block (h): y[h / R] += ...                h / R owns; the h that share it are summed
//   block (p): for r: y[p + r - 1] += ...     p + r - 1 owns, and tells p once r is known
#pragma once

#include <set>

#include "compiler/analysis/affine.h"
#include "compiler/analysis/divisibility.h"
#include "compiler/analysis/tile_axes.h"

namespace tile {

// An axis of the new grid.
struct OwnerAxis {
  enum class Kind : uint8_t {
    Same,       // It is the index.
    Shifted,    // It counts the tensor's windows, and the index follows from it and the shift.
    Slid,       // The same, but the shift is no whole number of windows.
    Quotient,   // It is the index divided by a number of the host's,
    Remainder,  // or what that leaves.
  };
  Kind kind = Kind::Same;
  const ir::Value* index = nullptr;
  size_t axis = 0;  // Of the add.
  // The add's position is this plus the index times the window's length.
  Affine shift = {};
  const ir::Op* part = nullptr;  // The quotient or remainder; or for Slid, that product.

  bool moves() const { return kind == Kind::Shifted || kind == Kind::Slid; }
  bool operator==(const OwnerAxis&) const = default;
};

class Ownership {
 public:
  using Indices = std::set<const ir::Value*>;

  // The kernel is normalized, and has a Tid for each axis of its grid.
  explicit Ownership(const ir::Kernel& kernel);

  const ir::Region& body() const { return kernel_.body; }
  const ir::Nesting& nesting() const { return nesting_; }
  // Those of the grid, then those of the loops around the op from the outermost on.
  std::vector<const ir::Value*> indices_around(const ir::Op& op) const;
  const ir::Value* count_of(const ir::Value* index) const;
  // In the order of the add's axes. Nothing if an iteration depends on the one before.
  std::optional<std::vector<OwnerAxis>> owners_of(const ir::Op& add) const;

 private:
  const Indices& indices_in(const ir::Value* value) const;
  Indices indices_in(const Affine& sum) const;
  bool depends_on_state(const ir::Op& add) const;
  bool is_shared_position(const ir::Op& add, size_t axis) const;
  std::optional<OwnerAxis> owner_along(const ir::Op& add, size_t axis, const Indices& fixed) const;
  bool is_multiple(const Affine& sum, int64_t length) const;

  const ir::Kernel& kernel_;
  ir::Nesting nesting_;
  TileAxes axes_;
  Assumptions assumptions_;
  Divisibility divisibility_{kernel_, assumptions_};
  std::vector<const ir::Value*> tids_;
  mutable std::unordered_map<const ir::Value*, Indices> indices_;
};

}  // namespace tile
