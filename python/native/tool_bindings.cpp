#include "python/native/tool_bindings.h"

#include <nanobind/stl/map.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "compiler/check/program/program.h"
#include "compiler/layout/picture.h"
#include "python/native/launch.h"
#include "python/native/listing.h"
#include "python/native/repl.h"
#include "python/native/tool_run.h"
#include "tools/cli/tool_main.h"
#include "tools/compile/tilec.h"
#include "tools/run/tilerun.h"

namespace tile::python {
namespace {

using Names = std::vector<std::string>;

// It takes over the process's signals, so the process should end after it.
int run_tool(const std::string& name, const std::vector<nb::bytes>& command) {
  std::vector<char*> words;
  for (const nb::bytes& word : command) words.push_back(const_cast<char*>(word.c_str()));
  return tool_main(name == "tilec" ? tilec : tilerun, static_cast<int>(words.size()), words.data());
}

JitKernel* lowered(const JitKernel& kernel, const std::string& arch, bool check) {
  return kernel.lowered({arch.empty() ? nullptr : &parse_arch(arch), check}).release();
}

// The file's text before the kernel, the kernel's own up to its body, and whether it is alone
// there.
nb::tuple declaration_of(const JitKernel& kernel) {
  const ast::Function& function = find_kernel(kernel.program().program(), kernel.name);
  const std::string& text = function.span.file->text;
  const uint32_t start = function.span.begin;
  return nb::make_tuple(to_str(text.substr(0, start)),
                        to_str(text.substr(start, function.body.span.begin - start)),
                        kernel_names(kernel.program().program()).size() == 1);
}

void add_tools_for_kernels(nb::module_& module) {
  module.def("lowered", lowered, nb::rv_policy::reference);
  module.def("declaration_of", declaration_of);
  module.def("run_time_sizes", [](const JitKernel& kernel) {
    return run_time_sizes(kernel.program().program(), kernel.name);
  });
  module.def("listing_of_call", [](JitKernel& kernel, const nb::dict& given, bool explain) {
    return to_str(listing_of_call(kernel, Arguments(kernel, nb::tuple(), given).read(), explain));
  });
  module.def("listing_of_kernel", [](JitKernel& kernel, const NamedTexts& defines, bool explain,
                                     const std::string& derived, const Names& wrt) {
    const auto kind = derived.empty() ? std::nullopt : std::optional(derivation_named(derived));
    return to_str(listing_of_kernel(kernel, defines, explain, kind, wrt));
  });
  module.def("time_launch", [](JitKernel& kernel, const nb::dict& given) {
    Arguments arguments(kernel, nb::tuple(), given);
    const auto [timing, bytes] = time_launch(kernel, arguments, arguments.read());
    return nb::make_tuple(timing.median_seconds, timing.runs, bytes);
  });
  module.def("tune", [](JitKernel& kernel, const nb::dict& given) {
    const auto [tuning, notes] = tune(kernel, Arguments(kernel, nb::tuple(), given).read());
    return nb::make_tuple(tuning.winner, tuning.seconds, to_str(notes));
  });
  module.def("check_derivative", [](JitKernel& kernel, const nb::dict& given,
                                    const std::string& kind, const Names& wrt) {
    return to_str(check_derivative(kernel, Arguments(kernel, nb::tuple(), given).read(),
                                   derivation_named(kind), wrt));
  });
}

}  // namespace

void add_tools(nb::module_& module) {
  module.def("run_tool", run_tool);
  add_tools_for_kernels(module);
  nb::class_<Repl>(module, "Repl")
      .def(nb::init<>())
      .def("obey", &Repl::obey)
      .def("draw", [](Repl& repl, const std::string& expression) {
        const Layout layout = repl.layout(expression);
        return nb::make_tuple(to_string(layout), draw_text(layout), draw_svg(layout));
      });
}

}  // namespace tile::python
