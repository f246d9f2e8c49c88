#include "tools/run/tilerun.h"

#include <ostream>

#include "tools/repl/repl.h"
#include "tools/run/run_file.h"

namespace tile {

int tilerun(const std::vector<std::string>& arguments, Console& console) {
  return report_failures(console, "tilerun", [&]() -> int {
    const RunOptions options = parse_run_options(arguments);
    if (options.reply) {
      console.out << *options.reply;
    } else if (options.file) {
      run_file(options, console);
    } else if (options.statements) {
      run_statements(options, console);
    } else {
      return run_repl(options, console);
    }
    return kSuccess;
  });
}

}  // namespace tile
