// Writes pipelines: scratch tensors, launches, and the small kernels that copy and add.
#pragma once

#include <map>

#include "compiler/ir/writer.h"

namespace tile::gradient {

using namespace ir;

// An argument of a launch.
struct View {
  int buffer = -1;          // -1 for a scalar.
  Value* offset = nullptr;  // Or the scalar.
  Values extents = {};
  Values strides = {};

  bool operator==(const View&) const = default;
};

const Kernel& callee_of(const Kernel& pipeline, const Op& launch);
std::vector<View> arguments_of(const Kernel& pipeline, const Op& launch);
int buffer_of_parameter(const Kernel& kernel, int parameter);
// Of a tensor parameter or a scratch tensor, as they are declared.
const Values& extents_of(const Kernel& kernel, int buffer);
// Whether a launch may depend on what the tensor holds.
bool reads_parameter(const Kernel& kernel, int parameter);

class Host : public Writer {
 public:
  explicit Host(Kernel& pipeline) : Writer(pipeline, pipeline.body, pipeline.span) {}

  View parameter(int index) const;
  View whole(int buffer, const Values& extents) const;
  View scratch(ScalarType type, const Values& extents, bool zeroed = false);
  // Each of the callee's sizes that has no value in `sizes` follows from the arguments.
  void launch(const std::shared_ptr<const Kernel>& callee, const std::vector<View>& arguments,
              Values sizes = {});
  // The pipeline's sizes, for a callee that has the same names for them.
  Values sizes_for(const Kernel& callee) const;

  // These convert between the types, which are the buffers' unless `as` gives one for both.
  void clear(const View& to) { transfer({}, to, Transfer::Clear); }
  void copy(const View& from, const View& to, std::optional<ScalarType> as = {}) {
    transfer(from, to, Transfer::Copy, as);
  }
  void add_to(const View& from, const View& to) { transfer(from, to, Transfer::Add); }
  void add_scaled(const View& from, const View& to, Value* factor);

  // Removes the launches and scratch tensors that no parameter's value depends on.
  void prune();

 private:
  enum class Transfer : uint8_t { Clear, Copy, Add, AddScaled };
  struct Job {
    Transfer transfer;
    ScalarType from;
    ScalarType to;
    size_t rank;
    int64_t row;  // The tile's length along the last axis.

    auto operator<=>(const Job&) const = default;
  };

  void transfer(const View& from, const View& to, Transfer how, std::optional<ScalarType> as = {},
                Value* factor = nullptr);
  Kernel kernel_for(const Job& job) const;

  std::map<Job, std::shared_ptr<const Kernel>> transfers_;
};

}  // namespace tile::gradient
