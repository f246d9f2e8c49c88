// Tensors and windows: how they are derived from one another, and the accesses through them.
#pragma once

#include "compiler/check/values/emitter.h"

namespace tile::check {

// In the index type. The launch is refused if it does not fit.
Number expect_extent(Emitter& out, const Operand& operand);
// A window's lengths, or a tensor's extents.
Numbers shape_of(const Emitter& out, const View& view);

// Whether the two extents are sure to be equal, whatever their types.
bool same_extent(const Number& a, const Number& b);

// Fixes a position of the axis, which the caller drops.
void pick(View& view, const View::Axis& axis, const Number& position);

// A tensor of compile-time shape as a window on all of it. An element or a window stays as it is.
View whole_window(const Emitter& out, View view, Span span);

// These refuse at `span` what the view's permission forbids.
void check_readable(const View& view, Span span);
void check_writable(const View& view, Span span);

// An access to an element or a window. It gives what it reads, if anything.
Value access(Emitter& out, ir::OpKind kind, const View& view, const Numbers& data,
             ir::Access attribute = {});
Number load(Emitter& out, const View& view, const Number& fill);
// The operand as what a store or an atomic writes: in the view's type, shape and layout.
Number data_for(Emitter& out, const View& view, const Operand& operand);

// Where a window's positions are inside its tensor.
Number inside(Emitter& out, const View& window);
bool may_leave_tensor(const View& window);

// A tensor as ir::OpKind::Launch takes it.
Numbers launch_operands(Emitter& out, View tensor);

// The launch is refused if the tensor's strides do not allow these.
View reshape(Emitter& out, const View& tensor, const Numbers& extents);
View bitcast(Emitter& out, const View& tensor, ScalarType type);

}  // namespace tile::check
