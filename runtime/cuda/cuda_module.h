#pragma once

#include <memory>
#include <string>
#include <tuple>

#include "runtime/cuda/cuda_device.h"
#include "runtime/launch/loaded_module.h"

struct CUfunc_st;
struct CUmod_st;

namespace tile {

// A launch neither allocates nor waits, so a CUDA graph can capture it.
class CudaModule final : public LoadedModule {
 public:
  // The driver turns the PTX into machine code, and caches that on disk.
  CudaModule(const CudaDevice& device, Manifest manifest, const std::string& ptx);

  // For when its context has been destroyed: the code is then not unloaded.
  void abandon() { std::ignore = module_.release(); }

 private:
  struct Unloader {
    CUctx_st* context;
    void operator()(CUmod_st* module) const;
  };

  void launch_entry(const EntryLaunch& launch) const override;
  void zero(uint64_t address, uint64_t bytes, void* stream) const override;

  CUctx_st* context_;
  std::unique_ptr<CUmod_st, Unloader> module_;
  std::vector<std::vector<CUfunc_st*>> functions_;  // By kernel and entry.
};

}  // namespace tile
