#include "runtime/support/files.h"

#include <fmt/format.h>
#include <sys/file.h>

#include <cerrno>
#include <cstring>
#include <filesystem>
#include <random>

#include "runtime/support/user_error.h"

namespace tile {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void cannot(std::string_view verb, const std::string& path, std::string_view cause) {
  throw UserError(fmt::format("cannot {} {}: {}", verb, path, cause));
}

}  // namespace

InputFile::InputFile(std::string path) : path_(std::move(path)) {
  std::error_code error;
  size_ = fs::file_size(path_, error);
  if (error) cannot("read", path_, error.message());
  file_.reset(std::fopen(path_.c_str(), "rb"));
  if (!file_) cannot("read", path_, std::strerror(errno));
}

void InputFile::require_bytes(uint64_t offset, uint64_t bytes) const {
  if (offset <= size_ && bytes <= size_ - offset) return;
  throw UserError(fmt::format("{} is truncated: it ends after {} bytes", path_, size_));
}

void InputFile::read(uint64_t offset, std::span<std::byte> into) const {
  require_bytes(offset, into.size());
  if (into.empty()) return;
  if (fseeko(file_.get(), static_cast<off_t>(offset), SEEK_SET) != 0 ||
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

OutputFile::OutputFile(std::string path) : path_(std::move(path)) {
  std::error_code error;
  const fs::file_status old = fs::status(path_, error);
  if (fs::exists(old) && !fs::is_regular_file(old)) {
    file_.reset(std::fopen(path_.c_str(), "wb"));
    if (!file_) fail();
    return;
  }
  destination_ = fs::weakly_canonical(path_, error);  // Through any symbolic link.
  if (error) cannot("write", path_, error.message());
  temporary_ = fs::path(destination_)
                   .replace_filename(fmt::format(".tile-{:08x}.partial", std::random_device()()));
  file_.reset(std::fopen(temporary_.c_str(), "wbx"));
  if (!file_) fail();
  if (fs::exists(old)) fs::permissions(temporary_, old.permissions(), error);
}

OutputFile::~OutputFile() {
  if (!temporary_.empty()) std::remove(temporary_.c_str());
}

void OutputFile::fail() const { cannot("write", path_, std::strerror(errno)); }

void OutputFile::write(std::span<const std::byte> bytes) {
  if (!bytes.empty() && std::fwrite(bytes.data(), bytes.size(), 1, file_.get()) != 1) fail();
}

void OutputFile::flush() {
  if (std::fflush(file_.get()) != 0) fail();
}

void OutputFile::commit() {
  if (std::fclose(file_.release()) != 0) fail();
  if (!temporary_.empty() && std::rename(temporary_.c_str(), destination_.c_str()) != 0) fail();
  temporary_.clear();
}

LockedFile::LockedFile(std::string path)
    : path_(std::move(path)), file_(std::fopen(path_.c_str(), "abe")) {
  if (!file_) cannot("write", path_, std::strerror(errno));
  while (flock(fileno(file_.get()), LOCK_EX) != 0) {
    if (errno != EINTR) cannot("lock", path_, std::strerror(errno));
  }
}

void LockedFile::append(std::string_view text) {
  if (std::fwrite(text.data(), 1, text.size(), file_.get()) != text.size() ||
      std::fflush(file_.get()) != 0) {
    cannot("write", path_, std::strerror(errno));
  }
}

void write_file(const std::string& path, std::string_view contents) {
  OutputFile file(path);
  file.write(contents);
  file.commit();
}

}  // namespace tile
