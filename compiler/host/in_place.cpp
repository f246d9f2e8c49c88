#include "compiler/host/in_place.h"

#include <algorithm>
#include <limits>

#include "compiler/analysis/footprints.h"
#include "compiler/transform/normalize.h"

namespace tile {
namespace {

using namespace ir;

// Two parameters that are the same view have the same strides, so here all have one tensor's.
Kernel with_shared_strides(const Kernel& kernel) {
  Kernel copy = clone(kernel);
  walk(copy.body, [](Op& op) {
    if (op.kind == OpKind::Stride) std::get<Axes>(op.attribute)[0] = 0;
  });
  normalize(copy);
  return copy;
}

bool may_be_same_view(const Parameter& a, const Parameter& b) {
  return &a != &b && a.is_tensor && b.is_tensor && a.type == b.type &&
         a.shape.size() == b.shape.size();
}

bool is_declared(const Kernel& kernel, int a, int b) {
  return std::ranges::count(kernel.in_place, std::pair(a, b)) > 0 ||
         std::ranges::count(kernel.in_place, std::pair(b, a)) > 0;
}

}  // namespace

void find_races_in_place(const Kernel& kernel, std::vector<Parameter>& parameters) {
  const Kernel plain = with_shared_strides(kernel);
  const Footprints footprints(plain);
  std::vector<Accesses> reads(parameters.size());
  std::vector<Accesses> writes(parameters.size());
  walk(plain.body, [&](const Op& op) {
    const int parameter = is_access(op) ? plain.buffers[buffer_of(op)].parameter : -1;
    if (parameter < 0) return;
    if (!op.results.empty()) reads[parameter].push_back(&op);
    if (writes_memory(op)) writes[parameter].push_back(&op);
  });
  for (int written = 0; written < std::ssize(parameters); ++written) {
    for (int read = 0; read < std::ssize(parameters); ++read) {
      if (may_be_same_view(parameters[written], parameters[read]) &&
          !is_declared(kernel, written, read) &&
          !footprints.meet_only_within_blocks(reads[read], writes[written]))
        parameters[written].races_with.push_back(read);
    }
  }
}

bool may_read_after_writing(const Kernel& kernel, int read, int written) {
  if (kernel.is_pipeline) return true;
  // A row's loop mixes reads and writes, but keeps the meaning of their order in the source.
  if (kernel.with_rows) return may_read_after_writing(*kernel.with_rows, read, written);
  const Nesting nesting(kernel.body);
  // Whatever is in a loop or a map may run again before the outermost one ends.
  const auto last_run_of = [&](const Op& op) {
    int last = nesting.of(op).first;
    for (const Op* owner = nesting.of(op).owner; owner; owner = nesting.of(*owner).owner) {
      if (owner->kind != OpKind::If) last = nesting.of(*owner).last;
    }
    return last;
  };
  int last_read = -1;
  int first_write = std::numeric_limits<int>::max();
  walk(kernel.body, [&](const Op& op) {
    const int parameter = is_access(op) ? kernel.buffers[buffer_of(op)].parameter : -1;
    if (parameter == read) last_read = std::max(last_read, last_run_of(op));
    if (parameter == written && writes_memory(op))
      first_write = std::min(first_write, nesting.of(op).first);
  });
  return first_write <= last_read;
}

}  // namespace tile
