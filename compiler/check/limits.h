// Past each of these the checker stops with an error. All are well above real use.
#pragma once

#include <cstddef>
#include <cstdint>

namespace tile::check {

inline constexpr size_t kMaxSourceBytes = 4 << 20;
inline constexpr size_t kMaxFiles = 1000;
// Each file counts its own and those that it imports.
inline constexpr size_t kMaxVisibleNames = 1'000'000;
// The fields of all kernels' structs, and the names, numbers and operators in their types.
inline constexpr int64_t kMaxStructTerms = 250'000;
inline constexpr int kMaxErrors = 20;

inline constexpr int kMaxCallDepth = 200;
// Of expressions, statements and calls together: it bounds the checker's stack.
inline constexpr int kMaxDepth = 2000;
// A step is an expression, a statement, an operation on an array's element, or copying a few.
inline constexpr int64_t kNumbersPerStep = 32;
inline constexpr int64_t kLettersPerStep = 8;  // Of an `asm`'s text, at each call.
// For an overload or a trial that is given up, which takes an exception.
inline constexpr int64_t kStepsToGiveUp = 100;
inline constexpr int64_t kMaxSteps = 5'000'000;
// A plain loop that takes more than this is left for run time.
inline constexpr int64_t kMaxTrialSteps = 100'000;
inline constexpr int64_t kMaxOps = 250'000;

// Of the kernels that a pipeline launches, counting those inside them.
inline constexpr size_t kMaxLaunchedKernels = 256;
inline constexpr int kMaxLaunchDepth = 16;
inline constexpr size_t kMaxAutoSizes = 8;
// Each launch with `auto` sizes checks all that it launches several times.
inline constexpr int kMaxAutoDepth = 3;
// The ways in which a pipeline's variables hold their tensors at one place.
inline constexpr size_t kMaxArrangements = 24;

inline constexpr int64_t kMaxArrayLength = 4096;
// Of a tuple's members or a lambda's captures, counting those inside them.
inline constexpr size_t kMaxParts = 1000;
// The same for a tuple or a struct, with each element of its arrays.
inline constexpr size_t kMaxWeight = 250'000;
inline constexpr size_t kMaxTileRank = 4;
inline constexpr size_t kMaxLayoutRank = 32;
inline constexpr size_t kMaxTensorRank = 5;
inline constexpr size_t kMaxGridRank = 4;
inline constexpr int64_t kMaxTileElements = 4 << 20;
inline constexpr int64_t kMaxDrawnElements = 64 << 10;

}  // namespace tile::check
