// What `tilec --emit object` puts in an object for libtilert, which reads every older version.
#pragma once

#include <cstdint>

#include "runtime/abi/cpu_abi.h"

namespace tile {

// The functions that CPU code may call, beside memcpy and its kin. An object calls them through a
// table that libtilert fills, so it needs neither -lm nor a recent libgcc. Only ever append.
// clang-format off
#define TILE_CPU_HELPERS(X)                                                                        \
  X(__extendhfsf2) X(__truncsfhf2) X(__truncdfhf2)                                                 \
  X(fmod) X(fmodf) X(fma) X(fmaf) X(sqrt) X(sqrtf) X(ldexp) X(ldexpf) X(pow) X(powf)               \
  X(floor) X(floorf) X(ceil) X(ceilf) X(trunc) X(truncf) X(roundeven) X(roundevenf)                \
  X(exp) X(expf) X(exp2) X(exp2f) X(exp10) X(exp10f) X(expm1) X(expm1f)                            \
  X(log) X(logf) X(log2) X(log2f) X(log1p) X(log1pf) X(erf) X(erff)                                \
  X(sin) X(sinf) X(cos) X(cosf) X(sincos) X(sincosf) X(tan) X(tanf)                                \
  X(asin) X(asinf) X(acos) X(acosf) X(atan) X(atanf) X(atan2) X(atan2f)                            \
  X(sinh) X(sinhf) X(cosh) X(coshf) X(tanh) X(tanhf)                                               \
  X(cbrt) X(cbrtf) X(erfc) X(erfcf) X(lgamma) X(lgammaf)
// clang-format on

using CpuHelper = void (*)();

struct ModuleImage {
  static constexpr uint64_t kVersion = 2;

  uint64_t version = kVersion;
  void* state = nullptr;      // The runtime's own.
  const char* ptx = nullptr;  // With its manifest.
  // As manifest_comment writes it, with the same kernels in the same order.
  const char* cpu_manifest = nullptr;
  // Each kernel's in turn, for SSE2. From version 2 on, the same follow for AVX2 and for AVX-512.
  const CpuEntry* cpu_entries = nullptr;
  CpuHelper* helpers = nullptr;
  uint64_t helper_count = 0;
};

}  // namespace tile
