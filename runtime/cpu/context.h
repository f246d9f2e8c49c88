// Switches between stacks. This is the layer under Boost's `fiber`, whose destructor would unwind
// through generated code. Here a context that is never resumed needs no clean-up, so a deadlocked
// or interrupted fiber can be dropped.
#pragma once

#include <boost/context/detail/fcontext.hpp>
#include <cstddef>

namespace tile {

// Boost tells the context that is resumed where the one that left can go on.
inline void keep_context(boost::context::detail::transfer_t left) {
  *static_cast<void**>(left.data) = left.fctx;
}

// A context that calls `start`, which must not return.
template <void (*start)()>
void* make_context(std::byte* stack_top, size_t stack_bytes) {
  return boost::context::detail::make_fcontext(stack_top, stack_bytes, [](auto left) {
    keep_context(left);
    start();
  });
}

// Keeps the running context in `from`, and resumes `to`.
inline void switch_context(void*& from, void* to) {
  keep_context(boost::context::detail::jump_fcontext(to, static_cast<void*>(&from)));
}

}  // namespace tile
