#include "runtime/launch/report_reader.h"

#include <gmock/gmock.h>

namespace tile {
namespace {

using enum Piece::Kind;

KernelReport read(std::vector<ReportRecord> records, uint64_t lost = 0, uint64_t failed = 0) {
  const KernelManifest kernel{
      .sites = {{Site::Kind::Print, "a:1:1", {{Text, "i ="}, {Scalar}}},
                {Site::Kind::Print, "a:2:1", {{Tile, "", ScalarType::I32, {2, 2}}}},
                {Site::Kind::Print, "a:3:1", {{Array, "", ScalarType::Bool, {2}}}},
                {Site::Kind::Failure, "a:4:1", {{Text, "too big"}}}}};
  return read_report(kernel, {records.size() + lost, records.size(), failed, 0}, records);
}

TEST(ReportReader, OrdersByBlockThenStatementThenThread) {
  EXPECT_EQ(
      read({{1, 0, 0, 0, 0, 4}, {0, 1, 0, 0, 0, 3}, {0, 0, 1, 0, 0, 2}, {0, 0, 0, 0, 0, 1}}).output,
      "i = 1\ni = 2\ni = 3\ni = 4\n");
}

TEST(ReportReader, PutsSlotsInOrder) {
  EXPECT_EQ(
      read({{0, 0, 0, 1, 3, 8}, {0, 0, 0, 1, 0, 5}, {0, 0, 0, 1, 2, 7}, {0, 0, 0, 1, 1, 6}}).output,
      "[[5 6]\n [7 8]] = tile(shape=(2,2), storage=register)\n");
}

TEST(ReportReader, KeepsOneThreadsVisitsApart) {
  EXPECT_EQ(
      read({{0, 0, 0, 2, 0, 1}, {0, 0, 0, 2, 1, 0}, {0, 0, 0, 2, 0, 0}, {0, 0, 0, 2, 1, 1}}).output,
      "[true false]\n[false true]\n");
}

TEST(ReportReader, ReportsTheFirstFailureAndCountsTheRest) {
  const KernelReport report = read({{5, 0, 1, 3, 0, 0}, {2, 0, 9, 3, 0, 0}}, 0, 4);
  EXPECT_STREQ(UserError(report.faults).what(),
               "a:4:1: too big\nin block 2, thread 9 (the first of 2 times)");
}

TEST(ReportReader, ReportsAFailureWhoseRecordWasLost) {
  EXPECT_STREQ(UserError(read({}, 1, 4).faults).what(), "a:4:1: too big");
}

TEST(ReportReader, ReportsOverflowAndDropsPartialValues) {
  const KernelReport report = read({{0, 0, 0, 0, 0, 1}, {0, 1, 0, 1, 0, 5}}, 3);
  EXPECT_EQ(report.output, "i = 1\n");
  EXPECT_THAT(UserError(report.faults).what(), testing::HasSubstr("the output is incomplete"));
}

}  // namespace
}  // namespace tile
