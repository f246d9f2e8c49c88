// ldmatrix, mma.sync and wgmma. An instruction is 32 bytes deep, and lane 4g + t has the sums of
// rows g and g + 8 with columns 2t and 2t + 1 of every eight.
#include <algorithm>
#include <bit>
#include <cstring>

#include "runtime/cpu/hardware.h"

namespace tile {
namespace {

constexpr int kLanes = 32;
constexpr int kDepthBytes = 32;

// An f32 operand is a tf32: its low 13 bits are ignored.
double decode(ScalarType type, const void* element) {
  constexpr uint32_t kTf32Bits = 0xFFFFE000;
  uint32_t bits = 0;
  std::memcpy(&bits, element, byte_size(type));
  if (type == ScalarType::F32) return std::bit_cast<float>(bits & kTf32Bits);
  if (type == ScalarType::BF16) return std::bit_cast<float>(bits << 16);
  return Scalar{type, bits}.as_double();
}

// Each register of the quad's four lanes has 4 bytes of one half of a line.
void append_half(std::vector<double>& line, ScalarType type,
                 const std::array<uint64_t, kLanes>& pairs, int quad, int which) {
  for (int lane = 4 * quad; lane < 4 * quad + 4; ++lane) {
    const auto* bytes = reinterpret_cast<const std::byte*>(&pairs[lane]) + 4 * which;
    for (int byte = 0; byte < 4; byte += byte_size(type))
      line.push_back(decode(type, bytes + byte));
  }
}

uint64_t pair_of(uint32_t low, uint32_t high) { return low | uint64_t{high} << 32; }

void accumulate(ScalarType type, uint32_t& sum, std::span<const double> row,
                std::span<const double> column) {
  double product = 0;
  for (size_t k = 0; k < column.size(); ++k) product += row[k] * column[k];
  sum = is_float(type)
            ? std::bit_cast<uint32_t>(static_cast<float>(std::bit_cast<float>(sum) + product))
            : sum + static_cast<uint32_t>(static_cast<int64_t>(product));
}

// A wgmma operand in shared memory. A line is a row of a, or a column of b.
class Described {
 public:
  Described(ScalarType type, uint64_t descriptor, bool transposed)
      : type_(type),
        start_(field(descriptor, 0)),
        leading_(field(descriptor, 16)),
        stride_(field(descriptor, 32)),
        width_(256 >> (descriptor >> 62)),
        transposed_(transposed) {}

  std::vector<double> line(const WatchedMemory& shared, uint64_t index) const {
    std::vector<double> values(kDepthBytes / byte_size(type_));
    for (size_t k = 0; k < values.size(); ++k)
      values[k] = decode(type_, shared.at(place(index, k)));
    return values;
  }

  // Of each 16 bytes that these lines have a part in.
  void append_pieces(std::vector<uint64_t>& pieces, uint64_t first, uint64_t count) const {
    const uint64_t in_piece = WatchedMemory::kPiece / byte_size(type_);
    for (uint64_t index = first; index < first + count; index += transposed_ ? in_piece : 1) {
      for (uint64_t k = 0; k < 2 * in_piece; k += transposed_ ? 1 : in_piece)
        pieces.push_back(place(index, k));
    }
  }

 private:
  static uint64_t field(uint64_t descriptor, int bit) { return (descriptor >> bit & 0x3FFF) * 16; }

  uint64_t place(uint64_t line, uint64_t k) const {
    const uint64_t row = transposed_ ? k : line;
    const uint64_t byte = (transposed_ ? line : k) * byte_size(type_);
    return swizzle(
        start_ + row / 8 * stride_ + row % 8 * width_ + byte / width_ * leading_ + byte % width_,
        width_);
  }

  ScalarType type_;
  uint64_t start_;
  uint64_t leading_;
  uint64_t stride_;
  uint64_t width_;
  bool transposed_;
};

}  // namespace

// Rows g and g + 8, one after the other.
std::vector<double> Hardware::own_rows(CpuThread& thread, ScalarType type,
                                       const uint32_t* registers) {
  std::vector<double> rows;
  for (const int row : {0, 1}) {
    const auto pairs = scheduler_.gather(thread, pair_of(registers[row], registers[row + 2]));
    for (const int half : {0, 1}) append_half(rows, type, pairs, thread.thread % kLanes / 4, half);
  }
  return rows;
}

void Hardware::load_matrices(CpuThread& thread, const uint64_t* words) {
  const WatchedMemory& shared = shared_[rank_of(thread)];
  const auto rows = scheduler_.gather(thread, words[0]);
  const int group = thread.thread % kLanes / 4;
  const int member = thread.thread % 4;
  auto* results = reinterpret_cast<std::byte*>(words[3]);
  for (uint64_t matrix = 0; matrix < words[1]; ++matrix) {
    for (const int half : {0, 1}) {
      const int other = 2 * member + half;
      const uint64_t place = words[2] != 0 ? rows[8 * matrix + other] + 2 * group
                                           : rows[8 * matrix + group] + 2 * other;
      shared.check_read(place, "ldmatrix");
      std::memcpy(results + 4 * matrix + 2 * half, shared.at(place), 2);
    }
  }
}

void Hardware::warp_product(CpuThread& thread, const uint64_t* words) {
  const auto [type, b_type] = operand_types_in(words[0]);
  auto* registers = reinterpret_cast<uint32_t*>(words[1]);
  const std::vector<double> rows = own_rows(thread, type, registers);
  const auto pairs = scheduler_.gather(thread, pair_of(registers[4], registers[5]));
  for (const int side : {0, 1}) {
    std::vector<double> column;
    for (const int half : {0, 1})
      append_half(column, b_type, pairs, thread.thread % 4 * 2 + side, half);
    for (const int row : {0, 1})
      accumulate(type, registers[6 + 2 * row + side], std::span(rows).subspan(row * column.size()),
                 column);
  }
}

void Hardware::start_product(CpuThread& thread, const uint64_t* words) {
  const auto [type, b_type] = operand_types_in(words[0]);
  const uint64_t columns = words[1];
  const bool adds = words[4] != 0;
  auto* sums = reinterpret_cast<uint32_t*>(words[5]);
  const auto* registers = reinterpret_cast<const uint32_t*>(words[6]);
  const Described a(type, words[7], words[2] != 0);
  const Described b(b_type, words[8], words[3] != 0);
  const uint64_t lane = thread.thread % kLanes;
  const uint64_t warp_row = thread.thread / kLanes % 4 * 16;
  WatchedMemory& shared = shared_[rank_of(thread)];

  // One lane watches for its warp.
  std::vector<uint64_t> pieces;
  if (lane == 0) b.append_pieces(pieces, 0, columns);
  if (lane == 0 && registers == nullptr) a.append_pieces(pieces, warp_row, 16);
  for (const uint64_t piece : pieces) shared.start_read(piece, WatchedMemory::kPiece, "wgmma");

  std::vector<double> rows;
  if (registers != nullptr) rows = own_rows(thread, type, registers);
  queues_of(thread).products.add([=, &shared]() mutable {
    for (uint64_t row = lane / 4; registers == nullptr && row < 16; row += 8)
      std::ranges::copy(a.line(shared, warp_row + row), std::back_inserter(rows));
    if (!adds) std::fill_n(sums, columns / 2, 0);
    for (uint64_t own = 0; own < columns / 4; ++own) {
      const std::vector<double> column = b.line(shared, own / 2 * 8 + lane % 4 * 2 + own % 2);
      for (const uint64_t row : {0, 1}) {
        accumulate(type, sums[own / 2 * 4 + 2 * row + own % 2],
                   std::span(rows).subspan(row * column.size()), column);
      }
    }
    for (const uint64_t piece : pieces) shared.end_read(piece, WatchedMemory::kPiece);
  });
}

}  // namespace tile
