#include "compiler/analysis/earlier_launches.h"

#include <algorithm>

#include "compiler/ir/query.h"

namespace tile {
namespace {

using namespace ir;

// A caller may give one view for a tensor that is read and for one that is written.
bool may_be_written(const Kernel& pipeline, const Buffer& buffer, const EarlierLaunches& outer) {
  if (buffer.is_scratch || outer.written.contains(buffer.parameter)) return true;
  const Parameter& own = pipeline.parameters[buffer.parameter];
  return std::ranges::any_of(pipeline.parameters, [&](const Parameter& other) {
    return other.is_tensor && other.permission != Permission::Read &&
           byte_size(other.type) == byte_size(own.type) && other.shape.size() == own.shape.size();
  });
}

}  // namespace

std::vector<EarlierLaunches> earlier_launches_in(const Kernel& pipeline,
                                                 const EarlierLaunches& outer) {
  std::vector<EarlierLaunches> all(pipeline.launched.size());
  bool has_launched = outer.any;
  walk(pipeline.body, [&](const Op& op) {
    has_launched |= is_loop(op);
    if (op.kind != OpKind::Launch) return;
    const auto& callee = op.get<Callee>();
    EarlierLaunches& earlier = all[callee.kernel];
    earlier.any |= has_launched;
    for (int parameter = 0; has_launched && parameter < std::ssize(callee.buffers); ++parameter) {
      const int buffer = callee.buffers[parameter];
      if (buffer >= 0 && may_be_written(pipeline, pipeline.buffers[buffer], outer))
        earlier.written.insert(parameter);
    }
    has_launched = true;
  });
  return all;
}

}  // namespace tile
