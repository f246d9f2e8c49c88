#include "runtime/support/temporary_path.h"

#include <unistd.h>

#include <cstdlib>
#include <cstring>

namespace tile {
namespace {

// A handler can take no lock, so the list only grows, and whoever empties a slot owns its text.
struct Slot {
  std::atomic<char*> path;
  Slot* next;
};

std::atomic<Slot*> slots = nullptr;

std::atomic<char*>& list(const std::string& path) {
  char* copy = strdup(path.c_str());
  if (!copy) throw std::bad_alloc();
  for (Slot* slot = slots; slot; slot = slot->next) {
    char* empty = nullptr;
    if (slot->path.compare_exchange_strong(empty, copy)) return slot->path;
  }
  auto* slot = new Slot{copy, slots};
  while (!slots.compare_exchange_weak(slot->next, slot)) {
  }
  return slot->path;
}

}  // namespace

TemporaryPath::TemporaryPath(std::string path) : path_(std::move(path)), listed_(list(path_)) {}

TemporaryPath::~TemporaryPath() {
  unlink(path_.c_str());
  std::free(listed_.exchange(nullptr));
}

void remove_temporary_files() {
  for (Slot* slot = slots; slot; slot = slot->next) {
    if (const char* path = slot->path.exchange(nullptr)) unlink(path);
  }
}

}  // namespace tile
