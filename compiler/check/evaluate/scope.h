// The names of one call, and all that its control flow can change.
#pragma once

#include <unordered_map>

#include "compiler/check/values/value.h"

namespace tile::check {

// The IR has no early exits, so `continue`, `break` and `return` set these flags, and what follows
// them runs under an `if`. Each implies the one before it. They are separate so that a varying
// `continue` does not make a loop's trip count varying.
struct Flow {
  Number skipping = Number::boolean(false);  // The rest of this iteration, or of the function.
  Number leaving = Number::boolean(false);   // The innermost loop.
  Number returned = Number::boolean(false);
  std::optional<Operand> result;  // It means something only where `returned` is true.
};

// The variables whose tensors only the run of a pipeline knows: see swaps.h.
struct Swaps {
  std::vector<size_t> variables = {};                 // Ascending.
  std::vector<std::vector<Value>> arrangements = {};  // Each has a value for each of them.
  Number which = Number::integer(0);
};

struct State {
  Operands variables;  // The value of each `var`, and its declaration.
  Flow flow;
  Swaps swaps;
};

class Scope {
 public:
  enum class Kind { Let, Var, Parameter, Index, Capture };

  struct Name {
    Span span;
    Kind kind;
    Value value;      // Of all but a `var`,
    size_t variable;  // whose value is state.variables[variable].
    int hidden = -1;  // The name that this one hides.
  };

  // Forgets the names declared during its life.
  class Block {
   public:
    explicit Block(Scope& scope) : scope_(scope), size_(scope.names_.size()) {}
    ~Block() { scope_.truncate(size_); }
    Block(const Block&) = delete;
    Block& operator=(const Block&) = delete;

   private:
    Scope& scope_;
    size_t size_;
  };

  void declare(Span name, Kind kind, Value value);

  const Name* find(std::string_view name) const;
  const Name* hidden_by(const Name& name) const {
    return name.hidden < 0 ? nullptr : &names_[name.hidden];
  }
  const Value& value_of(const Name& name) const {
    return name.kind == Kind::Var ? state.variables[name.variable].value : name.value;
  }
  // Those that are not hidden, oldest first.
  std::vector<const Name*> names() const;

  State state;

 private:
  void truncate(size_t size);

  std::vector<Name> names_;
  std::unordered_map<std::string_view, int> latest_;
};

}  // namespace tile::check
