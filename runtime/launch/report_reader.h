// Turns the records that a kernel left (see abi/report.h) into its output and its failures.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "runtime/abi/manifest.h"
#include "runtime/support/user_error.h"

namespace tile {

bool has_reports(const KernelManifest& kernel);

struct KernelReport {
  std::string output;
  // The first failure at each site, or else an overflow of the buffer.
  std::vector<Fault> faults;
};

// `records` are those that fitted. It reorders them.
KernelReport read_report(const KernelManifest& kernel, const ReportHeader& header,
                         std::span<ReportRecord> records);

}  // namespace tile
