// Makes always-inline functions, such as `tile.map.N`, out of code as it is emitted.
#pragma once

#include <functional>

#include "compiler/lower/primitives.h"

namespace tile::lower {

class Outlined {
 public:
  // Emits `body` as the function NAME.N, with parameters typed as `examples`. The values of the
  // enclosing function that the body uses become further parameters.
  Outlined(Builder& builder, const std::string& name, llvm::ArrayRef<llvm::Value*> examples,
           const std::function<Items(const Items& arguments)>& body);

  Items call(Builder& builder, Items arguments) const;

 private:
  llvm::Function* function_;
  Items captures_;
};

}  // namespace tile::lower
