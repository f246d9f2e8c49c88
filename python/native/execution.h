// The part of a launch that needs no Python. Every library's calls end here, XLA's included.
#pragma once

#include "python/native/preparation.h"
#include "runtime/launch/report_reader.h"

namespace tile::python {

// What the caller allocates for `LaunchOptions::report`. On the CPU that is nothing.
uint64_t report_bytes(const Preparation& ready);

// `values` are complete, with the outputs that `ready` asks for. On a GPU it waits only for a
// kernel that prints or asserts.
KernelReport execute(const Preparation& ready, std::span<const LaunchArgument> values,
                     LaunchOptions options);

// For launches on one device that need neither a workspace nor a report.
void execute_together(std::span<const Preparation* const> ready,
                      std::span<const LaunchArguments> launches, void* stream);

// Prints its output, and throws its failures. This does need the GIL.
void deliver(const KernelReport& report);

}  // namespace tile::python
