#pragma once

namespace tile::cuda {

// 12040 for the driver of CUDA 12.4.
int driver_version();

}  // namespace tile::cuda
