#include "tools/cli/selection.h"

#include <fmt/format.h>

#include <algorithm>

#include <set>
#include "compiler/check/declaration.h"
#include "runtime/support/user_error.h"

namespace tile {

std::string list_names(const std::vector<std::string>& names) {
  std::string text = names.empty() ? "none" : "";
  for (size_t i = 0; i < names.size(); ++i) {
    text += fmt::format("{}`{}`", i == 0 ? "" : i + 1 == names.size() ? " and " : ", ", names[i]);
  }
  return text;
}

size_t choose_kernel(const std::vector<std::string>& names,
                     const std::vector<std::string>& pipelines, const CommonOptions& options) {
  if (names.empty()) throw UserError(fmt::format("{} has no kernel", *options.file));
  if (!options.kernel && names.size() == 1) return 0;
  const auto found = std::ranges::find(names, options.kernel.value_or("main"));
  if (found != names.end()) return found - names.begin();
  if (!options.kernel && pipelines.size() == 1)
    return std::ranges::find(names, pipelines[0]) - names.begin();
  throw UserError(options.kernel ? fmt::format("{} has no kernel `{}`; it has {}", *options.file,
                                               *options.kernel, list_names(names))
                                 : fmt::format("{} has the kernels {}: choose one with -k",
                                               *options.file, list_names(names)));
}

void check_defines(const Program& program, const std::vector<std::string>& kernels,
                   const NamedTexts& defines) {
  std::vector<std::string> known;
  std::set<std::string> others;
  for (const std::string& kernel : kernels) {
    for (const auto& names : {run_time_sizes(program, kernel), optional_tensors(program, kernel)})
      others.insert(names.begin(), names.end());
    for (const std::string& name : compile_time_parameters(program, kernel)) {
      if (std::ranges::count(known, name) == 0) known.push_back(name);
    }
  }
  for (const auto& [name, value] : defines) {
    if (std::ranges::count(known, name) > 0 || others.contains(name)) continue;
    throw UserError(fmt::format("-D {}={}: `{}` is not a compile-time parameter; {} has {}", name,
                                value, name, kernels.size() == 1 ? list_names(kernels) : "the file",
                                list_names(known)));
  }
}

}  // namespace tile
