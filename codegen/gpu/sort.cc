// A stable merge sort, in which each element finds its own place by a binary search of the run that
// it merges with. A block sorts a tile on chip; longer rows then take one launch for each doubling.
#include <fmt/format.h>

#include <algorithm>
#include <bit>

#include "codegen/print/launch_printer.h"
#include "ir/kernel/cost.h"

namespace kiln::codegen {
namespace {

// The padding of a short tile has the largest key and the last positions, so it stays at the end.
// The steps of a search halve down to 1, and a second 1 reaches past the last element of the run.
constexpr std::string_view kSortTiles =
    R"(  enum {{ kTile = {tile}, kBlock = {threads}, kEach = kTile / kBlock }};
  {shared}{key} tile_keys[kTile];
  {shared}i32 tile_origins[kTile];
  const i64 n = {n}, tiles = (n + kTile - 1) / kTile;
  const i64 offset = {block} % tiles * kTile, start = {block} / tiles * n + offset;
  const int thread = {thread}, length = n - offset < kTile ? n - offset : kTile;
  {key} key[kEach];
  i32 origin[kEach], place[kEach];
  #pragma unroll
  for (int e = 0; e < kEach; ++e) {{
    origin[e] = place[e] = e * kBlock + thread;
    const {key} value = x[start + (place[e] < length ? place[e] : 0)];
    key[e] = place[e] < length ? {key_of_value} : ~({key})0;
    tile_keys[place[e]] = key[e];
  }}
  {barrier}
  #pragma unroll 1
  for (int run = 1; run < kTile; run *= 2) {{
    #pragma unroll
    for (int e = 0; e < kEach; ++e) place[e] = ((e * kBlock + thread) ^ run) & -run;
    #pragma unroll 1
    for (int reach = run; reach > 0; reach /= 2) {{
      const int step = (reach + 1) / 2;
      #pragma unroll
      for (int e = 0; e < kEach; ++e) {{
        const {key} other = tile_keys[place[e] + step - 1];
        place[e] += ((e * kBlock + thread) & run ? other <= key[e] : other < key[e]) ? step : 0;
      }}
    }}
    {barrier}
    #pragma unroll
    for (int e = 0; e < kEach; ++e) {{
      const int at = place[e] + ((e * kBlock + thread) & (2 * run - 1)) - run;
      tile_keys[at] = key[e];
      tile_origins[at] = origin[e];
    }}
    {barrier}
    #pragma unroll
    for (int e = 0; e < kEach; ++e) {{
      key[e] = tile_keys[e * kBlock + thread];
      origin[e] = tile_origins[e * kBlock + thread];
    }}
  }}
  #pragma unroll
  for (int e = 0; e < kEach; ++e) {{
    const int at = e * kBlock + thread;
    if (at < length) order[start + at] = offset + origin[e]{store_key};
  }}
)";

constexpr std::string_view kMergeRuns =
    R"(  const i64 n = {n}, blocks = (n + {threads} - 1) / {threads};
  const i64 run = (i64){tile} << (2 * {trip} + {half});
  const i64 start = {block} / blocks * n, at = {block} % blocks * {threads} + {thread};
  if (at >= n) return;
  const {key} key = keys[start + at];
  const i64 first = (at ^ run) & -run;
  i64 low = first, high = first + run < n ? first + run : n;
  while (low < high) {{
    const i64 middle = (low + high) / 2;
    const {key} other = keys[start + middle];
    if (at & run ? other <= key : other < key) low = middle + 1; else high = middle;
  }}
  const i64 place = start + (at & ~run) + low - first;
  next_keys[place] = key;
  next_order[place] = order[start + at];
)";

// An unsigned integer that sorts as `value` should: both zeros alike, and every NaN last.
std::string key_of_value(DType dtype) {
  const bool is_wide = size_of(dtype) == 8;
  const char* sign = is_wide ? "(1ul << 63)" : "(1u << 31)";
  if (!is_float(dtype)) return is_signed(dtype) ? text("value ^ {}", sign) : "value";
  return text("((value & ~{0}) > {1} ? {0} | ~{0} : value > {0} ? ~value : value | {0})", sign,
              is_wide ? "0x7ff0000000000000ul" : "0x7f800000u");
}

class SortPrinter {
 public:
  SortPrinter(const ir::Call& call, const LaunchContext& context)
      : call_(call),
        context_(context),
        unit_(context.unit),
        symbols_(context.program.symbols),
        n_(call.sizes[1]),
        dtype_(context.program.buffers[call.reads[0]].dtype),
        key_(unit_.name({ir::sort_key_of(dtype_)})),
        merges_(call.writes.size() > 1),
        tile_(merges_ ? cost::gpu::kLongestSortedTile : std::bit_ceil<uint64_t>(n_.factor)),
        threads_(static_cast<int>(std::bit_floor<uint64_t>(
            std::min<int64_t>({cost::gpu::kUsualBlock, tile_, unit_.target.max_block})))) {}

  std::vector<format::Step> print() {
    std::vector<format::Step> steps = {{sort_tiles()}};
    if (!merges_) return steps;
    // Each trip merges into the spare buffers and back.
    const Extent trip = symbols_.variable();
    format::Loop loop{.count = 0, .counter = trip.symbol};
    const Extent last = symbols_.maximum(symbols_.add(n_, -1), 0);
    for (int64_t run = tile_; run < kMaxElements; run *= 4) {
      loop.count = symbols_.add(loop.count, symbols_.minimum(symbols_.divide(last, run), 1));
    }
    loop.body = {{merge_runs(trip, 0)}, {merge_runs(trip, 1)}};
    steps.push_back({std::move(loop)});
    return steps;
  }

 private:
  struct Parameter {
    std::string type, name;
    ir::BufferId buffer;
  };

  format::Launch sort_tiles() {
    const std::string element = is_float(dtype_) ? key_ : unit_.name({dtype_});
    std::vector<Parameter> parameters = {{"const " + element, "x", call_.reads[0]},
                                         {"i64", "order", call_.writes[0]}};
    if (merges_) parameters.push_back({key_, "keys", call_.writes[1]});
    return launch("_sort", kSortTiles, parameters, tile_);
  }

  format::Launch merge_runs(Extent trip, int half) {
    const auto own = std::span(call_.writes).subspan(half == 0 ? 0 : 2);
    const auto next = std::span(call_.writes).subspan(half == 0 ? 2 : 0);
    return launch(text("_merge{}", half), kMergeRuns,
                  {{"const i64", "order", own[0]},
                   {"const " + key_, "keys", own[1]},
                   {"i64", "next_order", next[0]},
                   {key_, "next_keys", next[1]}},
                  threads_, trip, half);
  }

  format::Launch launch(const std::string& suffix, std::string_view pattern,
                        const std::vector<Parameter>& parameters, int64_t block_elements,
                        Extent trip = 0, int half = 0) {
    const Dialect& dialect = unit_.dialect;
    Printer printer(context_.program, unit_);
    using fmt::arg;
    const std::string body = fmt::format(
        fmt::runtime(pattern), arg("tile", tile_), arg("threads", threads_), arg("key", key_),
        arg("shared", dialect.shared_array), arg("block", dialect.block),
        arg("thread", dialect.thread), arg("barrier", dialect.barrier), arg("n", printer.size(n_)),
        arg("key_of_value", key_of_value(dtype_)),
        arg("store_key", merges_ ? ", keys[start + at] = key[e]" : ""),
        arg("trip", printer.size(trip)), arg("half", half));
    format::Launch launch{
        .unit = call_.device_index,
        .entry = context_.entry + suffix,
        .symbols = {printer.symbols.begin(), printer.symbols.end()},
        .grid = symbols_.multiply(call_.sizes[0], symbols_.divide_up(n_, block_elements)),
        .block = threads_,
        .bytes_moved = 0};
    std::vector<std::string> declared;
    for (const auto& [type, name, buffer] : parameters) {
      declared.push_back(text("{}{}* __restrict {}", dialect.global_pointer, type, name));
      launch.buffers.push_back(context_.memory.slots[buffer]);
      launch.bytes_moved =
          symbols_.add(launch.bytes_moved, size_in_bytes(context_.program, buffer));
    }
    for (const int symbol : launch.symbols) declared.push_back(text("i64 n{}", symbol));
    unit_.define_kernel(launch.entry, threads_, "", join(declared), body);
    return launch;
  }

  const ir::Call& call_;
  const LaunchContext& context_;
  TranslationUnit& unit_;
  Symbols& symbols_;
  const Extent n_;
  const DType dtype_;
  const std::string key_;
  const bool merges_;
  const int64_t tile_;
  const int threads_;
};

}  // namespace

std::vector<format::Step> print_gpu_sort(const ir::Call& call, const LaunchContext& context) {
  return SortPrinter(call, context).print();
}

}  // namespace kiln::codegen
