#include "compiler/check/program/library.h"

#include <fmt/format.h>

#include <algorithm>
#include <deque>
#include <mutex>
#include <utility>

#include "compiler/syntax/parse.h"

namespace tile::check {
namespace {

constexpr std::string_view kModules = "stdlib/modules/";

// In the prelude, a declaration starts a line, and no other line starts with its keyword.
std::string_view declared_name(std::string_view line) {
  if (!line.starts_with("fn ") && !line.starts_with("const ")) return {};
  line.remove_prefix(line.find(' ') + 1);
  return line.substr(0, line.find_first_of("(<: "));
}

class Prelude {
 public:
  Prelude() {
    for (const EmbeddedFile& file : embedded_files()) {
      if (!file.path.starts_with(kModules))
        index(sources_.emplace_back(std::string(file.path), file.text));
    }
  }

  const Symbol* find(std::string_view name) {
    const auto found = entries_.find(name);
    if (found == entries_.end()) return nullptr;
    const std::scoped_lock lock(mutex_);
    Entry& entry = found->second;
    for (const Span part : std::exchange(entry.unparsed, {})) parse(part, entry.symbol);
    return &entry.symbol;
  }

  std::vector<std::string_view> names() const {
    std::vector<std::string_view> names;
    for (const auto& [name, entry] : entries_) names.push_back(name);
    return names;
  }

 private:
  struct Entry {
    std::vector<Span> unparsed;
    Symbol symbol;
  };

  void index(const SourceFile& source) {
    const auto size = static_cast<uint32_t>(source.text.size());
    Span* previous = nullptr;
    for (int line = 1; line <= source.line_of(size); ++line) {
      const std::string_view name = declared_name(source.line_text(line));
      if (name.empty()) continue;
      if (previous) previous->end = source.line_start(line);
      previous =
          &entries_[name].unparsed.emplace_back(Span{&source, source.line_start(line), size});
    }
  }

  void parse(Span part, Symbol& symbol) {
    Diagnostics diagnostics;
    std::optional<ast::File> tree = parse_part(part, diagnostics);
    if (!tree) throw InternalError("the prelude does not parse:\n" + diagnostics.render());
    const Module& module =
        modules_.emplace_back(Module{.is_library = true, .tree = std::move(*tree)});
    symbol.module = &module;
    for (const ast::Constant& constant : module.tree.constants) symbol.constant = &constant;
    for (const ast::Function& function : module.tree.functions)
      symbol.overloads.push_back({&function, &module});
  }

  std::mutex mutex_;
  std::deque<SourceFile> sources_;
  std::deque<Module> modules_;
  std::map<std::string_view, Entry> entries_;
};

Prelude& prelude() {
  static Prelude instance;
  return instance;
}

}  // namespace

const Symbol* find_in_prelude(std::string_view name) { return prelude().find(name); }

std::vector<std::string_view> prelude_names() { return prelude().names(); }

const EmbeddedFile* find_library_module(std::string_view name) {
  const auto files = embedded_files();
  const auto found =
      std::ranges::find(files, fmt::format("{}{}.tile", kModules, name), &EmbeddedFile::path);
  return found == files.end() ? nullptr : &*found;
}

}  // namespace tile::check
