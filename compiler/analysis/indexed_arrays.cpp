#include "compiler/analysis/indexed_arrays.h"

#include <algorithm>
#include <deque>
#include <map>
#include <unordered_set>
#include <utility>

namespace tile {
namespace {

using namespace ir;
using enum ScalarOp;
using Read = IndexedArrays::Read;
using Write = IndexedArrays::Write;

constexpr int64_t kLongestArray = 4096;

// The left operand of `left op constant`, and the constant.
std::optional<std::pair<Value*, int64_t>> with_constant(const Value* value, ScalarOp op) {
  if (!is_computed_by(value, op) || value->type.is_tile()) return std::nullopt;
  const Values& operands = value->definition->operands;
  const auto constant =
      is_integer(operands[1]->type.element) ? constant_int(operands[1]) : std::nullopt;
  if (!constant || *constant < 0 || *constant > kLongestArray) return std::nullopt;
  return std::pair(operands[0], *constant);
}

// What a tree of selects gives if `index` is `position`.
Value* leaf_at(Value* tree, const Value* index, int64_t position) {
  while (is_computed_by(tree, Select)) {
    const Values& operands = tree->definition->operands;
    const auto test = with_constant(operands[0], Ne);
    const auto bit = test && test->second == 0 ? with_constant(test->first, And) : std::nullopt;
    if (!bit || bit->first != index) break;
    tree = operands[(position & bit->second) != 0 ? 1 : 2];
  }
  return tree;
}

class Finder {
 public:
  Finder(IndexedArrays& found, size_t longest_ignored)
      : found_(found), longest_ignored_(longest_ignored) {}

  void run(const Kernel& kernel) {
    visit(kernel.body, false);
    std::erase_if(writes_, [&](const auto& write) {
      return std::ranges::count(write.second.after, nullptr) + longest_ignored_ >=
             write.second.after.size();
    });
    for (const auto& [op, write] : writes_)
      is_version_.insert(write.after.begin(), write.after.end());
    for (const auto& [op, write] : writes_) {
      for (size_t i = 0; i < write.after.size(); ++i) link(write.before[i], write.after[i]);
    }
    for (auto& [op, write] : writes_) {
      if (repeated_.contains(op)) label_from(*op, write);
    }
    for (auto& [op, write] : writes_) {
      if (const auto array = array_of(write.after)) {
        write.array = grown_to(*array, write.after.size());
        found_.writes.emplace(op, std::move(write));
      }
    }
    for (auto& [op, read] : reads_) add_read(*op, std::move(read));
  }

 private:
  void visit(const Region& region, bool is_repeated) {
    std::map<std::pair<Value*, Value*>, size_t> open;  // Writes, by their index and value.
    for (const Op& op : region.ops) {
      if (computes(op, Select) && !involves_tiles(op)) {
        if (is_repeated) repeated_.insert(&op);
        note_read(op);
        note_write(op, open);
      } else if (op.kind == OpKind::If || is_loop(op) || op.kind == OpKind::Map) {
        open.clear();
        if (op.kind != OpKind::Map) note_joins(op);
        for (const Region& inner : op.regions) visit(inner, is_repeated || op.kind != OpKind::If);
      }
    }
  }

  void note_read(const Op& op) {
    const auto test = with_constant(op.operands[0], Lt);
    if (!test || std::cmp_less_equal(test->second, longest_ignored_) ||
        test->first->type.element != ScalarType::U32 || !is_computed_by(test->first, Convert))
      return;
    const Value* index = source_of(*test->first->definition);
    if (index->type.element != ScalarType::I32 ||
        leaf_at(op.operands[1], index, 0) == op.operands[1])
      return;
    Read read{.index = test->first, .elements = {}};
    for (int64_t i = 0; i < test->second; ++i)
      read.elements.push_back(leaf_at(op.operands[1], index, i));
    reads_.emplace_back(&op, std::move(read));
  }

  // The selects of one write come in the order of its elements, and no other write comes between.
  void note_write(const Op& op, std::map<std::pair<Value*, Value*>, size_t>& open) {
    const auto test = with_constant(op.operands[0], Eq);
    if (!test || test->first->type.element != ScalarType::I32) return;
    const auto [index, position] = *test;
    const std::pair key(index, op.operands[1]);
    if (!open.contains(key) || std::ssize(writes_[open[key]].second.after) > position) {
      open = {{key, writes_.size()}};
      writes_.emplace_back(&op, Write{.index = index, .value = op.operands[1]});
    }
    Write& write = writes_[open[key]].second;
    write.before.resize(position);
    write.after.resize(position);
    write.before.push_back(op.operands[2]);
    write.after.push_back(op.result());
  }

  void note_joins(const Op& op) {
    for (size_t i = 0; i < op.results.size(); ++i) {
      const Value* result = op.results[i];
      is_version_.insert(result);
      if (is_loop(op)) {
        const LoopOp loop(op);
        is_version_.insert(loop.carried()[i]);
        for (const Value* other : {loop.initial()[i], loop.next()[i], op.results[i]})
          link(loop.carried()[i], other);
      } else {
        for (const Region& side : op.regions) link(result, side.yields[i]);
      }
    }
  }

  void link(const Value* a, const Value* b) {
    if (a == nullptr) return;
    neighbours_[a].push_back(b);
    neighbours_[b].push_back(a);
  }

  std::optional<size_t> array_of(const Values& elements) const {
    for (size_t i = 0; i < elements.size(); ++i) {
      const auto version = found_.versions.find(elements[i]);
      if (version != found_.versions.end() && version->second.index == i)
        return version->second.array;
    }
    return std::nullopt;
  }

  size_t new_array(const Op& op) {
    found_.arrays.push_back({op.result()->type.element, 0, op.span});
    return found_.arrays.size() - 1;
  }

  size_t grown_to(size_t array, size_t length) {
    found_.arrays[array].length = std::max(found_.arrays[array].length, length);
    return array;
  }

  // Breadth first, so that the nearest element wins a value that is copied between two.
  void label_from(const Op& op, const Write& write) {
    const std::optional<size_t> known = array_of(write.after);
    const size_t array = grown_to(known ? *known : new_array(op), write.after.size());
    std::deque<std::pair<const Value*, size_t>> pending;
    for (size_t i = 0; i < write.after.size(); ++i) {
      if (write.after[i] != nullptr) pending.emplace_back(write.after[i], i);
    }
    for (; !pending.empty(); pending.pop_front()) {
      const auto [value, index] = pending.front();
      if (!is_version_.contains(value) ||
          !found_.versions.try_emplace(value, array, index, found_.versions.size()).second)
        continue;
      for (const Value* neighbour : neighbours_[value]) pending.emplace_back(neighbour, index);
    }
  }

  // An array that nothing writes is a table. That pays only if a loop reads it.
  void add_read(const Op& op, Read read) {
    std::optional<size_t> array = array_of(read.elements);
    if (!array && !repeated_.contains(&op)) return;
    if (!array && !tables_.contains(read.elements)) tables_[read.elements] = new_array(op);
    read.array = grown_to(array ? *array : tables_[read.elements], read.elements.size());
    found_.reads.emplace(&op, std::move(read));
  }

  IndexedArrays& found_;
  size_t longest_ignored_;
  std::vector<std::pair<const Op*, Read>> reads_;
  std::vector<std::pair<const Op*, Write>> writes_;
  std::unordered_set<const Op*> repeated_;
  std::unordered_set<const Value*> is_version_;  // What a write or a join of control gives.
  std::unordered_map<const Value*, std::vector<const Value*>> neighbours_;
  std::map<Values, size_t> tables_;
};

}  // namespace

IndexedArrays::IndexedArrays(const Kernel& kernel, size_t longest_ignored) {
  Finder(*this, longest_ignored).run(kernel);
}

}  // namespace tile
