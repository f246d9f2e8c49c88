#include "tools/tensor/stored_tensor.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <utility>

#include "runtime/support/array_text.h"
#include "runtime/support/user_error.h"

namespace tile {
namespace {

constexpr int64_t kChunkElements = 1 << 16;
constexpr size_t kMostNamesListed = 8;

int stored_width(const StoredTensor& stored) {
  return stored.long_double ? sizeof(long double) : byte_size(stored.type);
}

Scalar decode(const StoredTensor& stored, std::span<std::byte> bytes) {
  if (stored.big_endian) std::ranges::reverse(bytes);
  if (stored.long_double) {
    long double value = 0;
    std::memcpy(&value, bytes.data(), sizeof value);
    if (std::isinf(static_cast<double>(value)) && !std::isinf(value)) {
      throw UserError(fmt::format("{} does not fit f64", value));
    }
    return Scalar::from_double(ScalarType::F64, static_cast<double>(value));
  }
  Scalar value{stored.type, 0};
  std::memcpy(&value.bits, bytes.data(), bytes.size());
  return stored.type == ScalarType::Bool ? Scalar::from_bool(value.bits != 0) : value;
}

// The row-major number of each element in turn, with the first axis running fastest.
class ColumnMajorOrder {
 public:
  explicit ColumnMajorOrder(const HostTensor& tensor)
      : tensor_(tensor), index_(tensor.shape().size()), width_(byte_size(tensor.type())) {}

  int64_t next() {
    const int64_t current = offset_ / width_;
    for (size_t axis = 0; axis < index_.size(); ++axis) {
      offset_ += tensor_.strides()[axis];
      if (++index_[axis] < tensor_.shape()[axis]) break;
      offset_ -= std::exchange(index_[axis], 0) * tensor_.strides()[axis];
    }
    return current;
  }

 private:
  const HostTensor& tensor_;
  Shape index_;
  int width_;
  int64_t offset_ = 0;
};

void read_stored(const InputFile& file, const StoredTensor& stored, HostTensor& tensor,
                 Converter& converter) {
  // A file's bool may be any byte, and a kernel's must be 0 or 1.
  if (tensor.type() == stored.type && stored.type != ScalarType::Bool && !stored.big_endian &&
      !stored.column_major && !stored.long_double) {
    return file.read(stored.offset, tensor.bytes());
  }
  const int width = stored_width(stored);
  std::vector<std::byte> chunk;
  ColumnMajorOrder column_major(tensor);
  for (int64_t first = 0; first < tensor.size(); first += kChunkElements) {
    const int64_t count = std::min(kChunkElements, tensor.size() - first);
    chunk.resize(count * width);
    file.read(stored.offset + first * width, chunk);
    for (int64_t i = 0; i < count; ++i) {
      const Scalar value = decode(stored, std::span(chunk).subspan(i * width, width));
      tensor.set(stored.column_major ? column_major.next() : first + i, converter(value));
    }
  }
}

}  // namespace

TensorSource open_stored(std::shared_ptr<const InputFile> file, const StoredTensor& stored) {
  const std::string type = format_array_type(stored.type, stored.shape);
  const std::optional<int64_t> bytes = tensor_bytes(stored.shape, stored_width(stored));
  if (!bytes) throw UserError(fmt::format("{} is damaged: no tensor is {}", file->path(), type));
  const uint64_t present = file->size() - std::min(file->size(), stored.offset);
  if (std::cmp_less(present, *bytes)) {
    throw UserError(fmt::format("{} is truncated: {} takes {} bytes, and only {} are there",
                                file->path(), type, *bytes, present));
  }
  std::string path = file->path();
  return {stored.type, stored.shape, std::move(path),
          [file = std::move(file), stored](HostTensor& tensor, Converter& converter) {
            read_stored(*file, stored, tensor, converter);
          }};
}

std::string choose_tensor(const std::string& path, std::vector<std::string> names,
                          const std::optional<std::string>& name) {
  const size_t count = names.size();
  if (name ? std::ranges::count(names, *name) > 0 : count == 1) return name.value_or(names[0]);
  if (names.empty()) throw UserError(fmt::format("{} holds no tensors", path));
  if (name) {
    std::ranges::stable_partition(names, [&](const std::string& candidate) {
      return candidate.find(*name) != std::string::npos;
    });
  }
  if (count > kMostNamesListed) {
    names.resize(kMostNamesListed);
    names.push_back(fmt::format("and {} more", count - kMostNamesListed));
  }
  throw UserError(
      name ? fmt::format("{} has no tensor `{}`; it has {}", path, *name, fmt::join(names, ", "))
           : fmt::format("say which tensor, as in {}:NAME; it has {}", path,
                         fmt::join(names, ", ")));
}

bool is_git_lfs_pointer(const InputFile& file) {
  constexpr std::string_view kStart = "version https://git-lfs";
  return file.size() >= kStart.size() && file.read(0, kStart.size()) == kStart;
}

uint64_t read_little_endian(const InputFile& file, uint64_t offset, int bytes) {
  uint64_t number = 0;
  file.read(offset, std::as_writable_bytes(std::span(&number, 1)).first(bytes));
  return number;
}

void write_little_endian(OutputFile& file, uint64_t number, int bytes) {
  file.write(std::as_bytes(std::span(&number, 1)).first(bytes));
}

}  // namespace tile
