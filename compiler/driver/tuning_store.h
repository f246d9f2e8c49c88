// The file of remembered choices. docs/tuning.md gives its format, which every release must read.
//
// Entries are only ever appended, and each has its own checksum. So a writer cannot lose another's
// entry, a reader needs no lock, and damage costs only the entries that it touches.
#pragma once

#include <map>
#include <optional>
#include <string>

#include "compiler/check/check.h"

namespace tile {

struct TuningKey {
  std::string device;
  std::string source;  // A digest.
  std::string kernel;
  FixedValues fixed;
};

// The text of a candidate, for each Tunable's name.
using WrittenChoice = std::map<std::string, std::string>;

// A file that cannot be used, or that a newer Tile has written, throws a UserError.
class TuningStore {
 public:
  explicit TuningStore(std::string path) : path_(std::move(path)) {}
  static TuningStore of_user();

  // The last for those sizes, or else for the nearest ones that are near.
  std::optional<WrittenChoice> find(const TuningKey& key) const;
  void add(const TuningKey& key, const WrittenChoice& choice) const;

 private:
  std::string path_;
};

}  // namespace tile
