#include "compiler/gradient/replay/layers.h"

#include <fmt/format.h>

#include <utility>

#include "compiler/transform/pipeline_builder.h"

namespace tile::gradient {
namespace {

using enum ScalarOp;

constexpr ScalarType kStamp = ScalarType::U64;

// SplitMix64's, which takes no two numbers to one.
Value* mixed(const Builder& out, Value* bits) {
  const auto folded = [&](Value* value, int shift) {
    return out(Xor, {value, out(Shr, {value, out.integer(kStamp, shift)})});
  };
  bits = out(Mul, {folded(bits, 30), out.constant({kStamp, 0xbf58476d1ce4e5b9})});
  bits = out(Mul, {folded(bits, 27), out.constant({kStamp, 0x94d049bb133111eb})});
  return folded(bits, 31);
}

Value* load_like(const Builder& out, const Op& access, const Address& address, ScalarType type) {
  Op& load = out.add(OpKind::Load, joined(address.operands, {out.zero({type})}),
                     {{type, AccessOp(access).value()->type.shape}},
                     Access{address.access.buffer, address.access.axes});
  load.per_thread = access.per_thread;
  return load.result();
}

// Several threads may apply an atomic to one element, so they store there by an atomic too.
void store_like(const Builder& out, const Op& write, const Address& address, Value* data) {
  Access access{address.access.buffer, address.access.axes};
  if (write.kind == OpKind::Atomic) {
    access.atomic = AtomicOp::Store;
    access.in_order = true;
  }
  out.add(write.kind, joined(address.operands, {data}), {}, access).per_thread = write.per_thread;
}

bool writes_to(const Op& loop, int buffer) {
  bool found = false;
  walk(loop.regions[0],
       [&](const Op& op) { found |= writes_memory(op) && buffer_of(op) == buffer; });
  return found;
}

}  // namespace

Layers::Layers(const Builder& out, const MemoryPlan& memory)
    : kernel_(out.kernel()), memory_(memory) {
  for (const int buffer : memory.layered_buffers()) now_.stacks[buffer];
  if (!now_.stacks.empty()) now_.epoch = out.integer(kStamp, 1);
}

const Layers::Layer& Layers::layer(int buffer, size_t depth) {
  const auto add = [&](std::string_view role, ScalarType type) {
    Buffer own = kernel_.buffers[buffer];
    own.name = fmt::format("{}.{}{}", own.name, role, depth);
    own.element = type;
    if (!own.is_shared()) {
      const std::vector<Dimension> shape = kernel_.parameters[own.parameter].shape;
      own.parameter = static_cast<int>(kernel_.parameters.size());
      kernel_.parameters.push_back({own.name, type, true, Permission::Mut, shape});
    }
    kernel_.buffers.push_back(std::move(own));
    return static_cast<int>(kernel_.buffers.size()) - 1;
  };
  const auto [place, is_new] = layers_.try_emplace({buffer, depth});
  if (is_new)
    place->second = {add("layer", kernel_.buffers[buffer].element), add("stamps", kStamp)};
  return place->second;
}

void Layers::thaw(Stack& stack) const {
  if (std::exchange(stack.is_frozen, false)) stack.epochs.push_back(now_.epoch);
}

Value* Layers::load(const Builder& out, const Op& access, Value* bottom, const Locate& locate) {
  const auto stack = now_.stacks.find(buffer_of(access));
  Value* value = bottom;
  for (size_t depth = 0; stack != now_.stacks.end() && depth < stack->second.epochs.size();
       ++depth) {
    const Layer& own = layer(stack->first, depth);
    Value* stamp = load_like(out, access, locate(own.stamps), kStamp);
    value = out(Select, {out(Eq, {stamp, stack->second.epochs[depth]}),
                         load_like(out, access, locate(own.values), value->type.element), value});
  }
  return value;
}

std::optional<int> Layers::prepare_write(const Builder& out, const Op& write, const Locate& locate,
                                         const std::function<Value*()>& before) {
  const auto found = now_.stacks.find(buffer_of(write));
  if (found == now_.stacks.end()) return std::nullopt;
  Stack& stack = found->second;
  // A shared tensor's life starts here, so nothing that it held will be replayed.
  if (write.kind == OpKind::Clear) stack = {};
  thaw(stack);
  if (stack.epochs.empty()) return std::nullopt;
  const Layer own = layer(found->first, stack.epochs.size() - 1);
  if (write.kind == OpKind::Atomic) store_like(out, write, locate(own.values), before());
  store_like(out, write, locate(own.stamps),
             Builder(out).fit(stack.epochs.back(), AccessOp(write).value()->type.shape));
  return own.values;
}

// A load in one iteration sees the writes of the one before, so their layer must be there already.
void Layers::run_unfrozen(const Op& loop, const std::function<void()>& run) {
  for (auto& [buffer, stack] : now_.stacks) {
    if (writes_to(loop, buffer)) thaw(stack);
  }
  is_replaying_ = true;
  run();
  is_replaying_ = false;
}

void Layers::run_loop(const Op& loop, const std::function<void()>& run) {
  if (is_replaying_ || now_.stacks.empty()) return run();
  Version& entry = entries_[&loop] = {{}, now_.epoch};
  for (auto& [buffer, stack] : now_.stacks) {
    if (!memory_.replay_of(loop).read.contains(buffer)) continue;
    stack.is_frozen = true;
    entry.stacks[buffer] = stack;
  }
  run_unfrozen(loop, run);
}

void Layers::return_to(const Op& loop) {
  auto entry = entries_.extract(&loop);
  now_ = entry ? std::move(entry.mapped()) : Version();
}

Layers::Version Layers::checkpoint(const Builder& out) {
  Version version = now_;
  for (auto& [buffer, stack] : version.stacks) stack.is_frozen = true;
  if (!version.stacks.empty())
    version.epoch = mixed(out, out(Add, {now_.epoch, out.integer(kStamp, ++checkpoints_)}));
  return version;
}

void Layers::replay(const Builder& out, const Op& loop, const Version& from, Value* turn,
                    const std::function<void()>& run) {
  now_ = from;
  if (!now_.stacks.empty())
    now_.epoch = mixed(out, out(Add, {from.epoch, out.convert(turn, kStamp)}));
  run_unfrozen(loop, run);
}

std::map<int, int> Layers::declare() const {
  std::map<int, int> parameters;
  for (const auto& [key, layer] : layers_) {
    const Buffer& under = kernel_.buffers[key.first];
    if (under.is_shared()) {
      Builder(kernel_, kernel_.body, kernel_.body.ops.begin())
          .add(OpKind::Clear, {}, {}, layer.stamps);
      continue;
    }
    for (const int buffer : {layer.values, layer.stamps}) {
      Builder(kernel_, kernel_.body, under.span)
          .add(OpKind::Extents, extents_of(kernel_, key.first), {}, buffer);
      parameters[buffer] = under.parameter;
    }
  }
  return parameters;
}

}  // namespace tile::gradient
