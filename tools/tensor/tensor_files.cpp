#include "tools/tensor/tensor_files.h"

#include <fmt/format.h>

#include <filesystem>
#include <list>

#include "runtime/support/user_error.h"
#include "tools/tensor/npy.h"
#include "tools/tensor/safetensors.h"
#include "tools/tensor/typed_value.h"

namespace tile {

std::optional<TensorPath> parse_tensor_path(std::string_view text) {
  constexpr std::string_view kBeforeName = ".safetensors:";
  if (const size_t found = text.find(kBeforeName); found != std::string_view::npos) {
    const size_t name = found + kBeforeName.size();
    return TensorPath{std::string(text.substr(0, name - 1)), std::string(text.substr(name))};
  }
  if (!text.ends_with(".npy") && !text.ends_with(".safetensors")) return {};
  return TensorPath{std::string(text), {}};
}

TensorSource open_value(std::string_view text, uint64_t seed) {
  const std::optional<TensorPath> path = parse_tensor_path(text);
  if (!path) return parse_typed_value(text, seed);
  return path->is_npy() ? open_npy(path->file) : open_safetensors(path->file, path->name);
}

void save_tensors(std::span<const TensorToSave> tensors) {
  struct Contents {
    TensorPath path;
    std::map<std::string, const HostTensor*> tensors;
  };
  std::map<std::filesystem::path, Contents> by_file;
  for (const auto& [path, tensor] : tensors) {
    Contents& contents = by_file[std::filesystem::absolute(path.file).lexically_normal()];
    contents.path = path;
    if (!contents.tensors.emplace(path.name.value_or(""), tensor).second) {
      throw UserError(fmt::format("two results would be saved as one, in {}", path.file));
    }
  }
  std::list<OutputFile> files;
  for (const auto& [key, contents] : by_file) {
    OutputFile& file = files.emplace_back(contents.path.file);
    if (contents.path.is_npy()) {
      write_npy(file, *contents.tensors.begin()->second);
    } else {
      write_safetensors(file, contents.tensors);
    }
    file.flush();
  }
  for (OutputFile& file : files) file.commit();
}

}  // namespace tile
