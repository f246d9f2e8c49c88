// NumPy's .npz files: zip archives of .npy files, as np.savez and np.savez_compressed write them.
#pragma once

#include "runtime/support/files.h"
#include "tools/tensor/tensor_source.h"

namespace tile {

// With no name, the archive's only array.
TensorSource read_npz(const std::shared_ptr<const InputFile>& file,
                      const std::optional<std::string>& name);
bool looks_like_npz(const InputFile& file);

}  // namespace tile
