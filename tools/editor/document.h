// One version of a file in an editor, and what the checker finds in it.
//
// A file that is being typed seldom parses. So each broken statement is overwritten with one that
// parses and then fails, and each broken declaration with spaces:
//
//   let e = exp(v -       becomes       let e =_;
//
// The checker already keeps a failed statement from causing errors in later ones, and every offset
// stays as it was.
#pragma once

#include <map>

#include "compiler/arch/arch.h"
#include "compiler/check/check.h"
#include "compiler/syntax/parse.h"

namespace tile {

// The name of the diagnostic for a generic kernel that nothing binds. It is only advice.
constexpr std::string_view kNeedsRunComment = "needs-run-comment";

// A value that a name took. It may take several, as in a function that is called twice.
struct Sighting {
  std::string type;
  std::string value;  // If it is known at compile time.
  std::vector<std::string> fields;
  bool can_be_called = false;
  // Of a tile with no stated layout: the line that computes it, and its type as --explain has it.
  int line = 0;
  std::string element;
  std::string shape;

  bool operator==(const Sighting&) const = default;
};

class Document {
 public:
  Document(const std::string& path, std::string_view text,
           std::vector<std::string> include_folders);

  const SourceFile& source() const { return source_; }
  const std::vector<Lexeme>& tokens() const { return tokens_; }
  // Of the parts that parse.
  const ast::File& tree() const { return tree_; }
  // Null if an import or a declaration is wrong.
  const Program* program() const { return program_.get(); }

  const std::vector<Diagnostic>& diagnostics() const { return shown_; }
  // Whether it is in this file, or in a mended copy.
  bool has(Span span) const { return span && span.file->path == source_.path; }
  std::span<const Sighting> sightings(Span name) const;

  // What --explain says of a line. The first question schedules the kernels.
  const std::vector<std::string>& costs(int line);
  const Arch& arch() const { return *arch_; }

 private:
  void mend();
  void check();
  void check(const std::string& kernel, const Bindings& bindings);
  void show(Diagnostic diagnostic);
  void explain(const ir::Kernel& kernel);

  SourceFile source_;
  std::vector<Lexeme> tokens_;
  std::vector<std::string> include_folders_;
  const Arch* arch_ = &default_arch();

  std::unique_ptr<SourceFile> mended_;
  std::vector<Span> broken_;
  ast::File tree_;
  Diagnostics found_;  // It keeps the sources that `shown_` points into.
  std::shared_ptr<Program> program_;
  std::vector<Diagnostic> shown_;
  std::map<uint32_t, std::vector<Sighting>> sightings_;  // By the name's offset.

  std::vector<ir::Kernel> unexplained_;
  std::map<int, std::vector<std::string>> costs_;
};

}  // namespace tile
