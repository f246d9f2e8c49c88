// What the scheduler did, or could not do, as data. explain/remarks.cpp puts it into words.
#pragma once

#include <vector>

#include "compiler/diagnostics/source.h"

namespace tile::ir {

enum class FastPath : uint8_t {
  TensorCores,
  Padding,  // To M, N and K.
  Wgmma,
  SwappedOperands,
  OverlappedProducts,
  ConcurrentProducts,
  AlternatingWarpgroups,
  FlattenedLoops,
  Prefetch,
  RegisterPrefetch,
  TmaLoad,
  ProducerCopy,
  TmaStore,
  Persistent,
  Multicast,     // Along an axis of the grid.
  GroupedOrder,  // Along an axis, in groups of some blocks.
  LongestFirst,  // Along an axis.
  PairedBlocks,  // From the two ends of an axis.
  AlignedRows,
  ClusterSplit,
  UnrolledWhole,
  Coarsened,   // So many points for each thread.
  LocalArray,  // Of so many elements.
};

// Why a fast path was not taken.
enum class Obstacle : uint8_t {
  None,
  // The target and the options.
  OldDevice,
  NoMulticast,
  Checking,
  Hint,
  // Products.
  NeedsTf32,
  ElementType,
  PartialWarps,
  SmallTiles,
  MixedSigns,
  WarpgroupRows,
  WarpgroupColumns,
  WarpgroupCount,
  Registers,
  NeedsWgmma,
  SplitByColumns,
  NotTwoProducts,
  NestedProduct,
  LeftOperandStaged,
  ResultIsUsed,
  // Accesses.
  NoUnitAxis,
  Misaligned,  // Rows start at multiples of so many bytes.
  Atomic,
  RunTimeOrigin,
  ShortRows,  // They are no multiple of so many bytes.
  InSharedMemory,
  Gathered,
  UnboundedView,
  MayChange,
  KIsNotContiguous,
  RowsAreNotContiguous,
  NonzeroFill,
  TilePosition,
  LatePosition,
  ReshapedElsewhere,
  NoRoom,
  NoRoomBesideAll,
  NotInCountedLoop,
  InLoop,
  OrderedAccesses,
  WideIndices,
  BackwardStride,
  TooManyAxes,
  TooManyTensorMaps,
  RunTimeBounds,
  UnalignedStride,
  // Grids and large tiles.
  AtomicResult,
  NotRepeatable,
  NeedsProducer,
  UnevenBlocks,
  GridHasBranches,
  OneWarpgroup,
  NotPersistent,
  LoadsWhatItWrites,
  LittleInCommon,  // Less than so many bytes.
  StatedThreads,
  TileIsNeededWhole,
};

// An obstacle, with the number that its comment names. It is true if there is one.
struct Why {
  Obstacle obstacle = Obstacle::None;
  int64_t number = 0;

  explicit operator bool() const { return obstacle != Obstacle::None; }
};

struct Remark {
  Span span;
  FastPath path;
  Why missed = {};
  int buffer = -1;                    // The tensor that it is about, if any.
  std::vector<int64_t> numbers = {};  // Those that the path's comment names, if it was taken.
};

}  // namespace tile::ir
