#include "tools/tensor/safetensors.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <bit>
#include <cctype>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <utility>

#include "runtime/support/paths.h"
#include "runtime/support/user_error.h"
#include "tools/tensor/stored_tensor.h"

namespace tile {
namespace {

using nlohmann::json;

constexpr int kLengthBytes = 8;
constexpr uint64_t kLongestHeader = 100'000'000;  // The format's own limit.
constexpr uint64_t kCopiedAtOnce = 1 << 20;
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

// The format's own reader skips white space before the JSON.
bool starts_as_json_object(std::string_view text) {
  const size_t first = text.find_first_not_of(" \t\r\n");
  return first != text.npos && text[first] == '{';
}

std::string read_header(const InputFile& file) {
  const uint64_t length = read_little_endian(file, 0, kLengthBytes);
  if (length <= kLongestHeader) {
    std::string text = file.read(kLengthBytes, length);
    if (starts_as_json_object(text)) return text;
  }
  const bool is_pointer = is_git_lfs_pointer(file);
  throw UserError(fmt::format("{} is not a .safetensors file{}{}", file.path(),
                              is_pointer ? ": " : "", is_pointer ? kGitLfsAdvice : ""));
}

UserError damaged_header(const std::string& path, const json::exception& error) {
  return UserError(fmt::format("{} has a damaged header: {}", path, error.what()));
}

std::string choose_name(const std::string& path, const json& header,
                        const std::optional<std::string>& name) {
  std::vector<std::string> names;
  for (const auto& item : header.items()) names.push_back(item.key());
  return choose_tensor(path, std::move(names), name);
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

// A tensor on its way to a file. It is a result, or else it lies at `old_offset` in the old file.
struct Item {
  std::string name;
  std::string dtype;
  Shape shape;
  uint64_t bytes = 0;
  const HostTensor* result = nullptr;
  uint64_t old_offset = 0;
};

// Its tensors are only copied, so they may be of types that Tile lacks.
struct OldFile {
  std::optional<InputFile> file;
  std::optional<std::map<std::string, std::string>> metadata;
  std::vector<Item> items;
};

Item old_item(const InputFile& file, uint64_t data_start, const std::string& name,
              const json& entry) {
  const auto [begin, end] =
      json(integers(file.path(), entry.at("data_offsets"))).get<std::pair<int64_t, int64_t>>();
  if (begin < 0 || end < begin || std::cmp_greater(end, file.size() - data_start))
    throw UserError(fmt::format("{} is damaged: it lacks the bytes of `{}`", file.path(), name));
  return {.name = name,
          .dtype = entry.at("dtype").get<std::string>(),
          .shape = integers(file.path(), entry.at("shape")),
          .bytes = static_cast<uint64_t>(end - begin),
          .old_offset = data_start + begin};
}

OldFile read_old_file(const std::string& path) try {
  OldFile old;
  std::error_code missing;
  if (is_stream(path) || std::filesystem::file_size(path, missing) == 0 || missing) return old;
  const std::string text = read_header(old.file.emplace(path));
  const json header = json::parse(text);
  for (const auto& [name, entry] : header.items()) {
    if (name != kMetadata) {
      old.items.push_back(old_item(*old.file, kLengthBytes + text.size(), name, entry));
    } else if (!entry.is_null()) {
      old.metadata = entry.get<std::map<std::string, std::string>>();
    }
  }
  std::ranges::stable_sort(old.items, {}, &Item::old_offset);
  return old;
} catch (const json::exception& error) {
  throw damaged_header(path, error);
}

std::vector<Item> items_to_write(std::vector<Item> items, const NamedTensors& results) {
  std::erase_if(items, [&](const Item& item) { return results.contains(item.name); });
  for (const auto& [name, tensor] : results) {
    if (name == kMetadata) throw UserError(fmt::format("a tensor cannot be called {}", name));
    items.push_back(
        {name, dtype_of(tensor->type()), tensor->shape(), tensor->bytes().size(), tensor});
  }
  // The format allows no gaps. The roundest sizes go first, which leaves every tensor aligned.
  std::ranges::stable_sort(items, std::greater(), [](const Item& item) {
    return std::countr_zero(item.bytes | kLengthBytes);
  });
  return items;
}

void write_header(OutputFile& file, const OldFile& old, const std::vector<Item>& items) {
  json header = json::object();
  if (old.metadata) header[kMetadata] = *old.metadata;
  uint64_t offset = 0;
  for (const Item& item : items) {
    header[item.name] = {{"dtype", item.dtype},
                         {"shape", item.shape},
                         {"data_offsets", {offset, offset + item.bytes}}};
    offset += item.bytes;
  }
  std::string text = header.dump(-1, ' ', false, json::error_handler_t::replace);
  while (text.size() % kLengthBytes != 0) text += ' ';
  write_little_endian(file, text.size(), kLengthBytes);
  file.write(text);
}

void copy_old_item(const InputFile& from, const Item& item, OutputFile& to) {
  for (uint64_t done = 0; done < item.bytes; done += kCopiedAtOnce)
    to.write(from.read(item.old_offset + done, std::min(kCopiedAtOnce, item.bytes - done)));
}

}  // namespace

bool looks_like_safetensors(const InputFile& file) {
  if (file.size() < kLengthBytes) return false;
  const uint64_t length = read_little_endian(file, 0, kLengthBytes);
  return length <= std::min(kLongestHeader, file.size() - kLengthBytes) &&
         starts_as_json_object(file.read(kLengthBytes, length));
}

TensorSource open_safetensors(const std::string& path, const std::optional<std::string>& name) {
  return read_safetensors(std::make_shared<const InputFile>(path), name);
}

TensorSource read_safetensors(std::shared_ptr<const InputFile> file,
                              const std::optional<std::string>& name) {
  const std::string path = file->path();
  try {
    const std::string text = read_header(*file);
    json header = json::parse(text);
    header.erase(kMetadata);
    const std::string chosen = choose_name(path, header, name);
    StoredTensor stored = describe(path, chosen, header[chosen]);
    stored.offset += kLengthBytes + text.size();
    return open_stored(std::move(file), stored);
  } catch (const json::exception& error) {
    throw damaged_header(path, error);
  }
}

void check_can_add_to_safetensors(const std::string& path) try {
  read_old_file(path);
} catch (const UserError& error) {
  throw UserError(fmt::format(
      "{}\nSaving there would lose what it holds: remove it, or give another name.", error.what()));
}

void write_safetensors(OutputFile& file, const std::string& old_path, const NamedTensors& tensors) {
  const OldFile old = read_old_file(old_path);
  const std::vector<Item> items = items_to_write(old.items, tensors);
  write_header(file, old, items);
  for (const Item& item : items) {
    if (item.result) {
      file.write(item.result->bytes());
    } else {
      copy_old_item(*old.file, item, file);
    }
  }
  if (items.size() > tensors.size()) file.make_durable();
}

}  // namespace tile
