#include "runtime/cpu/context.h"

#include <array>
#include <new>

namespace tile {

void* make_context(std::byte* stack_top, void (*start)()) {
  struct Frame {
    std::array<void*, 6> saved_registers;
    void (*resume)();
    void* return_address;  // Null, where backtraces end.
  };
  return new (stack_top - sizeof(Frame)) Frame{.resume = start};
}

// A context is its stack pointer, with the registers that a call must preserve pushed.
[[gnu::naked]] void switch_context(void*& /*from*/, void* /*to*/) {
  asm(R"(
    .irp register, rbp, rbx, r12, r13, r14, r15
    push %\register
    .endr
    mov %rsp, (%rdi)
    mov %rsi, %rsp
    .irp register, r15, r14, r13, r12, rbx, rbp
    pop %\register
    .endr
    ret
  )");
}

}  // namespace tile
