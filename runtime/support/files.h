// Failures throw a UserError that names the file and the cause.
#pragma once

#include <cstdint>
#include <cstdio>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "runtime/support/temporary_path.h"

namespace tile {

struct FileCloser {
  void operator()(std::FILE* file) const { std::fclose(file); }
};

// A pipe cannot seek, so it is read into memory at once.
class InputFile {
 public:
  explicit InputFile(std::string path);
  // For what was unpacked from another file.
  InputFile(std::string path, std::string contents)
      : path_(std::move(path)), piped_(std::move(contents)), size_(piped_.size()) {}

  const std::string& path() const { return path_; }
  uint64_t size() const { return size_; }
  void read(uint64_t offset, std::span<std::byte> into) const;
  std::string read(uint64_t offset, uint64_t bytes) const;

 private:
  void drain_pipe();
  void require_bytes(uint64_t offset, uint64_t bytes) const;

  std::string path_;
  std::unique_ptr<std::FILE, FileCloser> file_;  // Null for a pipe.
  std::string piped_;
  uint64_t size_ = 0;
};

std::string read_file(const std::string& path);

// Refuses a file that is read-only, or whose folder is missing or read-only.
void check_writable(const std::string& path);

// Written beside its destination and renamed by `commit`, so that a reader sees the old file or the
// whole new one. A stream, such as a pipe, is written directly.
class OutputFile {
 public:
  explicit OutputFile(std::string path);
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;

  void write(std::span<const std::byte> bytes);
  void write(std::string_view text) { write(std::as_bytes(std::span(text))); }
  // Reports a full disk. Flush every file of a set before committing the first.
  void flush();
  // Waits for the disk, for a file that takes over data that exists nowhere else.
  void make_durable();
  void commit();

 private:
  [[noreturn]] void fail() const;

  std::string path_;
  std::string destination_;
  std::optional<TemporaryPath> temporary_;
  std::unique_ptr<std::FILE, FileCloser> file_;
};

// A file that is created if need be and only grows. Other LockedFiles of it, in any process, wait
// until this one goes away.
class LockedFile {
 public:
  explicit LockedFile(std::string path);

  std::string read() const { return read_file(path_); }
  void append(std::string_view text);

 private:
  std::string path_;
  std::unique_ptr<std::FILE, FileCloser> file_;
};

// Other FolderLocks of the folder, in any process, wait until this one goes away. On a file system
// that cannot lock folders it does nothing.
class FolderLock {
 public:
  explicit FolderLock(const std::string& path);

 private:
  std::unique_ptr<std::FILE, FileCloser> folder_;
};

void write_file(const std::string& path, std::string_view contents);

}  // namespace tile
