#include "compiler/gradient/point_kernel.h"

#include <fmt/format.h>

#include "compiler/analysis/uniformity.h"

namespace tile::gradient {

std::shared_ptr<const Kernel> point_kernel(
    const Builder& host, const std::string& name, size_t rank, std::vector<Parameter> parameters,
    const std::function<Value*(Builder&, const Values&)>& compute) {
  Kernel kernel{.name = name,
                .span = host.span(),
                .index_type = host.kernel().index_type,
                .parameters = std::move(parameters)};
  Builder out(kernel, kernel.body, kernel.span);
  std::vector<Dimension> shape;
  Values extents;
  for (int axis = 0; axis < static_cast<int>(rank); ++axis) {
    shape.push_back({kernel.sizes.emplace_back(fmt::format("N{}", axis)), axis});
    extents.push_back(out.value(OpKind::Size, {}, {kernel.index_type}, axis));
  }
  out.add(OpKind::Grid, rank > 0 ? extents : Values{out.integer(kernel.index_type, 1)}, {});
  Values point;
  for (int axis = 0; axis < std::ssize(extents); ++axis) point.push_back(out.tid(axis));

  const auto declare = [&](int index) {
    Parameter& parameter = kernel.parameters[index];
    parameter.shape = shape;
    Address address{{}, {.buffer = static_cast<int>(kernel.buffers.size())}};
    kernel.buffers.push_back({parameter.name, parameter.type, index, {}, kernel.span});
    out.add(OpKind::Extents, extents, {}, address.access.buffer);
    for (int axis = 0; axis < std::ssize(extents); ++axis) {
      Value* stride =
          out.value(OpKind::Stride, {}, {ScalarType::I64}, Axes{address.access.buffer, axis});
      address.operands.insert(address.operands.end(), {point[axis], extents[axis], stride});
      address.access.axes.emplace_back();
    }
    return address;
  };
  const Address target = declare(0);
  Values elements;
  for (int i = 1; i < std::ssize(kernel.parameters); ++i) {
    const Type type{kernel.parameters[i].type};
    if (!kernel.parameters[i].is_tensor) {
      elements.push_back(out.value(OpKind::Argument, {}, type, i));
      continue;
    }
    const Address source = declare(i);
    elements.push_back(
        out.value(OpKind::Load, joined(source.operands, {out.zero(type)}), type, source.access));
  }
  out.add(OpKind::Store, joined(target.operands, {compute(out, elements)}), {}, target.access);
  analyze_uniformity(kernel);
  return std::make_shared<const Kernel>(std::move(kernel));
}

}  // namespace tile::gradient
