#pragma once

#include "runtime/support/user_error.h"
#include "tilert.h"

namespace tile::api {

// Any other UserError is the driver's, or else the arguments' fault.
class Failure : public UserError {
 public:
  Failure(tilert_status status, const std::string& message) : UserError(message), status(status) {}

  tilert_status status;
};

}  // namespace tile::api
