#pragma once

#include <atomic>
#include <string>

namespace tile {

// The name of a file that is removed with this object, or by `remove_temporary_files`.
class TemporaryPath {
 public:
  explicit TemporaryPath(std::string path);
  ~TemporaryPath();
  TemporaryPath(const TemporaryPath&) = delete;
  TemporaryPath& operator=(const TemporaryPath&) = delete;

  const std::string& path() const { return path_; }

 private:
  std::string path_;
  std::atomic<char*>& listed_;
};

// For the handler of a signal that ends the process.
void remove_temporary_files();

}  // namespace tile
