// How a running kernel prints and fails: it appends one record for each value to a buffer, and the
// host sorts and formats them. A trap would destroy the caller's CUDA context.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "runtime/abi/scalar.h"

namespace tile {

// One argument of a `print`. It takes a slot for each element, row-major.
struct Piece {
  enum class Kind : uint8_t { Text, Scalar, Array, Tile, SharedTensor };
  Kind kind = Kind::Text;
  std::string text;
  ScalarType type = ScalarType::I32;
  std::vector<int64_t> shape;
};

// A place in the source that reports. Pieces are written with spaces between them: for a Print they
// are the output, and for a Failure (an `assert`, or a range check) the message.
struct Site {
  enum class Kind : uint8_t {
    Print,
    Failure,
    Access
  };  // An Access is only named, by race reports.
  Kind kind = Kind::Print;
  std::string location;  // "FILE:LINE:COLUMN"
  std::vector<Piece> pieces;
  bool in_blocks = true;  // Otherwise its kernel has no `blocks`, and reports count points.
};

// The buffer is this header, then `capacity` records. The host zeroes `count` and `failed`.
struct ReportHeader {
  uint64_t count;  // Records that threads tried to append; over `capacity` if some were lost.
  uint64_t capacity;
  uint64_t
      failed;  // 1 + the index of a Failure site that was reached, even if its record was lost.
  uint64_t reserved;
};

// The bits above these in a record's `block` count a pipeline's launches.
constexpr int kBlockBits = 40;

// Sorted stably by (block, statement, thread), the records of one visit to a site are adjacent,
// though in any order of slots. A site with no slots writes one record.
struct ReportRecord {
  uint64_t block;      // Row-major; the point, for a kernel without `blocks`.
  uint32_t statement;  // Counts the block's reporting statements as they run.
  uint32_t thread;     // 0 for a uniform report; the element's number in a `map`.
  uint32_t site;
  uint32_t slot;
  uint64_t bits;
};

}  // namespace tile
