#include "python/native/jit_program.h"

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

}  // namespace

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
    const std::shared_lock against_forks(*fork_lock);
    compilation_ = Compilation(source, sink).fork([](const Diagnostic&) {});
  });
  if (!warnings.empty()) warn(warnings);
}

JitProgram::Turn JitProgram::wait_for_turn() {
  const nb::gil_scoped_release others_may_run;
  return {std::shared_lock(*fork_lock), std::unique_lock(compiler_)};
}

std::string JitProgram::run(const std::function<void(const Compilation::Sink&)>& stage) {
  const nb::gil_scoped_release others_may_run;
  std::string said;
  const auto without_last_newline = [&] { return said.substr(0, said.size() - 1); };
  try {
    stage([&](const Diagnostic& diagnostic) { said += render(in_python_terms(diagnostic)); });
  } catch (const CompilationFailed&) {
    throw Rejected(without_last_newline());
  }
  return without_last_newline();
}

}  // namespace tile::python
