// A kernel in f64 on the CPU, and its slopes by finite differences.
#pragma once

#include <map>

#include "tools/run/ready_kernel.h"

namespace tile {

using Numbers = std::vector<double>;
using NumbersByParameter = std::map<size_t, Numbers>;

Numbers numbers_of(const HostTensor& tensor);

struct Slope {
  double value;
  double bend;  // How much the two sides differ: at a step or a kink there is no derivative.
};

class Reference {
 public:
  // `kernel` is in f64 already. `given` may go on past its parameters.
  Reference(Compilation& compilation, const ir::Kernel& kernel, const HostArguments& given);

  // That of the sum of the results, weighted by their seeds, by one element of an input.
  Slope slope(const NumbersByParameter& seeds, size_t parameter, int64_t element,
              double relative_step);
  // That of each element of each floating-point result, as the inputs move along their tangents.
  std::map<size_t, std::vector<Slope>> slopes(const NumbersByParameter& tangents,
                                              double relative_step);

 private:
  void restart();
  void nudge(size_t parameter, int64_t element, double by);
  NumbersByParameter results();
  NumbersByParameter changes();

  Device device_ = Device::cpu();
  KernelManifest interface_;
  std::vector<HostTensor> start_;
  HostArguments host_;
  std::unique_ptr<LoadedModule> module_;
  NumbersByParameter base_;
};

}  // namespace tile
