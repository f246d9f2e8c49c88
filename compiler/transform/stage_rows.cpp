#include "compiler/transform/stage_rows.h"

#include <algorithm>
#include <bit>

#include "compiler/analysis/resources.h"
#include "compiler/analysis/uniformity.h"
#include "compiler/arch/target.h"
#include "compiler/layout/rounding.h"
#include "compiler/transform/dead_code.h"

namespace tile {
namespace {

using namespace ir;
using enum ScalarOp;

constexpr int64_t kUsualItems = 32;
constexpr int64_t kMostItems = 48;
constexpr int64_t kLongestRowOfThread = 56;
// Two lanes read one word, so their warp would have the bank conflicts of 16 rows for half the
// data.
constexpr int64_t kFewestLanesThatShare = 4;
constexpr int64_t kFewestThreads = 64;
constexpr int64_t kMostBytes = 32 << 10;

// Each lane of a row repeats what is done once for it, so a row has as few as can hold it.
int64_t lanes_for(int64_t length) {
  if (length <= kLongestRowOfThread) return 1;
  return std::max(static_cast<int64_t>(std::bit_ceil<uint64_t>(ceil_div(length, kMostItems))),
                  kFewestLanesThatShare);
}

int64_t rows_of_thread(int64_t length) {
  return static_cast<int64_t>(std::bit_floor<uint64_t>(std::max<int64_t>(kUsualItems / length, 1)));
}

Layout layout_of_rows(const Shape& shape) {
  const int64_t lanes = lanes_for(shape[1]);
  const int64_t rows = rows_of_thread(shape[1]);
  return Layout::items({rows, ceil_div(shape[1], lanes)}) *
         Layout::threads({shape[0] / rows, lanes});
}

bool is_first_of_merged_rows(const Value* position, int64_t rows) {
  return is_computed_by(position, Mul) &&
         is_defined_by(position->definition->operands[0], OpKind::Tid) &&
         constant_int(position->definition->operands[1]) == rows;
}

// Of the largest tiles, which decide the block's threads.
bool moves_whole_rows(const Kernel& kernel, const Op& op, int64_t elements) {
  if (op.kind != OpKind::Load && op.kind != OpKind::Store) return false;
  const AccessOp access(op);
  const Shape& shape = access.value()->type.shape;
  if (shape.size() != 2 || element_count(shape) != elements || access.value()->layout ||
      kernel.buffers[buffer_of(op)].is_shared() || access.axes().size() != 2)
    return false;
  for (const int axis : {0, 1}) {
    if (access.axes()[axis].tile_axis != axis || access.axes()[axis].gathered ||
        !access.axes()[axis].bounded || !host_can_compute(access.stride(axis)) ||
        !host_can_compute(access.extent(axis)))
      return false;
  }
  return is_first_of_merged_rows(access.position(0), shape[0]) &&
         constant_int(access.position(1)) == 0;
}

std::vector<const Op*> accesses_to_stage(const Kernel& kernel) {
  const int64_t elements = largest_size(*largest_tile(kernel));
  std::vector<const Op*> accesses;
  for (const Op& op : kernel.body.ops) {
    if (moves_whole_rows(kernel, op, elements)) accesses.push_back(&op);
  }
  return accesses;
}

class Stager {
 public:
  Stager(Kernel& kernel, Position op)
      : out_(kernel, kernel.body, op),
        access_(*op),
        type_(access_.value()->type),
        run_type_{type_.element, {element_count(type_.shape)}},
        shared_(static_cast<int>(kernel.buffers.size())),
        step_(out_.integer(ScalarType::I64, byte_size(type_.element))) {
    kernel.buffers.push_back({"rows of " + kernel.buffers[buffer_of(*op)].name, type_.element, -1,
                              run_type_.shape, op->span});
  }

  Value* load() {
    store(whole_buffer(), load(run_in_tensor(), access_.fill(), run_type_));
    Value* rows = load(rows_in_buffer(), access_.fill(), type_);
    rows->layout = layout_of_rows(type_.shape);
    return rows;
  }

  void store() {
    store(rows_in_buffer(), out_.exchange(access_.written(), layout_of_rows(type_.shape)));
    store(run_in_tensor(), load(whole_buffer(), out_.constant({type_.element, 0}), run_type_));
  }

 private:
  Value* index(int64_t value) const { return out_.integer(out_.kernel().index_type, value); }

  Value* load(const Address& from, Value* fill, const Type& type) const {
    return out_.value(OpKind::Load, joined(from.operands, {fill}), type, from.access);
  }

  void store(const Address& to, Value* tile) const {
    out_.add(OpKind::Store, joined(to.operands, {tile}), {}, to.access);
  }

  Address run_in_tensor() const {
    Value* left = out_(Max, {out_(Sub, {access_.extent(0), access_.position(0)}), index(0)});
    Value* count = out_(Mul, {out_(Min, {left, index(type_.shape[0])}), access_.extent(1)});
    return {{access_.position(0), index(0), access_.stride(0), index(0), count, step_},
            {buffer_of(access_.op), {{.bounded = false}, {0}}}};
  }

  Address whole_buffer() const {
    return {{index(0), index(run_type_.shape[0]), step_}, {shared_, {{0}}}};
  }

  Address rows_in_buffer() const {
    Value* stride = out_(Mul, {out_.convert(access_.extent(1), ScalarType::I64), step_});
    return {{index(0), index(type_.shape[0]), stride, index(0), access_.extent(1), step_},
            {shared_, {{0}, {1}}}};
  }

  Builder out_;
  AccessOp<Op> access_;
  Type type_;
  Type run_type_;
  int shared_;
  Value* step_;
};

}  // namespace

// Each run then starts at a whole vector.
int rows_to_stage(const Kernel& kernel) {
  const int64_t length = largest_size(*largest_tile(kernel));
  int64_t rows =
      kFewestThreads / std::min<int64_t>(lanes_for(length), kWarpSize) * rows_of_thread(length);
  for (const Buffer& buffer : kernel.buffers)
    rows = std::max<int64_t>(rows, kWidestAccess / byte_size(buffer.element));
  return static_cast<int>(rows);
}

std::optional<Kernel> stage_rows(const Kernel& merged) {
  Kernel kernel = clone(merged);
  const std::vector<const Op*> accesses = accesses_to_stage(kernel);
  const auto is_too_large = [](const Op* access) {
    return bytes_of(AccessOp(*access).value()->type) > kMostBytes;
  };
  if (accesses.empty() || std::ranges::any_of(accesses, is_too_large)) return std::nullopt;
  kernel.threads =
      static_cast<int>(layout_of_rows(AccessOp(*accesses[0]).value()->type.shape).thread_count());
  const Builder end(kernel, kernel.body, kernel.span);
  HostValues host(end);
  end.add(OpKind::Require, {has_runs_of_rows(kernel, host)}, {},
          "the kernel was compiled for rows with nothing between them");
  for (auto op = kernel.body.ops.begin(); op != kernel.body.ops.end();) {
    if (std::ranges::count(accesses, &*op) == 0) {
      ++op;
    } else if (op->kind == OpKind::Load) {
      op = replace_op(kernel.body, op, {Stager(kernel, op).load()});
    } else {
      Stager(kernel, op).store();
      op = kernel.body.ops.erase(op);
    }
  }
  remove_dead_code(kernel, true);
  analyze_uniformity(kernel);
  return kernel;
}

Value* has_runs_of_rows(const Kernel& merged, HostValues& host) {
  const Builder& out = host.out();
  const auto wide = [&](int64_t value) { return out.integer(ScalarType::I64, value); };
  Value* all = out.boolean(true);
  for (const Op* op : accesses_to_stage(merged)) {
    const AccessOp access(*op);
    const Type& type = access.value()->type;
    Value* length = out.convert(host(access.extent(1)), ScalarType::I64);
    Value* step = wide(byte_size(type.element));
    // A lone row has no stride, but should give the bits that it gives among others.
    Value* is_alone = out(Le, {out.convert(host(access.extent(0)), ScalarType::I64), wide(1)});
    Value* has_no_gaps = out(Eq, {host(access.stride(0)), out(Mul, {length, step})});
    for (Value* holds : {out(Ge, {length, wide(1)}), out(Le, {length, wide(type.shape[1])}),
                         out(Eq, {host(access.stride(1)), step}), out(Or, {is_alone, has_no_gaps})})
      all = out(And, {all, holds});
  }
  return all;
}

Value* has_unaligned_rows(const Kernel& merged, HostValues& host) {
  const Builder& out = host.out();
  const auto is_unaligned = [&](Value* bytes) {
    return out.is_nonzero(out(And, {bytes, out.integer(ScalarType::I64, kWidestAccess - 1)}));
  };
  Value* some_row = out.boolean(false);
  Value* some_run = out.boolean(false);
  for (const Op* op : accesses_to_stage(merged)) {
    Value* address = host.input(OpKind::Address, ScalarType::I64, buffer_of(*op));
    some_run = out(Or, {some_run, is_unaligned(address)});
    const AccessOp access(*op);
    Value* length = out.convert(host(access.extent(1)), ScalarType::I64);
    some_row = out(Or, {some_row, is_unaligned(out(Mul, {length, host(access.stride(1))}))});
  }
  return out(And, {some_row, out(Not, {some_run})});
}

bool has_odd_rows(const Kernel& merged) {
  return std::ranges::any_of(accesses_to_stage(merged), [](const Op* op) {
    const AccessOp access(*op);
    const int64_t length = constant_int(access.extent(1)).value_or(0);
    return length * byte_size(access.value()->type.element) % kWidestAccess != 0;
  });
}

}  // namespace tile
