#include "runtime/support/user_error.h"

namespace tile {
namespace {

std::string as_text(const std::vector<Fault>& faults) {
  std::string text;
  const auto add_line = [&](const Remark& remark) {
    if (!text.empty()) text += '\n';
    if (!remark.location.empty()) text += remark.location + ": ";
    text += remark.message;
  };
  for (const Fault& fault : faults) {
    add_line(fault.remark);
    for (const Remark& note : fault.notes) add_line(note);
  }
  return text;
}

}  // namespace

UserError::UserError(const std::string& message)
    : std::runtime_error(message), faults_{Fault{{"", message}, {}}} {}

UserError::UserError(std::vector<Fault> faults)
    : std::runtime_error(as_text(faults)), faults_(std::move(faults)) {}

}  // namespace tile
