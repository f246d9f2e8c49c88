// What the matrix passes, the host program and the lowering ask about staged operands.
#pragma once

#include "compiler/ir/builder.h"
#include "compiler/ir/liveness.h"
#include "compiler/passes/passes.h"

namespace tile {

constexpr int kBarrierBytes = 8;
// What staging leaves for barriers, reductions and the least that an exchange needs.
constexpr int64_t kSpareSharedBytes = 3 << 10;

bool is_zero_tile(const ir::Value* tile);
// The Load that gives the matrix, perhaps transposed; null if it is computed.
ir::Op* window_behind(const ir::Value* matrix);
// The same, perhaps also converted, if it can be loaded a part at a time.
ir::Op* divisible_window_behind(const ir::Value* matrix);
// Loads that part of such a matrix, at the end of `region`.
ir::Value* load_part(ir::Kernel& kernel, ir::Region& region, ir::Value* matrix, int axis,
                     ir::Value* offset, int64_t length);

int add_staging(ir::Kernel& kernel, Span span, const ir::Staging& staging);
void set_slots(ir::Buffer& buffer, int slots);
// Of an op that names a staging buffer.
const ir::Staging& staging_of(const ir::Kernel& kernel, const ir::Op& op);
bool has_tensor_map(const ir::Buffer& buffer);
bool has_feed(const ir::Kernel& kernel, ir::Feed feed);

// Each gives the reason why a window cannot move that way, or nothing.
std::string why_not_in_pieces(const ir::Kernel& kernel, const ir::Op& access);
std::string why_not_in_bulk(const ir::Kernel& kernel, const ir::Op& access,
                            const PassContext& context);

// The operands of a Fetch or Send of the access's window.
ir::Values make_box(ir::Builder& builder, const ir::Op& access);
struct BoxAxis {
  ir::Value* position;
  ir::Value* extent;
  ir::Value* stride;
};
std::vector<BoxAxis> axes_of_box(const ir::Op& op);
int64_t element_bytes_of(const ir::Op& op);
// How many rows of a panel one bulk copy moves.
int64_t rows_of_copy(const ir::Staging& staging);

// Whether an op's operands and the control around it follow from scalars that any thread can
// compute at any time, so that it can run ahead of the rest.
bool can_run_ahead(const ir::Kernel& kernel, const ir::Op& op);

// What the producer's one thread runs: the kernel's bulk fetches, and all that they depend on.
ir::Kernel producer_of(const ir::Kernel& kernel);

}  // namespace tile
