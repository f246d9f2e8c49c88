// Tile's failures, as Python's exceptions and warnings.
#pragma once

#include <nanobind/nanobind.h>

#include <stdexcept>
#include <string>

namespace tile::python {

namespace nb = nanobind;

// Its text is the rendered diagnostics. It becomes a CompileError, and a UserError a LaunchError.
class Rejected : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

void translate_errors();
void warn(const std::string& text);
// Paths and source lines need not be UTF-8.
nb::str to_str(const std::string& text);

}  // namespace tile::python
