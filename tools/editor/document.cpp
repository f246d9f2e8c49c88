#include "tools/editor/document.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <filesystem>
#include <ranges>
#include <set>
#include <sstream>

#include "compiler/check/limits.h"
#include "compiler/check/observer.h"
#include "compiler/check/program/library.h"
#include "compiler/check/program/program.h"
#include "compiler/check/unknown_names.h"
#include "runtime/support/user_error.h"
#include "tools/run/ready_kernel.h"
#include "tools/run/run_file.h"
#include "tools/tensor/tensor_files.h"
#include "tools/tensor/text_cursor.h"

namespace tile {
namespace {

namespace fs = std::filesystem;

constexpr int kMostMendings = 4;
constexpr size_t kMostSightings = 4;

void overwrite(const BrokenPart& part, const std::vector<Lexeme>& tokens, std::string& text) {
  uint32_t begin = part.span.begin;
  auto token = std::ranges::lower_bound(tokens, begin, {},
                                        [](const Lexeme& each) { return each.span.begin; });
  // A plain `let x =` stays, so that x is still declared.
  if (part.is_statement && tokens.end() - token > 2 && (token->is("let") || token->is("var")) &&
      token[1].kind == Lexeme::Kind::Name && token[2].is("=") &&
      token[2].span.end + 2 <= part.span.end)
    begin = token[2].span.end;
  std::string_view failing = part.is_statement ? "_;" : "";
  const auto rest = std::span(text).subspan(begin, part.span.end - begin);
  if (std::ssize(rest) - std::ranges::count(rest, '\n') < std::ssize(failing)) failing = "";
  for (char& letter : rest) {
    if (letter == '\n') continue;
    letter = failing.empty() ? ' ' : failing.front();
    failing.remove_prefix(failing.empty() ? 0 : 1);
  }
}

Sighting sighting_of(const check::Value& value, const ir::Kernel& kernel, const std::string& path) {
  using namespace check;
  Sighting sighting{.type = type_text(value, kernel),
                    .can_be_called = value.is<Function>() || value.is<ScalarType>()};
  if (const auto* type = value.as<ScalarType>()) sighting.value = name_of(*type);
  if (const auto* layout = value.as<Layout>()) sighting.value = to_string(*layout);
  if (const auto* structure = value.as<Struct>())
    sighting.fields.assign(structure->fields.begin(), structure->fields.end());
  const auto* number = value.as<Number>();
  if (number && number->is_known()) sighting.value = to_string(*number);
  if (!number || !number->is_tile() || number->layout()) return sighting;
  const ir::Op* definition = number->run_time()->definition;
  if (definition && definition->span && definition->span.file->path == path)
    sighting.line = definition->span.line();
  sighting.element = name_of(number->type());
  sighting.shape = shape_text(number->shape());
  return sighting;
}

// A comment such as `// tilerun softmax.tile 'x=randn(2, 5)' -D T=bf16`.
struct RunComment {
  Span span;
  RunOptions options;
};

// Prose may start with the word too, so the next one must be a source's name.
std::optional<RunComment> as_run_comment(const Lexeme& comment) {
  TextCursor cursor(comment.text());
  if (!comment.text().starts_with("//")) return std::nullopt;
  while (cursor.take('/')) {
  }
  if (cursor.take_word() != "tilerun" || !TextCursor(cursor).take_word().ends_with(".tile"))
    return std::nullopt;
  return RunComment{comment.span, parse_run_options(split_arguments(cursor.rest()))};
}

// Tensor files are looked for beside the source. One that is not there, such as a pipe, binds
// nothing.
Bindings bindings_of(const RunOptions& options, const fs::path& folder) {
  NamedTexts values;
  for (const auto& [name, text] : options.values) {
    const std::optional<TensorPath> path = parse_tensor_path(text);
    std::error_code missing;
    if (path && fs::is_regular_file(folder / path->file, missing)) {
      values[name] = folder / text;
    } else if (!path && !fs::exists(text, missing)) {
      values[name] = text;
    }
  }
  return bindings_of(RunSetting{options, open_values(values, 0), Device::cpu(nullptr)});
}

// The library's own files use names that are hidden from others.
bool is_copy_of_library(const SourceFile& source) {
  return std::ranges::any_of(check::embedded_files(), [&](const check::EmbeddedFile& file) {
    return source.text == file.text;
  });
}

}  // namespace

Document::Document(const std::string& path, std::string_view text,
                   std::vector<std::string> include_folders)
    : source_(path, text.size() > check::kMaxSourceBytes ? "" : text),
      tokens_(lex_without_comments(source_)),
      include_folders_(std::move(include_folders)) {
  if (text.size() > check::kMaxSourceBytes) {  // It counts as empty, and the loader says why.
    load_program_text(path, std::string(text), {}, found_);
    shown_ = found_.all();
    return;
  }
  try {
    mend();
    if (mended_ && !is_copy_of_library(source_)) check();
  } catch (const std::exception& error) {
    shown_.push_back({"internal",
                      Severity::error,
                      {},
                      fmt::format("internal error: {}\n{}", error.what(), kAskForReport)});
  }
}

void Document::mend() {
  std::string text = source_.text;
  for (int round = 0; round < kMostMendings; ++round) {
    auto copy = std::make_unique<SourceFile>(source_.path, text);
    Diagnostics errors;
    if (std::optional<ast::File> tree = parse_file(*copy, errors)) {
      tree_ = std::move(*tree);
      mended_ = std::move(copy);
      return;
    }
    Diagnostics again;
    for (const BrokenPart& part : find_broken_parts(round == 0 ? source_ : *copy, again)) {
      overwrite(part, tokens_, text);
      broken_.push_back({&source_, part.span.begin, part.span.end});
    }
    if (round == 0) shown_ = again.all();
  }
}

void Document::check() {
  const fs::path folder = fs::path(source_.path).parent_path();
  const auto unless_wrong = [&](Span comment, const auto& action) {
    try {
      action();
    } catch (const std::runtime_error& error) {  // A UsageError or a UserError.
      show({"run-comment", Severity::warning, comment, error.what()});
    }
  };
  std::vector<RunComment> comments;
  for (const Lexeme& lexeme : lex(source_)) {
    unless_wrong(lexeme.span, [&] {
      if (auto comment = as_run_comment(lexeme)) comments.push_back(std::move(*comment));
    });
  }
  for (const RunComment& comment : comments | std::views::reverse) {
    if (comment.options.arch) arch_ = comment.options.arch;
    for (const std::string& each : comment.options.include_folders)
      include_folders_.push_back(folder / each);
  }

  program_ = load_program_text(source_.path, mended_->text, include_folders_, found_);
  for (const Diagnostic& diagnostic : found_.all()) show(diagnostic);
  if (!program_) return;

  // A kernel with no comment of its own takes the bindings of the first.
  std::optional<Bindings> first;
  std::set<std::string> checked;
  for (RunComment& comment : comments) {
    unless_wrong(comment.span, [&] {
      const std::string kernel = settle_run(*program_, comment.options);
      const Bindings bindings = bindings_of(comment.options, folder);
      if (!first) first = bindings;
      if (checked.insert(kernel).second) check(kernel, bindings);
    });
  }
  const Bindings shared = first.value_or(Bindings{});
  for (const std::string& kernel : standalone_kernel_names(*program_, shared.defines)) {
    if (!checked.contains(kernel)) check(kernel, shared);
  }
  // The checker reports a statement's first unknown name, and the others are not in unused code.
  if (std::ranges::count(shown_, "unknown-name", &Diagnostic::name) > 0) return;
  for (const Diagnostic& warning : unknown_names(*program_)) {
    if (has(warning.span)) show(warning);
  }
}

void Document::check(const std::string& kernel, const Bindings& bindings) {
  const check::Observer observer = [&](Span name, const check::Value& value, const ir::Kernel& in) {
    if (!has(name) || sightings(name).size() >= kMostSightings) return;
    std::vector<Sighting>& seen = sightings_[name.begin];
    Sighting sighting = sighting_of(value, in, source_.path);
    if (std::ranges::count(seen, sighting) == 0) seen.push_back(std::move(sighting));
  };
  const check::Restore watching(check::observer, &observer);
  Diagnostics diagnostics;
  try {
    if (auto checked = check_kernel(*program_, kernel, bindings, diagnostics))
      unexplained_.push_back(std::move(*checked));
  } catch (const CompileError& error) {
    diagnostics.report(error.diagnostic);
  }
  for (Diagnostic diagnostic : diagnostics.all()) {
    // That is no mistake in a generic kernel, but it limits what can be checked.
    if (diagnostic.name == "unbound-parameter" &&
        std::ranges::count(find_kernel(*program_, kernel).generics, diagnostic.span,
                           [](const ast::Generic& generic) { return generic.name.span; }) > 0) {
      diagnostic = {
          std::string(kNeedsRunComment), Severity::warning, diagnostic.span,
          fmt::format("what depends on `{0}` is not checked until it has a value, as from "
                      "a comment `// tilerun {1} -k {2} -D {0}=VALUE`",
                      diagnostic.span.text(), fs::path(source_.path).filename().string(), kernel)};
    }
    show(std::move(diagnostic));
  }
}

void Document::show(Diagnostic diagnostic) {
  const Span span = diagnostic.span;
  const bool is_unknown =
      diagnostic.name.starts_with("unknown-") || diagnostic.name == "unchecked-name";
  const auto follows_from = [&](Span broken) {
    if (has(span) && span.begin < broken.end && broken.begin <= span.begin) return true;
    return is_unknown && std::ranges::any_of(tokens_, [&](const Lexeme& token) {
             return broken.begin <= token.span.begin && token.span.end <= broken.end &&
                    token.is(span.text());
           });
  };
  const auto says_the_same = [&](const Diagnostic& other) {
    return span && other.span == span && (other.name == diagnostic.name || is_unknown);
  };
  // The comment may name a kernel that is broken.
  if (diagnostic.name == "run-comment" && !broken_.empty()) return;
  if (std::ranges::none_of(broken_, follows_from) && std::ranges::none_of(shown_, says_the_same))
    shown_.push_back(std::move(diagnostic));
}

std::span<const Sighting> Document::sightings(Span name) const {
  const auto found = sightings_.find(name.begin);
  return found == sightings_.end() ? std::span<const Sighting>() : found->second;
}

void Document::explain(const ir::Kernel& kernel) try {
  const Target target{.arch = arch_};
  const KernelRequest request{&kernel, ahead_of_time_forms(kernel, target)};
  std::istringstream text(
      generate({&request, 1}, {.target = target, .explain = true, .emit_code = false}).explanation);
  // "FILE:LINE: SOURCE", and then its facts, indented.
  const std::string header = source_.path + ':';
  int line = 0;
  for (std::string row; std::getline(text, row);) {
    if (!row.starts_with("    ")) {
      line = row.starts_with(header) ? std::stoi(row.substr(header.size())) : 0;
    } else if (const std::string fact = row.substr(4);
               line > 0 && std::ranges::count(costs_[line], fact) == 0) {
      costs_[line].push_back(fact);
    }
  }
} catch (const CompileError& error) {
  const Span span = has(error.diagnostic.span) ? error.diagnostic.span : kernel.span;
  costs_[span.line()].push_back("error: " + error.diagnostic.message);
}

const std::vector<std::string>& Document::costs(int line) {
  for (const ir::Kernel& kernel : std::exchange(unexplained_, {})) explain(kernel);
  return costs_[line];
}

}  // namespace tile
