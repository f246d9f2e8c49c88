// The CUB peer of one_exchange.tile. Headers cost nvcc most, so it includes only one.
#include <cub/warp/warp_exchange.cuh>

__global__ void one_exchange(const int* x, int* y) {
  using Exchange = cub::WarpExchange<int, 4, 32>;
  __shared__ Exchange::TempStorage storage;
  int values[4];
  for (int item = 0; item < 4; ++item) values[item] = x[4 * threadIdx.x + item];
  Exchange(storage).BlockedToStriped(values, values);
  for (int item = 0; item < 4; ++item) y[4 * threadIdx.x + item] = values[item];
}
