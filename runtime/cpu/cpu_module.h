#pragma once

#include <functional>

#include "runtime/abi/cpu_abi.h"
#include "runtime/cpu/seeded_schedule.h"
#include "runtime/launch/loaded_module.h"

namespace tile {

class CpuModule final : public LoadedModule {
 public:
  using Finder = std::function<CpuEntry(const std::string& symbol)>;

  // The module keeps `find`, which may therefore own the code. With `check`, the code reports its
  // accesses, and a launch that races or polls for ever ends in a UserError.
  CpuModule(Manifest manifest, Finder find, bool check = false);
  // Checked code then runs under that schedule, with no search for races.
  void follow(ScheduleSetting schedule);

 private:
  void launch_entry(const EntryLaunch& launch) const override;
  void zero(uint64_t address, uint64_t bytes, void* stream) const override;

  Finder find_;
  bool check_;
  std::optional<ScheduleSetting> schedule_;
  std::vector<std::vector<CpuEntry>> functions_;  // By kernel and entry.
};

}  // namespace tile
