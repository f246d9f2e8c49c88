// Where a call runs. Code is loaded into a CUDA context, so each context has a Device of its own.
#pragma once

#include "compiler/driver/device.h"

namespace tile::python {

constexpr int kCpu = -1;  // In place of a GPU's ordinal.

// These need no GIL, and their Devices last as long as the process.

// That of the stream's context, which for a default stream is the calling thread's. If that is not
// on this GPU, the GPU's primary context.
const Device& device_for(int gpu, void* stream);
const Device& device_of_stream(void* stream);

// One of those, with another GPU's lowering.
const Device& device_lowered_for(const Device& device, const Arch& arch);

}  // namespace tile::python
