#include "python/native/listing.h"

#include "compiler/dispatch/explain_forms.h"
#include "compiler/driver/ptxas.h"
#include "python/native/preparation.h"
#include "tools/compile/tilec.h"

namespace tile::python {

std::string listing_of_call(JitKernel& kernel, Request request, bool explain) {
  const Device& device = *request.device;
  // What was tuned on the CPU says nothing of a GPU.
  const Preparation ready =
      device.gpu() ? *prepare(kernel, request) : prepare_choice(kernel, request, {});
  for (const auto& [parameter, scalar] : ready.scalars) request.values[parameter] = scalar;
  for (const Preparation::Output& output : ready.outputs)
    request.values[output.parameter] = output.at(imaginary_address(output.parameter));
  Target target = device.target(kernel.lowering.check);
  target.cpu = false;
  if (!target.arch) target.arch = &default_arch();
  const int processors = device.gpu() ? device.processors() : kUsualProcessors;
  const bool emit_code = !explain || has_ptxas();

  std::string text;
  kernel.program().compile([&](Compilation& compilation) {
    const ir::Kernel& checked = ready.code->checked();
    const KernelRequest variant{&checked,
                                FormChooser(checked, ready.code->interface, target, processors)
                                    .variants_for({request.values, ready.sizes})};
    const Generated code = compilation.generate(
        {&variant, 1}, {.target = target, .explain = explain, .emit_code = emit_code});
    text = explain ? code.explanation : ptx_with_manifest(code);
    if (explain && emit_code) text += describe_registers(code.ptx, *target.arch);
  });
  return text;
}

std::string listing_of_kernel(JitKernel& kernel, std::map<std::string, std::string> defines,
                              bool explain, std::optional<Derivation::Kind> derived,
                              std::vector<std::string> wrt) {
  CompileOptions options;
  options.kernel = kernel.name;
  options.defines = std::move(defines);
  options.arch = kernel.lowering.arch;
  options.check = kernel.lowering.check;
  options.grad = options.set_grad = derived == Derivation::Kind::Adjoint;
  options.tangent = derived == Derivation::Kind::Tangent;
  options.wrt = std::move(wrt);
  options.emit = explain ? Emit::None : Emit::Ptx;
  options.explain = explain;
  std::string text;
  kernel.program().compile([&](Compilation& compilation) {
    const Generated code = generate_as_tilec(compilation, options);
    text = explain ? code.explanation : ptx_with_manifest(code);
  });
  return text;
}

}  // namespace tile::python
