// A radix sort, from the lowest digit up. Each block has a stretch of a row. For each digit the
// blocks count their elements, the counts are added up, and the blocks deal their elements out. No
// block waits for another. A digit has as many values as a block has threads, one for each to mind.
#include <algorithm>
#include <bit>

#include "codegen/gpu/helpers.h"
#include "codegen/gpu/running.h"
#include "codegen/gpu/sorts/sorts.h"
#include "ir/kernel/cost.h"

namespace kiln::codegen {
namespace {

// The passes go back and forth between two buffers, so that the last one writes `sorted`.
constexpr std::string_view kStart =
    R"(  enum {{ kThreads = {threads}, kEach = {each}, kTile = kThreads * kEach, kGroup = {group} }};
  typedef {place} Place;
  const int thread = {thread}, pass = {pass}, shift = pass * {digit_bits};
  const i64 blocks = {blocks}, groups = (blocks + kGroup - 1) / kGroup, stretch = ({tiles}) * kTile;
)";

constexpr std::string_view kStretch =
    R"(  const i64 row = {block} / blocks, own = {block} % blocks, begin = own * stretch;
  const i64 end = begin + stretch < n ? begin + stretch : n;
  const bool writes_sorted = ({passes} - pass) % 2 == 1;
  {global}const Bits* __restrict from = (pass == 0 ? x : writes_sorted ? spare : sorted) + row * n;
#define digit_of(bits) (int)({key_of}(bits) >> shift & (kThreads - 1))
)";

constexpr std::string_view kCount = R"(  {shared}u32 tally[kThreads];
  tally[thread] = 0;
  {barrier}
  for (i64 first = begin; first < end; first += kTile) {{
    const int length = end - first < kTile ? end - first : kTile;
    Bits held[kEach];
    #pragma unroll
    for (int e = 0; e < kEach; ++e) {{
      held[e] = e * kThreads + thread < length ? from[first + e * kThreads + thread] : 0;
    }}
    #pragma unroll
    for (int e = 0; e < kEach; ++e) {{
      if (e * kThreads + thread < length) {add}(&tally[digit_of(held[e])], 1);
    }}
  }}
  {barrier}
  counts[(i64){block} * kThreads + thread] = tally[thread];
#undef digit_of
)";

// Each block's count becomes that of the blocks before it in its group.
constexpr std::string_view kAddUp = R"(  const i64 first = {block} % groups * kGroup;
  {global}Place* own = counts + ({block} / groups * blocks + first) * kThreads + thread;
  Place held[kGroup], sum = 0;
  #pragma unroll
  for (int i = 0; i < kGroup; ++i) held[i] = first + i < blocks ? own[i * kThreads] : 0;
  #pragma unroll
  for (int i = 0; i < kGroup; ++i) {{
    if (first + i < blocks) own[i * kThreads] = sum;
    sum += held[i];
  }}
  totals[(i64){block} * kThreads + thread] = sum;
)";

// A tile is first put in order on chip, so that neighbouring threads write neighbouring elements.
// Each 32 threads take a run of it, and rank its elements among those with the same digit. Padding
// has the last digit and comes last, so it stays past the end.
constexpr std::string_view kDeal = R"(  enum {{ kRuns = kThreads / 32 }};
  {shared}Bits tile[kTile];
  {shared}u32 before[kRuns][kThreads];
  {shared}Place bases[kThreads], scratch[kThreads];
  {declarations}
  const int run = thread / 32, member = thread % 32;
  {global}Bits* __restrict to = (writes_sorted ? sorted : spare) + row * n;
  Place next = counts[(i64){block} * kThreads + thread], all = 0;
  #pragma unroll 8
  for (i64 group = 0; group < groups; ++group) {{
    const Place count = totals[(row * groups + group) * kThreads + thread];
    all += count;
    if (group < own / kGroup) next += count;
  }}
  next += {scan}(all, kThreads, scratch, &all);
  for (i64 first = begin; first < end; first += kTile) {{
    const int length = end - first < kTile ? end - first : kTile, mine = run * 32 * kEach + member;
    Bits held[kEach];
    u32 places[kEach];
    #pragma unroll
    for (int e = 0; e < kEach; ++e) held[e] = mine + 32 * e < length ? from[first + mine + 32 * e] : {last};
    #pragma unroll
    for (int i = member; i < kThreads; i += 32) before[run][i] = 0;
    {meet}
    #pragma unroll
    for (int e = 0; e < kEach; ++e) {{
      const int digit = digit_of(held[e]);
      {find_peers}
      const u32 earlier = before[run][digit], rank = {count_bits}(peers & ((1u << member) - 1));
      {meet}
      if (peers >> member == 1) {{ before[run][digit] = earlier + rank + 1; {forget_peers} }}
      {meet}
      places[e] = digit << 16 | (earlier + rank);
    }}
    {barrier}
    u32 counted[kRuns];
    Place count = 0, unused;
    #pragma unroll
    for (int i = 0; i < kRuns; ++i) counted[i] = count, count += before[i][thread];
    const Place start = {scan}(count, kThreads, scratch, &unused);
    #pragma unroll
    for (int i = 0; i < kRuns; ++i) before[i][thread] = start + counted[i];
    bases[thread] = next - start;
    next += count;
    {barrier}
    #pragma unroll
    for (int e = 0; e < kEach; ++e) {{
      const int at = before[run][places[e] >> 16] + (places[e] & 0xffff);
      tile[at] = held[e];
      {hold_origin}
    }}
    {barrier}
    #pragma unroll
    for (int e = 0; e < kEach; ++e) {{
      const int at = e * kThreads + thread;
      if (at >= length) continue;
      const Bits bits = tile[at];
      const Place place = bases[digit_of(bits)] + at;
      {write}
    }}
  }}
#undef digit_of
)";

// The threads of a run whose digit is the same, as a bit for each.
constexpr std::string_view kPeersByVotes = R"(u32 peers = ~0u;
      #pragma unroll
      for (int bit = 1; bit < kThreads; bit *= 2) {
        u32 alike;
        asm volatile("{ .reg .pred p; setp.ne.u32 p, %1, 0; vote.sync.ballot.b32 %0, p, -1; "
                     "@!p not.b32 %0, %0; }" : "=r"(alike) : "r"(digit & bit));
        peers &= alike;
      })";

// How a radix sort divides its work.
struct Division {
  Division(const ir::Call& call, ir::Program& program) {
    const Target& target = program.targets[call.device_index];
    Symbols& symbols = program.symbols;
    const int bytes = size_of(program.buffers[call.reads[0]].dtype);
    threads = static_cast<int>(
        std::bit_floor<unsigned>(std::min(cost::gpu::kUsualBlock, target.max_block)));
    digit_bits = std::countr_zero<unsigned>(threads);
    passes = static_cast<int>(divide_up(int64_t{8} * bytes, digit_bits));
    place = symbols.at_most(call.sizes[1], INT32_MAX) ? DType::U32 : DType::U64;
    const int copies = target.device.backend == Backend::Cuda ? 1 : 2;
    const int room = target.shared_bytes / threads - copies * threads / 8 - 2 * size_of(place);
    const int each_element = bytes + (call.is(Routine::ArgSort) ? size_of(place) : 0);
    each = std::min(cost::gpu::kMostSortedByThread, room / each_element);
    const Extent all_tiles = symbols.divide_up(call.sizes[1], int64_t{threads} * each);
    tiles = symbols.maximum(symbols.divide_up(symbols.multiply(all_tiles, call.sizes[0]),
                                              cost::gpu::kSortingBlocks * target.multiprocessors),
                            1);
    blocks = symbols.divide_up(all_tiles, tiles);
    groups = symbols.divide_up(blocks, kGroup);
  }

  static constexpr int kGroup = 32;  // Blocks whose counts one block adds up.
  int threads, digit_bits, passes;
  int each;  // Elements of a tile, for each thread.
  DType place;
  Extent tiles;           // Of a block.
  Extent blocks, groups;  // Of a row.
};

SortPrinter::Fields fields_for_ranking(const SortPrinter& printer, std::string& declarations) {
  const Dialect& dialect = printer.unit.dialect;
  if (dialect.warp > 1) {
    return {{"find_peers", std::string(kPeersByVotes)},
            {"forget_peers", ""},
            {"meet", "__syncwarp();"},
            {"count_bits", "__popc"}};
  }
  declarations += text(
      "{}u32 marks[kRuns][kThreads];\n  for (int i = 0; i < kRuns; ++i) marks[i][thread] = 0;\n  ",
      dialect.shared_array);
  return {{"find_peers", text("atomic_or(&marks[run][digit], 1u << member);\n      {}\n      "
                              "const u32 peers = marks[run][digit];",
                              dialect.barrier)},
          {"forget_peers", "marks[run][digit] = 0;"},
          {"meet", std::string(dialect.barrier)},
          {"count_bits", "popcount"}};
}

// An ArgSort moves each element's origin with it, and at last writes only that.
SortPrinter::Fields fields_for_results(const SortPrinter& printer, int passes,
                                       std::string& declarations) {
  if (!printer.gives_order) return {{"hold_origin", ""}, {"write", "to[place] = bits;"}};
  const Dialect& dialect = printer.unit.dialect;
  declarations += text(
      "{0}Place origins[kTile];\n"
      "  {1}const Place* __restrict came = (writes_sorted ? spare_origins : sorted_origins) + row "
      "* n;\n"
      "  {1}Place* __restrict go = (writes_sorted ? sorted_origins : spare_origins) + row * n;",
      dialect.shared_array, dialect.global_pointer);
  return {{"hold_origin",
           "const i64 origin = first + mine + 32 * e;\n"
           "      origins[at] = pass == 0 || origin >= end ? (Place)origin : came[origin];"},
          {"write", text("if (pass == {}) order[row * n + place] = origins[at];\n"
                         "      else to[place] = bits, go[place] = origins[at];",
                         passes - 1)}};
}

}  // namespace

std::vector<ir::Buffer> radix_scratch(const ir::Call& call, ir::Program& program) {
  const Division division(call, program);
  const auto buffer = [&](DType dtype, Extent length, int64_t each) {
    return ir::Buffer{
        .dtype = dtype, .shape = {call.sizes[0], length, each}, .device_index = call.device_index};
  };
  const ir::Buffer elements = buffer(program.buffers[call.reads[0]].dtype, call.sizes[1], 1);
  const ir::Buffer origins = buffer(division.place, call.sizes[1], 1);
  std::vector<ir::Buffer> scratch = {buffer(division.place, division.blocks, division.threads),
                                     buffer(division.place, division.groups, division.threads),
                                     elements};
  if (call.is(Routine::ArgSort)) scratch.insert(scratch.end(), {elements, origins, origins});
  return scratch;
}

format::Step print_radix_sort(SortPrinter& printer) {
  const Division division(printer.call, printer.context.program);
  Symbols& symbols = printer.symbols;
  const std::vector<ir::BufferId>& writes = printer.call.writes;
  const std::string place = printer.unit.name({division.place});
  const SortPrinter::Parameter counts = {place, "counts", writes[1]},
                               totals = {place, "totals", writes[2]};
  std::vector<SortPrinter::Parameter> parameters = {
      {"const " + printer.bits, "x", printer.call.reads[0]},
      {printer.bits, "spare", writes[3]},
      {printer.bits, "sorted", writes[printer.gives_order ? 4 : 0]},
      counts};
  std::string declarations;
  SortPrinter::Fields fields = fields_for_ranking(printer, declarations);
  std::ranges::copy(fields_for_results(printer, division.passes, declarations),
                    std::back_inserter(fields));
  fields.insert(
      fields.end(),
      {{"declarations", declarations},
       {"place", place},
       {"last",
        is_signed(printer.dtype) || is_float(printer.dtype) ? "(Bits)~(Bits)0 >> 1" : "~(Bits)0"},
       {"each", std::to_string(division.each)},
       {"group", std::to_string(Division::kGroup)},
       {"digit_bits", std::to_string(division.digit_bits)},
       {"passes", std::to_string(division.passes)},
       {"add", declare_atomic(printer.unit, ir::Reduction::Sum, DType::U32, true)},
       {"scan", declare_scan(printer.unit, ir::Reduction::Sum, division.place)}});
  const Extent pass = symbols.variable();
  format::Loop loop{.count = division.passes, .counter = pass.symbol};
  const auto add = [&](const char* suffix, const std::string& body, Extent each_row,
                       const std::vector<SortPrinter::Parameter>& own) {
    loop.body.emplace_back().action =
        printer.launch(suffix, std::string(kStart) + body, division.threads,
                       symbols.multiply(printer.rows, each_row), own, fields,
                       {{"pass", pass}, {"blocks", division.blocks}, {"tiles", division.tiles}});
  };
  add("_count", std::string(kStretch).append(kCount), division.blocks, parameters);
  add("_add_up", std::string(kAddUp), division.groups, {counts, totals});
  parameters.push_back(totals);
  if (printer.gives_order) {
    parameters.insert(parameters.end(), {{"i64", "order", writes[0]},
                                         {place, "spare_origins", writes[5]},
                                         {place, "sorted_origins", writes[6]}});
  }
  add("_deal", std::string(kStretch).append(kDeal), division.blocks, parameters);
  return {std::move(loop)};
}

}  // namespace kiln::codegen
