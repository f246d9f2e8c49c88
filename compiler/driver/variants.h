#pragma once

#include <map>
#include "compiler/analysis/assumptions.h"
#include "compiler/check/check.h"
#include "compiler/ir/ir.h"
#include "runtime/launch/arguments.h"

namespace tile {

// The variants that just this launch needs, each relying on all that it may. Every size must be
// known. Throws the UserError of a pipeline that would be refused.
Variants variants_met_by(const KernelManifest& interface, const LaunchArguments& arguments,
                         int processors);

// The same, with each kernel in the form that suits its launch.
class FormChooser {
 public:
  // These must outlive it.
  FormChooser(const ir::Kernel& kernel, const KernelManifest& interface, const Target& target,
              int processors);
  ~FormChooser();

  Variants variants_for(const LaunchArguments& arguments);
  // Of a kernel, and not a pipeline: what the model expects most of, best first.
  std::vector<Choice> best_auto_sizes(const LaunchArguments& arguments, size_t count);

 private:
  struct Node;
  class Watcher;

  const KernelManifest& interface_;
  int processors_;
  std::map<const KernelManifest*, std::unique_ptr<Node>> nodes_;
};

}  // namespace tile
