// NumPy's .npy files, versions 1 to 3.
#pragma once

#include "runtime/support/files.h"
#include "tools/tensor/tensor_source.h"

namespace tile {

TensorSource open_npy(const std::string& path);

// NumPy has no bf16 or 8-bit floats, so those are written as float32.
void write_npy(OutputFile& file, const HostTensor& tensor);

}  // namespace tile
