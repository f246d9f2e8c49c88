#include "compiler/transform/write_sum.h"

#include <algorithm>

namespace tile {

using namespace ir;

std::vector<const Value*> terms_of(const Nesting& nesting, const Affine& sum) {
  std::vector<const Value*> terms;
  for (const auto& [term, factor] : sum.terms) terms.push_back(term);
  std::ranges::sort(terms, {}, [&](const Value* term) {
    const Op& op = term->definition != nullptr ? *term->definition : *nesting.of(term).owner;
    const Values& peers = term->definition != nullptr ? op.results : op.regions[0].arguments;
    return std::pair(nesting.of(op).first, std::ranges::find(peers, term) - peers.begin());
  });
  return terms;
}

Value* write_sum(const Builder& out, const Nesting& nesting, const Affine& sum,
                 const std::function<Value*(const Value*)>& now) {
  const ScalarType index = out.kernel().index_type;
  Value* total = out.integer(index, sum.constant);
  for (const Value* term : terms_of(nesting, sum)) {
    Value* factor = out.integer(index, sum.terms.at(term));
    total =
        out(ScalarOp::Add, {out(ScalarOp::Mul, {out.convert(now(term), index), factor}), total});
  }
  return total;
}

}  // namespace tile
