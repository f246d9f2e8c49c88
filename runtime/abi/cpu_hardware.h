// How CPU code asks its launcher for a GPU's tensor cores and copy engines.
#pragma once

#include <cstdint>

namespace tile {

// Each takes a list of 64-bit words. A place is an offset into the block's shared memory; registers
// are passed by the address of their 32-bit words.
enum class HardwareCall : uint32_t {
  InitBarrier,   // barrier, count
  Arrive,        // barrier, the block's rank or -1 for this one, the bytes to expect
  AwaitPhase,    // barrier, parity
  FetchBox,      // place, TensorMap*, barrier, whether to multicast, the origin...
  SendBox,       // place, TensorMap*, the origin...
  CommitSends,   //
  AwaitSends,    // how many groups may still run
  FetchPiece,    // place, pointer, the bytes to read of 16
  CommitPieces,  //
  AwaitPieces,   // how many groups may still run
  LoadMatrices,  // place, count, whether transposed, the results
  WarpProduct,   // ScalarType, then four registers of a, two of b and four accumulators in one list
  // ScalarType, columns, whether a and b are transposed, whether to add, the accumulators, a's
  // registers or null, a's descriptor, b's descriptor
  StartProduct,
  CommitProducts,  //
  AwaitProducts,   // how many groups may still run
};

}  // namespace tile
