#include "tools/editor/names.h"

#include <algorithm>
#include <filesystem>

#include "compiler/check/program/program.h"
#include "compiler/syntax/walk.h"

namespace tile {
namespace {

Topic topic_of_local(Span name) { return {{std::string(name.text())}, name}; }

// Two documents each have their own copy of a file, and may spell its path differently.
bool is_same_place(Span a, Span b) {
  using std::filesystem::path;
  return a.begin == b.begin &&
         path(a.file->path).lexically_normal() == path(b.file->path).lexically_normal();
}

}  // namespace

Names::Names(const Document& document) : document_(document) {
  for (const ast::Constant& constant : document.tree().constants)
    declarations_.insert(constant.name.span.begin);
  for (const ast::Function& function : document.tree().functions)
    declarations_.insert(function.name.span.begin);
  const auto declare_lambda = [&](const ast::Expr& expr) {
    if (const auto* lambda = expr.as<ast::Lambda>()) declare(*lambda->function, expr.span);
  };
  for (const ast::Constant& constant : document.tree().constants)
    ast::walk(*constant.value, declare_lambda);
  for (const ast::Function& function : document.tree().functions) {
    declare(function, {function.span.file, function.name.span.end, function.span.end});
    for (const ast::Clause& clause : function.clauses) labels_.insert(clause.span.begin);
    ast::walk(function, declare_lambda);
  }
}

Names::Key Names::key_of(std::string_view name, uint32_t offset) const {
  return {*std::prev(declarations_.upper_bound(offset)), name, offset};
}

void Names::add(Span name, uint32_t begin, uint32_t end) {
  const Local* local = &locals_.emplace_back(name, begin, end);
  by_key_.emplace(key_of(name.text(), begin), local);
  by_offset_.emplace(name.begin, local);
}

void Names::declare(const ast::Function& function, Span extent) {
  for (const ast::Generic& generic : function.generics)
    add(generic.name.span, extent.begin, extent.end);
  for (const ast::Parameter& parameter : function.parameters)
    declare(parameter.pattern, extent.begin, extent.end);
  for (const ast::Parameter& parameter : function.parameters) {
    if (parameter.type) declare_sizes(*parameter.type, extent);
  }
  declare(function.body);
}

void Names::declare(const ast::Block& block) {
  for (const ast::Stmt& statement : block.statements) {
    if (const auto* node = statement.as<ast::Binding>())
      declare(node->pattern, statement.span.end, block.span.end);
    if (const auto* node = statement.as<ast::Block>()) declare(*node);
    if (const auto* node = statement.as<ast::While>()) declare(node->body);
    if (const auto* node = statement.as<ast::For>()) {
      declare(node->index, node->body.span.begin, node->body.span.end);
      declare(node->body);
    }
    if (const auto* node = statement.as<ast::If>()) {
      declare(node->then);
      declare(node->otherwise);
    }
  }
}

void Names::declare(const ast::Pattern& pattern, uint32_t begin, uint32_t end) {
  if (pattern.kind == ast::Pattern::Kind::name) add(pattern.span, begin, end);
  for (const ast::Pattern& member : pattern.members) declare(member, begin, end);
}

// A run-time size is declared by the first shape that names it.
void Names::declare_sizes(const ast::Type& type, Span extent) {
  const auto declare_new = [&](const ast::Expr& expr) {
    const auto* name = expr.as<ast::Name>();
    if (!name || !globals(name->text, false).empty()) return;
    if (!nearest_local(name->span, false)) add(name->span, extent.begin, extent.end);
  };
  for (const ast::Type& member : type.members) declare_sizes(member, extent);
  if (type.element) ast::walk(*type.element, declare_new);
  for (const ast::ExprPtr& argument : type.more_arguments) ast::walk(*argument, declare_new);
  if (!type.shape) return;
  for (const ast::ExprPtr& size : *type.shape) ast::walk(*size, declare_new);
}

std::vector<const Names::Local*> Names::locals_at(uint32_t offset) const {
  std::vector<const Local*> visible;
  for (const Local& local : locals_) {
    if (local.begin <= offset && offset < local.end) visible.push_back(&local);
  }
  std::ranges::stable_sort(visible, std::greater(), &Local::begin);
  return visible;
}

const Names::Local* Names::nearest_local(Span name, bool is_called) const {
  const Key here = key_of(name.text(), name.begin);
  const auto last = by_key_.upper_bound(Key{std::get<0>(here), name.text(), 0});
  for (auto entry = by_key_.lower_bound(here); entry != last; ++entry) {
    const Local* local = entry->second;
    if (name.begin >= local->end) continue;
    // A call skips the names that cannot be called.
    const std::span<const Sighting> seen = document_.sightings(local->name);
    if (!is_called || seen.empty() || seen[0].can_be_called) return local;
  }
  return nullptr;
}

std::vector<Topic> Names::globals(std::string_view name, bool kernels) const {
  std::vector<Topic> topics;
  const auto is_wanted = [&](std::string_view other) { return name.empty() || other == name; };
  if (const Program* program = document_.program()) {
    const check::Symbols& all = kernels ? program->main().visible_kernels : program->main().visible;
    const auto [first, last] =
        name.empty() ? std::pair(all.begin(), all.end()) : all.equal_range(name);
    for (const auto& [own, symbol] : std::ranges::subrange(first, last)) {
      if (symbol.constant) topics.push_back(topic_of(*symbol.constant));
      for (const check::Definition& overload : symbol.overloads)
        topics.push_back(topic_of(*overload.function));
    }
  } else {
    for (const ast::Constant& constant : document_.tree().constants) {
      if (!kernels && is_wanted(constant.name.text)) topics.push_back(topic_of(constant));
    }
    for (const ast::Function& function : document_.tree().functions) {
      if (kernels == (function.kind != ast::Function::Kind::fn) && is_wanted(function.name.text))
        topics.push_back(topic_of(function));
    }
  }
  if (kernels || (!name.empty() && !topics.empty())) return topics;
  for (const Topic& topic : library_topics()) {
    for (size_t i = 0; i < topic.names.size(); ++i) {
      if (!topic.module.empty() || !is_wanted(topic.names[i])) continue;
      Topic& alone = topics.emplace_back(topic);
      alone.names = {topic.names[i]};
      if (!topic.signatures.empty()) alone.signatures = {topic.signatures[i]};
    }
  }
  return topics;
}

std::optional<size_t> Names::name_at(uint32_t offset) const {
  const std::vector<Lexeme>& tokens = document_.tokens();
  auto token = std::ranges::lower_bound(tokens, offset, {},
                                        [](const Lexeme& each) { return each.span.end; });
  for (; token != tokens.end() && token->span.begin <= offset; ++token) {
    if (token->kind == Lexeme::Kind::Name) return token - tokens.begin();
  }
  return std::nullopt;
}

// A field, an argument's or a clause's name, or a word of a `for` or an `import`.
bool Names::is_no_reference(size_t token) const {
  const std::vector<Lexeme>& tokens = document_.tokens();
  if (token == 0 || token + 1 == tokens.size()) return token > 0 && tokens[token - 1].is(".");
  const Lexeme& before = tokens[token - 1];
  const auto is_loop_word = [](const Lexeme& word) { return word.is("in") || word.is("step"); };
  const bool follows_operand = before.kind == Lexeme::Kind::Literal || before.closes() ||
                               (before.kind == Lexeme::Kind::Name && !is_loop_word(before));
  return before.is(".") || before.is("import") ||
         ((before.is("(") || before.is(",")) && tokens[token + 1].is("=")) ||
         (is_loop_word(tokens[token]) && follows_operand && !before.is("}") &&
          !before.is("kernel") && !before.is("pipeline") && !before.is("launch")) ||
         labels_.contains(tokens[token].span.begin);
}

std::vector<Topic> Names::meanings(size_t token) const {
  const std::vector<Lexeme>& tokens = document_.tokens();
  const Span name = tokens[token].span;
  if (by_offset_.contains(name.begin)) return {topic_of_local(by_offset_.at(name.begin)->name)};
  if (is_no_reference(token)) return {};
  const std::string_view before = token > 0 ? tokens[token - 1].text() : "";
  if (before == "launch" || before == "kernel" || before == "pipeline")
    return globals(name.text(), true);
  const bool is_called = token + 1 < tokens.size() && tokens[token + 1].is("(");
  if (const Local* local = nearest_local(name, is_called)) return {topic_of_local(local->name)};
  std::vector<Topic> topics = globals(name.text(), false);
  return topics.empty() ? globals(name.text(), true) : topics;
}

std::vector<Span> Names::uses_of(std::string_view name, const Topic& topic) const {
  std::vector<Span> uses;
  const auto is_it = [&](const Topic& other) { return is_same_place(other.place, topic.place); };
  for (size_t i = 0; i < document_.tokens().size(); ++i) {
    const Lexeme& token = document_.tokens()[i];
    if (token.is(name) && std::ranges::any_of(meanings(i), is_it)) uses.push_back(token.span);
  }
  return uses;
}

std::span<const Sighting> Names::sightings(size_t token) const {
  const Span name = document_.tokens()[token].span;
  std::span<const Sighting> nearest = document_.sightings(name);
  const std::vector<Topic> topics = meanings(token);
  if (!nearest.empty() || topics.empty()) return nearest;
  for (const Span use : uses_of(name.text(), topics[0])) {
    if (!document_.sightings(use).empty() && (nearest.empty() || use.begin < name.begin))
      nearest = document_.sightings(use);
  }
  return nearest;
}

std::vector<Topic> Names::visible_at(uint32_t offset, bool to_launch) const {
  std::vector<Topic> topics;
  for (const Local* local : locals_at(offset)) {
    if (!to_launch) topics.push_back(topic_of_local(local->name));
  }
  std::ranges::move(globals("", to_launch), std::back_inserter(topics));
  return topics;
}

}  // namespace tile
