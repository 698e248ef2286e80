// The part of the cost model that chooses sweeps and their tiles. See cost.h.
//
// Work is counted in steps: the time of one float32 multiply-add in a library's product.
#pragma once

#include "ir/kernel/cost.h"

namespace kiln::cost::sweep {

// Elements. A smaller matrix stays in the cache, so little is lost by storing it.
inline constexpr ByDevice kSmallestMatrix = {1 << 17, 1 << 21};
// A factor. A matrix is worth computing again if it is this much larger than what it is made from.
inline constexpr double kLeastGrowth = 2;
// Elements. From here on, one that broadcasting alone makes is a candidate too.
inline constexpr ByDevice kSmallestBroadcastMatrix = {1 << 23, 1 << 26};
// Bytes, and a factor. A matrix this large is not stored even if that takes so many times as long.
inline constexpr double kLargestStoredBytes = 2.1 * (1 << 30), kMostSlowdown = 4;
// Steps. With less work, a launch of its own costs more than tiles can save.
inline constexpr ByDevice kLeastWork = {1 << 21, 1 << 25};
// Rows and columns. A thinner matrix is left to the ordinary kernels.
inline constexpr int64_t kShortestSide = 16;
// Terms. So short a source is written out, and a sink this shallow becomes a total for each step.
inline constexpr int64_t kLongestUnrolledSource = 4, kDeepestUnrolledSink = 4;

// What the registers and the shared memory of one sweep can hold.
inline constexpr int64_t kDeepestSink = 128, kMostTotalDepth = 256;
inline constexpr size_t kMostSources = 3, kMostSinks = 12, kMostOperands = 2, kMostBuffers = 64;
// Nodes. Each is printed for every element that a thread has.
inline constexpr size_t kMostNodes = 300;
// Elements. A longer list of the best costs more to keep in order than sorting the row does.
inline constexpr int64_t kLongestSelection = 64;
// A divisor of the row. So does one of more than this share.
inline constexpr int64_t kSelectionShare = 4;

// Steps that the time of a byte to or from memory is worth.
inline constexpr ByDevice kStepsForAByte = {3, 9};
// Factors on the steps of a sweep's contraction and of its other work, over those of a library and
// of an ordinary kernel.
inline constexpr double kContractionOverhead = 1.15, kElementOverhead = 1.1;
// Divisors of the steps of a product of halves on tensor cores.
inline constexpr double kLibraryHalfGain = 12, kSweepHalfGain = 8;
// Steps of one element that is read or written along the rows' vectors, across them, or neither.
inline constexpr ByDevice kAccessSteps[] = {{1, 1}, {16, 4}, {32, 32}};
// Steps for each term of an ordinary kernel's serial loop, which loads both its operands.
inline constexpr double kStepsOfLoads = 2;
// Rows or columns that share one load of an operand into a register, and that share one into
// shared memory or the first cache.
inline constexpr double kRegisterReuse = 8;
inline constexpr ByDevice kTileReuse = {32, 128};
// Steps for each element of an operand that is first copied into another order: by a library, and
// by a sweep.
inline constexpr ByDevice kLibraryPacking = {24, 0}, kSweepPacking = {16, 0};
// Tasks, on the CPU or for each multiprocessor. With fewer, part of the device idles.
inline constexpr ByDevice kTasksToFill = {4, 1};
// Terms. A sum this short is no work for a sweep by itself.
inline constexpr int64_t kLongestLoneSum = 8;
// Rows and columns. A library works on whole tiles of this side.
inline constexpr ByDevice kLibraryTile = {1, 64};

// Tiles of rows, on the CPU or for each multiprocessor. With fewer than the first, the columns are
// cut into segments to make the second. A list of the best fills anew in each, so it gets fewer.
inline constexpr ByDevice kFewestTiles = {16, 4}, kWantedTiles = {32, 8};
inline constexpr ByDevice kWantedSelectingTiles = {16, 3};
inline constexpr ByDevice kShortestSegment = {1024, 256};
// Columns. Few rows that are selected from are first folded into rows this long.
inline constexpr int64_t kFoldedRow = 2048;

namespace cpu {

// Columns that keep their sums in registers at once, beside two registers of rows: with sixteen
// registers, and with thirty-two.
inline constexpr int kColumnsAtOnce = 6, kWideColumnsAtOnce = 8;
// Groups of those in a tile. A float32 sum takes no more than kLongestPlainSum terms in one.
inline constexpr int kGroupsInTile = 8;
// Terms of a source that are packed at a time, and bytes of stack for operands that stay packed.
inline constexpr int64_t kChunk = 256, kMostPackedBytes = 64 << 10;

}  // namespace cpu

namespace gpu {

// Threads of a block: several blocks fit on a multiprocessor, and fill each other's waits.
inline constexpr int kBlock = 128;
// Registers for a thread's sums, which leaves as many for operands, addresses and prefetching.
inline constexpr int64_t kMostSumRegisters = 152;
// Cycles for all of a thread's elements. A larger body overflows the cache of instructions.
inline constexpr int64_t kMostElementCycles = 3000;
// Terms that go through shared memory between two barriers, and the most for halves.
inline constexpr int64_t kChunk = 16, kLongestHalfChunk = 128;
// Registers that hold the next chunk of a sink's operand.
inline constexpr int64_t kMostFetchRegisters = 16;
// Registers that a thread is allowed beside its sums. Left alone, the compiler takes so many that
// too few blocks are there to fill each other's waits.
// Warpgroups need fewer, as they load no right operand.
inline constexpr int64_t kOtherRegisters = 72, kOtherWarpgroupRegisters = 56;
// Threads of a warpgroup.
inline constexpr int kWarpgroup = 128;

}  // namespace gpu

}  // namespace kiln::cost::sweep
