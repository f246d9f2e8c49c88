// Runs ../softmax.tile on the CPU. With tilert::cuda() and memory from cudaMalloc, the same call
// runs it on a GPU.
#include <cstdio>
#include <tilert.hpp>
#include <vector>

#include "softmax.h"

int main() try {
  const std::vector<float> input{1, 2, 3, 4, 0, 0, 0, 0};
  std::vector<float> output(input.size());
  const tilert::Tensor x(tilert::cpu(), input.data(), {2, 4});
  const tilert::Tensor y(tilert::cpu(), output.data(), {2, 4});

  tilert::check(tile_softmax__softmax(x, y, nullptr));

  for (const float value : output) std::printf("%.4f\n", value);
} catch (const tilert::Error& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
