// What a host program did, kept so that later launches need not interpret it.
//
// A program looks at shapes, strides and some scalars, but of an address only at its alignment and
// at whether tensors overlap. All that is the launch's key. The rest are its inputs: addresses, the
// workspace's too, and scalars that are only handed on. With one key, every word that a program
// gives the device is a constant, or a constant plus one input. Two runs tell which: the second
// moves each input by its own amount.
#pragma once

#include "runtime/abi/alignment.h"
#include "runtime/launch/host_program.h"

namespace tile {

// By parameter: whether it is a scalar that the program never looks at.
std::vector<bool> scalars_handed_on(const KernelManifest& kernel);

// One launch, split in two. Its vectors keep their room for the next.
class LaunchKey {
 public:
  // `owner` tells one loaded kernel from every other. False if an argument is missing.
  bool set(uint64_t owner, const KernelManifest& kernel, const std::vector<bool>& handed_on,
           const LaunchArguments& arguments);
  uint64_t hash() const { return hash_; }

 private:
  friend class LaunchPlan;

  std::vector<uint64_t> words_;
  std::vector<uint64_t> inputs_;  // By parameter.
  uint64_t hash_ = 0;
  bool is_disjoint_ = false;  // If not, whole addresses are in the key.
};

class LaunchPlan {
 public:
  // Throws the UserError of a launch that is refused. A very long one gives a plan that suits no
  // key.
  LaunchPlan(const LaunchKey& key, const KernelManifest& kernel, const std::vector<bool>& handed_on,
             const LaunchArguments& arguments, int processors);

  bool suits(const LaunchKey& key) const { return key.words_ == key_; }
  uint64_t workspace_bytes() const { return workspace_bytes_; }
  // It writes to the plan, which therefore belongs to one thread.
  void replay(const LaunchKey& key, Launcher& launcher, uint64_t report, uint64_t workspace);

 private:
  // An action's words are an address and its bytes for kZero, or else the entry's arguments, with
  // a tensor's address in place of each tensor map's.
  struct Action {
    static constexpr int kZero = -1;
    int entry = kZero;
    int64_t blocks = 0;
    size_t words = 0;
    size_t maps = 0;
    bool operator==(const Action&) const = default;
  };
  struct Tape;
  struct Patch {
    size_t word;
    size_t input;
    uint64_t offset;
  };

  static uint64_t value_of(const LaunchKey& key, size_t input, uint64_t report, uint64_t workspace);

  std::vector<uint64_t> key_;
  uint64_t workspace_bytes_ = 0;
  std::vector<Action> actions_;
  std::vector<uint64_t> words_;
  std::vector<TensorMap> maps_;
  std::vector<Patch> patches_;
  std::vector<uint64_t> arguments_;
};

}  // namespace tile
