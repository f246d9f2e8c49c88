// What a kernel's source says of its parameters, before any compile-time parameter has a value.
#pragma once

#include <string>
#include <vector>

#include "runtime/abi/manifest.h"

namespace tile {

class Program;

struct DeclaredParameter {
  std::string name;
  bool is_tensor = false;
  Permission permission = Permission::Read;
  // For each axis, whether its extent is a compile-time parameter alone, and so binds that.
  std::vector<bool> compile_time_axes;
  std::string leading = {};  // The size that follows `...`, if any does.
  bool is_optional = false;
};

// Nothing is checked.
std::vector<DeclaredParameter> declared_parameters(const Program& program,
                                                   const std::string& kernel);

std::vector<std::string> optional_tensors(const Program& program, const std::string& kernel);

// Whether a `grad` clause may be part of its adjoint, which may then read the `out` tensors.
bool may_have_written_adjoint(const Program& program, const std::string& kernel);

}  // namespace tile
