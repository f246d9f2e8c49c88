#include "tools/editor/answers.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "tools/reference/reference.h"

namespace tile {
namespace {

std::string code_block(const std::vector<std::string>& lines) {
  return fmt::format("```tile\n{}\n```\n", fmt::join(lines, "\n"));
}

// Of the tiles that its line computes, those of its type. Passes may have resized a long tile, so
// the element type decides if no shape matches.
std::set<std::string> chosen_layouts(Document& document, const Sighting& tile) {
  constexpr std::string_view kIn = "] in ";
  std::set<std::string> exact;
  std::set<std::string> resized;
  for (const std::string& fact : document.costs(tile.line)) {
    const size_t in = fact.find(kIn);
    if (in == std::string::npos || !fact.starts_with(tile.element + '[')) continue;
    (fact.starts_with(tile.element + tile.shape) ? exact : resized)
        .insert(fact.substr(in + kIn.size()));
  }
  return exact.empty() && tile.shape.find('?') != std::string::npos ? resized : exact;
}

std::string describe_value(Document& document, std::string_view name,
                           std::span<const Sighting> sightings) {
  std::vector<std::string> lines;
  std::set<std::string> layouts;
  for (const Sighting& seen : sightings) {
    std::string line =
        fmt::format("{}: {}{}{}", name, seen.type, seen.value.empty() ? "" : " = ", seen.value);
    if (std::ranges::count(lines, line) == 0) lines.push_back(std::move(line));
    if (seen.line > 0) layouts.merge(chosen_layouts(document, seen));
  }
  return code_block(lines) +
         (layouts.empty() ? "" : fmt::format("\nLayout: `{}`\n", fmt::join(layouts, "` or `")));
}

// How many tokens start before the offset.
size_t tokens_before(const Document& document, uint32_t offset) {
  const auto begin_of = [](const Lexeme& token) { return token.span.begin; };
  return std::ranges::lower_bound(document.tokens(), offset, {}, begin_of) -
         document.tokens().begin();
}

bool is_in_comment_or_string(const Document& document, uint32_t offset) {
  return std::ranges::any_of(lex(document.source()), [&](const Lexeme& lexeme) {
    if (lexeme.text().starts_with("//"))
      return lexeme.span.begin < offset && lexeme.span.line() == document.source().line_of(offset);
    return (lexeme.kind == Lexeme::Kind::Comment || lexeme.text().starts_with('"')) &&
           lexeme.span.begin < offset && offset < lexeme.span.end;
  });
}

}  // namespace

std::string hover_text(Document& document, uint32_t offset) {
  const Names names(document);
  std::vector<std::string> parts;
  if (const std::optional<size_t> token = names.name_at(offset)) {
    const std::string name(document.tokens()[*token].text());
    const std::vector<Topic> topics = names.meanings(*token);
    const bool is_described =
        !topics.empty() && (!topics[0].signatures.empty() || is_in_library(*topics[0].place.file));
    if (const auto sightings = names.sightings(*token); !sightings.empty() && !is_described)
      parts.push_back(describe_value(document, name, sightings));
    for (const Topic& topic : topics) {
      const std::string heading =
          is_described
              ? code_block({topic.signatures.empty() ? name : topic.signatures[0].text}) + '\n'
              : "";
      if (std::string text = heading + markdown_of(topic); !text.empty())
        parts.push_back(std::move(text));
    }
  }
  const std::vector<std::string>& costs = document.costs(document.source().line_of(offset));
  if (!costs.empty()) {
    parts.push_back(fmt::format("This line, on {}:\n```text\n{}\n```\n", document.arch().name,
                                fmt::join(costs, "\n")));
  }
  return fmt::format("{}", fmt::join(parts, "\n---\n"));
}

std::vector<Completion> completions(const Document& document, uint32_t offset) {
  using enum Completion::Kind;
  if (is_in_comment_or_string(document, offset)) return {};
  const Names names(document);
  const std::vector<Lexeme>& tokens = document.tokens();
  size_t count = tokens_before(document, offset);
  // The word that is being typed is no context.
  if (count > 0 && tokens[count - 1].span.end >= offset &&
      tokens[count - 1].kind != Lexeme::Kind::Mark)
    --count;
  const std::string_view before = count > 0 ? tokens[count - 1].text() : "";

  std::vector<Completion> found;
  std::set<std::string> taken;
  const auto offer = [&](Completion completion) {
    if (taken.insert(completion.name).second) found.push_back(std::move(completion));
  };
  if (before == ".") {
    if (count < 2 || tokens[count - 2].kind != Lexeme::Kind::Name) return {};
    for (const Sighting& seen : names.sightings(count - 2)) {
      for (const std::string& field : seen.fields) offer({field, Field});
    }
    return found;
  }
  if (before == "import") {
    for (const Topic& topic : library_topics()) {
      if (!topic.module.empty()) offer({topic.module, Module});
    }
    return found;
  }
  for (const Topic& topic : names.visible_at(offset, before == "launch")) {
    if (ast::binary_operator(topic.names[0])) continue;
    if (!topic.signatures.empty()) {
      offer({topic.names[0], Function, topic.signatures[0].text, markdown_of(topic)});
      continue;
    }
    const auto seen =
        document.has(topic.place) ? document.sightings(topic.place) : std::span<const Sighting>();
    offer({topic.names[0], Variable, seen.empty() ? "" : seen[0].type, markdown_of(topic)});
  }
  if (before == "launch") return found;
  for (const char* word :
       {"array",    "blocks", "break", "const",  "continue", "else", "false", "fn",  "for",
        "if",       "import", "in",    "kernel", "launch",   "let",  "mut",   "new", "out",
        "pipeline", "return", "step",  "struct", "tensor",   "tile", "true",  "var", "while"})
    offer({word, Keyword});
  return found;
}

std::optional<OpenCall> call_around(const Document& document, uint32_t offset) {
  const std::vector<Lexeme>& tokens = document.tokens();
  OpenCall call;
  int depth = 0;
  for (size_t i = tokens_before(document, offset); i-- > 1;) {
    const Lexeme& token = tokens[i];
    depth += token.closes() - token.opens();
    if (depth > 0 || (depth == 0 && token.opens())) continue;
    if (token.is("{")) break;
    if (token.is("=") && call.position == 0) call.name = tokens[i - 1].text();
    if (token.is(",")) ++call.position;
    if (depth == 0) continue;
    if (token.is("(") && tokens[i - 1].kind == Lexeme::Kind::Name) {
      call.overloads = Names(document).meanings(i - 1);
      std::erase_if(call.overloads, [](const Topic& topic) { return topic.signatures.empty(); });
      if (!call.overloads.empty()) return call;
    }
    call = {};
    depth = 0;
  }
  return std::nullopt;
}

}  // namespace tile
