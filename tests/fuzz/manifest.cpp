// Any JSON with a right checksum gives a UserError, or a manifest whose programs can be run.
#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "runtime/abi/manifest_text.h"
#include "runtime/launch/host_program.h"
#include "runtime/launch/report_reader.h"
#include "runtime/support/checksum.h"
#include "tests/fuzz/json_mutation.h"

namespace tile {
namespace {

bool jumps_back(const std::vector<Step>& steps) {
  for (int i = 0; const Step& step : steps) {
    const bool jumps = step.kind == Step::Kind::Jump || step.kind == Step::Kind::JumpUnless;
    if (jumps && step.index <= i) return true;
    ++i;
  }
  return false;
}

// A program may loop for as long as it likes.
bool may_loop(const KernelManifest& kernel) {
  return jumps_back(kernel.shape_steps) || jumps_back(kernel.launch_steps) ||
         std::ranges::any_of(kernel.launched, may_loop);
}

void run_dry(const KernelManifest& kernel) {
  static constexpr std::array<int64_t, 5> kShape{64, 64, 64, 64, 64};
  static constexpr std::array<int64_t, 5> kStrides{1 << 27, 1 << 21, 1 << 15, 1 << 9, 1 << 3};
  std::vector<LaunchArgument> values;
  for (const Parameter& parameter : kernel.parameters) {
    const size_t rank = std::min(parameter.shape.size(), kShape.size());
    const TensorArgument tensor{parameter.type, (values.size() + 1) << 40,
                                std::span(kShape).last(rank), std::span(kStrides).last(rank)};
    values.push_back(parameter.is_tensor ? LaunchArgument(tensor) : Scalar{parameter.type, 1});
  }
  const std::vector<int64_t> sizes(kernel.sizes.size(), kShape[0]);
  HostProgram(kernel, {values, sizes}, 2).dry_run();
}

// As if each site had reported its first values, and the buffer had then overflowed.
void read_reports(const KernelManifest& kernel) {
  std::vector<ReportRecord> records;
  for (uint32_t site = 0; site < kernel.sites.size(); ++site) {
    for (uint32_t slot = 0; slot < 8; ++slot) records.push_back({0, site, 0, site, slot, 1});
  }
  read_report(kernel, {.count = records.size() + 1, .capacity = records.size()}, records);
}

void use(const std::string& ptx) try {
  for (const KernelManifest& kernel : manifest_of_ptx(ptx, "fuzz.ptx").kernels) {
    read_reports(kernel);
    if (!may_loop(kernel)) run_dry(kernel);
  }
} catch (const UserError&) {
  return;
}

}  // namespace
}  // namespace tile

extern "C" size_t LLVMFuzzerCustomMutator(char* data, size_t size, size_t room, unsigned seed) {
  return tile::mutate(data, size, room, seed, tile::with_another_json_value);
}

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  const std::string_view text(data, size);
  tile::use(text.starts_with('{')
                ? fmt::format("\n// tile-manifest 1 {:x} {}", tile::checksum(text), text)
                : std::string(text));
  return 0;
}
