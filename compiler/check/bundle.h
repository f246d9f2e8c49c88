// A program's own files, so that it can be loaded where they are not.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

namespace tile {

class Diagnostics;
class Program;

struct BundledFile {
  std::string path;  // Only for messages.
  std::string text;
  std::map<std::string, size_t> imports;  // What each path that it imports is, in the bundle.
};

// The main file comes first. The standard library is no part of it.
using Bundle = std::vector<BundledFile>;

Bundle bundle_of(const Program& program);
// As load_program. It reads no file.
std::shared_ptr<Program> load_bundle(const Bundle& bundle, Diagnostics& diagnostics);

}  // namespace tile
