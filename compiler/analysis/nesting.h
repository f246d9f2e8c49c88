// Where each op and value lies in a kernel, as it was when this was made.
#pragma once

#include "compiler/ir/writer.h"

namespace tile {

class Nesting {
 public:
  struct Place {
    const ir::Op* owner = nullptr;  // Null at the top.
    const ir::Region* region = nullptr;
    // Ops are numbered in the order of `walk`: this one's number, and that of the last inside it.
    int first = 0;
    int last = 0;
  };

  explicit Nesting(const ir::Region& body) { note(body, nullptr); }

  const Place& of(const ir::Op& op) const { return ops_.at(&op); }
  const Place& of(const ir::Value* value) const { return values_.at(value); }
  bool encloses(const ir::Op& outer, const ir::Op* inner) const;  // An op encloses itself.
  bool is_defined_in(const ir::Value* value, const ir::Op& op) const {
    return encloses(op, of(value).owner);
  }
  const ir::Op* enclosing_loop(const ir::Op& op) const;
  // Those of the branches around it, innermost first, and whether each holds there.
  std::vector<std::pair<ir::Value*, bool>> conditions_of(const ir::Op& op) const;
  // Whether an access names the same elements whenever it runs within one run of `op`.
  bool stays_put(const ir::Op& access, const ir::Op& op) const;

 private:
  void note(const ir::Region& region, const ir::Op* owner);

  std::unordered_map<const ir::Op*, Place> ops_;
  std::unordered_map<const ir::Value*, Place> values_;
};

// An access's positions, extents and strides.
ir::Values address_of(const ir::Op& access);
// Whether it is worked out from constants, sizes, strides and scalar parameters by arithmetic
// alone.
bool is_fixed(const ir::Value* value);
// Writes such a value again, perhaps in another kernel with the same parameters.
ir::Value* copy_fixed(ir::Writer& out, const ir::Value* value, ir::ValueMap& copies);

}  // namespace tile
