#include "tools/reference/reference.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>
#include <map>
#include <ranges>

#include "compiler/check/errors.h"
#include "runtime/support/user_error.h"

namespace tile {
namespace {

constexpr std::string_view kIntroduction = R"(# Reference

Every name of the library, with an example for [the REPL](tools.md#the-repl). `:help NAME` shows an entry there, and so does hovering in
[an editor](tools.md#editors). [The language](language.md) has the rules that they share.

In a signature, `?` marks what may be left out, and `...` stands for any number of arguments. The names in `<...>` are
inferred, or given by name, as in `sum(t, axis = 1)`. Functions of elements take scalars, arrays and tiles alike.

`tilec --reference` writes this page from the comments in [stdlib/](../stdlib), so make changes there.
)";

std::string title_of(const Topic& topic) {
  return topic.names[0] == "*" ? "Products of " + topic.module
                               : fmt::format("{}", fmt::join(topic.names, ", "));
}

std::string anchor_of(std::string_view title) {
  std::string anchor;
  for (const char letter : title) {
    if (letter != ',') anchor += letter == ' ' ? '-' : static_cast<char>(std::tolower(letter));
  }
  return anchor;
}

// By name.
std::map<std::string, const Topic*> names_in(const std::string& module) {
  std::map<std::string, const Topic*> names;
  for (const Topic& topic : library_topics()) {
    for (const std::string& name : topic.names) {
      if (topic.module == module && name != "*") names.emplace(name, &topic);
    }
  }
  return names;
}

std::string start_of_section(const std::string& module) {
  std::vector<std::string> links;
  for (const auto& [name, topic] : names_in(module))
    links.push_back(fmt::format("[{}](#{})", name, anchor_of(title_of(*topic))));
  return fmt::format(
      "\n## {}\n\n{}\n{}\n", module.empty() ? "The prelude" : "Module " + module,
      module.empty() ? "Every file sees these:" : fmt::format("These need `import {};`:", module),
      fmt::join(links, ",\n"));
}

}  // namespace

std::string markdown_of(const Topic& topic) {
  return topic.meaning + (topic.example.empty() ? "" : "\n```repl\n" + topic.example + "```\n");
}

std::string reference_page() {
  std::string page(kIntroduction);
  const Topic* previous = nullptr;
  for (const Topic& topic : library_topics()) {
    if (!previous || previous->module != topic.module) page += start_of_section(topic.module);
    if (!previous || title_of(*previous) != title_of(topic))
      page += "\n### " + title_of(topic) + '\n';
    std::vector<std::string> signatures;
    for (const Signature& signature : topic.signatures)
      signatures.push_back('`' + signature.text + '`');
    if (!signatures.empty()) page += fmt::format("\n{}\n", fmt::join(signatures, ", "));
    page += '\n' + markdown_of(topic);
    previous = &topic;
  }
  return page;
}

std::string help_on(const std::string& name) {
  std::vector<std::string> parts;
  std::vector<std::string_view> known;
  for (const Topic& topic : library_topics()) {
    known.insert(known.end(), topic.names.begin(), topic.names.end());
    const size_t place = std::ranges::find(topic.names, name) - topic.names.begin();
    if (place == topic.names.size()) continue;
    parts.push_back(fmt::format(
        "{}\n\n{}{}{}{}", topic.signatures.empty() ? name : topic.signatures[place].text,
        topic.meaning,
        topic.module.empty() ? "" : fmt::format("It needs `import {};`.\n", topic.module),
        topic.example.empty() ? "" : "\n", topic.example));
  }
  if (const auto names = names_in(name); !names.empty()) {
    parts.push_back(
        fmt::format("`import {};` gives {}.\n", name, fmt::join(names | std::views::keys, ", ")));
  }
  if (!parts.empty()) return fmt::format("{}", fmt::join(parts, "\n"));
  CompileError failure("unknown-name", {}, fmt::format("the library has no `{}`", name));
  check::suggest(failure, name, known);
  const std::vector<Note>& notes = failure.diagnostic.notes;
  throw UserError(failure.diagnostic.message + (notes.empty() ? "" : "; " + notes[0].message));
}

}  // namespace tile
