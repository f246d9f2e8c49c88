// Whether a window reaches past the edge of its tensor.
#pragma once

#include "compiler/analysis/samples.h"

namespace tile {

// One end of one axis of an access's window.
struct Edge {
  const ir::Op* access = nullptr;
  size_t axis = 0;  // Of Access::axes.
  End end = End::Last;
  int id = 0;  // Edges of equal windows have the same.
  // If more than 1, the window is cut into groups of this length, and an overhang counts only if
  // it splits a group.
  int64_t group = 1;
  int64_t cut = 0;                     // How many elements at this end a slice has dropped.
  const ir::Op* throughout = nullptr;  // If set, it hangs over in every iteration of this loop.
  bool is_filled = false;              // Its load states the fill, so its padding is meant.

  bool operator==(const Edge&) const = default;
};

int64_t length_of(const Edge& edge);
// False if constants alone show that the window lies inside.
bool may_overhang(const Edge& edge);
// The constant by which it lies off a tile's own place, as a stencil's neighbours do; else 0.
int64_t shift_of(const Edge& edge);
// Whether the two windows have the same positions in tensors of the same extent.
bool coincide(const ir::Nesting& nesting, const Edge& a, const Edge& b);

// Some windows hang over, while others do not.
struct Overhang {
  std::vector<Edge> outside;
  std::vector<Edge> inside = {};

  bool operator==(const Overhang&) const = default;
};

// A bool of `host`: whether the launch meets that overhang in a run of the op. Null if only the
// device knows.
ir::Value* occurs(const Overhang& overhang, const ir::Op& op, const ir::Kernel& kernel,
                  const ir::Nesting& nesting, LaunchValues& host);

}  // namespace tile
