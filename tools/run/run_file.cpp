#include "tools/run/run_file.h"

#include <fmt/format.h>

#include <algorithm>
#include <filesystem>
#include <ostream>

#include "compiler/check/declaration.h"
#include "runtime/abi/manifest_text.h"
#include "runtime/support/files.h"
#include "runtime/support/paths.h"
#include "tools/cli/selection.h"
#include "tools/run/derived_run.h"
#include "tools/run/finite_differences.h"
#include "tools/run/tuned_kernel.h"
#include "tools/tensor/tensor_files.h"

namespace tile {
namespace {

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
  if (!path || path->is_npz()) refuse("a result is saved as FILE.npy or FILE.safetensors");
  for (const auto& [input, value] : given) {
    std::error_code missing;
    if (std::filesystem::equivalent(path->file, value.source.file, missing)) {
      refuse(fmt::format("`{}` is read from that file, and an input is never changed", input));
    }
  }
}

TensorPath destination_of(const std::string& name, const std::string& text) {
  TensorPath path = *parse_tensor_path(text);
  if (!path.is_npy() && !path.name) path.name = name;
  return path;
}

void check_outputs(const KernelManifest& kernel, const RunSetting& setting) {
  std::vector<TensorToSave> tensors;
  for (const auto& [name, text] : setting.options.outputs) {
    check_output(name, text, kernel, setting.given);
    tensors.push_back({destination_of(name, text), nullptr});
  }
  check_destinations(tensors);
}

void save_results(const RunOptions& options, const KernelManifest& kernel,
                  const HostArguments& host) {
  std::vector<TensorToSave> tensors;
  for (size_t i = 0; i < kernel.parameters.size(); ++i) {
    const auto output = options.outputs.find(kernel.parameters[i].name);
    if (output == options.outputs.end()) continue;
    tensors.push_back({destination_of(output->first, output->second), &host.values[i]});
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
std::string format_timing(ReadyKernel::Timing timing, const KernelManifest& kernel,
                          const HostArguments& host, const std::set<std::string>& untouched) {
  double bytes = 0;
  for (size_t i = 0; i < kernel.parameters.size(); ++i) {
    const Parameter& parameter = kernel.parameters[i];
    if (untouched.contains(parameter.name)) continue;
    const int passes = parameter.permission == Permission::Mut ? 2 : parameter.is_tensor ? 1 : 0;
    bytes += static_cast<double>(passes * host.values[i].bytes().size());
  }
  const double median = timing.median_seconds;
  const std::string workspace = kernel.is_pipeline || timing.workspace_bytes > 0
                                    ? fmt::format("; {} bytes of workspace", timing.workspace_bytes)
                                    : "";
  return fmt::format("{}: {:.4f} ms, {:.1f} GB/s (median of {} runs); compiled in {:.0f} ms{}\n",
                     kernel.name, median * 1e3, bytes / median / 1e9, timing.runs,
                     timing.compile_seconds * 1e3, workspace);
}

void run(ReadyKernel& ready, const RunSetting& setting, const Console& console,
         const std::set<std::string>& untouched = {}) {
  const RunOptions& options = setting.options;
  const KernelManifest& kernel = ready.manifest();
  const HostArguments& host = ready.host();
  if (options.device.kind == DeviceChoice::Kind::Auto) {
    console.note("running on " + setting.device.description());
  }
  const KernelReport report = ready.launch();
  console.print(report.output);
  if (!report.faults.empty()) throw UserError(report.faults);

  save_results(options, kernel, host);
  if (options.bench) {
    console.out << format_timing(ready.time(), kernel, host, untouched);
  } else {
    print_results(options, kernel, host, console);
  }
}

void run_derived(const DerivedRun& derived, const RunSetting& setting, const Console& console) {
  const RunSetting own{setting.options, derived.values, setting.device};
  check_outputs(derived.runnable.interface, own);
  ReadyKernel ready(derived.runnable, own, console);
  run(ready, own, console, derived.untouched);
}

void run_ptx(const RunOptions& options, const Console& console) {
  if (!options.defines.empty() || options.arch || options.check) {
    throw UsageError("a .ptx file is compiled already: give -D, --arch and --check to tilec");
  }
  if (!options.wrt.empty())
    throw UsageError("a .ptx file is compiled already: give --wrt to tilec");
  if (options.train || options.deterministic || options.tape_bytes)
    throw UsageError("a .ptx file is compiled already, so its adjoint takes no options");
  if (options.tune) throw UsageError("a .ptx file is compiled already: --tune needs the source");
  Generated code{.ptx = read_file(*options.file)};
  code.manifest = manifest_of_ptx(code.ptx, *options.file);
  std::vector<std::string> names;
  std::vector<std::string> pipelines;
  for (const KernelManifest& kernel : code.manifest.kernels) {
    if (kernel.name.find('.') != std::string::npos) break;  // What is derived comes last.
    if (!names.empty() && names.back() == kernel.name) continue;
    names.push_back(kernel.name);
    if (kernel.is_pipeline) pipelines.push_back(kernel.name);
  }
  const GivenValues given = open_values(options.values, options.seed);
  const int index =
      combination_for(code.manifest, names[choose_kernel(names, pipelines, options)], given);
  const Runnable runnable{code.manifest.kernels[index], index,
                          [&](const LaunchArguments&) { return code; }};
  const Device device = open_device(options.device, options.arch);
  const RunSetting setting{options, given, device};
  if (options.grad || options.tangent)
    return run_derived(compiled_run(code, runnable, setting, console), setting, console);
  check_outputs(runnable.interface, setting);
  ReadyKernel ready(runnable, setting, console);
  run(ready, setting, console);
}

}  // namespace

std::string settle_run(const Program& program, RunOptions& options) {
  const std::vector<std::string> names = kernel_names(program);
  std::vector<std::string> outermost = names;
  std::erase_if(outermost, [&](const std::string& each) { return serves_another(program, each); });
  if (outermost.size() != 1) outermost = pipeline_names(program);
  const std::string& name = names[choose_kernel(names, outermost, options)];
  check_defines(program, {name}, options.defines);
  // N=64 works whether N is a run-time size or a compile-time one.
  for (const std::string& parameter : compile_time_parameters(program, name)) {
    auto value = options.values.extract(parameter);
    if (value && !options.defines.insert(std::move(value)).inserted) {
      throw UsageError(fmt::format("`{}` is given twice", parameter));
    }
  }

  for (const std::string& tensor : optional_tensors(program, name)) {
    if (options.values.contains(tensor) && options.values.at(tensor) == "none")
      options.values.erase(tensor);
    if (options.values.contains(tensor) && options.defines.contains(tensor))
      throw UsageError(fmt::format("`{}` is given twice", tensor));
    if (!options.values.contains(tensor)) options.defines.emplace(tensor, "none");
  }
  return name;
}

void run_source(RunOptions options, const std::optional<std::string>& text,
                const Console& console) {
  Compilation compilation({*options.file, text, options.include_folders},
                          [&](const Diagnostic& diagnostic) { console.show(diagnostic); });
  const std::string name = settle_run(compilation.program(), options);
  const GivenValues given = open_values(options.values, options.seed);
  const Device device = open_device(options.device, options.arch);
  const RunSetting setting{options, given, device};
  if (options.grad || options.tangent) {
    const DerivedRun derived = derived_run(compilation, name, setting, console);
    run_derived(derived, setting, console);
    if (options.check)
      compare_with_finite_differences(compilation, name, derived, setting, console);
    return;
  }
  const auto check_interface = [&](const KernelManifest& kernel) {
    check_outputs(kernel, setting);
  };
  run(*prepare_tuned(compilation, name, setting, console, check_interface), setting, console);
}

Device open_device(const DeviceChoice& choice, const Arch* arch) {
  using enum DeviceChoice::Kind;
  const bool on_gpu = choice.kind == Cuda || (choice.kind == Auto && cuda_device_count() > 0);
  return on_gpu ? Device::cuda(choice.ordinal, arch) : Device::cpu(arch);
}

void run_file(const RunOptions& options, const Console& console) {
  if (has_extension(*options.file, ".ptx")) return run_ptx(options, console);
  run_source(options, std::nullopt, console);
}

}  // namespace tile
