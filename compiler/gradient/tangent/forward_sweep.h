// Writes a kernel's or a pipeline's tangent: after each op, the same for the tangents.
//
//   %v = load x[i]          %v = load x[i]        %tv = load t_x[i]
//   %e = exp %v             %e = exp %v           %te = %tv * %e
//   store y[i], %e          store y[i], %e        store t_y[i], %te
//
// A tensor's tangent is a counterpart of the same type, which each access is repeated on, so
// whatever is overwritten or overlaps is right. Branches, loops and maps carry more values.
#pragma once

#include <map>
#include <set>

#include "compiler/gradient/flow.h"
#include "compiler/transform/pipeline_builder.h"

namespace tile::gradient {

// What the derivation knows of a parameter.
enum class Role : uint8_t {
  None,
  Bits,   // An integer that holds the bits of floats with tangents.
  Zero,   // It is written, and has a counterpart in which any tangent that is read starts as zero.
  Given,  // It has a counterpart.
};
using Roles = std::vector<Role>;

inline bool has_tangent(Role role) { return role >= Role::Zero; }

// Makes a pipeline a tangent, by its name and parameters. Gives the new ones, by their primals.
std::map<int, LaunchOperand> declare_tangents(PipelineBuilder& host, const Roles& roles,
                                              const std::string& prefix);

class ForwardSweep {
 public:
  // The counterparts' names start with `prefix`.
  ForwardSweep(const Kernel& primal, Roles roles, std::string prefix);

  Kernel derive() &&;

 private:
  // forward_sweep.cpp: scalars and control.
  void find_flows();
  void find_first_writes();
  void declare_counterparts();
  bool needs(const Value* value) const;
  bool needs_any(const Values& values) const;
  Value* tangent_of(const Value* primal) const;
  Value* tangent_as(const Builder& out, const Value* primal, ScalarType type) const;
  Value* wide_tangent(const Builder& out, const Value* primal) const;
  void sweep(Region& region);
  void sweep(Region& region, Position op);
  void sweep_values(Builder& out, const Op& op);
  void sweep_compute(Builder& out, const Op& op);
  void sweep_rule(Builder& out, const Op& op);
  bool has_companion(const Value* value) const;
  Value* companion(Builder out, Value* primal);
  void sweep_if(Op& op);
  void sweep_loop(const Builder& before, Op& op);
  void sweep_map(const Builder& before, Op& op);

  // tangent_tiles.cpp
  void sweep_movement(const Builder& out, const Op& op);
  void sweep_lanes(const Builder& out, const Op& op);
  void sweep_product(Builder& out, const Op& op);
  bool sweep_simple_combiner(Builder& out, const Op& op);
  void sweep_combiner(const Builder& before, Op& op);

  // tangent_memory.cpp
  Value* restrided(const Builder& out, Value* value, std::string* tensor = nullptr);
  void repeat_declaration(const Builder& out, const Op& op);
  void repeat_requirement(const Builder& out, const Op& op);
  Op& repeat_access(const Builder& out, const Op& op, Value* data);
  void sweep_load(Builder& out, const Op& op);
  void sweep_write(const Builder& out, const Op& op);
  Role role_in(const Op& launch, int parameter, const LaunchOperand& argument) const;
  std::shared_ptr<const Kernel> tangent_of_callee(const Op& launch, const Roles& roles);
  void sweep_launch(Region& region, Position op);

  Kernel kernel_;
  Roles roles_;
  std::string prefix_;
  Flow::Nodes needed_;               // All that lies between a tangent that is given and a result.
  Flow::Nodes from_strides_;         // What follows from the strides of tensors with counterparts.
  std::map<int, int> counterparts_;  // By buffer.
  std::map<int, int> positions_;     // Those of the counterparts, by parameter.
  // The launches before which a tensor holds nothing that counts, with its buffer.
  std::set<std::pair<const Op*, int>> first_writes_;
  // A float's tangent, in any float type: one that is only moved stays as narrow as it was loaded.
  // For a stride that control flow carries, the counterpart's.
  ValueMap companions_;
  std::map<std::pair<const Kernel*, Roles>, std::shared_ptr<const Kernel>> callees_;
};

}  // namespace tile::gradient
