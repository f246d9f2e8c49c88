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
  bool is_meant = false;               // The author has said what it holds, and that this counts.
  // Element i along the tile's axis is the window's element i * spacing. 0 if they have moved.
  int64_t spacing = 1;

  bool operator==(const Edge&) const = default;
};

int64_t length_of(const Edge& edge);
// False if constants alone show that the window lies inside.
bool may_overhang(const Edge& edge);
// The constant by which it lies off a tile's own place, as a stencil's neighbours do; else 0.
int64_t shift_of(const Edge& edge);
// Whether the two windows have the same positions in tensors of the same extent.
bool coincide(const ir::Nesting& nesting, const Edge& a, const Edge& b);

// What a mask, or the test of a branch, is for the padded element.
struct Condition {
  // Nearest and Farthest ask about those real elements instead. A test OnHost is of LaunchValues.
  enum class Place : uint8_t { Padding, Nearest, Farthest, OnHost };

  const ir::Value* test = nullptr;  // Null if nothing can tell.
  bool holds = true;
  int axis = 0;  // Of the test's tile: the one that the windows run along.
  Place place = Place::Padding;

  bool operator==(const Condition&) const = default;
};

// Some windows hang over, while others do not, and the masks have these values.
struct Overhang {
  std::vector<Edge> outside;
  std::vector<Edge> inside = {};
  std::vector<Condition> conditions = {};

  bool operator==(const Overhang&) const = default;
};

// Where an overhang changes a result.
struct Exposure {
  // A window along another axis of a mask. Its own padded rows are of no account.
  struct Rows {
    const ir::Value* test;
    int axis;
    Edge edge;
  };
  // A store of the result. Its axis `groups`, unless that is -1, counts the first edge's groups.
  struct Store {
    const ir::Op* op;
    int groups;
  };

  const ir::Op* use;
  Overhang overhang;  // Its first outside edge is of the load to blame.
  std::vector<Rows> rows = {};
  std::vector<Store> stores = {};  // If there are any, the result goes nowhere else.
};

// A bool of `host`: whether the launch meets it. Null if only the device knows.
ir::Value* occurs(const Exposure& exposure, const ir::Kernel& kernel, const ir::Nesting& nesting,
                  LaunchValues& host);

}  // namespace tile
