// Finds the ops and values that some roots depend on, through data and control.
#pragma once

#include <functional>
#include <unordered_map>
#include <unordered_set>

#include "compiler/ir/ir.h"

namespace tile::ir {

class Liveness {
 public:
  // A live op keeps alive those that enclose it, unless `skip` says that it can do without one.
  explicit Liveness(const Region& body, std::function<bool(const Op&)> skip = nullptr);

  void keep(const Op& root);
  void keep(const Value* root);
  bool is_live(const Op& op) const { return ops_.contains(&op); }
  bool is_live(const Value* value) const { return values_.contains(value); }
  // Whether it is live, or its loop needs it from iteration to iteration.
  bool needs_result(const Op& op, size_t index) const;

 private:
  void mark(const Op& op);
  void mark(const Value* value);
  void mark_sources(const Value* value);
  void finish();

  std::function<bool(const Op&)> skip_;
  std::unordered_map<const Op*, const Op*> parents_;
  std::unordered_map<const Value*, const Op*> argument_owners_;
  std::unordered_set<const Op*> ops_;
  std::unordered_set<const Value*> values_;
  std::vector<const Value*> pending_;
};

}  // namespace tile::ir
