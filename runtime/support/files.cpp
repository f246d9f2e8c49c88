#include "runtime/support/files.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstring>
#include <filesystem>
#include <random>
#include <tuple>

#include "runtime/support/paths.h"
#include "runtime/support/user_error.h"

namespace tile {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void cannot(std::string_view verb, const std::string& path, std::string_view cause) {
  throw UserError(fmt::format("cannot {} {}: {}", verb, path, cause));
}

bool lock(std::FILE* file) {
  while (flock(fileno(file), LOCK_EX) != 0) {
    if (errno != EINTR) return false;
  }
  return true;
}

// Only root may give a file away, and other users only to their own groups.
void copy_access(const std::string& from, std::FILE* to) {
  struct stat old{};
  if (stat(from.c_str(), &old) != 0) return;
  std::ignore = fchown(fileno(to), old.st_uid, old.st_gid) == 0 ||
                fchown(fileno(to), static_cast<uid_t>(-1), old.st_gid) == 0;
  fchmod(fileno(to), old.st_mode & ACCESSPERMS);
}

}  // namespace

InputFile::InputFile(std::string path) : path_(std::move(path)) {
  std::error_code error;
  const bool is_pipe = fs::is_fifo(path_, error);
  if (!is_pipe) size_ = fs::file_size(path_, error);
  if (error) cannot("read", path_, error.message());
  file_.reset(std::fopen(path_.c_str(), "rb"));
  if (!file_) cannot("read", path_, std::strerror(errno));
  if (is_pipe) drain_pipe();
}

void InputFile::drain_pipe() {
  std::array<char, BUFSIZ> chunk;
  while (!std::feof(file_.get())) {
    piped_.append(chunk.data(), std::fread(chunk.data(), 1, chunk.size(), file_.get()));
    if (std::ferror(file_.get())) cannot("read", path_, std::strerror(errno));
  }
  size_ = piped_.size();
  file_.reset();
}

void InputFile::require_bytes(uint64_t offset, uint64_t bytes) const {
  if (offset <= size_ && bytes <= size_ - offset) return;
  throw UserError(fmt::format("{} is truncated: it ends after {} bytes", path_, size_));
}

void InputFile::read(uint64_t offset, std::span<std::byte> into) const {
  require_bytes(offset, into.size());
  if (into.empty()) return;
  if (!file_) {
    std::memcpy(into.data(), &piped_[offset], into.size());
  } else if (fseeko(file_.get(), static_cast<off_t>(offset), SEEK_SET) != 0 ||
             std::fread(into.data(), into.size(), 1, file_.get()) != 1) {
    cannot("read", path_, std::feof(file_.get()) ? "it shrank" : std::strerror(errno));
  }
}

std::string InputFile::read(uint64_t offset, uint64_t bytes) const {
  require_bytes(offset, bytes);
  std::string text(bytes, '\0');
  read(offset, std::as_writable_bytes(std::span(text)));
  return text;
}

std::string read_file(const std::string& path) {
  const InputFile file(path);
  return file.read(0, file.size());
}

void check_writable(const std::string& path) {
  if (is_stream(path)) return;
  std::error_code error;
  const fs::file_status old = fs::status(path, error);
  if (!fs::status_known(old)) cannot("write", path, error.message());
  if (fs::is_directory(old)) cannot("write", path, std::strerror(EISDIR));
  // A rename asks only the folder, and root may write to anything, so the mode is looked at too.
  constexpr auto kWrite = fs::perms::owner_write | fs::perms::group_write | fs::perms::others_write;
  if (fs::exists(old) && ((old.permissions() & kWrite) == fs::perms::none ||
                          faccessat(AT_FDCWD, path.c_str(), W_OK, AT_EACCESS) != 0)) {
    cannot("write", path, "it is read-only");
  }
  if (faccessat(AT_FDCWD, resolve_links(path).parent_path().c_str(), W_OK, AT_EACCESS) != 0)
    cannot("write", path, std::strerror(errno));
}

OutputFile::OutputFile(std::string path) : path_(std::move(path)) {
  if (is_stream(path_)) {
    file_.reset(std::fopen(path_.c_str(), "ab"));  // Standard output may go to the end of a log.
    if (!file_) fail();
    return;
  }
  check_writable(path_);
  destination_ = resolve_links(path_);
  std::random_device random;
  temporary_.emplace(
      fs::path(destination_)
          .replace_filename(fmt::format(".tile-{:08x}{:08x}.partial", random(), random())));
  file_.reset(std::fopen(temporary_->path().c_str(), "wbx"));
  if (!file_) fail();
  copy_access(destination_, file_.get());
}

void OutputFile::fail() const { cannot("write", path_, std::strerror(errno)); }

void OutputFile::write(std::span<const std::byte> bytes) {
  if (!bytes.empty() && std::fwrite(bytes.data(), bytes.size(), 1, file_.get()) != 1) fail();
}

void OutputFile::flush() {
  if (std::fflush(file_.get()) != 0) fail();
}

void OutputFile::make_durable() {
  flush();
  if (temporary_ && fdatasync(fileno(file_.get())) != 0) fail();
}

void OutputFile::commit() {
  if (std::fclose(file_.release()) != 0) fail();
  if (temporary_ && std::rename(temporary_->path().c_str(), destination_.c_str()) != 0) fail();
  temporary_.reset();
}

LockedFile::LockedFile(std::string path)
    : path_(std::move(path)), file_(std::fopen(path_.c_str(), "abe")) {
  if (!file_) cannot("write", path_, std::strerror(errno));
  if (!lock(file_.get())) cannot("lock", path_, std::strerror(errno));
}

void LockedFile::append(std::string_view text) {
  if (std::fwrite(text.data(), 1, text.size(), file_.get()) != text.size() ||
      std::fflush(file_.get()) != 0) {
    cannot("write", path_, std::strerror(errno));
  }
}

FolderLock::FolderLock(const std::string& path) : folder_(std::fopen(path.c_str(), "rbe")) {
  if (folder_) lock(folder_.get());
}

void write_file(const std::string& path, std::string_view contents) {
  OutputFile file(path);
  file.write(contents);
  file.commit();
}

}  // namespace tile
