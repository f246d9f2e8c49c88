// The parents and the order of a kernel's ops, as they were when this was made. Ops do not point to
// their parents, so moving one is only a splice.
#pragma once

#include "compiler/ir/query.h"

namespace tile::ir {

// An op with its region, which is enough to add ops beside it.
struct Cursor {
  Region* region;
  Position op;
};

class Nesting {
 public:
  struct Place {
    const Op* owner = nullptr;  // Null at the top.
    const Region* region = nullptr;
    std::list<Op>::const_iterator position = {};
    // Ops are numbered in the order of `walk`: this one's number, and that of the last inside it.
    int first = 0;
    int last = 0;
  };

  explicit Nesting(const Region& body) { note(body, nullptr); }

  const Place& of(const Op& op) const { return ops_.at(&op); }
  const Place& of(const Value* value) const {
    return value->definition ? of(*value->definition) : arguments_.at(value);
  }
  // The op of that region which is `op`, or holds it. For a caller that may change the kernel.
  Cursor cursor_in(const Region& region, const Op& op) const;

  bool contains(const Value* value) const {
    return value->definition ? ops_.contains(value->definition) : arguments_.contains(value);
  }
  bool encloses(const Op& outer, const Op* inner) const;  // An op encloses itself.
  bool is_defined_in(const Value* value, const Op& op) const {
    return encloses(op, of(value).owner);
  }
  const Op* enclosing_loop(const Op& op) const;
  // Those of the branches around it, innermost first, and whether each holds there.
  std::vector<std::pair<Value*, bool>> conditions_of(const Op& op) const;
  // Whether an access names the same elements whenever it runs within one run of `op`.
  bool stays_put(const Op& access, const Op& op) const;

 private:
  void note(const Region& region, const Op* owner);

  std::unordered_map<const Op*, Place> ops_;
  std::unordered_map<const Value*, Place> arguments_;
};

}  // namespace tile::ir
