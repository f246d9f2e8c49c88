#pragma once

#include <optional>

#include "runtime/cpu/interrupts.h"

namespace tile::python {

// While it exists, Python's signal handlers run during this thread's launches on the CPU, and an
// exception from one, such as KeyboardInterrupt, ends the launch. The GIL must be released.
class SignalsHandled {
 public:
  explicit SignalsHandled(bool on_cpu);

 private:
  std::optional<Interruptible> interruptible_;
};

}  // namespace tile::python
