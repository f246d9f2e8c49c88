// The CUB peer of exchange.tile, as a library. The command line defines ITEM, WIDTH and ITEMS.
#include <cstdint>
#include <cub/block/block_exchange.cuh>
#include <cub/block/block_load.cuh>
#include <cub/block/block_store.cuh>
#include <cub/warp/warp_exchange.cuh>

namespace {

constexpr int kThreads = 256;

// Warps have a shuffle algorithm when items equal threads, and blocks one that takes turns by warp.
constexpr int kAlgorithms = WIDTH == kThreads || WIDTH == ITEMS ? 2 : 1;

template <int Algorithm>
__global__ void __launch_bounds__(kThreads) exchange_rounds(const ITEM* x, ITEM* y, int rounds) {
#if WIDTH > 32
  using Exchange = cub::BlockExchange<ITEM, kThreads, ITEMS, Algorithm == 1>;
#else
  using Exchange =
      cub::WarpExchange<ITEM, ITEMS, WIDTH,
                        Algorithm == 1 ? cub::WARP_EXCHANGE_SHUFFLE : cub::WARP_EXCHANGE_SMEM>;
#endif
  __shared__ typename Exchange::TempStorage storage[kThreads / WIDTH];
  const int first = blockIdx.x * kThreads * ITEMS;
  ITEM values[ITEMS];
  cub::LoadDirectBlockedVectorized(threadIdx.x, const_cast<ITEM*>(x) + first, values);
  for (int round = 0; round < rounds; ++round) {
    Exchange(storage[threadIdx.x / WIDTH]).BlockedToStriped(values, values);
    // The next round overwrites the storage.
    if constexpr (WIDTH > 32) {
      __syncthreads();
    } else if constexpr (Algorithm == 0) {
      __syncwarp();
    }
    for (ITEM& value : values) value += threadIdx.x;
  }
  cub::StoreDirectBlockedVectorized(threadIdx.x, y + first, values);
}

}  // namespace

extern "C" int cub_version() { return CUB_VERSION; }

extern "C" int algorithm_count() { return kAlgorithms; }

// Gives the CUDA error code.
extern "C" int launch(int algorithm, const ITEM* x, ITEM* y, int blocks, int rounds) {
  auto* kernel = algorithm == 0 ? exchange_rounds<0> : exchange_rounds<kAlgorithms - 1>;
  kernel<<<blocks, kThreads>>>(x, y, rounds);
  return cudaGetLastError();
}
