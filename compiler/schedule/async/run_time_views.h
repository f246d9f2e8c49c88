// TMA for a view whose bounds the kernel computes, such as `x[starts[b]:starts[b + 1]]`.
//
// A tensor map is made on the host, and TMA clips only at its extents. So the rows get an axis of
// the tensor's whole length M, and the view is moved to that axis' end. A second axis, with the
// same stride, moves it back:
//
//   row r of x[start:stop]    is at    (M - (stop - start) + r)  +  (stop - 1)  -  (M - 1)
//                                       clipped at M                                in the map's
//                                       address
#pragma once

#include "compiler/ir/builder.h"
#include "compiler/schedule/passes.h"

namespace tile {

// Those axes of an access that such a view has.
struct RunTimeView {
  size_t rows;
  std::optional<size_t> start;  // Unless the host knows it.
  ir::Value* stop;              // The view's length, if the host knows its start.
  ir::Value* most;              // The host knows it, and neither a stop nor a length is greater.
};

std::optional<RunTimeView> find_run_time_view(const ir::Kernel& kernel, const ir::Op& access,
                                              const Assumptions& assumptions);

// Gives the access axes that the host knows, and that name the same elements.
void bound_on_host(const ir::Builder& out, ir::Op& access, const RunTimeView& view);

}  // namespace tile
