#include "compiler/check/evaluate/scope.h"

#include <utility>

namespace tile::check {

void Scope::declare(Span name, Kind kind, Value value) {
  int& latest = latest_.try_emplace(name.text(), -1).first->second;
  const size_t variable = state.variables.size();
  if (kind == Kind::Var) state.variables.push_back({std::exchange(value, {}), name});
  names_.push_back({name, kind, std::move(value), variable, latest});
  latest = static_cast<int>(names_.size()) - 1;
}

const Scope::Name* Scope::find(std::string_view name) const {
  const auto found = latest_.find(name);
  return found == latest_.end() || found->second < 0 ? nullptr : &names_[found->second];
}

std::vector<const Scope::Name*> Scope::names() const {
  std::vector<const Name*> visible;
  for (const Name& name : names_) {
    if (find(name.span.text()) == &name) visible.push_back(&name);
  }
  return visible;
}

void Scope::truncate(size_t size) {
  for (; names_.size() > size; names_.pop_back()) {
    latest_[names_.back().span.text()] = names_.back().hidden;
    state.variables.resize(names_.back().variable);
  }
  Swaps& swaps = state.swaps;
  while (!swaps.variables.empty() && swaps.variables.back() >= state.variables.size()) {
    swaps.variables.pop_back();
    for (std::vector<Value>& arrangement : swaps.arrangements) arrangement.pop_back();
    if (swaps.variables.empty()) swaps = {};
  }
}

}  // namespace tile::check
