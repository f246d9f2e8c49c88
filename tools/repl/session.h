// What the REPL remembers, and how an entry is checked, run and kept.
#pragma once

#include "compiler/check/entry.h"
#include "compiler/driver/compilation.h"
#include "compiler/driver/device.h"
#include "tools/cli/console.h"
#include "tools/cli/options.h"
#include "tools/repl/entry_kernel.h"

namespace tile {

// All that one input changed: enough for another process's session to follow without running it.
struct Change {
  int threads = 0;
  std::string device;  // Empty if it stayed.
  std::string path;    // Empty if no entry ran.
  std::string text;
  std::vector<std::string> results;
};

// A method that throws leaves the session as it was.
class Session {
 public:
  Session(const RunOptions& options, Console& console);

  // Opens the device, and says which one `auto` found.
  Change start();
  Change run(const std::string& path, const std::string& text);
  Change run(const std::string& text) { return run(next_path(), text); }
  // Takes a kernel's name, or none for the latest source with kernels, and then tilerun's
  // arguments.
  void run_kernel(std::vector<std::string> arguments);
  Change set_threads(int threads);
  Change set_device(const std::string& name);
  void follow(Change change);
  // Fills `names` before there is any entry.
  void learn_library_names() { names_ = inspect("").names; }

  // These run nothing and define nothing.
  CheckedEntry inspect(const std::string& text);
  // For the GPU, or for the default one on the CPU. With no text, it is the last entry that ran.
  Generated compile_for_gpu(const std::string& text, bool explain);

  const Console& console() const { return console_; }
  const Device& device();
  int threads() const { return threads_; }
  const std::vector<std::string>& names() const { return names_; }

 private:
  struct Entry {
    CheckedEntry checked;
    EntryKernel kernel;
    std::shared_ptr<const Source> source;
  };

  std::string next_path() const;
  Compilation compilation() const;
  Entry check(Compilation& compilation, const EntryRequest& request);
  EntryRequest request(const std::string& path, const std::string& text, bool print) const;
  std::vector<std::string> launch(Compilation& compilation, const EntryKernel& entry);
  void accept(Entry entry, std::vector<std::string> results);

  RunOptions options_;
  Console& console_;
  int threads_;
  std::optional<Device> device_;  // Opened when first needed: a process with a GPU cannot fork.

  ir::Kernel checked_;  // Its body is the latest entry to be checked.
  ir::Region retired_;  // The earlier ones, which define the values that names hold.
  std::shared_ptr<const EntryScope> scope_;
  std::vector<std::string> names_;
  std::map<std::string, std::shared_ptr<const Source>> kernels_;  // Where each was last defined.
  std::shared_ptr<const Source> latest_kernels_;
  Kept kept_;
  std::optional<EntryKernel> last_;
  int entries_ = 0;
};

}  // namespace tile
