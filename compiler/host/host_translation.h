// Turns ops on Launch values into the steps of a host program.
#pragma once

#include <unordered_map>

#include "compiler/host/step_writer.h"
#include "compiler/ir/ir.h"

namespace tile {

using HostRegisters = std::unordered_map<const ir::Value*, int>;

// What happens where the arithmetic behind an extent does not fit an i32.
enum class SizeOverflow : uint8_t { Refuses, Wraps };

// Writes the ops of these kinds, and those that they depend on.
HostRegisters translate_for_host(const ir::Kernel& kernel, StepWriter& out,
                                 std::initializer_list<ir::OpKind> roots,
                                 SizeOverflow overflow = SizeOverflow::Refuses);

}  // namespace tile
