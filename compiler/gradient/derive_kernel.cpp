// A kernel's adjoint is one kernel. It becomes a pipeline if it needs scratch tensors or zeros, or
// if some gradients are better made by blocks of their own.
#include <algorithm>
#include <list>
#include <utility>

#include "compiler/analysis/host_values.h"
#include "compiler/analysis/uniformity.h"
#include "compiler/arch/arch.h"
#include "compiler/gradient/derive.h"
#include "compiler/gradient/forward.h"
#include "compiler/gradient/replay/saved_values.h"
#include "compiler/gradient/rules/masking.h"
#include "compiler/gradient/rules/shuffle_rules.h"
#include "compiler/gradient/rules/wide_rules.h"
#include "compiler/gradient/sweep.h"
#include "compiler/transform/add_each_term.h"
#include "compiler/transform/combine_atomics.h"
#include "compiler/transform/dead_code.h"
#include "compiler/transform/fold_element_adds.h"
#include "compiler/transform/interchange.h"
#include "compiler/transform/nest_writer.h"
#include "compiler/transform/ordered_sums.h"
#include "compiler/transform/orient_products.h"
#include "compiler/transform/plain_accesses.h"
#include "compiler/transform/prefetch_loads.h"
#include "compiler/transform/regrid.h"
#include "compiler/transform/resize_tiles.h"
#include "compiler/transform/sum_columns.h"
#include "compiler/transform/tidy_loops.h"

namespace tile::gradient {
namespace {

// Of a guest's product, which needs registers and shared memory beside its hosts'.
constexpr int64_t kMostAddedInIteration = 8 * 1024;

// One of the adjoint's launches. They all start with the same parameters.
struct Piece {
  Kernel kernel;
  std::vector<LaunchOperand> arguments = {};
  std::map<int, int> gradients = {};  // Those that still go through atomics: buffers, by parameter.
};

void clean(Kernel& kernel) {
  canonicalize(kernel);
  remove_dead_code(kernel);
}

// The warpgroups that share out the rows of a host's sum must share out the guest's too, by rows or
// by whole panels of columns.
bool fits_beside(const Shape& guest, const Shape& host) {
  if (host.size() != 2 || (host[0] != kWarpgroupRows && host[0] != 2 * kWarpgroupRows))
    return false;
  return element_count(guest) <= kMostAddedInIteration && guest[0] % kWarpgroupRows == 0 &&
         (guest[0] % host[0] == 0 || guest[1] % host[0] == 0);
}

// A right factor that is computed, or masked, needs shared memory of its own beside the guest's.
bool has_few_operands(const Kernel& kernel) {
  constexpr int kMostProducts = 5;
  int products = 0;
  bool are_loaded = true;
  walk(kernel.body, [&](const Op& op) {
    if (op.kind != OpKind::Matmul) return;
    ++products;
    are_loaded &= load_of_factor(op, 1).has_value();
  });
  return are_loaded && products <= kMostProducts;
}

void shape_products(Kernel& kernel) {
  for (const auto transform : {clean, orient_products, clean, shorten_iterations, clean})
    transform(kernel);
}

std::set<int> summed_gradients(const Piece& piece) {
  const std::set<int> summed = summed_buffers(piece.kernel);
  std::set<int> buffers;
  for (const auto& [parameter, buffer] : piece.gradients) {
    if (summed.contains(buffer)) buffers.insert(buffer);
  }
  return buffers;
}

class KernelDerivation {
 public:
  KernelDerivation(Kernel primal, const Wanted& wanted, const AdjointSettings& settings)
      : parameters_(primal.parameters),
        wanted_(wanted),
        fixes_sums_(settings.fixes_sums),
        uses_layers_(settings.uses_layers),
        pipeline_(empty_pipeline(primal)),
        main_(pieces_.emplace_back(std::move(primal))) {}

  Kernel derive(const Unmasked& unmasked) && {
    given_ = declare_adjoint(pipeline_, wanted_);
    sweep(unmasked);
    for (int i = 0; i < std::ssize(pipeline_.parameters); ++i)
      main_.arguments.push_back(host_.parameter(i));
    main_.arguments.resize(kernel_.parameters.size());
    for (const auto& [buffer, copy] : buffers_.copies)
      place_copy(kernel_.buffers[buffer].parameter, copy);
    for (const auto& [buffer, parameter] : layers_)
      use_scratch(main_, buffer, main_.arguments[parameter], kernel_.buffers[buffer].element, true);
    std::erase_if(main_.gradients, [&](const auto& entry) {
      const auto [parameter, buffer] = entry;
      if (parameters_[parameter].permission == Permission::Read) return false;
      if (!place_plainly(main_, parameter, buffer)) place_atomically(main_, parameter, buffer);
      return true;
    });

    clean(kernel_);
    run_sums_forwards(kernel_);
    clean(kernel_);
    fold_element_adds(kernel_);
    split_off_owners();
    place_all_plainly();
    clean(kernel_);
    take_rows_in_turn(kernel_);
    hoist_loads(kernel_, seeds_);
    make_persistent(kernel_);
    split_off_terms();
    place_all_plainly();
    for (Piece& piece : pieces_) {
      for (const auto& [parameter, buffer] : piece.gradients)
        place_atomically(piece, parameter, buffer);
    }
    return std::move(*this).assemble();
  }

 private:
  Kernel assemble() && {
    for (Piece& piece : pieces_) {
      shape_products(piece.kernel);
      if (&piece != &main_) sum_by_columns(piece.kernel);
      analyze_uniformity(piece.kernel);
    }
    if (!needs_pipeline_ && pieces_.size() == 1 &&
        kernel_.parameters.size() == pipeline_.parameters.size())
      return std::move(kernel_);
    for (Piece& piece : pieces_) {
      bool writes = false;
      walk(piece.kernel.body, [&](const Op& op) { writes |= writes_memory(op); });
      if (writes) launch_best(piece);
    }
    for (const auto& finish : afterwards_) finish();
    host_.prune();
    return std::move(pipeline_);
  }

  // TMA cannot cut a window short at run time. So the launches that need no cut get their own
  // kernel.
  void launch_best(const Piece& piece) {
    const auto launch = [&](Kernel kernel) {
      analyze_uniformity(kernel);
      if (&piece != &main_) offer_product_tiles(kernel);
      const Values sizes = host_.sizes_for(kernel);
      host_.launch(std::make_shared<const Kernel>(std::move(kernel)), piece.arguments, sizes);
      return Values();
    };
    Kernel uncut = clone(piece.kernel);
    const Value* cuts = &piece != &main_ ? leave_windows_uncut(uncut) : nullptr;
    if (cuts == nullptr) {
      launch(std::move(uncut));
      return;
    }
    ValueMap copies;
    Value* needs_cuts = copy_for_host(host_, cuts, copies);
    clean(uncut);
    host_.branch(
        needs_cuts, [&](const Values&) { return launch(clone(piece.kernel)); },
        [&](const Values&) { return launch(std::move(uncut)); });
  }

  void sweep(const Unmasked& unmasked) {
    add_shuffle_rules(kernel_);
    widen_rules(kernel_);
    mask_rules(kernel_);
    const IterationCounts iterations = count_iterations(kernel_);
    analyze_uniformity(kernel_);
    const Flow flow(kernel_);
    const Flow::Nodes needed = needed_in(kernel_, flow, wanted_);
    MemoryPlan memory(kernel_);

    std::map<int, int>& gradients = main_.gradients = declare_adjoint(kernel_, wanted_);
    for (int i = 0; i < std::ssize(wanted_); ++i) {
      const Parameter& parameter = parameters_[i];
      const int buffer = buffer_of_parameter(kernel_, i);
      // A gradient may pass through a `mut` tensor whose own is not wanted.
      if (is_float(parameter.type) && !gradients.contains(i) && needed.contains(buffer))
        gradients[i] = declare_like(kernel_, i, gradient_name(parameter.name), parameter.type,
                                    Permission::Mut);
      if (memory.changing_buffers().contains(buffer))
        buffers_.copies[buffer] =
            declare_like(kernel_, i, parameter.name + ".copy", parameter.type, Permission::Mut);
      if (!gradients.contains(i)) continue;
      (buffer < 0 ? buffers_.scalar_gradients[i] : buffers_.gradients[buffer]) = gradients[i];
      if (parameter.permission == Permission::Out) buffers_.seeds.insert(gradients[i]);
    }
    while (true) {
      try {
        layers_ = Sweep(kernel_, flow, needed, iterations, memory, buffers_, unmasked).derive();
        break;
      } catch (const LostMemory& lost) {
        if (!uses_layers_) throw;
        memory.keep_in_layers(lost.buffer);
      }
    }
    strip_rules(kernel_.body);
    kernel_.hints.live_tiles = 2;
    kernel_.hints.occupancy = 0;
    clean(kernel_);
    combine_atomics(kernel_);
    clean(kernel_);
  }

  // Gives gradients kernels of their own, where that spares them atomics.
  void split_off_owners() {
    std::vector<std::set<int>> sets = worth_interchanging(kernel_, summed_gradients(main_));
    if (sets.empty()) return;
    hoist_invariants(kernel_);
    clean(kernel_);
    for (size_t i = 0; !fixes_sums_ && i < sets.size(); ++i) {
      const std::optional<int> guest = invite_guest(sets[i]);
      if (!guest) continue;
      for (std::set<int>& set : sets) set.erase(*guest);
      sets[i].insert(*guest);
    }
    std::erase(sets, std::set<int>());
    split_off(sets, tape_costly_operands, InterchangeFor::Speed);
  }

  // The owners' kernel repeats the products that the main one's own sum needs. If it makes that sum
  // too, by atomics, they are computed once: five products for attention, and not seven.
  std::optional<int> invite_guest(std::set<int> set) {
    if (set.empty() || !contains(kernel_.body, OpKind::Matmul)) return std::nullopt;
    Kernel joint = clone(kernel_);
    const std::optional<int> guest = add_each_term(joint, set, summed_gradients(main_));
    if (!guest) return guest;
    const int host = *set.begin();
    set.insert(*guest);
    Kernel taped = clone(joint);
    const std::set<int> tapes = tape_costly_operands(taped, set);
    std::optional<Kernel> owners = interchange(taped, set, tapes, InterchangeFor::Speed);
    if (!owners) return std::nullopt;
    shape_products(*owners);
    const auto shape_of = [&](int sum) {
      return accesses_to(*owners, sum)[0]->result()->type.shape;
    };
    if (!has_few_operands(*owners) || !fits_beside(shape_of(*guest), shape_of(host)))
      return std::nullopt;
    kernel_ = std::move(joint);
    return guest;
  }

  // Leaves sums over the blocks to a second kernel, which adds their terms in order.
  void split_off_terms() {
    std::set<int> sums = summed_gradients(main_);
    std::erase_if(sums, [&](int sum) { return !fixes_sums_ && !are_terms_small(kernel_, sum); });
    if (!sums.empty()) split_off({sums}, tape_terms, InterchangeFor::Order);
  }

  // `tape` makes the main kernel write what the new ones need.
  void split_off(std::vector<std::set<int>> sets,
                 std::set<int> (*tape)(Kernel&, const std::set<int>&), InterchangeFor aim) {
    // A tape is of use only if its reader exists, which shows only with the tape.
    std::set<int> moved;
    for (size_t i = 0; i < sets.size(); ++i) {
      Kernel trial = clone(kernel_);
      const std::set<int> own = std::exchange(sets[i], {});
      const std::set<int> tapes = tape(trial, own);
      if ((aim == InterchangeFor::Speed || !tapes.empty()) && interchange(trial, own, tapes, aim)) {
        moved.insert(own.begin(), own.end());
        sets[i] = own;
      } else if (own.size() > 1) {
        for (const int buffer : own) sets.push_back({buffer});
      }
    }
    if (moved.empty()) return;
    const std::set<int> tapes = tape(kernel_, moved);
    for (const int buffer : tapes) {
      Values extents;
      ValueMap copies;
      for (const Value* extent : extents_of(kernel_, buffer))
        extents.push_back(copy_for_host(host_, extent, copies));
      main_.arguments.push_back(host_.scratch(kernel_.buffers[buffer].element, extents));
    }
    for (const std::set<int>& own : sets) {
      std::optional<Kernel> kernel =
          own.empty() ? std::nullopt : interchange(kernel_, own, tapes, aim);
      if (!kernel) continue;
      Piece& piece = pieces_.emplace_back(std::move(*kernel), main_.arguments);
      for (const auto& [parameter, buffer] : std::map(main_.gradients)) {
        if (own.contains(buffer)) piece.gradients.insert(main_.gradients.extract(parameter));
      }
      remove_ops(kernel_.body,
                 [&](const Op& op) { return is_access(op) && own.contains(buffer_of(op)); });
    }
    clean(kernel_);
  }

  bool is_set(int parameter) const {
    return parameters_[parameter].permission == Permission::Read &&
           wanted_[parameter] == Gradient::Set;
  }
  LaunchOperand given(int parameter) const {
    return host_.parameter(pipeline_.buffers[given_.at(parameter)].parameter);
  }

  void place_all_plainly() {
    for (Piece& piece : pieces_) {
      std::erase_if(piece.gradients, [&](const auto& entry) {
        return place_plainly(piece, entry.first, entry.second);
      });
    }
  }

  bool place_plainly(Piece& piece, int parameter, int buffer) {
    Kernel& kernel = piece.kernel;
    const Parameter& own = parameters_[parameter];
    const bool is_seed = own.permission == Permission::Out;
    if (!given_.contains(parameter) ||
        !make_plain(kernel, {buffer, own.type, is_set(parameter), is_seed}))
      return false;
    if (is_seed) seeds_.insert(buffer);
    if (is_set(parameter)) clear_unless(store_everywhere(kernel, buffer, host_), given(parameter));
    return true;
  }

  void place_atomically(Piece& piece, int parameter, int buffer) {
    const Parameter& own = parameters_[parameter];
    const bool is_input = own.permission == Permission::Read;
    const bool is_seed = own.permission == Permission::Out;
    if (!given_.contains(parameter)) {
      use_scratch(piece, buffer, piece.arguments[parameter], wide(own.type), true);
    } else if (own.type == wide(own.type) && !is_seed) {
      if (is_set(parameter)) clear_unless(host_.boolean(false), given(parameter));
    } else {
      const LaunchOperand sums =
          use_scratch(piece, buffer, given(parameter), wide(own.type), is_input);
      if (!is_input) host_.copy(given(parameter), sums);
      if (!is_seed) hand_over(sums, parameter);
    }
  }

  void hand_over(const LaunchOperand& sums, int parameter) {
    const bool adds = parameters_[parameter].permission == Permission::Read && !is_set(parameter);
    afterwards_.emplace_back([=, this] {
      adds ? host_.add_to(sums, given(parameter)) : host_.copy(sums, given(parameter));
    });
  }

  // Gives the kernel a scratch tensor for the buffer.
  LaunchOperand use_scratch(Piece& piece, int buffer, const LaunchOperand& like, ScalarType type,
                            bool zeroed) {
    Kernel& kernel = piece.kernel;
    const int position = kernel.buffers[buffer].parameter;
    kernel.buffers[buffer].element = kernel.parameters[position].type = type;
    kernel.parameters[position].permission = Permission::Mut;
    needs_pipeline_ = true;
    return piece.arguments[position] = host_.scratch(type, like.extents, zeroed);
  }

  void place_copy(int parameter, int buffer) {
    const int position = kernel_.buffers[buffer].parameter;
    const LaunchOperand original = main_.arguments[parameter];
    if (accesses_to(kernel_, buffer).empty()) {
      kernel_.parameters[position].permission = Permission::Read;
      main_.arguments[position] = original;
    } else {
      host_.copy(original,
                 use_scratch(main_, buffer, original, parameters_[parameter].type, false));
    }
  }

  void clear_unless(Value* covered, const LaunchOperand& tensor) {
    if (constant_int(covered) == 1) return;
    needs_pipeline_ = true;
    const auto clear = [&](const Values&) {
      host_.clear(tensor);
      return Values();
    };
    host_.branch(covered, [](const Values&) { return Values(); }, clear);
  }

  std::vector<Parameter> parameters_;  // The primal's.
  const Wanted& wanted_;
  bool fixes_sums_;
  bool uses_layers_;
  Kernel pipeline_;
  PipelineBuilder host_{pipeline_};
  std::list<Piece> pieces_;  // In the order of their launches.
  Piece& main_;              // The one that the sweep writes.
  Kernel& kernel_ = main_.kernel;
  std::map<int, int> given_;  // The pipeline's gradient buffers, by parameter.
  AdjointBuffers buffers_;
  std::map<int, int> layers_;  // The parameter that each lies on, by buffer.
  std::set<int> seeds_;        // Buffers that are read as the caller gave them.
  std::vector<std::function<void()>> afterwards_;
  bool needs_pipeline_ = false;
};

}  // namespace

Kernel derive_prepared(Kernel kernel, const Unmasked& unmasked, const Wanted& wanted,
                       const AdjointSettings& settings) {
  return KernelDerivation(std::move(kernel), wanted, settings).derive(unmasked);
}

Kernel derive_kernel(const Kernel& primal, const Wanted& wanted, const AdjointSettings& settings) {
  Prepared prepared = prepare(primal, wanted);
  return derive_prepared(std::move(prepared.kernel), prepared.unmasked, wanted, settings);
}

}  // namespace tile::gradient
