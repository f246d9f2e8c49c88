// The plans of a module's kernels. Each thread has its own, so none takes a lock.
#pragma once

#include "runtime/launch/launch_plan.h"

namespace tile {

class PlanCache {
 public:
  // While it exists this thread finds and makes no plan, so one that is being replayed stays whole.
  class Bypass {
   public:
    Bypass();
    ~Bypass();
    Bypass(const Bypass&) = delete;
    Bypass& operator=(const Bypass&) = delete;

   private:
    bool outer_;
  };

  // The manifest must outlive this object.
  PlanCache(const Manifest& manifest, int processors);

  // Both last until this thread's next call.
  struct Found {
    LaunchPlan* plan = nullptr;
    const LaunchKey* key = nullptr;
  };
  Found find(int kernel, const LaunchArguments& arguments) const;
  // A plan is made when its key comes a second time, since one that never does would not repay it.
  // That throws the UserError of a launch that is refused.
  Found find_or_make(int kernel, const LaunchArguments& arguments) const;

 private:
  bool set_key(LaunchKey& key, int kernel, const LaunchArguments& arguments) const;

  const Manifest& manifest_;
  int processors_;
  uint64_t first_owner_;  // The kernels of all modules are numbered in turn.
  std::vector<std::vector<bool>> handed_on_;
};

}  // namespace tile
