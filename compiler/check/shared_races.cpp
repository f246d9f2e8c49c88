#include "compiler/check/shared_races.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>

#include "compiler/check/rehearsal.h"
#include "compiler/ir/query.h"

namespace tile::check {
namespace {

using ir::OpKind;

// Whether the two are written alike. Past a small depth they count as different.
bool same_expression(const ir::Value* a, const ir::Value* b, int depth = 8) {
  if (a == b) return true;
  if (depth == 0 || !a->definition || !b->definition || a->definition->kind != b->definition->kind)
    return false;
  const ir::Op& x = *a->definition;
  const ir::Op& y = *b->definition;
  if (x.kind == OpKind::Constant) return ir::constant_of(a) == ir::constant_of(b);
  if (x.kind != OpKind::Compute) return x.kind == OpKind::ThreadIndex;
  return x.get<ScalarOp>() == y.get<ScalarOp>() &&
         std::ranges::equal(x.operands, y.operands, [&](const ir::Value* p, const ir::Value* q) {
           return same_expression(p, q, depth - 1);
         });
}

bool same_element(const ir::Op& a, const ir::Op& b) {
  const size_t axes = a.get<ir::Access>().axes.size();
  if (axes != b.get<ir::Access>().axes.size()) return false;
  for (size_t axis = 0; axis < axes; ++axis) {
    if (!same_expression(ir::AccessOp(a).position(axis), ir::AccessOp(b).position(axis)))
      return false;
  }
  return true;
}

// The statement's accesses to those `shared` tensors that it reads and writes at different indices.
std::vector<const ir::Op*> suspects_in(const ir::Kernel& kernel, const ir::Op& statement) {
  std::map<int, std::vector<const ir::Op*>> by_buffer;
  for (const ir::Region& region : statement.regions) {
    ir::walk(region, [&](const ir::Op& op) {
      if ((op.kind == OpKind::Load || op.kind == OpKind::Store) &&
          kernel.buffers[buffer_of(op)].is_shared())
        by_buffer[buffer_of(op)].push_back(&op);
    });
  }
  std::vector<const ir::Op*> suspects;
  for (const auto& [buffer, accesses] : by_buffer) {
    const ir::Op& first = *accesses.front();
    if (std::ranges::any_of(accesses, [&](const ir::Op* op) { return op->kind != first.kind; }) &&
        std::ranges::any_of(accesses, [&](const ir::Op* op) { return !same_element(*op, first); }))
      suspects.insert(suspects.end(), accesses.begin(), accesses.end());
  }
  return suspects;
}

struct Race {
  Visit read;
  Visit write;
};

// The first for each buffer.
std::map<int, Race> races_among(const std::vector<Visit>& visits) {
  // Two writers of an element are enough for one of them to be another thread than any reader.
  std::map<std::pair<int, int64_t>, std::vector<const Visit*>> writers;
  for (const Visit& visit : visits) {
    if (visit.access->kind != OpKind::Store) continue;
    std::vector<const Visit*>& known = writers[{buffer_of(*visit.access), visit.offset}];
    if (known.empty() || (known.size() == 1 && known[0]->thread != visit.thread))
      known.push_back(&visit);
  }
  std::map<int, Race> races;
  for (const Visit& read : visits) {
    const auto found = writers.find({buffer_of(*read.access), read.offset});
    if (read.access->kind != OpKind::Load || found == writers.end()) continue;
    for (const Visit* write : found->second) {
      if (write->thread != read.thread) races.emplace(buffer_of(*read.access), Race{read, *write});
    }
  }
  return races;
}

void warn(const ir::Buffer& buffer, const Race& race, Diagnostics& diagnostics) {
  diagnostics.warning(
      "unordered-shared", race.read.access->span,
      fmt::format("`{}` is read and written at different indices under varying control flow, "
                  "where nothing orders one thread after another",
                  buffer.name),
      {{race.write.access->span,
        fmt::format("for example, thread {} reads the element that thread {} writes here",
                    race.read.thread, race.write.thread)},
       {{}, "read into a `var` in one statement of the block, and write in the next"}});
}

}  // namespace

void warn_of_shared_races(const ir::Kernel& kernel, const std::vector<const ir::Op*>& statements,
                          Diagnostics& diagnostics) {
  Watched watched;
  for (const ir::Op* statement : statements) {
    const std::vector<const ir::Op*> suspects = suspects_in(kernel, *statement);
    if (!suspects.empty()) watched.statements.insert(statement);
    watched.accesses.insert(suspects.begin(), suspects.end());
  }
  if (watched.statements.empty()) return;
  std::set<std::pair<const ir::Op*, int>> warned;
  rehearse(kernel, watched, [&](const ir::Op& statement, const std::vector<Visit>& visits) {
    for (const auto& [buffer, race] : races_among(visits)) {
      if (warned.emplace(&statement, buffer).second)
        warn(kernel.buffers[buffer], race, diagnostics);
    }
  });
}

}  // namespace tile::check
