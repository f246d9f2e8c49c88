#include "tools/repl/session.h"

#include <fmt/format.h>

#include <set>

#include "compiler/driver/variants.h"
#include "runtime/support/user_error.h"
#include "tools/cli/selection.h"
#include "tools/repl/entry_text.h"
#include "tools/run/kernel_run.h"
#include "tools/run/run_file.h"

namespace tile {

Session::Session(const RunOptions& options, Console& console)
    : options_(options), console_(console), threads_(options.threads.value_or(0)) {
  checked_.has_blocks = true;
}

const Device& Session::device() {
  if (!device_) device_ = open_device(options_.device, options_.arch);
  return *device_;
}

std::string Session::next_path() const { return fmt::format("<entry {}>", entries_ + 1); }

Compilation Session::compilation() const {
  return Compilation([this](Diagnostic diagnostic) {
    // The checker's advice is for a kernel.
    if (diagnostic.name == "needs-thread-count") {
      diagnostic.notes = {{{}, "state one with `--threads 32`, or in the REPL with `:threads 32`"}};
    }
    const std::string_view text = diagnostic.span.text();
    if (!kernels_.empty() && (text.starts_with("launch ") || kernels_.contains(std::string(text))))
      diagnostic.notes.push_back(
          {{}, "in the REPL, launch a kernel with `:run KERNEL NAME=VALUE...`"});
    console_.show(diagnostic);
  });
}

EntryRequest Session::request(const std::string& path, const std::string& text, bool print) const {
  return {path,          with_last_semicolon(text), options_.include_folders, threads_, print,
          options_.check};
}

Session::Entry Session::check(Compilation& compilation, const EntryRequest& request) {
  console_.typed_sources[request.path] = request.text;
  retired_.ops.splice(retired_.ops.end(), checked_.body.ops);
  CheckedEntry checked = compilation
                             .run_stage([&](Diagnostics& diagnostics) {
                               return check_entry(scope_, request, checked_, diagnostics);
                             })
                             .value();
  EntryKernel kernel = compilation.run_stage([&](Diagnostics&) {
    return EntryKernel(checked_, request.print_result ? checked.held : checked.result, kept_,
                       threads_);
  });
  return {std::move(checked), std::move(kernel),
          std::make_shared<Source>(Source{request.path, request.text})};
}

std::vector<std::string> Session::launch(Compilation& compilation, const EntryKernel& entry) {
  if (!entry.has_work()) return {};
  const HostArguments host = entry.arguments(kept_);
  const KernelManifest interface = compilation.describe(entry.kernel());
  KernelRun run(device(), interface, host);
  const KernelRequest request{&entry.kernel(),
                              variants_met_by(interface, run.arguments(), device().processors())};
  const Generated code =
      compilation.generate({&request, 1}, {.target = device().target(options_.check)});
  const KernelReport report = run.launch(*device().load(code, options_.check), 0);
  console_.print(report.output);
  if (!report.faults.empty()) throw UserError(report.faults);
  return entry.results(host, code.manifest.kernels[0].entries.at(0).threads);
}

void Session::accept(Entry entry, std::vector<std::string> results) {
  entry.kernel.keep(std::move(results), kept_);
  const std::set<const ir::Value*> held(entry.checked.held.begin(), entry.checked.held.end());
  std::erase_if(kept_, [&](const auto& item) {
    const auto* value = std::get_if<const ir::Value*>(&item.first);
    return value && !held.contains(*value);
  });
  // A file that is loaded again may have lost some of its kernels.
  std::erase_if(kernels_,
                [&](const auto& item) { return item.second->path == entry.source->path; });
  for (const std::string& name : entry.checked.kernels)
    kernels_[name] = latest_kernels_ = entry.source;
  scope_ = std::move(entry.checked.scope);
  names_ = std::move(entry.checked.names);
  if (entry.kernel.has_work()) last_ = std::move(entry.kernel);
  ++entries_;
}

Change Session::start() {
  const std::string description = device().description();
  if (options_.device.kind == DeviceChoice::Kind::Auto) console_.note("running on " + description);
  return {threads_};
}

Change Session::run(const std::string& path, const std::string& text) {
  Compilation stages = compilation();
  Entry entry = check(stages, request(path, text, true));
  std::vector<std::string> results = launch(stages, entry.kernel);
  accept(std::move(entry), results);
  return {threads_, "", path, text, std::move(results)};
}

void Session::run_kernel(std::vector<std::string> arguments) {
  if (kernels_.empty()) throw UserError("there is no kernel yet: type one, or use :load FILE");
  std::shared_ptr<const Source> source = latest_kernels_;
  if (!arguments.empty() && arguments[0].find_first_of("=-") == std::string::npos) {
    if (!kernels_.contains(arguments[0])) {
      std::vector<std::string> names;
      for (const auto& [name, its_source] : kernels_) names.push_back(name);
      throw UserError(
          fmt::format("there is no kernel `{}`; :run knows {}", arguments[0], list_names(names)));
    }
    source = kernels_.at(arguments[0]);
    arguments.insert(arguments.begin(), "-k");
  }
  const bool names_device = std::ranges::any_of(
      arguments, [](const std::string& argument) { return argument.starts_with("--device"); });
  arguments.insert(arguments.begin(), "FILE");  // A real path might look like an option.
  RunOptions options = parse_run_options(arguments);
  if (options.reply) return console_.print(*options.reply);
  options.file = source->path;
  if (!names_device) options.device = options_.device;
  if (!options.arch) options.arch = options_.arch;
  options.check |= options_.check && !options.bench && !options.tune;
  std::ranges::copy(options_.include_folders, std::back_inserter(options.include_folders));
  console_.typed_sources[source->path] = *source->text;
  run_source(options, source->text, console_);
}

Change Session::set_threads(int threads) {
  threads_ = threads;
  return {threads_};
}

Change Session::set_device(const std::string& name) {
  const DeviceChoice choice = parse_device(name);
  device_ = open_device(choice, options_.arch);
  options_.device = choice;
  return {threads_, name};
}

void Session::follow(Change change) {
  threads_ = change.threads;
  if (!change.device.empty()) options_.device = parse_device(change.device);
  if (change.path.empty()) return;
  Compilation quiet([](const Diagnostic&) {});
  accept(check(quiet, request(change.path, change.text, true)), std::move(change.results));
}

CheckedEntry Session::inspect(const std::string& text) {
  Compilation stages = compilation();
  return check(stages, request(next_path(), text, false)).checked;
}

Generated Session::compile_for_gpu(const std::string& text, bool explain) {
  if (text.empty() && !last_) throw UserError("no entry has run yet: give one after the command");
  Compilation stages = compilation();
  std::optional<Entry> given;
  if (!text.empty()) given = check(stages, request(next_path(), text, false));
  const ir::Kernel& kernel = (given ? given->kernel : *last_).kernel();
  const Arch* arch = device().target(false).arch;
  const KernelRequest request{&kernel, {.own = {ahead_of_time_variants(kernel).own.front()}}};
  return stages.generate({&request, 1}, {.target = {false, arch ? arch : &default_arch(), false},
                                         .explain = explain,
                                         .emit_code = !explain});
}

}  // namespace tile
