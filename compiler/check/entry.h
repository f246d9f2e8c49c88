// The REPL's entries: the consecutive statements of one `blocks(1)` kernel, checked one at a time.
#pragma once

#include "compiler/check/check.h"

namespace tile {

// The names that entries have defined, and their sources. An entry makes a new scope and leaves the
// earlier one as it was, `var`s included, so that a failed entry loses nothing.
class EntryScope;

struct EntryRequest {
  std::string path;
  std::string text;  // Declarations and statements, then perhaps an expression.
  std::vector<std::string> include_folders;
  int threads = 0;           // The stated thread count, or 0.
  bool print_result = true;  // As `print` would, if the last expression has a value.
  bool checks_indices = false;
};

struct CheckedEntry {
  std::shared_ptr<const EntryScope> scope;
  std::vector<std::string> names;    // All that the scope has, the prelude's and builtins too.
  std::vector<std::string> kernels;  // Those that this entry defines, pipelines included.
  ir::Values held;  // Every IR value that those names hold, through tuples, windows and captures.
  // Of the last expression, if there is one.
  ir::Values result;
  std::string result_type;
  std::optional<Layout> result_layout;  // The layout that it is, or its stated one.
};

// Appends the entry's ops, which may use values held by `earlier` (null at first), to the body of
// `kernel`, adds its `shared` buffers, and sets `threads` for this entry alone. The caller makes
// the Grid and takes the ops away afterwards, though they stay alive. A later name hides an earlier
// one.
std::optional<CheckedEntry> check_entry(const std::shared_ptr<const EntryScope>& earlier,
                                        const EntryRequest& request, ir::Kernel& kernel,
                                        Diagnostics& diagnostics);

}  // namespace tile
