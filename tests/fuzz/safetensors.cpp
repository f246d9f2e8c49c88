#include "tools/tensor/safetensors.h"

#include <cstring>

#include "tests/fuzz/json_mutation.h"
#include "tests/fuzz/tensor_file.h"

extern "C" size_t LLVMFuzzerCustomMutator(char* data, size_t size, size_t room, unsigned seed) {
  return tile::mutate(data, size, room, seed, [](std::string file, tile::Dice& dice) {
    uint64_t length = 0;
    if (file.size() < sizeof length) return file;
    std::memcpy(&length, file.data(), sizeof length);
    const auto header = tile::with_another_json_value(file.substr(sizeof length, length), dice);
    file.replace(sizeof length, length, header);
    length = header.size();
    std::memcpy(file.data(), &length, sizeof length);
    return file;
  });
}

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  const auto name = size % 2 == 0 ? std::nullopt : std::optional<std::string>("x");
  tile::read_tensor_file(
      {data, size}, [&](const std::string& path) { return tile::open_safetensors(path, name); });
  return 0;
}
