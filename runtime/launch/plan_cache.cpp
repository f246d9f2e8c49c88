#include "runtime/launch/plan_cache.h"

#include <atomic>
#include <memory>
#include <unordered_map>
#include <utility>

namespace tile {
namespace {

constexpr size_t kMostPlans = 1024;

thread_local bool plans_are_bypassed = false;

thread_local struct ThreadPlans {
  // The destructor of a static object may launch, after those of its thread's objects have run.
  ~ThreadPlans() { plans_are_bypassed = true; }

  PlanCache::Found use(const std::unique_ptr<LaunchPlan>& plan) const {
    return {plan && plan->suits(key) ? plan.get() : nullptr, &key};
  }

  LaunchKey key;
  std::unordered_map<uint64_t, std::unique_ptr<LaunchPlan>> by_hash;
} thread_plans;

std::atomic<uint64_t> next_owner = 0;

}  // namespace

PlanCache::Bypass::Bypass() : outer_(std::exchange(plans_are_bypassed, true)) {}

PlanCache::Bypass::~Bypass() { plans_are_bypassed = outer_; }

PlanCache::PlanCache(const Manifest& manifest, int processors)
    : manifest_(manifest),
      processors_(processors),
      first_owner_(next_owner.fetch_add(manifest.kernels.size())) {
  for (const KernelManifest& kernel : manifest.kernels)
    handed_on_.push_back(scalars_handed_on(kernel));
}

bool PlanCache::set_key(LaunchKey& key, int kernel, const LaunchArguments& arguments) const {
  return key.set(first_owner_ + kernel, manifest_.kernels[kernel], handed_on_[kernel], arguments);
}

PlanCache::Found PlanCache::find(int kernel, const LaunchArguments& arguments) const {
  if (plans_are_bypassed) return {};
  ThreadPlans& plans = thread_plans;
  if (!set_key(plans.key, kernel, arguments)) return {};
  const auto found = plans.by_hash.find(plans.key.hash());
  return found == plans.by_hash.end() ? Found() : plans.use(found->second);
}

PlanCache::Found PlanCache::find_or_make(int kernel, const LaunchArguments& arguments) const {
  if (plans_are_bypassed) return {};
  ThreadPlans& plans = thread_plans;
  if (!set_key(plans.key, kernel, arguments)) return {};
  if (plans.by_hash.size() > kMostPlans) plans.by_hash.clear();
  const auto [found, is_new] = plans.by_hash.try_emplace(plans.key.hash());
  if (!is_new && !found->second) {
    found->second = std::make_unique<LaunchPlan>(plans.key, manifest_.kernels[kernel],
                                                 handed_on_[kernel], arguments, processors_);
  }
  return plans.use(found->second);
}

}  // namespace tile
