#include "tools/reference/topics.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <deque>
#include <ranges>
#include <set>

#include "compiler/check/builtins/builtin.h"
#include "compiler/check/program/library.h"
#include "compiler/syntax/parse.h"

namespace tile {
namespace {

constexpr std::string_view kModules = "stdlib/modules/";
constexpr std::string_view kBuiltinsFile = "stdlib/builtins.tile";
constexpr std::string_view kBuiltinMark = "// builtin ";

std::vector<std::string> words_of(std::string_view text, char separator) {
  std::vector<std::string> words;
  for (const auto part : std::views::split(text, separator)) {
    std::string word(part.begin(), part.end());
    word.erase(0, word.find_first_not_of(' '));
    if (!word.empty()) words.push_back(std::move(word));
  }
  return words;
}

// If some of the lines start with `///`, the others are for those who read the code.
void read_comment(Span declaration, Topic& topic) {
  const SourceFile& source = *declaration.file;
  std::deque<std::string_view> lines;
  for (int line = declaration.line() - 1; line >= 1; --line) {
    if (!source.line_text(line).starts_with("//")) break;
    lines.push_front(source.line_text(line));
  }
  const auto is_for_users = [](std::string_view line) { return line.starts_with("///"); };
  if (is_in_library(source) || std::ranges::any_of(lines, is_for_users))
    std::erase_if(lines, std::not_fn(is_for_users));
  for (std::string_view line : lines) {
    line.remove_prefix(is_for_users(line) ? 3 : 2);
    if (line.starts_with(' ')) line.remove_prefix(1);
    const bool is_example = !topic.example.empty() || line.starts_with(">>> ");
    (is_example ? topic.example : topic.meaning).append(line).append("\n");
  }
}

Topic commented_topic(std::vector<std::string> names, Span place) {
  Topic topic{std::move(names), place};
  read_comment(place, topic);
  if (const std::string& path = place.file->path; path.starts_with(kModules))
    topic.module = words_of(words_of(path.substr(kModules.size()), '/')[0], '.')[0];
  return topic;
}

void add_parameter(Signature& signature, std::string_view name, std::string_view text,
                   bool is_positional) {
  if (!signature.parameters.empty() && signature.parameters.back().is_positional == is_positional)
    signature.text += ", ";
  const size_t begin = signature.text.size();
  signature.text += text;
  signature.parameters.push_back({std::string(name), begin, signature.text.size(), is_positional});
}

std::string on_one_line(std::string_view text) {
  return fmt::format("{}", fmt::join(words_of(text, '\n'), " "));
}

Signature signature_of(const ast::Function& function) {
  const bool hides = is_in_library(*function.span.file);
  Signature signature{on_one_line(join(function.span, function.name.span).text())};
  const auto add = [&](Span name, Span whole, const ast::ExprPtr& fallback, bool is_positional) {
    if (hides && check::is_private(name.text())) return;
    const bool is_optional = hides && fallback && check::is_private(fallback->span.text());
    add_parameter(signature, name.text(),
                  is_optional ? fmt::format("{}?", name.text()) : on_one_line(whole.text()),
                  is_positional);
  };
  if (!function.generics.empty()) signature.text += '<';
  for (const ast::Generic& generic : function.generics) {
    const Span last = generic.default_value     ? generic.default_value->span
                      : generic.constraint_span ? generic.constraint_span
                                                : generic.name.span;
    add(generic.name.span, join(generic.name.span, last), generic.default_value, false);
  }
  if (!function.generics.empty()) signature.text += '>';
  signature.text += function.is_struct ? " { " : "(";
  for (const ast::Parameter& parameter : function.parameters)
    add(parameter.pattern.span, parameter.span, parameter.default_value, true);
  signature.text += function.is_struct ? " }" : ")";
  if (function.result) signature.text += " -> " + on_one_line(function.result->span.text());
  std::ranges::stable_partition(signature.parameters, &Signature::Parameter::is_positional);
  return signature;
}

Signature signature_of(const check::Builtin& builtin) {
  Signature signature{fmt::format("fn {}(", builtin.name)};
  for (const std::string& word : words_of(builtin.parameters, ',')) {
    // `tid` takes its arguments only to refuse them with advice.
    if (!check::is_private(word) && word != "none...")
      add_parameter(signature, word.substr(0, word.find_first_of("?.")), word, true);
  }
  signature.text += ')';
  return signature;
}

void add_builtins(const SourceFile& source, std::vector<Topic>& topics) {
  std::set<std::string, std::less<>> documented;
  const auto add = [&](Topic topic) {
    for (const std::string& name : topic.names) {
      const check::Value* value = check::find_builtin(name);
      if (!value) throw InternalError(fmt::format("there is no builtin `{}` to document", name));
      // `tf32` is a function only to refuse a call with advice.
      if (const auto* function = value->as<check::Function>(); function && name != "tf32")
        topic.signatures.push_back(signature_of(*function->builtin));
      documented.insert(name);
    }
    topics.push_back(std::move(topic));
  };
  for (const Lexeme& comment : lex(source)) {
    if (comment.text().starts_with(kBuiltinMark))
      add(commented_topic(words_of(comment.text().substr(kBuiltinMark.size()), ' '), comment.span));
  }
  for (const std::string_view name : check::builtin_names()) {
    if (!check::is_private(name) && !documented.contains(name))
      add({{std::string(name)}, {&source}});
  }
}

}  // namespace

bool is_in_library(const SourceFile& source) {
  return std::ranges::any_of(check::embedded_files(), [&](const check::EmbeddedFile& file) {
    return file.path == source.path;
  });
}

Topic topic_of(const ast::Function& function) {
  Topic topic = commented_topic({std::string(function.name.text)}, function.name.span);
  // In a loaded kernel, a struct's fields have taken the place of its parameter.
  Diagnostics none;
  const std::optional<ast::File> as_written =
      function.kind == ast::Function::Kind::fn ? std::nullopt : parse_part(function.span, none);
  topic.signatures = {signature_of(as_written ? as_written->functions.at(0) : function)};
  return topic;
}

Topic topic_of(const ast::Constant& constant) {
  return commented_topic({std::string(constant.name.text)}, constant.name.span);
}

const std::vector<Topic>& library_topics() {
  static std::deque<SourceFile> sources;
  static const std::vector<Topic> all = [] {
    std::vector<Topic> topics;
    for (const check::EmbeddedFile& file : check::embedded_files()) {
      const SourceFile& source = sources.emplace_back(std::string(file.path), file.text);
      if (file.path == kBuiltinsFile) add_builtins(source, topics);
      Diagnostics diagnostics;
      const ast::File tree = parse_file(source, diagnostics).value();
      const auto add_public = [&](const auto& declarations) {
        for (const auto& declaration : declarations) {
          if (!check::is_private(declaration.name.text)) topics.push_back(topic_of(declaration));
        }
      };
      add_public(tree.constants);
      add_public(tree.functions);
    }
    std::ranges::stable_sort(
        topics, {}, [](const Topic& topic) { return std::tie(topic.module, topic.names.front()); });
    return topics;
  }();
  return all;
}

}  // namespace tile
