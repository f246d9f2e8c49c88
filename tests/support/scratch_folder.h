#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace tile {

// An empty folder that is removed, with its contents, when this goes away.
class ScratchFolder {
 public:
  ScratchFolder();
  ~ScratchFolder();
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;

  std::string path(std::string_view name = "") const { return root_ / name; }

  // Gives the new file's path.
  std::string write(std::string_view name, std::string_view contents) const;
  std::string read(std::string_view name) const;

 private:
  std::filesystem::path root_;
};

}  // namespace tile
