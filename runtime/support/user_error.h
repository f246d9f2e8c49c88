#pragma once

#include <stdexcept>
#include <string>
#include <vector>

namespace tile {

struct Remark {
  std::string location;  // "FILE:LINE:COLUMN", or empty.
  std::string message;
};

struct Fault {
  Remark remark;
  std::vector<Remark> notes;
};

// Something that the caller can mend: a wrong argument, a bad file, a failed `assert`, no GPU.
// Every other exception that leaves the runtime, but for std::bad_alloc, is a bug in Tile.
class UserError : public std::runtime_error {
 public:
  explicit UserError(const std::string& message);
  explicit UserError(std::vector<Fault> faults);

  const std::vector<Fault>& faults() const { return faults_; }

 private:
  std::vector<Fault> faults_;
};

}  // namespace tile
