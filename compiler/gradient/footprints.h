// Proves that accesses touch each element at most once in a whole launch.
//
//   x[tid * 64 + trip * 16 +: 16], in a loop of 4 trips
//
// A position is a sum of variables (the block's indices, the thread's, each loop's count) with
// constant factors. Here they are the digits of a number, so an element tells which block and trip
// touched it. What cannot be proved costs atomics, and never a wrong answer.
#pragma once

#include <map>

#include "compiler/gradient/nesting.h"

namespace tile::gradient {

using Accesses = std::vector<const Op*>;

bool is_surely_inside(const Kernel& kernel, const Op& access);
// Of two accesses that run together.
bool same_elements(const Op& a, const Op& b);

class Footprints {
 public:
  // The kernel is tidy, and its loops count from zero.
  explicit Footprints(const Kernel& kernel);

  // The accesses are to one tensor parameter.
  bool touch_once(const Accesses& accesses) const;
  // Of accesses that do so: a bool, known at launch, that says whether they leave no element out.
  Value* touch_all(const Accesses& accesses, Writer& out) const;
  // Whether no other thread or block reaches its elements through it.
  bool is_private(const Op& access) const;
  // Whether, of two accesses to the same elements, each run of one meets only that of the other in
  // the same thread and trip.
  bool meet_only_in_step(const Op& load, const Op& write) const;
  // The proofs count in whole numbers. This refuses a launch whose i32 positions would wrap round.
  void require_no_wrapping(const Accesses& accesses, Writer& out) const;
  // Whether, within one run of the loop around both, the write never goes to an element that the
  // load has read before: as `h[t]` does not, after `h[t - 1]`.
  bool leaves_behind(const Op& write, const Op& load, const Op& loop) const;

 private:
  struct Sum {
    std::map<const Value*, int64_t> terms;
    int64_t constant = 0;

    void add(const Value* value, int64_t factor, int depth = 0);
    bool operator==(const Sum&) const = default;
  };
  // What one access reaches along one axis of the tensor.
  struct Reach {
    Sum origin;
    int64_t length = 1;
  };
  using Reaches = std::map<const Value*, Reach>;  // By stride.
  // How many values each takes.
  using Variables = std::map<const Value*, Sum>;

  std::optional<Variables> variables_of(const Op& access, bool alone) const;
  static std::optional<Reaches> reaches_of(const Op& access, bool alone);
  static std::optional<Reach> hull(const std::vector<Reaches>& all, const Value* stride);
  static const Value* fold_grid_stride(Sum& origin, const Variables& variables);
  static bool are_digits(const Reach& reach, const Variables& variables, bool without_gaps);
  static bool are_apart(const Reaches& a, const Reaches& b);
  bool is_ahead(const Reaches& write, const Reaches& load, const Op& loop, int trips) const;
  static Variables untold_by(const std::vector<Reaches>& all, const Variables& variables);
  bool exclude_each_other(const Op& a, const Op& b) const;
  bool sees_whole_tensor(const Op& access) const;
  static Value* is_not_negative(const Sum& sum, Writer& out);

  const Kernel& kernel_;
  Nesting nesting_;
  std::map<int, const Value*> tids_;
  const Value* thread_ = nullptr;
};

}  // namespace tile::gradient
