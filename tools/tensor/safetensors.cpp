#include "tools/tensor/safetensors.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>
#include <nlohmann/json.hpp>

#include "runtime/support/user_error.h"
#include "tools/tensor/stored_tensor.h"

namespace tile {
namespace {

using nlohmann::json;

constexpr int kLengthBytes = 8;
constexpr uint64_t kLongestHeader = 100'000'000;  // The format's own limit.
constexpr size_t kMostNamesListed = 8;
constexpr const char* kMetadata = "__metadata__";

// The format's names for types are Tile's in capitals, as in BF16 and F8_E4M3.
std::string dtype_of(ScalarType type) {
  std::string text;
  for (const unsigned char letter : name_of(type)) text += static_cast<char>(std::toupper(letter));
  if (is_float8(type)) text.insert(text.find('E'), 1, '_');
  return text;
}

std::optional<ScalarType> type_with_dtype(std::string_view dtype) {
  for (auto number = 0; number <= static_cast<int>(ScalarType::F64); ++number) {
    const auto type = static_cast<ScalarType>(number);
    if (dtype_of(type) == dtype) return type;
  }
  return {};
}

std::string read_header(const InputFile& file) {
  const uint64_t length = read_little_endian(file, 0, kLengthBytes);
  if (length > kLongestHeader || file.read(kLengthBytes, 1) != "{") {
    throw UserError(fmt::format("{} is not a .safetensors file", file.path()));
  }
  return file.read(kLengthBytes, length);
}

std::string choose_name(const std::string& path, const json& header,
                        const std::optional<std::string>& name) {
  if (name && header.contains(*name)) return *name;
  if (!name && header.size() == 1) return header.begin().key();
  std::vector<std::string> names;
  for (const auto& item : header.items()) names.push_back(item.key());
  if (name) {
    std::ranges::stable_partition(names, [&](const std::string& candidate) {
      return candidate.find(*name) != std::string::npos;
    });
  }
  if (names.size() > kMostNamesListed) {
    names.resize(kMostNamesListed);
    names.push_back(fmt::format("and {} more", header.size() - kMostNamesListed));
  }
  if (names.empty()) throw UserError(fmt::format("{} holds no tensors", path));
  throw UserError(
      name ? fmt::format("{} has no tensor `{}`; it has {}", path, *name, fmt::join(names, ", "))
           : fmt::format("say which tensor, as in {}:NAME; it has {}", path,
                         fmt::join(names, ", ")));
}

// The library would cast a float, whatever its value.
std::vector<int64_t> integers(const std::string& path, const json& list) {
  if (!std::ranges::all_of(list, &json::is_number_integer)) {
    throw UserError(fmt::format("{} has a damaged header: a size is not an integer", path));
  }
  return list;
}

// Its offset counts from the end of the header.
StoredTensor describe(const std::string& path, const std::string& name, const json& entry) {
  const auto dtype = entry.at("dtype").get<std::string>();
  const std::optional<ScalarType> type = type_with_dtype(dtype);
  if (!type) {
    throw UserError(fmt::format("`{}` in {} is of type {}, which Tile lacks", name, path, dtype));
  }
  const Shape shape = integers(path, entry.at("shape"));
  const auto [begin, end] =
      json(integers(path, entry.at("data_offsets"))).get<std::pair<int64_t, int64_t>>();
  if (begin < 0 || end < begin || tensor_bytes(shape, byte_size(*type)) != end - begin) {
    throw UserError(fmt::format("{} is damaged: `{}` is {}[{}], but has the bytes from {} to {}",
                                path, name, dtype, fmt::join(shape, ", "), begin, end));
  }
  return {*type, shape, static_cast<uint64_t>(begin)};
}

}  // namespace

TensorSource open_safetensors(const std::string& path, const std::optional<std::string>& name) try {
  auto file = std::make_shared<const InputFile>(path);
  const std::string text = read_header(*file);
  json header = json::parse(text);
  header.erase(kMetadata);
  const std::string chosen = choose_name(path, header, name);
  StoredTensor stored = describe(path, chosen, header[chosen]);
  stored.offset += kLengthBytes + text.size();
  return open_stored(std::move(file), stored);
} catch (const json::exception& error) {
  throw UserError(fmt::format("{} has a damaged header: {}", path, error.what()));
}

void write_safetensors(OutputFile& file, const std::map<std::string, const HostTensor*>& tensors) {
  // The widest elements go first, which leaves every tensor aligned with no gaps.
  std::vector<std::pair<std::string, const HostTensor*>> order(tensors.begin(), tensors.end());
  std::ranges::stable_sort(order, std::greater(),
                           [](const auto& entry) { return byte_size(entry.second->type()); });
  json header = json::object();
  size_t offset = 0;
  for (const auto& [name, tensor] : order) {
    if (name == kMetadata) throw UserError(fmt::format("a tensor cannot be called {}", name));
    header[name] = {{"dtype", dtype_of(tensor->type())},
                    {"shape", tensor->shape()},
                    {"data_offsets", {offset, offset + tensor->bytes().size()}}};
    offset += tensor->bytes().size();
  }
  std::string text = header.dump(-1, ' ', false, json::error_handler_t::replace);
  while (text.size() % kLengthBytes != 0) text += ' ';
  write_little_endian(file, text.size(), kLengthBytes);
  file.write(text);
  for (const auto& [name, tensor] : order) file.write(tensor->bytes());
}

}  // namespace tile
