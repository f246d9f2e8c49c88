#include "tools/run/run_file.h"

#include <fmt/format.h>

#include <algorithm>
#include <filesystem>
#include <ostream>

#include "compiler/driver/compilation.h"
#include "compiler/driver/specialize.h"
#include "runtime/abi/manifest_text.h"
#include "runtime/support/files.h"
#include "tools/cli/selection.h"
#include "tools/run/kernel_run.h"
#include "tools/tensor/tensor_files.h"

namespace tile {
namespace {

// A kernel whose parameters are known. Its code may still depend on where the arguments lie.
struct Runnable {
  KernelManifest interface;
  int index = 0;  // In the manifest of its code.
  std::function<Generated(const Device&, const LaunchArguments&)> code_for;
};

bool is_result(const Parameter& parameter) { return parameter.permission != Permission::Read; }

void check_output(const std::string& name, const std::string& text, const KernelManifest& kernel,
                  const GivenValues& given) {
  const auto refuse = [&](const std::string& reason) {
    throw UserError(fmt::format("-o {}={}: {}", name, text, reason));
  };
  std::vector<std::string> results;
  for (const Parameter& parameter : kernel.parameters) {
    if (is_result(parameter)) results.push_back(parameter.name);
  }
  if (std::ranges::count(results, name) == 0) {
    refuse(fmt::format("`{}` is not an `out` or `mut` tensor; kernel `{}` has {}", name,
                       kernel.name, list_names(results)));
  }
  const std::optional<TensorPath> path = parse_tensor_path(text);
  if (!path) refuse("a result is saved as FILE.npy or FILE.safetensors");
  for (const auto& [input, value] : given) {
    std::error_code missing;
    if (std::filesystem::equivalent(path->file, value.source.file, missing)) {
      refuse(fmt::format("`{}` is read from that file, and an input is never changed", input));
    }
  }
}

void save_results(const RunOptions& options, const KernelManifest& kernel,
                  const HostArguments& host) {
  std::vector<TensorToSave> tensors;
  for (size_t i = 0; i < kernel.parameters.size(); ++i) {
    const auto output = options.outputs.find(kernel.parameters[i].name);
    if (output == options.outputs.end()) continue;
    TensorPath path = *parse_tensor_path(output->second);
    if (!path.is_npy() && !path.name) path.name = output->first;
    tensors.push_back({path, &host.values[i]});
  }
  save_tensors(tensors);
}

void print_results(const RunOptions& options, const KernelManifest& kernel,
                   const HostArguments& host, const Console& console) {
  for (size_t i = 0; i < kernel.parameters.size(); ++i) {
    const Parameter& parameter = kernel.parameters[i];
    if (is_result(parameter) && !options.outputs.contains(parameter.name)) {
      console.out << format_tensor(parameter.name, host.values[i]) << '\n';
    }
  }
}

// The rate counts each tensor once, and a `mut` one twice.
std::string format_timing(std::vector<double> seconds, const KernelManifest& kernel,
                          const HostArguments& host) {
  double bytes = 0;
  for (size_t i = 0; i < kernel.parameters.size(); ++i) {
    const Parameter& parameter = kernel.parameters[i];
    const int passes = parameter.permission == Permission::Mut ? 2 : parameter.is_tensor ? 1 : 0;
    bytes += static_cast<double>(passes * host.values[i].bytes().size());
  }
  std::ranges::sort(seconds);
  const double median = seconds[seconds.size() / 2];
  return fmt::format("{}: {:.4f} ms, {:.1f} GB/s (median of {} runs)\n", kernel.name, median * 1e3,
                     bytes / median / 1e9, seconds.size());
}

void run(const Runnable& runnable, const GivenValues& given, const RunOptions& options,
         const Console& console) {
  const KernelManifest& kernel = runnable.interface;
  for (const auto& [name, text] : options.outputs) check_output(name, text, kernel, given);
  const Device device = open_device(options.device, options.arch);
  const HostArguments host = read_arguments(kernel, given, device.processors(), console);

  KernelRun run(device, kernel, host);
  const auto module = device.load(runnable.code_for(device, run.arguments()), options.check);
  if (options.device.kind == DeviceChoice::Kind::Auto) {
    console.note("running on " + device.description());
  }
  const KernelReport report = run.launch(*module, runnable.index);
  console.print(report.output);
  if (!report.faults.empty()) throw UserError(report.faults);

  save_results(options, kernel, host);
  if (options.bench) {
    console.out << format_timing(run.time(*module, runnable.index), kernel, host);
  } else {
    print_results(options, kernel, host, console);
  }
}

void run_ptx(const RunOptions& options, const Console& console) {
  if (!options.defines.empty() || options.arch || options.check) {
    throw UsageError("a .ptx file is compiled already: give -D, --arch and --check to tilec");
  }
  Generated code{.ptx = read_file(*options.file)};
  code.manifest = manifest_of_ptx(code.ptx, *options.file);
  std::vector<std::string> names;
  for (const KernelManifest& kernel : code.manifest.kernels) names.push_back(kernel.name);
  const size_t index = choose_kernel(names, options);
  const auto code_for = [&](const Device&, const LaunchArguments&) { return code; };
  run({code.manifest.kernels[index], static_cast<int>(index), code_for},
      open_values(options.values, options.seed), options, console);
}

void run_source(RunOptions options, const Console& console) {
  Compilation compilation({*options.file, {}, options.include_folders},
                          [&](const Diagnostic& diagnostic) { console.show(diagnostic); });
  const std::vector<std::string> names = kernel_names(compilation.program());
  const std::string& name = names[choose_kernel(names, options)];
  check_defines(compilation.program(), {name}, options.defines);
  // N=64 works whether N is a run-time size or a compile-time one.
  for (const std::string& parameter : compile_time_parameters(compilation.program(), name)) {
    auto value = options.values.extract(parameter);
    if (value && !options.defines.insert(std::move(value)).inserted) {
      throw UsageError(fmt::format("`{}` is given twice", parameter));
    }
  }

  const GivenValues given = open_values(options.values, options.seed);
  Bindings bindings{options.defines, {}};
  for (const auto& [parameter, value] : given) {
    const TensorSource& source = value.source;
    bindings.arguments[parameter] = {source.type, source.file.empty(), source.shape};
  }
  const ir::Kernel kernel = compilation.check(name, bindings);
  const KernelManifest interface = compilation.describe(kernel);
  const auto code_for = [&](const Device& device, const LaunchArguments& arguments) {
    const KernelRequest request{&kernel, {assumptions_met_by(interface, arguments)}};
    return compilation.generate({&request, 1}, {.target = device.target(options.check)});
  };
  run({interface, 0, code_for}, given, options, console);
}

}  // namespace

Device open_device(const DeviceChoice& choice, const Arch* arch) {
  using enum DeviceChoice::Kind;
  const bool on_gpu = choice.kind == Cuda || (choice.kind == Auto && cuda_device_count() > 0);
  return on_gpu ? Device::cuda(choice.ordinal, arch) : Device::cpu(arch);
}

void run_file(const RunOptions& options, const Console& console) {
  if (options.file->ends_with(".ptx")) return run_ptx(options, console);
  run_source(options, console);
}

}  // namespace tile
