// From the NAME=VALUE pairs of a command line to a kernel's arguments, in the host's memory.
#pragma once

#include <map>

#include "runtime/launch/arguments.h"
#include "tools/cli/console.h"
#include "tools/cli/options.h"
#include "tools/tensor/tensor_source.h"

namespace tile {

struct GivenValue {
  std::string text;
  TensorSource source;
  // The same tensor in the device's memory. A kernel that only reads it takes it as it lies there.
  std::optional<TensorArgument> resident = {};
};
using GivenValues = std::map<std::string, GivenValue>;

// Reads no more of a file than its header. Each name gets random numbers of its own.
GivenValues open_values(const NamedTexts& values, uint64_t seed);

// Those that are one whole number.
std::map<std::string, int64_t> integers_among(const GivenValues& given);

// The module's kernel of that name for the optional tensors that are given; -1 if it has no such
// name.
int combination_for(const Manifest& manifest, const std::string& name, const GivenValues& given);

struct HostArguments {
  std::vector<HostTensor> values;  // One for each parameter; a scalar has rank 0.
  std::vector<int64_t> sizes;
  std::map<size_t, TensorArgument> resident = {};  // By parameter; their `values` are empty.
};

// Checks every shape before it reads any data, converts the values to the parameters' types, and
// allocates the outputs that were not given. Tensors that are only read may be taken from
// `earlier`, which was read from the same values for the same parameters.
HostArguments read_arguments(const KernelManifest& kernel, const GivenValues& given, int processors,
                             const Console& console, HostArguments earlier = {});

}  // namespace tile
