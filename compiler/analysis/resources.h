// The registers and shared memory that tiles and buffers take.
#pragma once

#include "compiler/arch/target.h"
#include "compiler/ir/ir.h"

namespace tile {

// In the whole block, before it has a layout. Each element is taken to need a register of its own.
int64_t registers_in_block(const ir::Type& type);
// In each thread; 0 for a scalar.
int64_t registers_in_thread(const ir::Value& value);
// The most that tiles hold in a thread between two of the kernel's outermost ops.
int64_t peak_registers(const ir::Kernel& kernel);
// The most that each thread can have if a multiprocessor is to hold this many.
int registers_for_threads(int64_t threads);

// The same for a block of so many and a producer's warpgroup, once that has given up what it can.
int registers_of_producer(int threads);
int registers_of_consumer(int threads);

int64_t bytes_of(const ir::Type& type);
int64_t bytes_of(const ir::Buffer& shared);
// What is left if all of the kernel's shared buffers are live at once.
int64_t free_shared_bytes(const ir::Kernel& kernel, const Target& target);

}  // namespace tile
