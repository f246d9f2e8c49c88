// Both .npy files and .npz archives of them.
#include "tools/tensor/npy.h"

#include "tests/fuzz/tensor_file.h"
#include "tools/tensor/npz.h"

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  using namespace tile;
  const auto name = size % 2 == 0 ? std::nullopt : std::optional<std::string>("x");
  read_tensor_file({data, size}, [&](const std::string& path) {
    const auto file = std::make_shared<const InputFile>(path);
    return looks_like_npz(*file) ? read_npz(file, name) : read_npy(file);
  });
  return 0;
}
