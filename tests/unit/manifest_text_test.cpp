#include "runtime/abi/manifest_text.h"

#include <fmt/format.h>

#include <algorithm>

#include "runtime/support/checksum.h"

#include "tests/unit/runtime_fixtures.h"

namespace tile {
namespace {

constexpr const char* kHostileText = "two\nlines\r*/ \"é\" \n// tile-manifest 1 0 {}";

Manifest sample() {
  Manifest manifest{"sm_80", {pad_manifest()}};
  manifest.kernels[0].sites = {{Site::Kind::Failure, "a.tile:1:1", {{.text = kHostileText}}}};
  return manifest;
}

void expect_refusal(const std::string& ptx, const std::string& fragment) {
  EXPECT_THAT([&] { manifest_of_ptx(ptx, "k.ptx"); }, FailsWith(fragment)) << ptx;
}

TEST(ManifestText, SurvivesARoundTrip) {
  const std::string comment = manifest_comment(sample());
  const Manifest read = manifest_of_ptx(".version 8.0" + comment, "k.ptx");
  EXPECT_EQ(manifest_comment(read), comment);
  EXPECT_EQ(read.kernels[0].sites[0].pieces[0].text, kHostileText);
  EXPECT_EQ(read.kernels[0].launch_steps[0].op, ScalarOp::Gt);
}

TEST(ManifestText, IsOneLineOfAscii) {
  const std::string comment = manifest_comment(sample());
  EXPECT_TRUE(std::all_of(comment.begin() + 1, comment.end() - 1,
                          [](char letter) { return letter >= ' ' && letter <= '~'; }));
}

TEST(ManifestText, SurvivesWindowsLineEnds) {
  std::string comment = manifest_comment(sample());
  comment.insert(comment.size() - 1, "\r");
  EXPECT_EQ(manifest_of_ptx(comment, "k.ptx").arch, "sm_80");
}

TEST(ManifestText, RefusesEveryChangedByteAndEveryCut) {
  const std::string comment = manifest_comment(sample());
  for (size_t i = 0; i + 1 < comment.size(); ++i) {
    std::string changed = comment;
    changed[i] ^= 1;
    expect_refusal(changed, "k.ptx has");
    expect_refusal(comment.substr(0, i), "k.ptx has");
  }
}

TEST(ManifestText, NamesAnotherVersion) {
  expect_refusal("\n// tile-manifest 99 0 {}", "manifest of version 99");
}

TEST(ManifestText, RefusesIndicesThatNameNothing) {
  const auto expect_damaged = [](const auto& change) {
    Manifest manifest = sample();
    change(manifest.kernels[0]);
    expect_refusal(manifest_comment(manifest), "damaged manifest");
  };
  expect_damaged([](KernelManifest& kernel) { kernel.registers = 3; });
  expect_damaged([](KernelManifest& kernel) { kernel.entries.clear(); });
  expect_damaged([](KernelManifest& kernel) { kernel.sizes.clear(); });
  expect_damaged([](KernelManifest& kernel) { kernel.shape_steps[2].operands = {0}; });
  expect_damaged([](KernelManifest& kernel) { kernel.launch_steps[4].index = 0; });
  expect_damaged([](KernelManifest& kernel) { kernel.sites[0].pieces[0].shape = {-1, -1}; });
}

TEST(ManifestText, RefusesDeepNestingAndFractions) {
  const auto with_checksum = [](const std::string& text) {
    return fmt::format("\n// tile-manifest 1 {:x} {}", checksum(text), text);
  };
  expect_refusal(with_checksum(std::string(100'000, '[') + std::string(100'000, ']')), "nests");
  expect_refusal(with_checksum(R"({"kernels": [{"registers": 1e300}]})"), "not an integer");
}

}  // namespace
}  // namespace tile
