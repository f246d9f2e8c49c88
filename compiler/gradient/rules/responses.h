// How a kernel's values follow a maximum that is subtracted before an exponential. Raise it by d:
//
//   m                          shifts by d
//   x - m                      shifts by -d
//   e = exp(x - m), sum(e)     are scaled by exp(-d)
//   e / sum(e)                 stays as it is
//
// Such a maximum is a "level". A running maximum is a new level each time that it is raised, and
// what a loop or a branch hands on is described by the level that it hands on with it.
#pragma once

#include <map>
#include <set>

#include "compiler/ir/nesting.h"

namespace tile::gradient {

using namespace ir;

struct Response {
  enum class Kind : uint8_t {
    None,
    Shifts,
    Scales,
    Unknown,
    Open,  // A loop's value, before an iteration has shown what it is.
  };
  // A level, times the powers of scalars that do not change.
  using Term = std::pair<const Value*, std::map<const Value*, int>>;

  Kind kind = Kind::None;
  std::map<Term, double> rates = {};
  // The value's axes that are the levels' long ones. Each line follows its own element of a level.
  Axes lines = {};
};

class Responses {
 public:
  // A derivative is not changed by a comparison or by what is detached. Values are.
  enum class Of : uint8_t { Derivatives, Values };

  // `is_constant` tells the scalars that are the same throughout the ops that are followed.
  Responses(Of what, std::function<bool(const Value*)> is_constant)
      : what_(what), is_constant_(std::move(is_constant)) {}

  void set_level(const Value* value, const Value* level);
  void set(const Value* value, Response response) { known_[value] = std::move(response); }
  void follow(const Op& op);
  // Each running maximum of this loop starts a family of levels.
  void follow_running_maxima(const Op& loop);

  const Response& of(const Value* value) const;
  // For each level, the value that its loop carries it in.
  const std::map<const Value*, const Value*>& families() const { return families_; }
  // Each `where(level == -inf, 0, level)`, by which a row with no score yet avoids NaN; and its
  // level.
  const std::map<const Value*, const Value*>& guards() const { return guards_; }
  // Whether an effect, an address or a condition depends on a level.
  bool shows() const { return shows_; }

 private:
  using Renaming = std::map<const Value*, const Value*>;

  Response through(const Op& op);
  Response through_arithmetic(const Op& op) const;
  Response through_shape(const Op& op) const;
  Response through_product(const Op& op) const;
  Response either(const Value* a, const Value* b) const;
  Response times(Response shift, const Value* factor, int power) const;
  bool follow_guard(const Op& op);
  bool vanishes_under_guards(const Value* shifted, const Value* other) const;
  void follow_branch(const Op& op);
  void follow_loop(const Op& op, const std::set<size_t>& starts);
  void add_to_family(const Value* value, const Value* family);

  Of what_;
  std::function<bool(const Value*)> is_constant_;
  std::unordered_map<const Value*, Response> known_;
  std::map<const Value*, const Value*> families_;
  std::map<const Value*, const Value*> guards_;
  bool shows_ = false;
  int nesting_ = 0;
};

// Whether it is the library's mark on a bool whose value makes no difference to a softmax, as long
// as every tile has the same one. Its input is the level that it goes with.
bool is_settling(const Op& op);

}  // namespace tile::gradient
