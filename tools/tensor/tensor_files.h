// Tensors as the command line names them.
#pragma once

#include "runtime/support/paths.h"
#include "tools/tensor/tensor_source.h"

namespace tile {

// "x.npy", "model.safetensors" or "model.safetensors:name", and likewise "data.npz:name".
struct TensorPath {
  std::string file;
  std::optional<std::string> name;

  bool is_npy() const { return has_extension(file, ".npy"); }
  bool is_npz() const { return has_extension(file, ".npz"); }  // These are only read.
};

std::optional<TensorPath> parse_tensor_path(std::string_view text);

// A file, or else a typed-in or generated value.
TensorSource open_value(std::string_view text, uint64_t seed);

struct TensorToSave {
  TensorPath path;  // With a name, unless it is a .npy file.
  const HostTensor* tensor;
};

// Throws the UserError that saving would, as far as the paths tell. It does not read the tensors.
void check_destinations(std::span<const TensorToSave> tensors);

// Tensors with one .safetensors path share the file with those that it has. No file is replaced
// until all are written.
void save_tensors(std::span<const TensorToSave> tensors);

}  // namespace tile
