// The two tools' command lines. Mistakes in them throw UsageError.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "compiler/arch/arch.h"

namespace tile {

using NamedTexts = std::map<std::string, std::string>;

struct CommonOptions {
  std::optional<std::string> reply;  // To --help or --version; nothing else is then set.
  std::optional<std::string> file;
  std::optional<std::string> kernel;
  NamedTexts defines;
  std::vector<std::string> include_folders;
  const Arch* arch = nullptr;
  bool check = false;
  bool grad = false;
  bool tangent = false;
  std::vector<std::string> wrt;  // The inputs to differentiate by; empty for all.
  bool train = false;
  bool deterministic = false;
  std::optional<int64_t> tape_bytes;
};

enum class Emit : uint8_t { Ptx, Ast, Ir, Llvm, Cubin, Object, None };

struct CompileOptions : CommonOptions {
  enum class Job : uint8_t { Compile, Format, ServeEditor, PrintReference };
  Job job = Job::Compile;
  std::vector<std::string> files_to_format;
  Emit emit = Emit::Ptx;
  std::optional<std::string> output;
  std::optional<std::string> depfile;
  bool explain = false;
  bool set_grad = false;
  bool each = false;
};

struct DeviceChoice {
  enum class Kind : uint8_t { Auto, Cpu, Cuda };
  Kind kind = Kind::Auto;
  std::optional<int> ordinal;
};

struct RunOptions : CommonOptions {
  NamedTexts values;
  NamedTexts outputs;
  DeviceChoice device;
  uint64_t seed = 0;
  bool bench = false;
  bool tune = false;
  std::optional<std::string> statements;
  std::optional<int> threads;
};

CompileOptions parse_compile_options(const std::vector<std::string>& arguments);
RunOptions parse_run_options(const std::vector<std::string>& arguments);

// The arguments in a line such as `x=randn(2, 5) 'y=[1, 2]' -D T=f16`. Spaces inside quotes or
// brackets do not end one.
std::vector<std::string> split_arguments(std::string_view line);

const Arch& parse_arch(const std::string& text);
DeviceChoice parse_device(const std::string& text);
int parse_thread_count(const std::string& text);

}  // namespace tile
