// Which CUDA context a launch belongs to, and how much of its GPU that context has. A green context
// or a MIG instance has only some of the multiprocessors, and room for smaller clusters.
#pragma once

#include <compare>
#include <cstdint>

struct CUctx_st;

namespace tile::cuda {

// A later context may have the handle of an earlier one, but never its id.
struct Context {
  CUctx_st* handle = nullptr;
  uint64_t id = 0;

  explicit operator bool() const { return handle != nullptr; }
  auto operator<=>(const Context&) const = default;
};

// These give an empty Context if there is none, or if it has been destroyed.
Context identify(CUctx_st* handle);
// The default streams belong to the calling thread's context.
Context context_of_stream(void* stream);

// The ordinal of the context's GPU.
int gpu_of(CUctx_st* context);
int processors_of(CUctx_st* context);
// The largest power of two of blocks that can form a cluster there, however large each block is.
// The GPU must be sm_90 or later.
int largest_cluster_in(CUctx_st* context);

}  // namespace tile::cuda
