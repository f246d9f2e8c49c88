// The C++ peer of thread_map.tile.
#include <cstdint>

extern "C" void map_loop(const float* a, const float* b, const float* c, float* y, int64_t count) {
#pragma omp parallel for
  for (int64_t i = 0; i < count; ++i) y[i] = 0.5F * a[i] + 0.3F * b[i] + 0.2F * c[i];
}
