#include "tools/opt/tile_opt.h"

#include <fmt/format.h>

#include <algorithm>
#include <boost/program_options.hpp>
#include <chrono>
#include <ostream>

#include "compiler/driver/compilation.h"
#include "compiler/explain/remarks.h"
#include "compiler/ir/parser.h"
#include "compiler/ir/printer.h"
#include "compiler/ir/query.h"
#include "compiler/ir/verifier.h"
#include "compiler/schedule/pass_list.h"
#include "runtime/support/files.h"

namespace tile {
namespace {

namespace po = boost::program_options;
using Texts = std::vector<std::string>;

struct Options {
  std::string file;
  std::string kernel;
  Texts defines;
  Texts passes;
  Texts print_after;
  std::string stop_before;
  std::string arch = "sm_90a";
  bool general = false;
  bool follows = false;
  bool time_passes = false;
  bool help = false;
};

constexpr std::string_view kUsage = R"(usage: tile_opt FILE [OPTION]...

Runs passes on one kernel and prints its IR. FILE is a .tile source, or IR as this tool prints it.

)";

Pass pass_named(std::string_view name) {
  const std::vector<Pass> passes = all_passes();
  const auto found = std::ranges::find(passes, name, &Pass::name);
  if (found == passes.end()) throw UsageError(fmt::format("there is no pass `{}`", name));
  return *found;
}

std::vector<Pass> chosen_passes(const Options& options, const Target& target,
                                const ir::Kernel& kernel) {
  const std::span<const Pass> usual = passes_for(target, kernel);
  std::vector<Pass> passes;
  std::ranges::transform(options.passes, std::back_inserter(passes), pass_named);
  if (passes.empty()) passes.assign(usual.begin(), usual.end());
  if (!options.stop_before.empty())
    passes.erase(std::ranges::find(passes, pass_named(options.stop_before).name, &Pass::name),
                 passes.end());
  const auto is_for_target = [&](const Pass& pass) {
    return target.arch != nullptr || std::ranges::count(usual, pass.name, &Pass::name) > 0 ||
           std::ranges::count(passes_for({.arch = &default_arch()}, kernel), pass.name,
                              &Pass::name) == 0;
  };
  if (!std::ranges::all_of(passes, is_for_target)) throw UsageError("that pass is only for GPUs");
  for (const std::string& name : options.print_after) {
    if (name != "all") pass_named(name);
  }
  return passes;
}

// Rows of whole vectors. IR text may no longer have the extents from which `tilec` would know more.
Assumptions dense_tensors(const ir::Kernel& kernel) {
  if (ir::contains(kernel.body, ir::OpKind::Extents)) return ahead_of_time_variants(kernel).own[0];
  Assumptions dense{.disjoint = true};
  for (const Parameter& parameter : kernel.parameters) {
    const int rank = static_cast<int>(parameter.shape.size());
    dense.parameters.push_back({kWidestAccess, rank - 1, std::vector<int>(rank), true});
  }
  return dense;
}

PassContext context_for(const ir::Kernel& kernel, const Options& options) {
  const Arch* arch = arch_named(options.arch);
  if (!arch && options.arch != "cpu")
    throw UsageError(fmt::format("there is no `{}`", options.arch));
  return {.target = {.cpu = !arch, .arch = arch},
          .assumptions = options.general ? Assumptions() : dense_tensors(kernel),
          .earlier = {options.follows, {0}}};
}

void run(ir::ScheduledKernel kernel, const Options& options, const Console& console) {
  if (kernel.is_pipeline) throw UsageError("passes run on kernels: pick one with -k");
  const PassContext context = context_for(kernel, options);
  ir::verify(kernel, "reading");
  for (const Pass& pass : chosen_passes(options, context.target, kernel)) {
    const auto start = std::chrono::steady_clock::now();
    pass.run(kernel, context);
    const std::chrono::duration<double, std::milli> time = std::chrono::steady_clock::now() - start;
    if (options.time_passes)
      console.err << fmt::format("{:9.3f} ms  {}\n", time.count(), pass.name);
    if (std::ranges::any_of(options.print_after,
                            [&](const auto& name) { return name == pass.name || name == "all"; }))
      console.out << fmt::format("// After {}\n{}\n", pass.name, ir::to_string(kernel));
    ir::verify(kernel, pass.name);
  }
  console.out << list_remarks(kernel) << ir::to_string(kernel);
}

ir::Kernel check_source(Compilation& compilation, const Options& options) {
  Bindings bindings;
  for (const std::string& define : options.defines) {
    const size_t equals = define.find('=');
    if (equals == std::string::npos) throw UsageError("-D takes NAME=VALUE");
    bindings.defines[define.substr(0, equals)] = define.substr(equals + 1);
  }
  const Texts names = kernel_names(compilation.program());
  const bool is_chosen =
      options.kernel.empty() ? names.size() == 1 : std::ranges::count(names, options.kernel) > 0;
  if (!is_chosen) throw UsageError("name one of the file's kernels with -k");
  return compilation.check(options.kernel.empty() ? names[0] : options.kernel, bindings);
}

int run_file(const Options& options, const Console& console) {
  std::optional<Compilation> compilation;
  std::optional<SourceFile> text;
  try {
    if (options.file.ends_with(".tile")) {
      compilation.emplace(Source{options.file},
                          [&](const Diagnostic& diagnostic) { console.show(diagnostic); });
    }
    run(compilation ? ir::ScheduledKernel{check_source(*compilation, options), {}}
                    : ir::parse_kernel(text.emplace(options.file, read_file(options.file))),
        options, console);
    return kSuccess;
  } catch (const CompileError& failure) {
    console.show(failure.diagnostic);
    return kUserError;
  }
}

}  // namespace

int tile_opt(const std::vector<std::string>& arguments, Console& console) {
  return report_failures(console, "tile_opt", [&]() -> int {
    Options options;
    po::options_description described("Options");
    // clang-format off
    described.add_options()
        ("file", po::value(&options.file), "the input")
        ("kernel,k", po::value(&options.kernel), "the kernel, where a source has several")
        ("define,D", po::value(&options.defines), "set a source's compile-time parameter")
        ("pass,p", po::value(&options.passes), "run this pass; may be repeated (default: the whole list)")
        ("stop-before", po::value(&options.stop_before), "end before the first run of this pass")
        ("print-after", po::value(&options.print_after), "also print the IR after this pass, or `all`")
        ("time-passes", po::bool_switch(&options.time_passes), "tell how long each pass takes")
        ("arch", po::value(&options.arch), "a GPU (default: sm_90a), or `cpu`")
        ("general", po::bool_switch(&options.general), "do not take tensors to be dense and separate")
        ("follows", po::bool_switch(&options.follows), "take it to follow a launch that wrote its first parameter")
        ("help,h", po::bool_switch(&options.help), "show this");
    // clang-format on
    try {
      po::variables_map values;
      const auto positional = po::positional_options_description().add("file", 1);
      po::store(po::command_line_parser(arguments).options(described).positional(positional).run(),
                values);
      po::notify(values);
    } catch (const po::error& error) {
      throw UsageError(error.what());
    }
    if (!options.help && options.file.empty()) throw UsageError("give a file");
    if (!options.help) return run_file(options, console);
    console.out << kUsage << described;
    return kSuccess;
  });
}

}  // namespace tile
