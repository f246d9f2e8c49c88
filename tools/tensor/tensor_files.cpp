#include "tools/tensor/tensor_files.h"

#include <fmt/format.h>

#include <filesystem>
#include <list>
#include <set>

#include "runtime/support/user_error.h"
#include "tools/tensor/npy.h"
#include "tools/tensor/npz.h"
#include "tools/tensor/safetensors.h"
#include "tools/tensor/typed_value.h"

namespace tile {
namespace {

namespace fs = std::filesystem;

struct Contents {
  TensorPath path;
  NamedTensors tensors;
};

std::map<fs::path, Contents> group_by_file(std::span<const TensorToSave> tensors) {
  std::map<fs::path, Contents> by_file;
  for (const auto& [path, tensor] : tensors) {
    Contents& contents =
        by_file.try_emplace(resolve_links(path.file), Contents{path, {}}).first->second;
    if (contents.path.is_npy() != path.is_npy() ||
        !contents.tensors.emplace(path.name.value_or(""), tensor).second) {
      throw UserError(fmt::format("two results would be saved as one, in {}", path.file));
    }
  }
  return by_file;
}

// Two runs that add to one file must not both start from its old contents. The locks are taken in
// order, so that runs cannot wait for each other.
std::vector<FolderLock> lock_shared_files(const std::map<fs::path, Contents>& by_file) {
  std::set<std::string> folders;
  for (const auto& [file, contents] : by_file) {
    if (!contents.path.is_npy() && !is_stream(file)) folders.insert(file.parent_path());
  }
  return {folders.begin(), folders.end()};
}

// A file with another name, such as the pipe of `x=<(...)`, shows its format by how it starts.
TensorSource open_by_contents(const std::string& path) {
  auto file = std::make_shared<const InputFile>(path);
  if (looks_like_npy(*file)) return read_npy(std::move(file));
  if (looks_like_npz(*file)) return read_npz(file, {});
  if (looks_like_safetensors(*file)) return read_safetensors(std::move(file), {});
  throw UserError(
      fmt::format("{} is no .npy, .npz or .safetensors file: save the tensor with np.save", path));
}

bool holds_named_tensors(std::string_view path) {
  return has_extension(path, ".safetensors") || has_extension(path, ".npz");
}

}  // namespace

std::optional<TensorPath> parse_tensor_path(std::string_view text) {
  for (size_t colon = text.find(':'); colon != text.npos; colon = text.find(':', colon + 1)) {
    if (holds_named_tensors(text.substr(0, colon)))
      return TensorPath{with_home_expanded(text.substr(0, colon)),
                        std::string(text.substr(colon + 1))};
  }
  if (!has_extension(text, ".npy") && !holds_named_tensors(text)) return {};
  return TensorPath{with_home_expanded(text), {}};
}

TensorSource open_value(std::string_view text, uint64_t seed) {
  if (const std::optional<TensorPath> path = parse_tensor_path(text)) {
    if (path->is_npz()) return read_npz(std::make_shared<const InputFile>(path->file), path->name);
    return path->is_npy() ? open_npy(path->file) : open_safetensors(path->file, path->name);
  }
  try {
    return parse_typed_value(text, seed);
  } catch (const UserError&) {
    const std::string path = with_home_expanded(text);
    if (std::error_code missing; !fs::exists(path, missing)) throw;
    return open_by_contents(path);
  }
}

void check_destinations(std::span<const TensorToSave> tensors) {
  for (const auto& [file, contents] : group_by_file(tensors)) {
    check_writable(contents.path.file);
    if (!contents.path.is_npy()) check_can_add_to_safetensors(contents.path.file);
  }
}

void save_tensors(std::span<const TensorToSave> tensors) {
  const std::map<fs::path, Contents> by_file = group_by_file(tensors);
  const std::vector<FolderLock> locks = lock_shared_files(by_file);
  std::list<OutputFile> files;
  for (const auto& [key, contents] : by_file) {
    OutputFile& file = files.emplace_back(contents.path.file);
    if (contents.path.is_npy()) {
      write_npy(file, *contents.tensors.begin()->second);
    } else {
      write_safetensors(file, contents.path.file, contents.tensors);
    }
    file.flush();
  }
  for (OutputFile& file : files) file.commit();
}

}  // namespace tile
