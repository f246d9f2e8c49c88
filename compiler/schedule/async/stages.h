// Multi-stage buffers, and the windows that can be copied to and from them.
#pragma once

#include "compiler/ir/builder.h"
#include "compiler/schedule/passes.h"

namespace tile {

// What stages leave for barriers, reductions and the least that an exchange needs.
constexpr int64_t kSpareSharedBytes = 3 << 10;

int add_stages(ir::ScheduledKernel& kernel, Span span, const ir::Stages& stages);
void set_stage_count(ir::ScheduledKernel& kernel, int buffer, int count);

// For an op that starts TMA.
void leave_to_first_thread(ir::Kernel& kernel, ir::Region& region, ir::Position op);

// Why an access's window cannot be copied in pieces of 16 bytes, as cp.async and TMA both do.
ir::Why why_not_async(const ir::Kernel& kernel, const ir::Op& access, const PassContext& context);
// Why TMA cannot copy such a window.
ir::Why why_not_tma(const ir::ScheduledKernel& kernel, const ir::Op& access,
                    const PassContext& context);

// Whether the window is a matrix with evenly spaced rows.
bool is_box(const ir::Op& access);
// The operands of a Prefetch or a TmaStore of the access's window. One that is no box needs the
// offsets of its rows.
ir::Values make_box(const ir::Builder& builder, const ir::Op& access,
                    ir::Value* row_offsets = nullptr);
ir::Values make_tma_box(const ir::Builder& builder, const ir::Op& access,
                        const PassContext& context);

}  // namespace tile
