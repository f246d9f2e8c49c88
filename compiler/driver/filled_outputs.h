// Which outputs a launch writes whole, so that whoever allocates them need not zero them.
#pragma once

#include <map>

#include "compiler/ir/ir.h"
#include "runtime/launch/arguments.h"

namespace tile {

class FilledOutputs {
 public:
  explicit FilledOutputs(const ir::Kernel& kernel);

  // By parameter: whether it is an `out` tensor whose every element the launch writes before it
  // reads any. `interface` is the kernel's, and every size must be known.
  std::vector<bool> in_launch(const KernelManifest& interface, const LaunchArguments& arguments,
                              int processors) const;

 private:
  class Watcher;

  bool fills(int parameter, const LaunchArguments& arguments, int processors) const;

  ir::Kernel host_;                             // Holds the conditions' arithmetic.
  std::map<int, const ir::Value*> conditions_;  // By parameter.
  std::vector<FilledOutputs> launched_;
};

}  // namespace tile
