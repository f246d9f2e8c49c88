// How CPU code asks its launcher for a GPU's tensor cores and asynchronous copies.
#pragma once

#include <cstdint>
#include <utility>

#include "runtime/abi/scalar.h"

namespace tile {

// Each takes a list of 64-bit words. A place is an offset into the block's shared memory; registers
// are passed by the address of their 32-bit words.
enum class HardwareCall : uint32_t {
  InitBarrier,      // barrier, count
  Arrive,           // barrier, the block's rank or -1 for this one, the bytes to expect
  AwaitPhase,       // barrier, parity
  TmaLoad,          // place, TensorMap*, barrier, whether to multicast, the origin...
  TmaStore,         // place, TensorMap*, the origin...
  CommitTmaStores,  //
  AwaitTmaStores,   // how many groups may still run
  CpAsync,          // place, pointer, the bytes to read of 16
  CommitCpAsync,    //
  AwaitCpAsync,     // how many groups may still run
  LoadMatrices,     // place, count, whether transposed, the results
  WarpProduct,      // types, then four registers of a, two of b and four accumulators in one list
  // types, columns, whether a and b are transposed, whether to add, the accumulators, a's
  // registers or null, a's descriptor, b's descriptor
  StartProduct,
  CommitProducts,      //
  AwaitProducts,       // how many groups may still run
  NarrowCpAsync,       // place, pointer, the bytes to read, of 4 or 8
  ArriveAfterCpAsync,  // barrier
  TmaAdd,              // as TmaStore, of f32
};

// A product's types: the low byte is a's, and the next holds the bits in which b's differs.
inline uint64_t operand_types_word(ScalarType a, ScalarType b) {
  return static_cast<uint64_t>(a) | (static_cast<uint64_t>(a) ^ static_cast<uint64_t>(b)) << 8;
}

inline std::pair<ScalarType, ScalarType> operand_types_in(uint64_t word) {
  return {static_cast<ScalarType>(word & 0xFF), static_cast<ScalarType>((word ^ word >> 8) & 0xFF)};
}

}  // namespace tile
