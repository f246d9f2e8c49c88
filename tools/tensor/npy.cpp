#include "tools/tensor/npy.h"

#include <fmt/format.h>

#include <set>

#include "runtime/support/user_error.h"
#include "tools/tensor/stored_tensor.h"
#include "tools/tensor/text_cursor.h"

namespace tile {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";
constexpr size_t kHeaderAlignment = 64;
constexpr int64_t kChunkElements = 1 << 16;

bool numpy_has(ScalarType type) { return type != ScalarType::BF16 && !is_float8(type); }

// "f4": a dtype without its byte order.
std::string type_code(ScalarType type) {
  const char kind = is_float(type) ? 'f' : is_signed(type) ? 'i' : is_unsigned(type) ? 'u' : 'b';
  return fmt::format("{}{}", kind, byte_size(type));
}

std::optional<ScalarType> type_with_code(std::string_view code) {
  for (auto number = 0; number <= static_cast<int>(ScalarType::F64); ++number) {
    const auto type = static_cast<ScalarType>(number);
    if (numpy_has(type) && type_code(type) == code) return type;
  }
  return {};
}

std::string_view why_not_numbers(std::string_view code) {
  if (code.starts_with('O')) return "pickled Python objects, which are never loaded";
  if (code.starts_with('c')) return "complex numbers: save its .real and .imag parts instead";
  if (code.starts_with('U') || code.starts_with('S')) return "text, not numbers";
  if (code.starts_with('M') || code.starts_with('m')) return "times: save it .astype('int64')";
  return "a type that has no standard form: save it .astype('float32')";
}

// {'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }
class HeaderParser {
 public:
  HeaderParser(const std::string& path, std::string_view text) : path_(path), cursor_(text) {}

  StoredTensor parse() {
    expect(cursor_.take('{') && cursor_.take_list('}', [&] { field(); }));
    expect(keys_.size() == 3 && cursor_.rest().empty());
    return stored_;
  }

 private:
  void expect(bool condition) const {
    if (!condition) throw UserError(fmt::format("{} has a damaged header", path_));
  }

  std::string_view quoted() {
    expect(cursor_.take('\'') || cursor_.take('"'));
    const std::string_view text = cursor_.take_until("'\"");
    expect(cursor_.take('\'') || cursor_.take('"'));
    return text;
  }

  void field() {
    const std::string_view key = quoted();
    expect(keys_.insert(key).second && cursor_.take(':'));
    if (key == "descr") return element_type();
    if (key == "shape") {
      return expect(cursor_.take('(') && cursor_.take_list(')', [&] { extent(); }));
    }
    const std::string_view word = cursor_.take_word();
    expect(key == "fortran_order" && (word == "True" || word == "False"));
    stored_.column_major = word == "True";
  }

  void extent() {
    std::string_view word = cursor_.take_word();
    if (word.ends_with('L')) word.remove_suffix(1);  // As Python 2 wrote it.
    const std::optional<int64_t> extent = parse_number<int64_t>(word);
    expect(extent.has_value());
    stored_.shape.push_back(*extent);
  }

  void element_type() {
    if (cursor_.take('[')) {
      throw UserError(fmt::format("{} holds records: save each field by itself", path_));
    }
    const std::string_view dtype = quoted();
    const std::string_view code = dtype.substr(dtype.find_first_of("<>|=") == 0 ? 1 : 0);
    stored_.big_endian = dtype.starts_with('>');
    stored_.long_double = code == fmt::format("f{}", sizeof(long double));
    const auto type = stored_.long_double ? ScalarType::F64 : type_with_code(code);
    if (!type) {
      throw UserError(
          fmt::format("{} has the dtype '{}': it holds {}", path_, dtype, why_not_numbers(code)));
    }
    stored_.type = *type;
  }

  const std::string& path_;
  TextCursor cursor_;
  std::set<std::string_view> keys_;
  StoredTensor stored_;
};

void check_magic(const InputFile& file) {
  const std::string start = file.read(0, std::min<uint64_t>(file.size(), kMagic.size()));
  if (kMagic.starts_with(start)) return;
  const char* cause = is_git_lfs_pointer(file)    ? kGitLfsAdvice
                      : start.starts_with("PK")   ? "it is a zip archive, so call it .npz"
                      : start.starts_with('\x80') ? "it is a pickle, which is never loaded"
                                                  : "it does not start as np.save's files do";
  throw UserError(fmt::format("{} is not a .npy file: {}", file.path(), cause));
}

void write_as_f32(OutputFile& file, const HostTensor& tensor) {
  for (int64_t first = 0; first < tensor.size(); first += kChunkElements) {
    HostTensor chunk(ScalarType::F32, {std::min(kChunkElements, tensor.size() - first)});
    for (int64_t i = 0; i < chunk.size(); ++i) {
      chunk.set(i, convert(tensor.get(first + i), ScalarType::F32));
    }
    file.write(chunk.bytes());
  }
}

}  // namespace

bool looks_like_npy(const InputFile& file) {
  return file.size() >= kMagic.size() && file.read(0, kMagic.size()) == kMagic;
}

TensorSource open_npy(const std::string& path) {
  return read_npy(std::make_shared<const InputFile>(path));
}

TensorSource read_npy(std::shared_ptr<const InputFile> file) {
  const StoredTensor stored = read_npy_header(*file);
  return open_stored(std::move(file), stored);
}

StoredTensor read_npy_header(const InputFile& file) {
  const std::string& path = file.path();
  check_magic(file);
  const uint64_t version = read_little_endian(file, kMagic.size(), 1);
  if (version < 1 || version > 3) {
    throw UserError(fmt::format("{} is of .npy version {}, and 1 to 3 are known", path, version));
  }
  const int length_bytes = version == 1 ? 2 : 4;
  const uint64_t length = read_little_endian(file, kMagic.size() + 2, length_bytes);
  const uint64_t start = kMagic.size() + 2 + length_bytes;
  const std::string header = file.read(start, length);
  StoredTensor stored = HeaderParser(path, header).parse();
  stored.offset = start + length;
  return stored;
}

void write_npy(OutputFile& file, const HostTensor& tensor) {
  const ScalarType type = numpy_has(tensor.type()) ? tensor.type() : ScalarType::F32;
  std::string shape;
  for (const int64_t extent : tensor.shape()) shape += fmt::format("{}, ", extent);
  std::string header = fmt::format("{{'descr': '{}{}', 'fortran_order': False, 'shape': ({}), }}",
                                   byte_size(type) == 1 ? '|' : '<', type_code(type), shape);
  while ((kMagic.size() + 4 + header.size() + 1) % kHeaderAlignment != 0) header += ' ';
  header += '\n';

  file.write(kMagic);
  write_little_endian(file, 1, 2);  // Version 1.0.
  write_little_endian(file, header.size(), 2);
  file.write(header);
  if (type != tensor.type()) return write_as_f32(file, tensor);
  file.write(tensor.bytes());
}

}  // namespace tile
