// Where each op and value lies in a kernel, as it was when this was made.
#pragma once

#include "compiler/gradient/writer.h"

namespace tile::gradient {

class Nesting {
 public:
  struct Place {
    const Op* owner = nullptr;  // Null at the top.
    const Region* region = nullptr;
    // Ops are numbered in the order of `walk`: this one's number, and that of the last inside it.
    int first = 0;
    int last = 0;
  };

  explicit Nesting(const Region& body) { note(body, nullptr); }

  const Place& of(const Op& op) const { return ops_.at(&op); }
  const Place& of(const Value* value) const { return values_.at(value); }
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
  std::unordered_map<const Value*, Place> values_;
};

// An access's positions, extents and strides.
Values address_of(const Op& access);
// Whether it is worked out from constants, sizes, strides and scalar parameters by arithmetic
// alone.
bool is_fixed(const Value* value);
// Writes such a value again, perhaps in another kernel with the same parameters.
Value* copy_fixed(Writer& out, const Value* value, ValueMap& copies);

}  // namespace tile::gradient
