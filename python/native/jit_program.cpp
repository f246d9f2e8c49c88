#include "python/native/jit_program.h"

namespace tile::python {
namespace {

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

JitProgram::JitProgram(const Source& source) {
  const std::string warnings = run([&](const Compilation::Sink& sink) {
    compilation_ = Compilation(source, sink).fork([](const Diagnostic&) {});
  });
  if (!warnings.empty()) warn(warnings);
}

std::unique_lock<std::mutex> JitProgram::wait_for_turn() {
  const nb::gil_scoped_release others_may_run;
  return std::unique_lock(compiler_);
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
