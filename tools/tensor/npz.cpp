// zlib inflates a member and checks it. This only looks it up, by the offsets of PKWARE's APPNOTE.
#include "tools/tensor/npz.h"

#include <fmt/format.h>
#include <zlib.h>

#include <algorithm>
#include <map>
#include <utility>

#include "runtime/support/user_error.h"
#include "tools/tensor/npy.h"
#include "tools/tensor/stored_tensor.h"

namespace tile {
namespace {

constexpr std::string_view kMemberStart = "PK\3\4";
constexpr std::string_view kDirectoryEntry = "PK\1\2";
constexpr std::string_view kDirectoryEnd = "PK\5\6";
constexpr std::string_view kWideEndLocator = "PK\6\7";
constexpr uint64_t kInWideField = UINT32_MAX;
constexpr uint64_t kChunkBytes = 1 << 20;
constexpr uint64_t kBestCompression = 1032;  // Of any deflate stream.

struct Member {
  bool is_encrypted;
  uint64_t method, checksum, packed_bytes, bytes, offset;
};

class Archive {
 public:
  explicit Archive(const InputFile& file) : file_(file) {}

  // By the names that np.load gives them.
  std::map<std::string, Member> arrays() const {
    std::map<std::string, Member> arrays;
    auto [at, count] = directory();
    for (; count > 0; --count) {
      expect(has(at, kDirectoryEntry));
      const std::string name = file_.read(at + 46, number(at + 28, 2));
      const uint64_t extras = at + 46 + name.size();
      const uint64_t comment = extras + number(at + 30, 2);
      if (name.ends_with(".npy") && !name.starts_with("__MACOSX/"))
        arrays[name.substr(0, name.size() - 4)] = member(at, extras, comment);
      at = comment + number(at + 32, 2);
    }
    return arrays;
  }

  // Its first `wanted` bytes. Only the whole has a checksum.
  std::string unpack(const Member& member, uint64_t wanted) const {
    if (member.is_encrypted || (member.method != 0 && member.method != Z_DEFLATED)) {
      throw UserError(fmt::format("{} is encrypted, or not packed as np.savez_compressed does it",
                                  file_.path()));
    }
    expect(has(member.offset, kMemberStart));
    const uint64_t start =
        member.offset + 30 + number(member.offset + 26, 2) + number(member.offset + 28, 2);
    expect(member.packed_bytes <= file_.size() &&
           member.bytes <= kBestCompression * member.packed_bytes);
    std::string bytes =
        member.method == 0 ? file_.read(start, wanted) : inflated(start, member, wanted);
    expect(wanted < member.bytes || crc32_z(0, reinterpret_cast<const Bytef*>(bytes.data()),
                                            bytes.size()) == member.checksum);
    return bytes;
  }

 private:
  void expect(bool condition) const {
    if (!condition) throw UserError(fmt::format("{} is damaged or truncated", file_.path()));
  }

  uint64_t number(uint64_t at, int bytes) const { return read_little_endian(file_, at, bytes); }
  bool has(uint64_t at, std::string_view text) const { return file_.read(at, text.size()) == text; }

  // Where it starts, and how many entries it has. Only a comment may follow its end.
  std::pair<uint64_t, uint64_t> directory() const {
    const uint64_t tail = file_.size() - std::min<uint64_t>(file_.size(), 22 + UINT16_MAX);
    const size_t found = file_.read(tail, file_.size() - tail).rfind(kDirectoryEnd);
    expect(found != std::string::npos);
    const uint64_t end = tail + found;
    if (end < 20 || !has(end - 20, kWideEndLocator))
      return {number(end + 16, 4), number(end + 10, 2)};
    const uint64_t wide_end = number(end - 12, 8);
    return {number(wide_end + 48, 8), number(wide_end + 32, 8)};
  }

  Member member(uint64_t entry, uint64_t extra, uint64_t extras_end) const {
    Member member{.is_encrypted = (number(entry + 8, 2) & 1) != 0,
                  .method = number(entry + 10, 2),
                  .checksum = number(entry + 16, 4),
                  .packed_bytes = number(entry + 20, 4),
                  .bytes = number(entry + 24, 4),
                  .offset = number(entry + 42, 4)};
    // The extra field 1 has those numbers that are too large for their places.
    while (extra < extras_end && number(extra, 2) != 1) extra += 4 + number(extra + 2, 2);
    for (uint64_t* field : {&member.bytes, &member.packed_bytes, &member.offset}) {
      if (*field != kInWideField || extra >= extras_end) continue;
      *field = number(extra + 4, 8);
      extra += 8;
    }
    return member;
  }

  std::string inflated(uint64_t start, const Member& member, uint64_t wanted) const {
    std::string bytes(wanted, '\0');
    z_stream stream{.next_out = reinterpret_cast<Bytef*>(bytes.data())};
    if (inflateInit2(&stream, -MAX_WBITS) != Z_OK) throw std::bad_alloc();
    const std::unique_ptr<z_stream, int (*)(z_stream*)> closer(&stream, inflateEnd);
    std::string chunk;
    for (int status = Z_OK; status != Z_STREAM_END;) {
      if (wanted < member.bytes && stream.total_out == wanted) break;
      if (stream.avail_in == 0) {
        chunk = file_.read(start + stream.total_in,
                           std::min(kChunkBytes, member.packed_bytes - stream.total_in));
        stream.next_in = reinterpret_cast<Bytef*>(chunk.data());
        stream.avail_in = chunk.size();
      }
      stream.avail_out = std::min(kChunkBytes, wanted - stream.total_out);
      status = inflate(&stream, Z_NO_FLUSH);
      expect(status == Z_OK || status == Z_STREAM_END);
    }
    return bytes;
  }

  const InputFile& file_;
};

}  // namespace

bool looks_like_npz(const InputFile& file) {
  const std::string start = file.read(0, std::min<uint64_t>(file.size(), kMemberStart.size()));
  return start == kMemberStart || start == kDirectoryEnd;
}

TensorSource read_npz(const std::shared_ptr<const InputFile>& file,
                      const std::optional<std::string>& name) {
  if (!looks_like_npz(*file)) {
    throw UserError(fmt::format("{} is not a .npz file: {}", file->path(),
                                is_git_lfs_pointer(*file) ? kGitLfsAdvice
                                : looks_like_npy(*file)   ? "it is a .npy file, as np.save writes"
                                                          : "it is no zip archive"));
  }
  const Archive archive(*file);
  const std::map<std::string, Member> arrays = archive.arrays();
  std::vector<std::string> names;
  for (const auto& array : arrays) names.push_back(array.first);
  const Member& member = arrays.at(choose_tensor(file->path(), std::move(names), name));
  const auto open_whole = [file, member] {
    return read_npy(std::make_shared<const InputFile>(file->path(),
                                                      Archive(*file).unpack(member, member.bytes)));
  };
  if (member.bytes <= kChunkBytes) return open_whole();
  // The language server wants only the type and the shape, at each keystroke.
  const StoredTensor stored =
      read_npy_header(InputFile(file->path(), archive.unpack(member, kChunkBytes)));
  const std::optional<int64_t> bytes = tensor_bytes(stored.shape, byte_size(stored.type));
  if (!bytes || std::cmp_greater(*bytes, member.bytes)) return open_whole();  // Which says why not.
  return {stored.type, stored.shape, file->path(),
          [open_whole](HostTensor& tensor, Converter& converter) {
            open_whole().fill(tensor, converter);
          }};
}

}  // namespace tile
