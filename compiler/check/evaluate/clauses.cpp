#include "compiler/check/evaluate/clauses.h"

#include "compiler/check/errors.h"

namespace tile::check {

const ast::Clause* find_clause(const ast::Function& function, std::string_view name) {
  for (const ast::Clause& clause : function.clauses) {
    if (clause.name.text == name) return &clause;
  }
  return nullptr;
}

void check_clauses(const ast::Function& function) {
  for (const ast::Clause& clause : function.clauses) {
    const std::string_view name = clause.name.text;
    if (name != "grad" && name != "asm") {
      throw error("bad-clause", clause.span, "a `fn` has no `{}` clause", name)
          .note("what is launched is declared with `kernel`");
    }
    if (find_clause(function, name) != &clause)
      throw error("bad-clause", clause.name.span, "the clause `{}` is given twice", name);
  }
}

}  // namespace tile::check
