#include "runtime/launch/report_reader.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <numeric>
#include <tuple>

#include "runtime/support/array_text.h"

namespace tile {
namespace {

using Records = std::span<ReportRecord>;

// A record can stand for any amount of text.
constexpr size_t kMaxOutputBytes = 64 << 20;

auto order_of(const ReportRecord& record) {
  return std::tuple(record.block, record.statement, record.thread);
}

size_t slot_count(const Piece& piece) {
  if (piece.kind == Piece::Kind::Text) return 0;
  return std::accumulate(piece.shape.begin(), piece.shape.end(), size_t{1}, std::multiplies());
}

size_t record_count(const Site& site) {
  size_t slots = 0;
  for (const Piece& piece : site.pieces) slots += slot_count(piece);
  return std::max<size_t>(slots, 1);
}

std::string format_piece(const Piece& piece, Records slots) {
  if (piece.kind == Piece::Kind::Text) return piece.text;
  std::string text =
      format_array(piece.shape, [&](int64_t i) { return Scalar{piece.type, slots[i].bits}; });
  if (piece.kind == Piece::Kind::Scalar || piece.kind == Piece::Kind::Array) return text;
  return fmt::format("{} = tile(shape=({}), storage={})", text, fmt::join(piece.shape, ","),
                     piece.kind == Piece::Kind::Tile ? "register" : "shared");
}

std::string format_visit(const Site& site, Records visit) {
  std::ranges::sort(visit, {}, &ReportRecord::slot);
  std::string text;
  for (const Piece& piece : site.pieces) {
    if (&piece != site.pieces.data()) text += ' ';
    text += format_piece(piece, visit);
    visit = visit.subspan(slot_count(piece));
  }
  return text;
}

// Takes the next visit's records off the front; fewer if some were lost.
Records take_visit(Records& records, size_t wanted) {
  size_t count = 1;
  while (count < std::min(wanted, records.size()) && records[count].site == records[0].site &&
         order_of(records[count]) == order_of(records[0])) {
    ++count;
  }
  const Records visit = records.first(count);
  records = records.subspan(count);
  return visit;
}

// For a failure whose values were lost.
Fault bare_failure(const Site& site) {
  std::vector<std::string> words;
  for (const Piece& piece : site.pieces) {
    words.push_back(piece.kind == Piece::Kind::Text ? piece.text : "?");
  }
  return {{site.location, fmt::format("{}", fmt::join(words, " "))}, {}};
}

Fault overflow(const ReportHeader& header) {
  return {{"", fmt::format("the output is incomplete: the kernel printed {} values, and one launch "
                           "has room for {}",
                           header.count, header.capacity)},
          {}};
}

}  // namespace

bool has_reports(const KernelManifest& kernel) {
  return std::ranges::any_of(kernel.sites,
                             [](const Site& site) { return site.kind != Site::Kind::Access; });
}

KernelReport read_report(const KernelManifest& kernel, const ReportHeader& header,
                         Records records) {
  std::ranges::stable_sort(records, {}, order_of);
  KernelReport report;
  std::map<std::string, int> failures_at;
  while (!records.empty()) {
    const ReportRecord first = records.front();
    const Site& site = kernel.sites.at(first.site);
    const Records visit = take_visit(records, record_count(site));
    if (visit.size() < record_count(site)) {
      if (header.count > header.capacity) continue;
      throw std::logic_error("the kernel's report lacks values of " + site.location);
    }
    if (site.kind == Site::Kind::Print) {
      if (report.output.size() <= kMaxOutputBytes)
        report.output += format_visit(site, visit) + '\n';
    } else if (++failures_at[site.location] == 1) {
      const uint64_t block = first.block % (uint64_t{1} << kBlockBits);
      const std::string where = site.in_blocks
                                    ? fmt::format("in block {}, thread {}", block, first.thread)
                                    : fmt::format("in thread {}", block);
      report.faults.push_back({{site.location, format_visit(site, visit)}, {{"", where}}});
    }
  }
  for (Fault& fault : report.faults) {
    const int more = failures_at[fault.remark.location] - 1;
    if (more > 0) fault.notes[0].message += fmt::format(" (the first of {} times)", more + 1);
  }
  if (report.faults.empty() && header.failed != 0) {
    report.faults.push_back(bare_failure(kernel.sites.at(header.failed - 1)));
  }
  if (report.faults.empty() && header.count > header.capacity) {
    report.faults.push_back(overflow(header));
  }
  if (report.faults.empty() && report.output.size() > kMaxOutputBytes) {
    report.faults.push_back(
        {{"", fmt::format("the output is incomplete: one launch may print {} MB",
                          kMaxOutputBytes >> 20)},
         {}});
  }
  return report;
}

}  // namespace tile
