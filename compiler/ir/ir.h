// The tile IR: SSA over scalars and tiles, with structured regions and no early exits.
//
//   %row: i32 = tid [0]
//   %v: f32[64] = load x[%row of %m by 256:i64, 0 +: 64 of 64 by 4:i64] 0:f32
//   %e: f32[64] = exp %v
//
// parser.h describes that text.
//
// Tuples, arrays, views and windows are the checker's: here they are the scalars that they hold.
// A region sees the values defined before its op. "Index" below is Kernel::index_type.
#pragma once

#include <deque>
#include <list>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "compiler/diagnostics/source.h"
#include "compiler/ir/products.h"
#include "compiler/layout/layout.h"
#include "runtime/abi/manifest.h"
#include "runtime/abi/report.h"
#include "runtime/abi/scalar.h"

namespace tile::ir {

struct Op;
struct MovementPlan;

struct Type {
  ScalarType element = ScalarType::I32;
  Shape shape;  // Empty for a scalar. The IR allows any rank.

  bool is_tile() const { return !shape.empty(); }
  int rank() const { return static_cast<int>(shape.size()); }
  bool operator==(const Type&) const = default;
};

// Who can have a different value. Launch values follow from constants, sizes, strides, addresses
// and scalar parameters alone, so the host can compute them. Tiles are at Block level.
enum class Level : uint8_t { Launch, Block, Thread };

struct Value {
  Type type;
  Op* definition = nullptr;  // Null for a region's argument.
  // Set by the checker when the layout is stated (of the tile's rank, covering it), and by layout
  // inference for every other tile.
  std::optional<Layout> layout;
  // Set by analyze_uniformity, by data and control. Without `blocks`, Block means "for each point".
  Level level = Level::Block;
};

using Values = std::vector<Value*>;

// Each kind is written as (operands) -> results; attribute. An op's tile operands have one shape
// unless it says otherwise. op_table.cpp has its name and traits.
enum class OpKind : uint8_t {
  // Inputs, all without operands.
  Constant,     // -> scalar; Scalar
  Argument,     // -> scalar; int, an index into Kernel::parameters
  Size,         // -> index; int, an index into Kernel::sizes
  Stride,       // -> i64, in bytes; Axes {buffer, axis}. 0 on an axis of at most one element.
  Address,      // -> i64; int, a buffer that is not shared. For `require`s of alignment.
  Processors,   // -> i32
  Tid,          // -> index; int, an axis of Grid's operands
  ThreadIndex,  // -> i32

  // Declarations, in the kernel's outermost region, with Launch operands of the index type.
  Extents,  // (a parameter's declared extents); int, its buffer. One for each tensor parameter.
  Grid,     // (the extents of `blocks`, or of `threads` without it). Exactly one.

  // (bool); std::string. Checked at launch, guarded by those enclosing Ifs that have Launch
  // conditions. Its operand is at Launch level.
  Require,

  // Elementwise. The result is a tile if an operand is; scalar operands apply to every element.
  Compute,  // (operands) -> value; ScalarOp
  // (tiles) -> tiles; a region from an element of each to an element of each result. It runs once
  // for each element, holds only scalar ops, and uses outer scalars directly.
  Map,

  // Control. Carried and yielded values may be tiles. Where a value with a stated layout is given
  // one in another layout, layout inference adds the exchange.
  If,  // (bool) -> values; two regions that yield them
  // (start, stop, step, carried...) -> carried; a region (index, carried...) that yields
  // (go on: bool, carried...). The first three have one integer type. It counts up while below stop
  // if step > 0, down while above it if step < 0, and not at all if step is 0. The index never
  // wraps.
  For,
  Loop,  // (carried...) -> carried; a region (carried...) that yields (go again: bool, carried...)

  // Tiles.
  Splat,      // (scalar) -> tile
  Iota,       // -> tile of i32 or i64: each element's coordinate along an axis; int
  Broadcast,  // (tile) -> tile of the same rank, with axes of size 1 grown
  Permute,    // (tile) -> tile; Axes: result axis i is operand axis [i]
  Reshape,    // (tile) -> tile
  Exchange,   // (tile) -> the same tile in the result's layout
  // (tile, fill, an i32 origin for each axis) -> tile of the same rank and any shape:
  // result[c] = tile[origin + c], or the scalar fill outside it.
  Slice,
  Flip,     // (tile) -> tile; int, the axis
  Extract,  // (tile, an i32 for each axis, which may vary) -> scalar; 0 outside
  Gather,   // (tile, i32 indices, scalar fill) -> tile shaped as the indices; int, the only axis on
            // which the two shapes may differ
  Scatter,  // (tile, i32 ranks, scalar fill) -> tile; int, the axis
  Local,    // (tile with a stated layout) -> a scalar for each item; 0 for excess
  Assemble,  // (a scalar for each item) -> tile, whose layout is stated and has its shape
  // (tiles) -> one for each; Reduction. The reduced axes get size 1, or if they are all the axes,
  // the results are scalars. A region without effects combines the scalars (left..., right...).
  Reduce,
  Scan,  // (tiles) -> tiles, inclusive; int, the axis; a region as for Reduce
  // (a [M, K], b [K, N], acc [M, N]) -> acc + a b; Product. Passes replace a staged operand with
  // what Open gives, and may add a bool: if false, -> acc. Only an Await takes a wgmma's result.
  Matmul,

  // Memory. All but Clear take an Access, whose operands come first.
  Load,    // (..., scalar fill) -> scalar, or tile of the window's shape
  Store,   // (..., scalar or tile)
  Atomic,  // (..., value) -> old value (0 outside). Cas takes (..., expected, new), Load nothing.
  Clear,   // int, a shared or scratch buffer: zeroes it

  // Lanes.
  Shuffle,   // (scalar, i32 lane modulo 32) -> scalar; its own, if there is no such lane
  Ballot,    // (bool) -> u32
  MatchAny,  // (scalar) -> u32, comparing bits

  // Reports.
  Print,   // (one for each Scalar, Tile and SharedTensor piece, n for an Array); Pieces
  Assert,  // (scalar bool); std::string
  Failed,  // -> bool: whether an Assert has failed anywhere in the launch

  // Only in a kernel that is checked for its adjoint. (values, inputs...) -> the values, through
  // which no gradient passes. With inputs, a region from the values' gradients to the inputs'.
  Detach,

  // A pipeline's. It has no Grid, and only Launch values.
  Allocate,  // (extents); int, a scratch buffer, which is row-major. Iterations share memory.
  // (arguments, then an i64 for each of the callee's sizes, or -1); Callee. A scalar argument is
  // one operand. A tensor is a byte offset into its buffer, its extents, then its strides, all i64.
  Launch,

  // Made by passes.
  Barrier,  // Sync
  Await,    // (a Matmul's result) -> the tile; int, how many later products may still be running
  // These name a staging buffer, by an int. A box is a byte offset (i64) into the buffer's tensor,
  // then a position, an extent and a stride for its columns, its rows, and each other axis.
  Stage,    // (tile, i32): writes it from that row on, a multiple of 8
  Fetch,    // (box): starts to copy it into the next slot, with zeros outside
  Open,     // -> i32: the shared address of the next slot, once that is full
  Release,  // the slot that was opened first may be filled again
  Send,     // (box, tile): stores it
  // Fetches by cp.async are awaited in groups.
  CommitCopies,
  AwaitCopies,  // int, how many groups may still be running
};

using Axes = std::vector<int>;
using Pieces = std::vector<Piece>;

struct Reduction {
  Axes axes;                 // Ascending.
  bool commutative = false;  // Otherwise elements combine in row-major order.
  // Made by passes: along this axis only the coordinates first..end count. Those are two more i32
  // operands.
  int ranged_axis = -1;
  // Made by passes: the blocks of a cluster each hold a part, in order, and all get the result.
  bool across_cluster = false;
};

enum class AtomicOp : uint8_t { Add, Min, Max, And, Or, Xor, Exchange, Cas, Load, Store };
enum class MemoryOrder : uint8_t { Relaxed, Acquire, Release, AcqRel };
// Whose atomics one is atomic with: those of its device, or also the host's and other GPUs'.
enum class AtomicScope : uint8_t { Device, System };

// An axis of an access has three operands: position (index), extent (index, not negative) and
// stride (i64, bytes). An element is at the sum of its positions times the strides, and is outside
// unless each position is in 0..extent. Along a window's axis, the position operand is the origin.
// `x[a:b]` becomes two axes: an unbounded one at position a, and one of extent b - a.
struct AccessAxis {
  int tile_axis = -1;  // -1 picks one position.
  // The position operand is a tile of the window's whole shape, which varies only along tile_axis.
  bool gathered = false;
  bool bounded = true;  // If not, the position is known to be valid and the extent is ignored.
  bool proven = false;  // Made by passes: every position is inside the extent.
  bool has_aligned_stride = false;  // Made by passes: a multiple of the widest access.
};

// What plan_accesses found out about an access.
struct AccessPlan {
  int unit_axis = -1;  // The tile's axis whose elements are adjacent in memory, if one is known.
  int width = 1;       // How many of them one instruction may move.
  // The tensor's edges fall between such groups, so each is wholly inside or outside.
  bool whole_groups = true;
  bool invariant = false;  // Nothing writes these bytes during the launch.
  bool ahead = false;      // A loop loads this for its next iteration.
  std::string why_narrow;  // For --explain, if `width` is less than the device's.
};

// The element type is that of the value loaded or stored, which a bitcast view makes differ from
// the buffer's. Every axis of the tile has exactly one AccessAxis (`new`: extent 1, stride 0).
struct Access {
  int buffer = 0;
  std::vector<AccessAxis> axes;
  AtomicOp atomic = AtomicOp::Add;  // An atomic Store has no result.
  MemoryOrder order = MemoryOrder::Relaxed;
  // Made by passes: the window is one row, and starts at a multiple of the widest access.
  bool starts_aligned = false;
  AccessPlan plan = {};
  bool in_order = false;  // A relaxed atomic that keeps its place in the block's order, as a store.
  AtomicScope scope = AtomicScope::Device;
};

enum class Scope : uint8_t { None, Warp, Block, Cluster };

struct Sync {
  Scope scope = Scope::Block;
  std::string reason;
};

struct Callee {
  int kernel = 0;            // An index into Kernel::launched.
  std::vector<int> buffers;  // For each of its parameters; -1 for a scalar.
};

using Attribute = std::variant<std::monostate, Scalar, int, ScalarOp, Axes, std::string, Reduction,
                               Access, Pieces, Sync, Product, Callee>;

// Shared memory that an op uses while it runs.
struct Scratch {
  int64_t bytes = 0;
  int64_t offset = 0;
  // Who shares the bytes. The op synchronizes them itself between its writes and its reads; barrier
  // placement keeps it apart from other ops and from its own next run. With Warp, each warp keeps
  // to its own equal part.
  Scope scope = Scope::None;
};

struct Region {
  Values arguments;
  std::list<Op> ops;
  Values yields;
};

struct Op {
  OpKind kind = OpKind::Constant;
  Span span;  // In the user's file: the call, for library code.
  Values operands;
  Values results;
  std::vector<Region> regions;
  Attribute attribute;
  // Set by analyze_uniformity, before anything is simplified, on kernels with `blocks`: the op has
  // a varying operand or is under varying control (as in a Map). A scalar read or effect then
  // happens once for each thread, and otherwise once for the block.
  bool per_thread = false;
  Scratch scratch;
  std::shared_ptr<const MovementPlan> plan;

  template <class T>
  const T& get() const {
    return std::get<T>(attribute);
  }
  Value* result() const { return results.front(); }
};

// Memory that accesses name: a tensor parameter, or a `shared` tensor (row-major, so the checker
// gives its accesses constant strides). A pipeline also has scratch tensors.
struct Buffer {
  std::string name;
  ScalarType element = ScalarType::F32;
  int parameter = -1;  // -1 for a shared or scratch one.
  Shape shape;         // Of a shared one.
  Span span;
  int64_t offset = 0;  // Of a shared one, once planned.
  std::optional<Staging> staging = {};
  bool is_scratch = false;
  // The library, or the derivation of an adjoint, vouches that each launch writes every element.
  bool is_filled = false;

  bool is_shared() const { return parameter < 0 && !is_scratch; }
};

// Move it, or copy it with `clone`.
struct Kernel {
  std::string name;
  Span span;
  ScalarType index_type = ScalarType::I32;
  std::vector<Parameter> parameters;  // The checker leaves Dimension::extent unset.
  std::vector<std::string> sizes;
  std::vector<Buffer> buffers;
  bool has_blocks = false;
  // With `blocks`: the stated count, else that of the largest layout named, else 0 until a pass
  // picks one. The checker has made sure that each stated layout's count divides it.
  int threads = 0;
  // Made by passes: each point of the grid is this many blocks; Tid of the axis past the grid's
  // last gives a block's rank among them.
  int cluster = 1;
  int fastest_axis = -1;  // Made by passes: of the grid, as blocks start. -1 for the last.
  int registers = 0;      // Made by passes: the most that a thread may have. 0 for no limit.
  int64_t shared_bytes = 0;
  Hints hints = {};
  // Pairs of parameters that an `in_place` clause allows to be the same view.
  std::vector<std::pair<int, int>> in_place = {};
  // Made by passes: only as many blocks start as there are multiprocessors, and each takes many of
  // the user's in turn.
  bool persistent = false;
  // Made by passes: what they decided and why, for --explain.
  std::vector<std::pair<Span, std::string>> remarks = {};
  bool is_pipeline = false;
  std::vector<std::shared_ptr<const Kernel>> launched = {};  // Kernels and pipelines.
  std::shared_ptr<const Kernel> adjoint = {};  // What its `grad` clause names, if that was checked.
  Region body;
  std::unique_ptr<std::deque<Value>> values = std::make_unique<std::deque<Value>>();

  Value* new_value(Type type) { return &values->emplace_back(Value{std::move(type)}); }
};

}  // namespace tile::ir
