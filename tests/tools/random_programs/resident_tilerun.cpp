// tilerun without a process for each run, since a CUDA context takes longer to make than a random
// program takes to run. It reads a JSON list on each line: a folder, then the arguments. It answers
// with another: the exit status, and what was written.
#include <filesystem>
#include <iostream>
#include <nlohmann/json.hpp>

#include "tests/system/tool_runner.h"

int main() try {
  using nlohmann::json;
  for (std::string line; std::getline(std::cin, line);) {
    const std::vector<std::string> request = json::parse(line);
    std::filesystem::current_path(request.at(0));
    const auto result = tile::run_tool(tile::tilerun, {request.begin() + 1, request.end()});
    std::cout << json{result.status, result.err + result.out} << '\n' << std::flush;
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
