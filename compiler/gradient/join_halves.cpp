// Puts an adjoint's halves in pipelines: both in `k.grad`, with the saved values in its workspace,
// or one each in `k.forward` and `k.backward`, with them in a tensor of the caller's. A launch
// whose tapes would take too much memory saves nothing, and replays its loops.
#include <algorithm>

#include "compiler/analysis/host_bounds.h"
#include "compiler/analysis/host_values.h"
#include "compiler/analysis/uniformity.h"
#include "compiler/diagnostics/diagnostic.h"
#include "compiler/gradient/derive.h"
#include "compiler/gradient/forward.h"
#include "compiler/gradient/rules/extreme_atomics.h"
#include "compiler/gradient/tangent/transposed.h"
#include "compiler/ir/verifier.h"
#include "compiler/transform/tape.h"
#include "runtime/abi/saved_buffer.h"

namespace tile::gradient {
namespace {

using enum ScalarOp;
using enum ScalarType;
using Shared = std::shared_ptr<const Kernel>;
using Arguments = std::vector<LaunchOperand>;

// Tapes may always take the first, or else so many times the arguments' own bytes.
constexpr int64_t kTapeBytes = 256 << 20;
constexpr int64_t kTapeBytesForEachByte = 4;

Shared share(Kernel kernel) {
  verify(kernel, "the derivation");
  return std::make_shared<const Kernel>(std::move(kernel));
}

Kernel derive_without_saving(const Kernel& primal, const Wanted& wanted,
                             const AdjointSettings& settings) {
  Kernel adjoint = is_transposed(primal) ? adjoint_of_transposed(primal, wanted, settings)
                   : primal.adjoint      ? adapt_written(primal, wanted)
                   : primal.is_pipeline  ? derive_pipeline(primal, wanted, settings)
                                         : derive_kernel(primal, wanted, settings);
  verify(adjoint, "the derivation");
  return adjoint;
}

class Joiner {
 public:
  Joiner(const Kernel& original, const Wanted& wanted, const AdjointSettings& settings,
         Halves::Purpose purpose)
      : shared_(has_extreme_atomics(original)
                    ? share_extremes(original, needed_in(original, Flow(original), wanted))
                    : std::nullopt),
        primal_(shared_ ? *shared_ : original),
        wanted_(wanted),
        settings_(settings) {
    const Kernel& primal = primal_;
    std::optional<Halves> halves;
    if (!primal.adjoint)
      halves =
          (primal.is_pipeline ? halve_pipeline : halve_kernel)(primal, wanted, settings, purpose);
    if (!halves) return;
    forward_ = share(std::move(halves->forward));
    backward_ = share(std::move(halves->backward));
    first_saved_ = halves->first_saved;
    saved_ = std::move(halves->saved);
    if (std::ranges::none_of(saved_, &SavedValue::is_for_each_iteration)) return;
    // Only a limit that the caller has set is worth a second adjoint with layers.
    AdjointSettings replaying = settings;
    replaying.uses_layers = primal.is_pipeline || settings.tape_bytes;
    try {
      plain_ = share(derive_without_saving(primal, wanted, replaying));
    } catch (const CompileError&) {  // NOLINT(bugprone-empty-catch)
      // It overwrites what a replay needs, so every launch has its tapes.
    }
  }

  Kernel adjoint() const {
    if (!forward_) return derive_without_saving(primal_, wanted_, settings_);
    Kernel pipeline = empty_pipeline(primal_);
    declare_adjoint(pipeline, wanted_);
    PipelineBuilder host(pipeline);
    const Arguments own = parameters_of(host);
    const auto with_tapes = [&] {
      Arguments tapes;
      for (size_t i = 0; i < saved_.size(); ++i)
        tapes.push_back(host.scratch(type_of(i), extents_of_saved(host, i)));
      launch(host, forward_, Arguments(own.begin(), own.begin() + std::ssize(wanted_)), tapes);
      launch(host, backward_, own, tapes);
    };
    choose(host, with_tapes, [&] { launch(host, plain_, own, {}); });
    host.prune();
    return pipeline;
  }

  TrainingPair pair(IfNothingIsSaved otherwise) const {
    TrainingPair pair{empty_pipeline(primal_), {empty_pipeline(primal_)}, saved_};
    declare_adjoint(pair.backward.kernel, wanted_);
    Shared alone;
    Shared adjoint = plain_;
    if (forward_ || otherwise == IfNothingIsSaved::Launch) {
      Kernel own = clone(primal_);
      strip_all_rules(own);
      offer_auto_sizes(own);
      alone = share(std::move(own));
      if (!forward_) adjoint = derive_plain();
    }
    join(pair.forward, kForwardSuffix, Permission::Out, forward_, alone);
    join(pair.backward.kernel, kBackwardSuffix, Permission::Read, backward_, adjoint);
    return pair;
  }

  Kernel through_pair() const {
    TrainingPair both = pair(IfNothingIsSaved::Launch);
    Kernel pipeline = empty_pipeline(primal_);
    declare_adjoint(pipeline, wanted_);
    PipelineBuilder host(pipeline);
    const Arguments own = parameters_of(host);
    Arguments copies(own.begin(), own.begin() + std::ssize(wanted_));
    for (size_t i = 0; i < copies.size(); ++i) {
      if (primal_.parameters[i].permission == Permission::Read) continue;
      copies[i] = host.scratch(primal_.parameters[i].type, own[i].extents);
      host.copy(own[i], copies[i]);
    }
    const Values extents = host.extents_asked_by(both.forward, static_cast<int>(copies.size()), own,
                                                 host.sizes_for(both.forward));
    const LaunchOperand saved = host.scratch(U8, extents);
    Kernel forward = silent_forward(both.forward);
    offer_auto_sizes(forward);
    launch(host, share(std::move(forward)), copies, {saved});
    launch(host, share(std::move(both.backward.kernel)), own, {saved});
    host.prune();
    return pipeline;
  }

 private:
  Shared derive_plain() const { return share(derive_without_saving(primal_, wanted_, settings_)); }

  static Arguments parameters_of(const PipelineBuilder& host) {
    Arguments all;
    for (int i = 0; i < std::ssize(host.kernel().parameters); ++i) all.push_back(host.parameter(i));
    return all;
  }

  ScalarType type_of(size_t saved) const {
    return forward_->parameters[wanted_.size() + saved].type;
  }

  Values extents_of_saved(Builder& host, size_t saved) const {
    const int buffer = buffer_of_parameter(*forward_, static_cast<int>(wanted_.size() + saved));
    ValueMap copies;
    Values extents;
    for (const Value* extent : extents_of(*forward_, buffer))
      extents.push_back(copy_for_host(host, extent, copies));
    return extents;
  }

  void launch(PipelineBuilder& host, const Shared& callee, Arguments arguments,
              const Arguments& saved) const {
    const auto place = callee == backward_
                           ? arguments.begin() + static_cast<ptrdiff_t>(first_saved_)
                           : arguments.end();
    arguments.insert(place, saved.begin(), saved.end());
    host.launch(callee, arguments, host.sizes_for(*callee));
  }

  Value* room_for_tapes(Builder& host) const {
    if (settings_.tape_bytes) return host.integer(I64, *settings_.tape_bytes);
    Value* given = host.integer(I64, 0);
    for (int buffer = 0; buffer < std::ssize(primal_.buffers); ++buffer) {
      if (primal_.buffers[buffer].parameter < 0) continue;
      given = host(Add, {given, bytes_of(host, primal_.buffers[buffer].element,
                                         extents_of(host.kernel(), buffer))});
    }
    return host(Max, {host(Mul, {given, host.integer(I64, kTapeBytesForEachByte)}),
                      host.integer(I64, kTapeBytes)});
  }

  Value* saves(Builder& host) const {
    if (!plain_) return host.boolean(forward_ != nullptr);
    Value* fits = host.boolean(true);
    Value* bytes = host.integer(I64, 0);
    for (size_t i = 0; i < saved_.size(); ++i) {
      const Values extents = extents_of_saved(host, i);
      fits = host(And, {fits, is_addressable(host, extents)});
      if (saved_[i].is_for_each_iteration)
        bytes = host(Add, {bytes, bytes_of(host, type_of(i), extents)});
    }
    return host(And, {fits, host(Le, {bytes, room_for_tapes(host)})});
  }

  void choose(PipelineBuilder& host, const std::function<void()>& saving,
              const std::function<void()>& plain) const {
    const auto side = [](const std::function<void()>& work) {
      return [&work](const Values&) {
        work();
        return Values();
      };
    };
    if (!plain_) return forward_ ? saving() : plain();
    host.branch(saves(host), side(saving), side(plain));
  }

  // Its rows are as long as scratch tensors are aligned, so an i32 counts 512 GiB of them.
  Arguments declare_saved(PipelineBuilder& host, Permission permission) const {
    Kernel& pipeline = host.kernel();
    const int buffer = static_cast<int>(pipeline.buffers.size());
    Value* row = host.integer(I64, kScratchAlignment);
    Value* rows = host.integer(I64, 0);
    Arguments views;
    for (size_t i = 0; i < saved_.size(); ++i) {
      const Values extents = extents_of_saved(host, i);
      views.push_back(host.row_major(buffer, host(Mul, {rows, row}), type_of(i), extents));
      Value* bytes = host(
          Add, {bytes_of(host, type_of(i), extents), host.integer(I64, kScratchAlignment - 1)});
      rows = host(Add, {rows, host(Div, {bytes, row})});
    }
    const Values shape{as_extent(host, host.where(saves(host), rows)),
                       host.convert(row, pipeline.index_type)};
    std::string name = "saved";
    while (std::ranges::count(pipeline.parameters, name, &Parameter::name) > 0) name += '_';
    declare_tensor(host, name, U8, permission, shape);
    pipeline.buffers[buffer].is_filled = true;
    pipeline.parameters.back().shape[1].text = std::to_string(kScratchAlignment);
    require_addressable(host, shape);

    const Values strides = host.whole(buffer, shape).strides;
    Value* is_dense = host(And, {host(Eq, {strides[1], host.integer(I64, 1)}),
                                 host(Or, {host(Eq, {strides[0], row}),
                                           host(Le, {shape[0], host.number_like(shape[0], 1)})})});
    Value* is_empty = host(Eq, {shape[0], host.number_like(shape[0], 0)});
    host.add(OpKind::Require, {host(Or, {is_dense, is_empty})}, {},
             "`" + name + "` must be contiguous");
    return views;
  }

  void join(Kernel& pipeline, std::string_view suffix, Permission permission, const Shared& half,
            const Shared& plain) const {
    pipeline.name = primal_.name + std::string(suffix);
    PipelineBuilder host(pipeline);
    const Arguments own = parameters_of(host);
    const Arguments views = declare_saved(host, permission);
    if (half || plain)
      choose(host, [&] { launch(host, half, own, views); }, [&] { launch(host, plain, own, {}); });
    analyze_uniformity(pipeline);
    verify(pipeline, "the derivation");
  }

  std::optional<Kernel> shared_;  // What stands for a kernel with `atomic_max` or `atomic_min`.
  const Kernel& primal_;
  const Wanted& wanted_;
  const AdjointSettings& settings_;
  Shared forward_;  // Null if nothing is saved.
  Shared backward_;
  size_t first_saved_ = 0;
  std::vector<SavedValue> saved_;
  Shared plain_;  // For launches whose tapes do not fit; null if there are none such.
};

}  // namespace

Kernel derive(const Kernel& primal, const Wanted& wanted, const AdjointSettings& settings) {
  return Joiner(primal, wanted, settings, Halves::Purpose::Alone).adjoint();
}

TrainingPair derive_pair(const Kernel& primal, const Wanted& wanted,
                         const AdjointSettings& settings, IfNothingIsSaved otherwise) {
  return Joiner(primal, wanted, settings, Halves::Purpose::Training).pair(otherwise);
}

Kernel derive_through_pair(const Kernel& primal, const Wanted& wanted,
                           const AdjointSettings& settings) {
  return Joiner(primal, wanted, settings, Halves::Purpose::Training).through_pair();
}

}  // namespace tile::gradient
