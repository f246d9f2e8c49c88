// Tile's failures, as Python's exceptions and warnings.
#pragma once

#include <nanobind/nanobind.h>

#include <stdexcept>
#include <string>

namespace tile::python {

namespace nb = nanobind;

// Its text is the rendered diagnostics. A mistake in a call raises the same class whether the
// compiler or the launch finds it. A UserError becomes a LaunchError.
class Rejected : public std::runtime_error {
 public:
  enum class Cause : uint8_t { Program, MissingArgument, UnsuitableArgument };

  explicit Rejected(const std::string& text, Cause cause = Cause::Program)
      : std::runtime_error(text), cause(cause) {}

  Cause cause;
};

void translate_errors();
void warn(const std::string& text);
// Paths and source lines need not be UTF-8.
nb::str to_str(const std::string& text);

}  // namespace tile::python
