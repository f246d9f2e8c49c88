// A kernel's parameter of a struct type stands for its fields.
//
//   kernel k(now: Bodies<N>)    becomes    kernel k(now.x: tensor<f32>[N, 3], now.mass:
//   tensor<f32>[N])
//
// The kernel's body sees them as one struct again, and a launch takes one apart.
#pragma once

#include "compiler/check/evaluate/arguments.h"
#include "compiler/check/evaluate/scope.h"
#include "compiler/check/program/program.h"

namespace tile::check {

void expand_struct_parameters(Program& program, const Module& module, ast::Function& kernel);
void declare_struct_parameters(const ast::Function& kernel, Scope& scope);
Arguments expand_struct_arguments(Emitter& out, const ast::Function& kernel,
                                  const Arguments& arguments);

}  // namespace tile::check
