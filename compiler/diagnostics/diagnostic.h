#pragma once

#include <exception>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

#include "compiler/diagnostics/source.h"

namespace tile {

enum class Severity { error, warning };

// The other operand, a call on the way here, or (with no span) a likely fix.
struct Note {
  Span span;
  std::string message;
};

struct Diagnostic {
  // The kind of mistake, such as "shape-mismatch". Tests match on it.
  std::string name;
  Severity severity = Severity::error;
  Span span;
  std::string message;
  std::vector<Note> notes;
};

// "FILE:LINE:COLUMN: error: MESSAGE", the source line with the span marked, then the notes.
std::string render(const Diagnostic& diagnostic, bool color = false);

// What one run has to say, in the order it was found.
class Diagnostics {
 public:
  // A second diagnostic of the same name at the same place is dropped: unrolled loops and repeated
  // calls meet one mistake many times.
  void report(Diagnostic diagnostic);
  void error(std::string name, Span span, std::string message, std::vector<Note> notes = {});
  void warning(std::string name, Span span, std::string message, std::vector<Note> notes = {});

  // Keeps alive what owns the sources that spans point into.
  void keep(std::shared_ptr<const void> sources) { sources_.push_back(std::move(sources)); }

  int error_count() const;
  bool has_errors() const { return error_count() > 0; }
  const std::vector<Diagnostic>& all() const { return all_; }
  std::string render(bool color = false) const;

 private:
  std::vector<Diagnostic> all_;
  std::vector<std::shared_ptr<const void>> sources_;
};

// A mistake in the user's program: throw CompileError("name", span, "...").note("try ...");
class CompileError : public std::exception {
 public:
  CompileError(std::string name, Span span, std::string message)
      : diagnostic{std::move(name), Severity::error, span, std::move(message), {}} {}

  CompileError& note(Span span, std::string message) {
    diagnostic.notes.push_back({span, std::move(message)});
    return *this;
  }
  CompileError& note(std::string message) { return note({}, std::move(message)); }

  const char* what() const noexcept override { return diagnostic.message.c_str(); }

  Diagnostic diagnostic;
};

// A bug in Tile.
class InternalError : public std::logic_error {
 public:
  using std::logic_error::logic_error;
};

}  // namespace tile
