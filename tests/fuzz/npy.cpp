#include "tools/tensor/npy.h"

#include "tests/fuzz/tensor_file.h"

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  tile::read_tensor_file({data, size}, tile::open_npy);
  return 0;
}
