#include "tools/run/tilerun.h"

#include <ostream>

#include "tools/run/run_file.h"

namespace tile {

int tilerun(const std::vector<std::string>& arguments, Console& console) {
  return report_failures(console, "tilerun", [&] {
    const RunOptions options = parse_run_options(arguments);
    if (options.reply) {
      console.out << *options.reply;
    } else if (options.file) {
      run_file(options, console);
    } else {
      throw UsageError("give a .tile or .ptx file");
    }
    return kSuccess;
  });
}

}  // namespace tile
