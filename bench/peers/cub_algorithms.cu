// The CUB peers of algorithms.tile, as a library. With no workspace, each only sets `bytes`.
// They give the CUDA error code.
#include <cstdint>
#include <cub/cub.cuh>

struct IsNotNegative {
  __device__ bool operator()(int value) const { return value >= 0; }
};

extern "C" {

int cub_version() { return CUB_VERSION; }

int cub_sum(void* workspace, size_t& bytes, const int* x, int* y, int n) {
  return cub::DeviceReduce::Sum(workspace, bytes, x, y, n);
}

int cub_scan(void* workspace, size_t& bytes, const int* x, int* y, int n) {
  return cub::DeviceScan::InclusiveSum(workspace, bytes, x, y, n);
}

int cub_select(void* workspace, size_t& bytes, const int* x, int* y, int n) {
  return cub::DeviceSelect::If(workspace, bytes, x, y, y + n, n, IsNotNegative());
}

int cub_histogram(void* workspace, size_t& bytes, const uint8_t* x, int* y, int n) {
  return cub::DeviceHistogram::HistogramEven(workspace, bytes, x, y, 257, 0, 256, n);
}

int cub_sort(void* workspace, size_t& bytes, const uint32_t* x, uint32_t* y, int n) {
  return cub::DeviceRadixSort::SortKeys(workspace, bytes, x, y, n);
}
}
