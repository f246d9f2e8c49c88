#include "tools/cli/progress_bar.h"

#include <fmt/format.h>

namespace tile {

ProgressBar::~ProgressBar() { console_.set_status(""); }

void ProgressBar::show(size_t done, size_t total) const {
  constexpr size_t kWidth = 30;
  console_.set_status(fmt::format("{} [{:<{}}] {}/{}", label_,
                                  std::string(kWidth * done / total, '#'), kWidth, done, total));
}

}  // namespace tile
