#include "tools/compile/outputs.h"

#include <fmt/format.h>

#include <array>
#include <deque>
#include <filesystem>
#include <set>

#include "compiler/check/program/user_sources.h"
#include "runtime/support/files.h"
#include "runtime/support/paths.h"
#include "runtime/support/user_error.h"

namespace tile {
namespace {

namespace fs = std::filesystem;

std::string for_make(const std::string& path) {
  if (path.find_first_of("\n\t\\") != std::string::npos) {
    throw UserError(fmt::format("a depfile cannot name {:?}", path));
  }
  std::string text;
  for (const char letter : path) {
    if (letter == ' ' || letter == '#' || letter == ':') text += '\\';
    if (letter == '$') text += '$';
    text += letter;
  }
  return text;
}

// tilec writes nothing of these kinds but its own headers, so such a name is a slip.
void check_not_users_work(const std::string& path) {
  constexpr std::array kExtensions{".tile", ".c",   ".cc", ".cpp", ".cxx", ".cu", ".cuh",
                                   ".h",    ".hpp", ".py", ".npy", ".npz", ".pt", ".safetensors"};
  const std::string target = resolve_links(path);
  if (std::error_code missing; fs::file_size(target, missing) == 0 || missing) return;
  for (const char* extension : kExtensions) {
    if (!has_extension(path, extension) && !has_extension(target, extension)) continue;
    throw UserError(
        fmt::format("the output would replace {}, which is a {} file", path, extension));
  }
}

void check_destinations(const std::vector<Output>& outputs, const Program& program) {
  std::set<fs::path> seen;
  for (const Output& output : outputs) {
    std::error_code missing;
    for (const SourceFile* source : user_sources(program)) {
      if (fs::equivalent(output.path, source->path, missing)) {
        throw UserError(fmt::format("the output would replace the source, {}", output.path));
      }
    }
    if (!output.is_header) check_not_users_work(output.path);
    if (!seen.insert(resolve_links(output.path)).second) {
      throw UserError(fmt::format("two outputs would both be {}", output.path));
    }
  }
}

}  // namespace

std::string depfile(const std::string& target, const Program& program) {
  std::string rule = for_make(target) + ":";
  for (const SourceFile* source : user_sources(program)) {
    rule += " \\\n  " + for_make(fs::absolute(source->path));
  }
  return rule + "\n";
}

void write_outputs(const std::vector<Output>& outputs, const Program& program) {
  check_destinations(outputs, program);
  std::deque<OutputFile> files;
  for (const Output& output : outputs) {
    files.emplace_back(output.path).write(output.contents);
    files.back().flush();
  }
  for (OutputFile& file : files) file.commit();
}

}  // namespace tile
