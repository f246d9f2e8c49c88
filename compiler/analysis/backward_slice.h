// The ops and values that some roots depend on, through data and control.
#pragma once

#include <set>
#include <unordered_set>

#include "compiler/ir/nesting.h"

namespace tile {

class BackwardSlice {
 public:
  // An op brings in those that enclose it, unless `skip` says that it can do without one.
  explicit BackwardSlice(const ir::Region& body, std::function<bool(const ir::Op&)> skip = nullptr)
      : nesting_(body), skip_(std::move(skip)) {}

  void add(const ir::Op& root);
  void add(const ir::Value* root);
  bool contains(const ir::Op& op) const { return ops_.contains(&op); }
  bool contains(const ir::Value* value) const { return values_.contains(value); }
  const std::unordered_set<const ir::Op*>& ops() const { return ops_; }
  // Whether the slice contains it, or its loop needs it from iteration to iteration.
  bool needs_result(const ir::Op& op, size_t index) const;

 private:
  void mark(const ir::Op& op);
  void mark(const ir::Value* value);
  void mark_sources(const ir::Value* value);
  void finish();

  ir::Nesting nesting_;
  std::function<bool(const ir::Op&)> skip_;
  std::unordered_set<const ir::Op*> ops_;
  std::unordered_set<const ir::Value*> values_;
  std::vector<const ir::Value*> pending_;
};

// The axes of the grid whose indices the slice depends on.
std::set<int> grid_axes_in(const BackwardSlice& slice);

}  // namespace tile
