#include "python/native/jit_program.h"

#include <algorithm>

namespace tile::python {
namespace {

std::shared_mutex* fork_lock = new std::shared_mutex;

// The compiler's advice is for the command line.
Diagnostic in_python_terms(Diagnostic diagnostic) {
  for (Note& note : diagnostic.notes) {
    for (const auto& [flag, keyword] :
         {std::pair<std::string_view, const char*>{"with `-D ", "with the keyword `"},
          {"`-I FOLDER`", "`include=[FOLDER]`"}}) {
      const size_t place = note.message.find(flag);
      if (place != std::string::npos) note.message.replace(place, flag.size(), keyword);
    }
  }
  return diagnostic;
}

Rejected::Cause cause_of(const Diagnostic& error) {
  using enum Rejected::Cause;
  if (error.name == "unbound-parameter") return MissingArgument;
  const bool is_in_keyword = error.span && error.span.file->path.starts_with("-D ");
  const bool is_of_array = std::ranges::any_of(
      error.notes, [](const Note& note) { return note.message.starts_with("the argument `"); });
  return is_in_keyword || error.name == "argument-rank" || error.name == "require-failed" ||
                 (error.name == "unmet-constraint" && is_of_array)
             ? UnsuitableArgument
             : Program;
}

}  // namespace

std::shared_lock<std::shared_mutex> hold_off_forks() { return std::shared_lock(*fork_lock); }

void wait_for_compilers_before_fork() {
  const nb::gil_scoped_release others_may_run;
  fork_lock->lock();
}

// The old lock knows its owner and its waiters by thread, and the child has none of those.
void resume_after_fork(bool in_child) {
  if (in_child) {
    fork_lock = new std::shared_mutex;
  } else {
    fork_lock->unlock();
  }
}

JitProgram::JitProgram(const Source& source) {
  const std::string warnings = run([&](const Compilation::Sink& sink) {
    const auto against_forks = hold_off_forks();
    compilation_ = Compilation(source, sink).fork([](const Diagnostic&) {});
  });
  if (!warnings.empty()) warn(warnings);
}

void JitProgram::compile(const std::function<void(Compilation&)>& work) {
  std::optional<Turn> turn = wait_for_turn();
  const std::string warnings = run([&](const Compilation::Sink& sink) {
    Compilation attempt = compilation_->fork(sink);
    work(attempt);
  });
  turn.reset();
  if (!warnings.empty()) warn(warnings);
}

JitProgram::Turn JitProgram::wait_for_turn() {
  const nb::gil_scoped_release others_may_run;
  return {hold_off_forks(), std::unique_lock(compiler_)};
}

std::string JitProgram::run(const std::function<void(const Compilation::Sink&)>& stage) {
  const nb::gil_scoped_release others_may_run;
  std::string said;
  std::optional<Rejected::Cause> cause;
  const auto without_last_newline = [&] { return said.substr(0, said.size() - 1); };
  try {
    stage([&](const Diagnostic& diagnostic) {
      said += render(in_python_terms(diagnostic));
      if (!cause && diagnostic.severity == Severity::error) cause = cause_of(diagnostic);
    });
  } catch (const CompilationFailed&) {
    throw Rejected(without_last_newline(), cause.value_or(Rejected::Cause::Program));
  }
  return without_last_newline();
}

}  // namespace tile::python
