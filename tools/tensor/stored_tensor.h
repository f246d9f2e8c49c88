// The part that tensor file formats share: elements, one after another, somewhere in a file.
#pragma once

#include "runtime/support/files.h"
#include "tools/tensor/tensor_source.h"

namespace tile {

struct StoredTensor {
  ScalarType type = ScalarType::F32;
  Shape shape;
  uint64_t offset = 0;
  bool big_endian = false;
  bool column_major = false;
  bool long_double = false;  // The host's, which is read as an f64.
};

// Throws a UserError unless the file is long enough.
TensorSource open_stored(std::shared_ptr<const InputFile> file, const StoredTensor& stored);

// Of a file's tensors, the one that is named, or else the only one. Throws a UserError.
std::string choose_tensor(const std::string& path, std::vector<std::string> names,
                          const std::optional<std::string>& name);

// A clone without Git LFS has a few lines of text in the place of each large file.
bool is_git_lfs_pointer(const InputFile& file);
constexpr const char* kGitLfsAdvice =
    "it is a Git LFS pointer, and `git lfs pull` fetches the data";

// Of a header's field.
uint64_t read_little_endian(const InputFile& file, uint64_t offset, int bytes);
void write_little_endian(OutputFile& file, uint64_t number, int bytes);

}  // namespace tile
