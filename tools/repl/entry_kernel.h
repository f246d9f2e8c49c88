// The checker sees the REPL's entries as one long kernel, but each must run once and alone. So an
// entry's ops are copied into a kernel of their own, which loads what earlier entries left and
// stores what later ones may need:
//
//   > let t = exp(arange(0.0, 4.0));     %t = exp ...             store after_f32[0 +: 4], %t
//   > let s = sum(t);                    %t = load before_f32[0 +: 4] ...  store after_f32[0], %s
//
// Replaying the earlier entries instead would make each slower than the last.
#pragma once

#include <map>
#include <string>
#include <variant>
#include <vector>

#include "compiler/ir/ir.h"
#include "tools/run/host_arguments.h"

namespace tile {

// A value of the long kernel, or one of its shared buffers.
using Keepsake = std::variant<const ir::Value*, int>;
// Their elements, row-major. A varying scalar has one for each thread.
using Kept = std::map<Keepsake, std::string>;

class EntryKernel {
 public:
  // The entry is the body of `checked`. Those of `wanted` that it computes are stored. `threads` is
  // the stated count, or 0. Throws CompileError if the entry's values disagree about that count.
  EntryKernel(const ir::Kernel& checked, const ir::Values& wanted, const Kept& kept, int threads);

  const ir::Kernel& kernel() const { return kernel_; }
  bool has_work() const { return has_work_; }

  HostArguments arguments(const Kept& kept) const;
  // What a launch of `threads` threads stored, in the order that `keep` takes.
  std::vector<std::string> results(const HostArguments& arguments, int threads) const;
  void keep(std::vector<std::string> results, Kept& kept) const;

 private:
  class Stitcher;

  // Each parameter is a vector of all that is loaded, or all that is stored, of one element type.
  struct Slot {
    Keepsake what;
    int parameter;
    int64_t first;
    int64_t count;
    bool varying;
  };

  ir::Kernel kernel_;
  std::vector<int64_t> lengths_;  // By parameter.
  std::vector<Slot> inputs_;
  std::vector<Slot> outputs_;
  bool has_work_ = false;
};

}  // namespace tile
