#pragma once

#include <map>

#include "runtime/support/files.h"
#include "tools/tensor/tensor_source.h"

namespace tile {

// With no name, the file's only tensor.
TensorSource open_safetensors(const std::string& path, const std::optional<std::string>& name);

void write_safetensors(OutputFile& file, const std::map<std::string, const HostTensor*>& tensors);

}  // namespace tile
