// The cost model: the thresholds by which passes and schedules choose, with their units and
// reasons. Each affects speed, memory or compile time, and none the meaning of a program.
//
// A cycle is a rough one, for one vector of an expression, as ir::cost_of counts. A node is one
// distinct subexpression. docs/architecture.md has a glossary of the other words.
#pragma once

#include <algorithm>
#include <cstdint>

#include "kiln/device.h"

namespace kiln::cost {

// A threshold that differs between the CPU and a GPU.
struct ByDevice {
  int64_t cpu, gpu;
  int64_t on(Device device) const { return device.is_host() ? cpu : gpu; }
};

// Derivatives.

// Elements, and a divisor of them. A loop's gradient saves and adds only the changed part of an
// array this large, if that is no more than this share. Otherwise whole arrays are simpler, and no
// slower.
inline constexpr double kSmallestPartlySaved = 256, kSavedShare = 16;

// Graph passes.

// Rows. Writing a factorisation or solve out takes about n^3 graph nodes, and pivoting triples
// that.
inline constexpr int64_t kLargestUnrolledMatrix = 8, kLargestUnrolledLu = 5;
// Matrices, and rows. So many matrices this small are factored column by column, in registers. With
// fewer, a library call is little slower and far quicker to compile.
inline constexpr double kFewestFactoredByColumns = 1024;
inline constexpr int64_t kLargestFactoredByColumns = 24, kLargestLuByColumns = 16;
// Elements. A network of n^2 / 2 exchanges sorts so short a row, and fuses.
inline constexpr int64_t kLongestSortingNetwork = 16;
// Elements. Sorting by counting does n^2 comparisons, but needs no call and fuses.
inline constexpr ByDevice kLongestCountingSort = {8, 32};
// Divisions by one divisor. With fewer, computing its reciprocal saves nothing.
inline constexpr int64_t kLeastUsesOfReciprocal = 16;
// Elements. A larger array is not folded, since each result would be stored in the module.
inline constexpr int64_t kMostFoldedElements = 1024;
// Multiplications, and a factor. A smaller product over a whole sequence gains too little from
// being one, and the results of all may take this many times the memory that the loop's sequences
// do.
inline constexpr int64_t kSmallestSequenceProduct = 1 << 20, kMostSequenceGrowth = 32;
// Rows, and elements. A sum across fewer rows of a loop is no obstacle to it. One of more elements
// stays in the loop too, since a carry for each of those would not stay in the cache.
inline constexpr int64_t kFewestAccumulatingRows = 16;
inline constexpr ByDevice kLargestWidenedCarry = {1 << 16, 1 << 20};
// A factor. What a loop stacks so that a scatter or product can follow it may take this many times
// the memory of its sequences.
inline constexpr double kMostStackedGrowth = 8;
// Rows. In a loop, a smaller factorisation or solve is done by loops, which can stay in one kernel.
// The CPU calls its library sooner.
inline constexpr ByDevice kLargestFactoredInLoop = {0, 32};
// Pieces. A longer concatenation is not taken apart, so that a chain of them costs linear time.
inline constexpr size_t kMostSplitPieces = 64;

// Work on fixed data.

// Cycles. An element that takes so few is as well computed in each call as read.
inline constexpr double kCyclesOfARead = 4;
// Lanes of a typical vector, to turn cycles for a vector into cycles for an element.
inline constexpr double kTypicalLanes = 4;
// Bytes. A cheap result up to this size is kept in place of its source, since it stays in the
// cache.
inline constexpr int64_t kLargestHeldCheapResult = 4 << 20;
// Columns, rows and bytes. The CPU takes several short rows in a vector, so it stores a matrix by
// columns if it is this narrow, has enough rows to vectorise, and is small enough for the cache.
inline constexpr int64_t kWidestByColumns = 16, kShortestByColumns = 256;
inline constexpr int64_t kLargestByColumns = 1 << 20;
// Indices. Fewer are as cheap to check in each call as to pass in already checked.
inline constexpr int64_t kFewestIndicesCheckedOnce = 64;
// Equal indices in a row. In shorter runs, sorting only makes each update wait for the last.
inline constexpr int64_t kShortestSortedRun = 64;

// Lowering.

// Levels of an expression. A longer chain of views is stored, so that no expression grows with the
// depth of the graph.
inline constexpr int64_t kDeepestView = 24;
// Pieces and elements. A concatenation of a few views of one large array becomes a select between
// them, which fuses. For a small array the stores are cheaper than the selects.
inline constexpr int64_t kMostSelectedPieces = 3, kSmallestSelectedArray = 1 << 12;
// Lengths. A product with an inner length, or a middle one of its three, up to these reuses too
// little for a library's blocking to pay.
inline constexpr int64_t kLongestThinInnerAxis = 4, kLongestThinMiddleAxis = 8;
// Multiplications, of each matrix on the CPU and of the whole batch on a GPU. Up to this many take
// less time than calling the library does.
inline constexpr ByDevice kLargestLoopedProduct = {int64_t{16} * 16 * 16, 1 << 23};

// Elements. Several readers of gathered rows this long each read them where they lie.
inline constexpr int64_t kShortestGatheredRow = 16;

// Elements, and a divisor of them. A smaller array is copied sooner than its update could wait for
// all its readers, and so is one of which more than this share changes.
inline constexpr int64_t kSmallestUpdatedInPlace = 256, kInPlaceShare = 4;
// Nodes of a graph. So many may be moved ahead of an update, to read the old array in time.
inline constexpr int64_t kMostReorderedNodes = 2000;

// Elements, and nodes of a graph. So short a body with so large a carry makes two trips at once, if
// that lets two buffers take turns in place of a copy.
inline constexpr int64_t kSmallestAlternatingCarry = 1 << 12, kLargestDoubledBody = 300;
// Elements. A smaller state is copied sooner than the call can wait to learn that it has not
// failed.
inline constexpr ByDevice kSmallestCommittedState = {1 << 10, 1 << 20};

// Loops within a kernel.

// Trips of a loop whose count only a call knows.
inline constexpr int64_t kTypicalTrips = 100;
// Nodes. A larger loop takes too long to compile as one function.
inline constexpr int64_t kMostNestedNodes = 6000;
// Cycles of a trip. Each row may repeat this much work that is the same for all, or as much as its
// own.
inline constexpr int64_t kMostRepeatedCycles = 256;

// Inlining.

// A divisor of a producer's size. So thin a border, as a padding adds, may be computed again.
inline constexpr int64_t kBorderShare = 16;
// Nodes. A larger producer is not copied into several consumers. A GPU thread can compute a large
// scalar for itself sooner than another launch would.
inline constexpr ByDevice kLargestRecomputed = {24, 96};
// Cycles, and loads of full size. Computing this again is cheaper than storing and loading it.
inline constexpr int64_t kCheapCycles = 8, kCheapLoads = 2;
// Cycles. The same for a consumer that reads each element many times, as a broadcast does.
inline constexpr int64_t kCheapCyclesIfReread = 3;
// Operations and loads inlined into one statement. This bounds the depth of expressions, and the
// buffers that a statement needs.
inline constexpr int64_t kHeaviestOperation = 100;

// Rows and columns.

// Terms. A longer float32 sum in one accumulator is kept in float64.
inline constexpr int64_t kLongestPlainSum = 64;
// Trips. A loop this short is unrolled, which folds its index arithmetic away.
inline constexpr int64_t kShortLoop = 32;
// Rows. With fewer, a total for each column costs more to start and to combine than it saves.
inline constexpr ByDevice kFewestRowsOfColumnTotal = {kShortLoop, 256};
// Serial trips for each result. With more, rows and columns leave too little to do in parallel.
inline constexpr int64_t kMostTripsPerResult = 8;
// Results. A long reduction with so few kept elements after it takes a row total for each.
inline constexpr int64_t kMostUnrolledTotals = 4;
// Elements. A longer row has left the cache by the time that its maximum is known. So the position
// of that is found in blocks of the second length, each of which is read once.
inline constexpr int64_t kLongestRereadRow = 1 << 18, kSearchedBlock = 4096;
// Elements. An intermediate result this small is stored, even if it outgrows what it was made from.
inline constexpr int64_t kSmallIntermediate = 1 << 16;
// Columns. Few long rows are cut into segments this long: enough to hide a task's or block's start.
inline constexpr ByDevice kSegmentLength = {16384, 8192};

// What one kernel may hold. Beyond these, compile time grows faster than the code, or it spills.

inline constexpr int64_t kMostKernelOperations = 2000;  // Nodes that take any cycles.
inline constexpr int64_t kMostKernelAccumulators = 48;  // Totals and scatters.
inline constexpr int64_t kMostKernelParameters = 280;   // Buffers and sizes.
// Stores. Compilers compare each with the others to its buffer, as of a concatenation's pieces.
inline constexpr int64_t kMostStoresToOneBuffer = 32;
// Totals for each column, of the widest size that the device allows one.
inline constexpr int64_t kMostWidestTotals = 2;
// Bytes of one row's temporary. A larger one would fit neither a CPU's stack nor a GPU's chip.
inline constexpr ByDevice kLargestLocal = {128 << 10, 64 << 10};

// Launches and memory.

// Bytes of a temporary that one launch alone uses, and so may live on its stack or in shared
// memory; and of all those of a launch.
inline constexpr int64_t kLargestOnChipTemporary = 4 << 10;
inline constexpr ByDevice kOnChipTemporaryBytes = {64 << 10, 6 << 10};
// Cycles. An indirect store computes an address for each lane, and takes the lanes in turn.
inline constexpr int64_t kIndirectStoreCycles = 12;
// Cycles that a mispredicted branch costs. The cheapest transcendentals are just above it.
inline constexpr int64_t kBranchCycles = 15;
// Columns. In a shorter row, neighbouring rows share the cache lines, however it is walked.
inline constexpr int64_t kShortestStreamedRow = 8;
// Trips and levels. So short and shallow a serial loop is unrolled, and its loads are then shared.
inline constexpr int64_t kLongestUnrolledFold = 8, kDeepestUnrolledFold = 8;
// Kernels, and a divisor of the heaviest one's work. The tuner times no more, and none lighter.
inline constexpr int64_t kMostTunedKernels = 4, kLightestTunedShare = 16;

// Interrupts. Asking whether to stop costs some 10 ns on the CPU, and a few microseconds on a GPU,
// which reads the host's memory. All are in cycles of one thread.

// The fuel that a loop spends between two questions. It lasts about a millisecond.
inline constexpr int kFuel = 1 << 20;
// What a GPU block starts with. After an interrupt, each block that has yet to start spends this.
inline constexpr int kFirstGpuFuel = kFuel / 16;
// A shorter loop is not polled, so its call may overwrite states in place.
inline constexpr double kShortLoopCycles = 1 << 26;
// The barrier and the loads that even the smallest kernel waits for on a GPU.
inline constexpr double kGpuKernelCycles = 100;

// Tiles, for operands that disagree on the contiguous axis.

// Elements. With this stride or more, each step of a loop touches another cache line.
inline constexpr int64_t kFarStride = 16;
// Rows and columns of a tile that stays in the cache; and the shortest row that is worth tiling.
inline constexpr int64_t kTileHeight = 32;
inline constexpr ByDevice kTileWidth = {64, 32};
inline constexpr int64_t kShortestTiledRow = 64;
// Rows and columns of a tile that is copied on chip, for up to four bytes an element. It is half
// that up to kWidestStagedElement bytes, beyond which the tile would not fit.
inline constexpr ByDevice kStagedTileSide = {128, 64};
inline constexpr int64_t kWidestStagedElement = 16;

namespace cpu {

// Rows. With fewer the threads cannot share the work evenly, so long rows are cut into segments.
inline constexpr int64_t kRowsToFill = 16;
// Cycles. A chunk with less work is not worth waking a thread for.
inline constexpr int64_t kChunkCycles = 12000;
// Chunks. Each has a partial result of every total, and this many balance 16 threads or more.
inline constexpr int64_t kMostChunks = 128;
// Elements of work for each element of a partial result, which a chunk must clear and later
// combine. A kernel settles for the second if it would otherwise have fewer than kFewChunks.
inline constexpr int64_t kWorkPerPartial = 16, kLeastWorkPerPartial = 2, kFewChunks = 4;
// Elements of a total for each column: the most that the cache holds beside the data, and the most
// that is kept on the stack. A longer one accumulates straight into its chunk's partial result.
inline constexpr int64_t kWidestTotal = 1 << 18, kLongestStackTotal = 4096;
// Bytes of row temporaries on the stack of a thread that may belong to the caller.
inline constexpr int64_t kStackBytes = 256 << 10;

// Elements. Shorter columns stay in the cache from one vector of them to the next.
inline constexpr int64_t kShortestCutColumn = 256;

// Lanes: of one register, of a loop, and of a loop with indirect accesses, in which each lane holds
// an integer register.
inline constexpr int kMostRegisterLanes = 16, kMostLanes = 32, kMostIndirectLanes = 8;
// Cycles. A loop this light is bound by memory, and takes four registers at once.
inline constexpr int64_t kMemoryBoundCycles = 6;
// Cycles. A heavier loop gains more from wide vectors than its indirect accesses lose.
inline constexpr int64_t kOutweighsIndirectCycles = 32;
// Cycles. A heavier loop is bound by latency, so a long one takes four registers too.
inline constexpr int64_t kLatencyBoundCycles = 48;
// Cycles. A heavier loop would spill with four registers at once.
inline constexpr int64_t kSpillingCycles = 200;
// Elements, and trips. Only so long a heavy loop repays compiling it for four registers, or two.
inline constexpr int64_t kLongHeavyLoop = 1 << 18, kFewestHeavyTrips = 32;
// A divisor of a loop's length. Several registers at once are worth this much more scalar tail.
inline constexpr int64_t kTailSlackShare = 64;
// Columns. Along a shorter row, the tail and the sum of the lanes cost more than the vectors save.
inline constexpr int64_t kShortestVectorRow = 8;
// Column loops. A row that goes through so many in turn mostly waits for their latencies.
inline constexpr size_t kShortestLongChain = 12;
// Registers of rows. With fewer, vectors across rows are mostly tail.
inline constexpr int64_t kFewestRowVectors = 4;
// Cycles of work once a row, and columns for each such cycle. Rows beside long columns share a
// vector only for at least this much work of their own, and at most this many columns.
inline constexpr int64_t kCostlyRowCycles = 12, kMostColumnsPerRowCycle = 16;
// Trips and rows. Each row of a long running reduction is a stream of reads and one of writes, and
// few of those fit in one set of the cache.
inline constexpr int64_t kLongRunningRow = 64, kMostRunningRows = 4;

// Prefetching pays for rows of a few cache lines that stay in the cache, in an array that does not,
// and under a loop that is heavy enough to hide it. Columns, elements and cycles.
inline constexpr int64_t kShortestPrefetchedRow = 128, kLongestPrefetchedRow = 1 << 15;
inline constexpr int64_t kSmallestPrefetchedArray = 1 << 19, kLightestPrefetchingLoop = 16;
inline constexpr int kCacheLineBytes = 64;
// Vectors. So long a loop is printed a second time, for all but its ends, if that needs fewer
// tests.
inline constexpr int64_t kFewestVectorsWithInterior = 4;
// Rows and columns. A smaller staged tile is no better than the cache.
inline constexpr int64_t kSmallestStagedSide = 64;

// Rows. Fewer rows that each make all the trips of a loop leave its vectors waiting on latency.
inline constexpr int64_t kFewestNestedRows = 32;
// Cycles for each element of a sequence. A row that makes all its trips walks down the sequence's
// columns, and with less work than this it waits for memory.
inline constexpr int64_t kCyclesToHideAStride = 12;

// Kernels. The compiler is slow on a function that calls more.
inline constexpr int64_t kMostKernelsInLaunch = 200;
// Rows of a kernel, and nodes of all such in a launch. Inlined, tiny kernels pass their values on
// in registers. Others would only be slow to compile.
inline constexpr int64_t kMostInlinedRows = 16, kMostInlinedNodes = 2000;

}  // namespace cpu

namespace gpu {

// Threads. Eight warps hide latency, and several such blocks fit on a multiprocessor.
inline constexpr int kUsualBlock = 256;
// Threads. Rows that exchange registers need many, which small blocks divide up with less waste.
inline constexpr int kExchangingBlock = 128;
// Threads on each multiprocessor: with fewer it idles; it holds no more; and about so many are
// resident when the compiler is left alone.
inline constexpr int64_t kThreadsToFill = 1024;
inline constexpr int kMostResidentThreads = 2048, kUsualResidentThreads = 768;
// Registers of a multiprocessor, and those that a thread needs beside its arrays.
inline constexpr int64_t kRegisterFile = 65536, kBaseRegisters = 8;
// Blocks on each multiprocessor. With fewer rows than this, long ones are cut into segments.
inline constexpr int64_t kRowsToFill = 4;
// Trips and columns. A thread with a serial loop this long for each column gets short segments.
inline constexpr int64_t kSlowColumnTrips = 8, kSlowSegmentLength = 1024;
// Trips, threads on each multiprocessor, and segments. A long serial loop of a reduction with few
// results is cut into enough segments to give the device that many threads.
inline constexpr int64_t kLongSerialLoop = 512, kThreadsForSerialLoops = 4096;
inline constexpr int64_t kMostSerialSegments = 64;
// Trips. In the body of a loop, one more kernel costs only a barrier or a node of a graph.
inline constexpr int64_t kLongSerialLoopInBody = 256;
// Columns of a total that each thread of the largest block can keep in registers.
inline constexpr int64_t kTotalColumnsPerThread = 8;
// Terms, and results on each multiprocessor. A sum down the columns of such a matrix is done in
// strips, since its blocks' partial results would be a large part of its traffic.
inline constexpr int64_t kShortestStrip = 64, kLongestStrip = 4096;
inline constexpr int64_t kFewestStripResults = 4, kMostStripResults = 128;
// A factor. Rows too few to fill the device are not passed on to an operation so much larger.
inline constexpr int64_t kMostGrowthOfFewRows = 16;
// Elements and cycles. A float32 exponential is computed sooner than it is written and read back,
// if its array is too large for the cache.
inline constexpr int64_t kUncachedElements = 1 << 20, kCheapCyclesIfUncached = 24;

// Columns. A row this short goes to one thread.
inline constexpr int64_t kLongestThreadRow = 8;
// Accesses of each thread in a row. Four hide latency; two, if they have lost their width.
inline constexpr int64_t kAccessesPerThread = 4, kNarrowAccessesPerThread = 2;
// Threads of a row, and rows of a block. Eight neighbours use up the line that they fetch.
inline constexpr int64_t kNeighboursPerLine = 8;
// Rows on each multiprocessor. With fewer, the device needs the threads more than the cache lines
// need using up.
inline constexpr double kFewestRowsReadAcross = 1.9;
// Bytes that memory gives at once. Threads on each multiprocessor that keep it busy with such
// pieces, and the loads that each has in flight.
inline constexpr int64_t kSectorBytes = 32, kThreadsToFillAcross = 512, kLoadsInFlight = 8;
// Accesses. A row of so many narrow ones is shared by a block of twice the usual size.
inline constexpr int64_t kLongNarrowRow = 1024;
// Elements. A kernel this small takes one round however its threads are arranged.
inline constexpr int64_t kTinyKernel = 4096;
// Registers for a thread's arrays, before more threads share its row. A block that loops over many
// rows synchronises its threads in each, so it is allowed more, and fewer threads share a row.
inline constexpr int64_t kRegisterBudget = 40, kLoopingRegisterBudget = 72;
// Registers. Arrays beyond this many go to shared memory.
inline constexpr int64_t kMostArrayRegisters = 64;
// Bytes of shared memory that are kept for reductions across threads.
inline constexpr int64_t kScratchBytes = 8 << 10;
// Columns, and rows on each multiprocessor, from which a total for each column counts as wide.
inline constexpr int64_t kWideTotalColumns = 512, kWideTotalRows = 8;

// Bytes of a line of the cache, and of an array that does not stay in it.
inline constexpr int64_t kCacheLineBytes = 128, kSmallestPrefetchedBytes = 32 << 20;
// Cycles for each byte of such arrays. A lighter kernel keeps memory busy, and prefetching slows
// it.
inline constexpr int64_t kCyclesToPrefetchAByte = 4;

// Bytes of the widest access, and its elements. Beside atomics, wider ones gain nothing.
inline constexpr int kAccessBytes = 16, kWidestAccess = 4, kWidestAccessBesideAtomics = 2;
// Elements on each multiprocessor, and cycles. With less data or more arithmetic, more threads do
// better than wider ones. A serial loop needs more data.
inline constexpr int64_t kElementsForWideAccess = 1024, kElementsForWideSerialAccess = 8192;
inline constexpr int64_t kMostCyclesForWideAccess = 400;

// Updates for each element, from which a scatter gets a private copy in each block.
inline constexpr int64_t kUpdatesForPrivateCopy = 32;
// Elements. From here on threads contend, so scatters look for warps with one index, and a private
// copy has up to kMostReplicas replicas.
inline constexpr int64_t kContendedElements = 1 << 16, kMostReplicas = 32;
// Updates for each element of its private copy that a block should have, to repay clearing it.
inline constexpr int64_t kLeastUpdatesPerBlock = 4;
// Elements of all the blocks' private copies, and the most blocks counted. More take longer to
// write out and read back than native atomics take to add them.
inline constexpr int64_t kMostCombinedElements = 1 << 15, kMostCountedBlocks = 1024;

// Cycles and blocks. CUDA's assembler squeezes so light a kernel into 32 registers, even if it then
// spills. Asking for only six resident blocks gives it 40.
inline constexpr int64_t kLightKernelCycles = 24;
inline constexpr int kLightResidentBlocks = 6;
// Blocks on each multiprocessor, for a kernel with totals: a multiple of each likely occupancy (1,
// 2, 3, 4, 6), so that the last wave is full. With large partial results, only those that fit.
inline constexpr int64_t kBlocksForTotals = 12, kBlocksForLargePartials = 4;
// Rounds of rows that a block with totals should take, once every multiprocessor has a block.
inline constexpr int64_t kLeastRounds = 4;
// Rounds and cycles. One block takes so little work, since it can then share a launch.
inline constexpr int64_t kMostTinyRounds = 4, kMostTinyCycles = 1500;
// Blocks. Beyond this many, each takes several rounds.
inline constexpr int64_t kLargestGrid = 1 << 22;

// Trips and cycles. A few trips are predicated and unrolled, so that their loads go out together.
// A loop over arrays is unrolled further, as they stay in registers only then.
inline constexpr int64_t kMostUnrolledTrips = 8, kMostUnrolledTripsOverArrays = 64;
inline constexpr int64_t kMostUnrolledCycles = 200;
// Trips of a light serial loop that are unrolled in a kernel with too few threads to hide latency.
inline constexpr int kUnrolledIfIdle = 32;

// Cycles for single elements. One block does so many in the time that a launch takes.
inline constexpr int64_t kBlockCyclesOfALaunch = 1 << 18;
// A divisor of the device. The small kernels that a loop would be otherwise keep only so much busy.
inline constexpr int64_t kSmallKernelShare = 4;
// Bytes. Trips that run side by side each have the loop's temporaries, at most so many in all.
inline constexpr double kMostBytesOfAllTrips = 4e9;
// In such a trip, the short axes beside one so long are written out, if they have few positions,
// the sums over them few terms, and an operation few expressions afterwards.
inline constexpr int64_t kShortestTallAxis = 128, kMostShortPositions = 16, kMostShortTerms = 64;
inline constexpr int64_t kMostUnrolledNodes = 1000;
// Warps that a multiprocessor issues from in a cycle, and those that each such scheduler needs to
// be kept busy. With fewer, time goes by the latency of one thread's work.
inline constexpr int64_t kSchedulers = 4, kWarpsToHideLatency = 4;
// Cycles that a column loop takes beyond its work if threads share the row, and that a row total
// does.
inline constexpr int64_t kBarrierCycles = 4, kRowTotalCycles = 24;
// Bytes. One thread can have a row with loops only if all its temporaries are this small.
inline constexpr int64_t kMostLoneThreadBytes = 3 << 10;
// Threads: the fewest of a block, and so of a row that has a block to make its trips in.
inline constexpr int64_t kWarp = 32;
// Registers for the arrays that a loop within a kernel needs at once: half of what a thread can
// have.
constexpr int64_t most_nested_registers(int64_t block) {
  return std::min<int64_t>(kRegisterFile / block, 256) / 2;
}

// Trips, and bytes that a kernel goes over on average. A shorter loop does not repay a cooperative
// launch, and beside larger kernels the launches that it saves are little.
inline constexpr int64_t kFewestCooperativeTrips = 4, kMostCooperativeBytes = 64 << 20;

// Threads, blocks on each multiprocessor, and threads on each. A grid's barrier takes longer the
// more blocks meet at it, so the kernels of such a loop have few and large ones.
inline constexpr int kCooperativeBlock = 512;
inline constexpr int64_t kCooperativeBlocks = 2, kCooperativeThreadsToFill = 256;
// Threads. If even these blocks are no more than the multiprocessors, it pays to use more of those.
inline constexpr int kSmallCooperativeBlock = 128;

// Row totals across warps. A kernel with so many calls a function for them, and compiles sooner.
inline constexpr int64_t kFewestOutlinedTotals = 8;
// Nodes. A larger launch takes too long to compile.
inline constexpr int64_t kMostLaunchNodes = 3000;
// Nodes. Functions are compiled in parallel, so a loop this large gets one of its own.
inline constexpr int64_t kLargestMergedLoop = 300;
// Blocks on each multiprocessor. Only kernels this small are merged: a merged launch needs as many
// registers as its most demanding kernel, which slows a large one.
inline constexpr int64_t kMostMergedBlocks = 4;
// Bytes and blocks. So few blocks reach so little host memory across the bus sooner than it is
// copied.
inline constexpr int64_t kLargestMappedBuffer = 8 << 10, kMostMappedBlocks = 4;

// Elements. Unless its axis is the last, one thread runs along each row of a cumulative op. So with
// fewer rows than fill the device, a long row is done in blocks, and then their totals.
inline constexpr int64_t kScanBlock = 32, kShortestBlockedScan = 256;
inline constexpr int64_t kRowsToFillWithScans = 1 << 14;
// Elements. A block sorts this many keys and positions in shared memory.
inline constexpr int64_t kLongestSortedTile = 2048;
// Elements that each thread of a radix sort holds, and blocks for each multiprocessor. Each block
// has a count of every digit to write and read back.
inline constexpr int kMostSortedByThread = 16;
inline constexpr int64_t kSortingBlocks = 8;

}  // namespace gpu

}  // namespace kiln::cost
