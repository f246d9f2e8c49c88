#include "tools/compile/combinations.h"

#include <fmt/format.h>

#include "compiler/check/declaration.h"
#include "runtime/support/user_error.h"

namespace tile {

std::vector<Bindings> each_combination(const Program& program, const std::string& kernel,
                                       const Bindings& bindings) {
  constexpr size_t kMostOptional = 3;
  std::vector<Bindings> all{bindings};
  for (const std::string& tensor : optional_tensors(program, kernel)) {
    if (bindings.defines.contains(tensor)) continue;
    if (all.size() == size_t{1} << kMostOptional) {
      throw UserError(
          fmt::format("`{}` has more than {} optional tensors, and a module holds each "
                      "combination: leave one out, as with -D {}=none",
                      kernel, kMostOptional, tensor));
    }
    for (Bindings without : std::vector(all)) {
      without.defines[tensor] = "none";
      all.push_back(std::move(without));
    }
  }
  return all;
}

}  // namespace tile
