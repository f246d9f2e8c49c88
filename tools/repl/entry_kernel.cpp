#include "tools/repl/entry_kernel.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <set>

#include "compiler/analysis/uniformity.h"
#include "compiler/arch/arch.h"
#include "compiler/diagnostics/diagnostic.h"
#include "compiler/ir/builder.h"
#include "compiler/ir/query.h"

namespace tile {

using ir::OpKind;

class EntryKernel::Stitcher {
 public:
  Stitcher(EntryKernel& entry, const ir::Kernel& checked, const Kept& kept)
      : entry_(entry), kernel_(entry.kernel_), checked_(checked), kept_(kept) {}

  void stitch(const ir::Values& wanted, int threads) {
    kernel_.name = "entry";
    kernel_.span = checked_.span;
    kernel_.has_blocks = true;
    builder_.add(OpKind::Grid, {index(1)}, {});
    load_inputs();
    copy_ops();
    choose_threads(threads);
    analyze_uniformity(kernel_);
    store_outputs(wanted);
    entry_.has_work_ =
        !entry_.outputs_.empty() || std::ranges::any_of(checked_.body.ops, ir::has_effects);
    declare_extents();
    analyze_uniformity(kernel_);  // Again, for the stores.
  }

 private:
  // Elements of a buffer from `first` on, as a scalar or a row-major tile.
  struct Place {
    int buffer;
    ir::Value* first;
    ir::Type type;
  };

  ir::Value* index(int64_t number) { return builder_.integer(kernel_.index_type, number); }

  ir::Op& access(OpKind kind, const Place& place, ir::Value* data) {
    const int64_t width = byte_size(place.type.element);
    ir::Access access{place.buffer, {{.bounded = false}}};
    ir::Values operands{place.first, index(0), builder_.integer(ScalarType::I64, width)};
    int64_t stride = element_count(place.type.shape) * width;
    for (int axis = 0; axis < place.type.rank(); ++axis) {
      const int64_t extent = place.type.shape[axis];
      stride /= extent;
      access.axes.push_back({.tile_axis = axis});
      operands.insert(operands.end(),
                      {index(0), index(extent), builder_.integer(ScalarType::I64, stride)});
    }
    operands.push_back(data);
    return builder_.add(kind, operands, std::vector(kind == OpKind::Load ? 1 : 0, place.type),
                        access);
  }

  ir::Value* load(const Place& place) {
    return access(OpKind::Load, place, builder_.constant({place.type.element, 0})).result();
  }

  int buffer_for(ScalarType type, Permission permission) {
    const std::string name =
        fmt::format("{}_{}", permission == Permission::Read ? "before" : "after", name_of(type));
    const auto [found, is_new] = buffers_.try_emplace(name, kernel_.buffers.size());
    if (is_new) {
      kernel_.buffers.push_back({name, type, static_cast<int>(kernel_.parameters.size())});
      kernel_.parameters.push_back({name, type, true, permission, {Dimension{}}});
      entry_.lengths_.push_back(0);
    }
    return found->second;
  }

  // With `threads`, it is a scalar for each of that many; further threads hold copies.
  Place add_slot(Keepsake what, const ir::Type& type, Permission permission, int64_t threads = 0) {
    const int buffer = buffer_for(type.element, permission);
    const int parameter = kernel_.buffers[buffer].parameter;
    const Slot slot{what, parameter, entry_.lengths_[parameter],
                    threads > 0 ? threads : element_count(type.shape), threads > 0};
    (permission == Permission::Read ? entry_.inputs_ : entry_.outputs_).push_back(slot);
    entry_.lengths_[parameter] +=
        (slot.count + kSlotAlignment - 1) / kSlotAlignment * kSlotAlignment;
    if (!slot.varying) return {buffer, index(slot.first), type};
    ir::Value* thread = builder_.value(OpKind::ThreadIndex, {}, {ScalarType::I32});
    ir::Value* offset = builder_(ScalarOp::Rem, {thread, index(threads)});
    return {buffer, builder_(ScalarOp::Add, {index(slot.first), offset}), type};
  }

  ir::Value* load_earlier(const ir::Value* value, Span use) {
    if (const auto constant = ir::constant_of(value)) return builder_.constant(*constant);
    int64_t threads = 0;
    if (!value->type.is_tile() && value->level == ir::Level::Thread) {
      threads = std::ssize(kept_.at(value)) / byte_size(value->type.element);
      demands_.emplace(threads, use);
    }
    ir::Value* copy = load(add_slot(value, value->type, Permission::Read, threads));
    copy->layout = value->layout;
    if (value->layout) demands_.emplace(value->layout->thread_count(), use);
    return copy;
  }

  Place whole_of_shared(int buffer) {
    const ir::Buffer& shared = checked_.buffers[buffer];
    return {shared_.at(buffer), index(0), {shared.element, {element_count(shared.shape)}}};
  }

  void adopt_shared(int buffer) {
    if (!shared_.try_emplace(buffer, kernel_.buffers.size()).second) return;
    kernel_.buffers.push_back(checked_.buffers[buffer]);
    if (!kept_.contains(buffer)) return;
    const Place whole = whole_of_shared(buffer);
    access(OpKind::Store, whole, load(add_slot(buffer, whole.type, Permission::Read)));
  }

  static int* buffer_of(ir::Attribute& attribute, OpKind kind) {
    if (auto* access = std::get_if<ir::Access>(&attribute)) return &access->buffer;
    return kind == OpKind::Clear ? &std::get<int>(attribute) : nullptr;
  }

  void load_inputs() {
    std::set<const ir::Value*> own;
    ir::walk(checked_.body, [&](const ir::Op& op) {
      own.insert(op.results.begin(), op.results.end());
      for (const ir::Region& inner : op.regions) {
        own.insert(inner.arguments.begin(), inner.arguments.end());
      }
      builder_.set_span(op.span);
      ir::Attribute attribute = op.attribute;
      if (const int* buffer = buffer_of(attribute, op.kind)) adopt_shared(*buffer);
    });
    for (const ir::Op& op : checked_.body.ops) {
      builder_.set_span(op.span);
      ir::for_each_use(op, [&](const ir::Value* value) {
        if (own.contains(value) || copies_.contains(value)) return;
        copies_[value] = load_earlier(value, op.span);
      });
    }
  }

  void copy_ops() {
    ir::Region copied;
    for (const ir::Op& op : checked_.body.ops) {
      ir::clone(kernel_, op, copied, copied.ops.end(), copies_);
    }
    ir::walk(copied, [&](ir::Op& op) {
      if (int* buffer = buffer_of(op.attribute, op.kind)) *buffer = shared_.at(*buffer);
      for (const ir::Value* result : op.results) {
        if (result->layout) demands_.emplace(result->layout->thread_count(), op.span);
      }
    });
    kernel_.body.ops.splice(kernel_.body.ops.end(), copied.ops);
  }

  void choose_threads(int stated) {
    const int64_t most = demands_.empty() ? 0 : demands_.rbegin()->first;
    kernel_.threads = stated > 0 ? stated : std::max(checked_.threads, static_cast<int>(most));
    for (const auto& [count, span] : demands_) {
      if (kernel_.threads % count == 0) continue;
      throw CompileError("layout-threads", span,
                         fmt::format("this value is held by {} threads, which do not divide the "
                                     "block's {}",
                                     count, kernel_.threads));
    }
  }

  void store_outputs(const ir::Values& wanted) {
    const std::set<const ir::Value*> is_wanted(wanted.begin(), wanted.end());
    for (const ir::Op& op : checked_.body.ops) {
      builder_.set_span(op.span);
      for (ir::Value* value : op.results) {
        if (op.kind == OpKind::Constant || !is_wanted.contains(value)) continue;
        ir::Value* copy = copies_.at(value);
        value->level = copy->level;
        const int threads = copy->level == ir::Level::Thread ? kMaxThreads : 0;
        access(OpKind::Store, add_slot(value, value->type, Permission::Out, threads), copy);
      }
    }
    for (const auto& [buffer, copy] : shared_) {
      const Place whole = whole_of_shared(buffer);
      access(OpKind::Store, add_slot(buffer, whole.type, Permission::Out), load(whole));
    }
  }

  void declare_extents() {
    for (const auto& [name, buffer] : buffers_) {
      const int parameter = kernel_.buffers[buffer].parameter;
      kernel_.parameters[parameter].shape[0].text = std::to_string(entry_.lengths_[parameter]);
      builder_.add(OpKind::Extents, {index(entry_.lengths_[parameter])}, {}, buffer);
    }
  }

  static constexpr int64_t kSlotAlignment = 16;  // Elements, so that accesses can be wide.

  EntryKernel& entry_;
  ir::Kernel& kernel_;
  const ir::Kernel& checked_;
  const Kept& kept_;
  ir::Builder builder_{kernel_, kernel_.body, checked_.span};
  ir::ValueMap copies_;
  std::map<std::string, int> buffers_;  // Of the parameters.
  std::map<int, int> shared_;           // From the long kernel's buffers to this one's.
  std::map<int64_t, Span> demands_;     // Thread counts that must divide the block's.
};

EntryKernel::EntryKernel(const ir::Kernel& checked, const ir::Values& wanted, const Kept& kept,
                         int threads) {
  Stitcher(*this, checked, kept).stitch(wanted, threads);
}

HostArguments EntryKernel::arguments(const Kept& kept) const {
  HostArguments arguments;
  for (size_t i = 0; i < lengths_.size(); ++i) {
    arguments.values.emplace_back(kernel_.parameters[i].type, Shape{lengths_[i]});
  }
  for (const Slot& slot : inputs_) {
    const HostTensor& tensor = arguments.values[slot.parameter];
    const std::string& bytes = kept.at(slot.what);
    std::memcpy(&tensor.bytes()[slot.first * byte_size(tensor.type())], bytes.data(), bytes.size());
  }
  return arguments;
}

std::vector<std::string> EntryKernel::results(const HostArguments& arguments, int threads) const {
  std::vector<std::string> results;
  for (const Slot& slot : outputs_) {
    const HostTensor& tensor = arguments.values[slot.parameter];
    const int width = byte_size(tensor.type());
    results.emplace_back(reinterpret_cast<const char*>(&tensor.bytes()[slot.first * width]),
                         (slot.varying ? threads : slot.count) * width);
  }
  return results;
}

void EntryKernel::keep(std::vector<std::string> results, Kept& kept) const {
  if (results.size() != outputs_.size()) throw InternalError("an entry was checked two ways");
  for (size_t i = 0; i < results.size(); ++i) kept[outputs_[i].what] = std::move(results[i]);
}

}  // namespace tile
