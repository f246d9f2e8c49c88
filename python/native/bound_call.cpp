#include "python/native/bound_call.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "python/native/arrays.h"
#include "python/native/errors.h"
#include "runtime/support/user_error.h"
#include "tools/tensor/tensor_source.h"

namespace tile::python {
namespace {

[[noreturn]] void refuse_keyword(const JitKernel& kernel, const std::vector<std::string>& sizes,
                                 const std::string& keyword) {
  std::vector<std::string> names;
  for (const DeclaredParameter& parameter : kernel.parameters) names.push_back(parameter.name);
  for (const auto* more : {&kernel.compile_time_parameters, &sizes})
    names.insert(names.end(), more->begin(), more->end());
  throw nb::type_error(fmt::format("kernel `{}` has no `{}`; it takes ({})", kernel.name, keyword,
                                   fmt::join(names, ", "))
                           .c_str());
}

// A misspelt keyword leaves a default in its place, which may be why the kernel does not compile.
Specialization& specialize(JitKernel& kernel, const Request& request, const Choice& choice) try {
  return kernel.specialize(request, choice);
} catch (const Rejected&) {
  if (request.sizes.empty()) throw;
  const std::vector<std::string> sizes = run_time_sizes(kernel.program().program(), kernel.name);
  for (const auto& [name, size] : request.sizes) {
    if (std::ranges::count(sizes, name) == 0) refuse_keyword(kernel, sizes, name);
  }
  throw;
}

[[noreturn]] void refuse_size(const std::string& name, int64_t size) {
  const std::string text = fmt::format("the size {} must be an integer, 0 or more", name);
  if (size == kNotAnInteger) throw nb::type_error(text.c_str());
  throw UserError(text);
}

// The launch would find this too, but it is a missing argument.
void check_sizes_are_told(const BoundCall& call) {
  const KernelManifest& interface = call.code.interface;
  for (int size = 0; size < std::ssize(call.sizes); ++size) {
    bool is_told = call.sizes[size] != kUnknownSize;
    for (size_t i = 0; i < call.values.size(); ++i) {
      is_told |= std::holds_alternative<TensorArgument>(call.values[i]) &&
                 std::ranges::count(interface.parameters[i].shape, size, &Dimension::size) > 0;
    }
    if (is_told) continue;
    throw nb::type_error(
        fmt::format("no argument tells the size {0}: give the keyword {0}", interface.sizes[size])
            .c_str());
  }
}

}  // namespace

BoundCall::BoundCall(JitKernel& kernel, const Request& request, const Choice& choice)
    : code(specialize(kernel, request, choice)),
      values(request.values.begin(), request.values.end()),
      sizes(code.interface.sizes.size(), kUnknownSize) {
  const std::vector<std::string>& names = code.interface.sizes;
  for (const auto& [name, size] : request.sizes) {
    const auto found = std::ranges::find(names, name);
    if (found == names.end()) refuse_keyword(kernel, names, name);
    if (size < 0) refuse_size(name, size);
    sizes[found - names.begin()] = size;
  }
  check_sizes_are_told(*this);
  for (size_t i = 0; i < values.size(); ++i) {
    const Parameter& parameter = code.interface.parameters[i];
    try {
      if (auto* scalar = std::get_if<Scalar>(&values[i]))
        *scalar = Converter(parameter.type)(*scalar);
    } catch (const UserError& error) {
      throw UserError(about(parameter.name, error.what()));
    }
  }
}

}  // namespace tile::python
