// A source file in a Python process.
//
// Threads: the GIL guards every table of compiled code, so a launch takes no lock. The compiler
// runs without the GIL, one thread at a time for each program. Nothing here is ever destroyed,
// since a CUDA graph may launch a kernel long after Python has let go of it.
#pragma once

#include <mutex>
#include <shared_mutex>

#include "compiler/driver/compilation.h"
#include "python/native/errors.h"

namespace tile::python {

// For os.register_at_fork. A child would inherit the locks of a compiler that no longer runs.
void wait_for_compilers_before_fork();
void resume_after_fork(bool in_child);
// The GIL must be released.
std::shared_lock<std::shared_mutex> hold_off_forks();

class JitProgram {
 public:
  explicit JitProgram(const Source& source);

  const Compilation& compilation() const { return *compilation_; }
  const Program& program() const { return compilation_->program(); }

  // Does `work` without the GIL, and keeps nothing.
  void compile(const std::function<void(Compilation&)>& work);

  // The table's entry, which `make(Compilation&)` gives if there is none yet.
  template <class Table, class Make>
  auto& find_or_compile(Table& table, const typename Table::key_type& key, const Make& make) {
    if (const auto found = table.find(key); found != table.end()) return found->second;
    std::optional<Turn> turn = wait_for_turn();
    if (const auto found = table.find(key); found != table.end()) return found->second;
    typename Table::mapped_type made;
    const std::string warnings = run([&](const Compilation::Sink& sink) {
      Compilation attempt = compilation_->fork(sink);
      made = make(attempt);
    });
    auto& entry = table[key] = std::move(made);
    turn.reset();  // A warning runs the user's code.
    if (!warnings.empty()) warn(warnings);
    return entry;
  }

 private:
  struct Turn {
    std::shared_lock<std::shared_mutex> against_forks;
    std::unique_lock<std::mutex> against_threads;
  };

  Turn wait_for_turn();
  // Gives the warnings, or throws Rejected.
  static std::string run(const std::function<void(const Compilation::Sink&)>& stage);

  std::mutex compiler_;
  std::optional<Compilation> compilation_;
};

}  // namespace tile::python
