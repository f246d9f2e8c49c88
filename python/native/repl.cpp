#include "python/native/repl.h"

#include "python/native/execution.h"
#include "python/native/signals.h"
#include "tools/repl/commands.h"

namespace tile::python {

void Repl::obey(const std::string& input) {
  run([&] { tile::obey(session_, input); });
}

Layout Repl::layout(const std::string& expression) {
  std::optional<Layout> found;
  run([&] { found = layout_of(session_, expression); });
  return *found;
}

void Repl::run(const std::function<void()>& work) {
  KernelReport printed;
  std::string said;
  std::exception_ptr failure;
  {
    const nb::gil_scoped_release others_may_run;
    const auto against_forks = hold_off_forks();
    const std::lock_guard against_threads(busy_);
    const SignalsHandled signals(true);
    try {
      work();
    } catch (const CompilationFailed&) {
      failure = std::make_exception_ptr(Rejected(err_.str()));
    } catch (...) {
      failure = std::current_exception();
    }
    printed.output = std::exchange(out_, {}).str();
    said = std::exchange(err_, {}).str();
  }
  deliver(printed);
  if (failure) std::rethrow_exception(failure);
  if (!said.empty()) warn(said);
}

}  // namespace tile::python
