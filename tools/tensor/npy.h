// NumPy's .npy files, versions 1 to 3.
#pragma once

#include "runtime/support/files.h"
#include "tools/tensor/stored_tensor.h"

namespace tile {

TensorSource open_npy(const std::string& path);
TensorSource read_npy(std::shared_ptr<const InputFile> file);
StoredTensor read_npy_header(const InputFile& file);
bool looks_like_npy(const InputFile& file);

// NumPy has no bf16 or 8-bit floats, so those are written as float32.
void write_npy(OutputFile& file, const HostTensor& tensor);

}  // namespace tile
