#pragma once

#include <map>

#include "runtime/support/files.h"
#include "tools/tensor/tensor_source.h"

namespace tile {

// With no name, the file's only tensor.
TensorSource open_safetensors(const std::string& path, const std::optional<std::string>& name);
TensorSource read_safetensors(std::shared_ptr<const InputFile> file,
                              const std::optional<std::string>& name);
bool looks_like_safetensors(const InputFile& file);

using NamedTensors = std::map<std::string, const HostTensor*>;

// Also writes the metadata and the other tensors of the file at `old_path`, if there is one.
void write_safetensors(OutputFile& file, const std::string& old_path, const NamedTensors& tensors);
// Refuses a file whose contents that could not keep.
void check_can_add_to_safetensors(const std::string& path);

}  // namespace tile
