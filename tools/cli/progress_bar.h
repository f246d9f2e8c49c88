#pragma once

#include "tools/cli/console.h"

namespace tile {

// One line on standard error, if that is a terminal. It is erased when this goes away.
class ProgressBar {
 public:
  ProgressBar(const Console& console, std::string label)
      : console_(console), label_(std::move(label)) {}
  ~ProgressBar();
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;

  void show(size_t done, size_t total) const;

 private:
  const Console& console_;
  std::string label_;
};

}  // namespace tile
