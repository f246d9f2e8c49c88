// Switches between stacks on x86-64. Boost.Context would do, but is not packaged for static
// linking. A context that is never resumed needs no clean-up, so a deadlocked fiber can be dropped.
#pragma once

#include <cstddef>

namespace tile {

// A context that calls `start`, which must not return. `stack_top` is aligned to 16 bytes.
void* make_context(std::byte* stack_top, void (*start)());

// Keeps the running context in `from`, and resumes `to`.
void switch_context(void*& from, void* to);

}  // namespace tile
