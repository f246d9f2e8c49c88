// TMA for a view whose bounds the kernel computes, such as `x[starts[b]:starts[b + 1]]`.
//
// A tensor map is made on the host, and TMA clips only at its extents. So the rows get an axis of
// the tensor's whole length M, and the view is moved to that axis' end. A second axis, with the
// same stride, moves it back. For row r of x[start:stop]:
//
//   the first coordinate is M - (stop - start) + r, which TMA clips at M
//   the second is stop - 1
//   the map's address is M - 1 rows before the tensor's
#pragma once

#include "compiler/analysis/divisibility.h"
#include "compiler/analysis/ranges.h"
#include "compiler/ir/builder.h"
#include "compiler/schedule/passes.h"

namespace tile {

// TMA clips only at the far end, so such a window must not lie across the near one.
bool never_straddles_start(const ir::Value* position, int64_t length, const Ranges& ranges,
                           const Divisibility& divisibility);

// Those axes of an access that such a view has.
struct RunTimeView {
  size_t rows;
  std::optional<size_t> start;  // Unless the host knows it.
  ir::Value* stop;              // The view's length, if the host knows its start.
  ir::Value* max_rows;          // The host knows it, and neither a stop nor a length is greater.
};

std::optional<RunTimeView> find_run_time_view(const ir::Kernel& kernel, const ir::Op& access,
                                              const Assumptions& assumptions);

// Gives the access axes that the host knows, and that name the same elements.
void bound_on_host(const ir::Builder& out, ir::Op& access, const RunTimeView& view);

}  // namespace tile
