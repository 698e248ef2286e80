#include <fmt/args.h>
#include <fmt/format.h>

#include <algorithm>
#include <bit>

#include "base/dtypes.h"
#include "codegen/gpu/sorts/sorts.h"
#include "ir/kernel/cost.h"

namespace kiln::codegen {
namespace {

// Each element finds its own place by a binary search of the run that it merges with.
//
// The padding of a short tile has the largest key and the last positions, so it stays at the end.
// The steps of a search halve down to 1, and a second 1 reaches past the last element of the run.
constexpr std::string_view kMergeRow =
    R"(  enum {{ kTile = {tile}, kBlock = {threads}, kEach = kTile / kBlock }};
  {shared}{key} tile_keys[kTile];
  {shared}i32 tile_origins[kTile];
  const i64 start = {block} * n;
  const int thread = {thread};
  {key} key[kEach];
  i32 origin[kEach], place[kEach];
  #pragma unroll
  for (int e = 0; e < kEach; ++e) {{
    origin[e] = place[e] = e * kBlock + thread;
    key[e] = place[e] < n ? {key_of}(x[start + place[e]]) : ~({key})0;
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
    if (at < n) result[start + at] = {result};
  }}
)";

DType key_dtype(DType dtype) { return size_of(dtype) == 8 ? DType::U64 : DType::U32; }

// Both zeros get one key, and every NaN the last.
std::string declare_key(TranslationUnit& unit, DType dtype) {
  std::string name = text("key_of_{}", name_of(dtype));
  if (!unit.declares(name)) return name;
  const bool is_wide = size_of(dtype) == 8;
  const std::string sign = text("(1{} << {})", is_wide ? "ul" : "u", 8 * size_of(dtype) - 1);
  std::string key = is_signed(dtype) ? "bits ^ " + sign : "bits";
  if (is_float(dtype)) {
    key = text("(bits & ~{0}) > {1} ? {0} | ~{0} : bits > {0} ? ~bits : bits | {0}", sign,
               is_wide ? "0x7ff0000000000000ul" : "0x7f800000u");
  }
  unit.helpers.line("\n{0} {1} {2}({1} bits) {{ return {3}; }}", unit.dialect.function,
                    unit.name({key_dtype(dtype)}), name, key);
  return name;
}

bool fits_one_block(const ir::Call& call) {
  return call.sizes[1].is_static() && call.sizes[1].factor <= cost::gpu::kLongestSortedTile;
}

format::Launch print_merge_sort(SortPrinter& printer) {
  const auto tile = static_cast<int64_t>(std::bit_ceil<uint64_t>(printer.length.factor));
  const auto threads = static_cast<int>(std::bit_floor<uint64_t>(
      std::min<int64_t>({cost::gpu::kUsualBlock, tile, printer.unit.target.max_block})));
  return printer.launch(
      "_sort", kMergeRow, threads, printer.rows,
      {{"const " + printer.bits, "x", printer.call.reads[0]},
       {printer.gives_order ? "i64" : printer.bits, "result", printer.call.writes[0]}},
      {{"tile", std::to_string(tile)},
       {"key", printer.unit.name({key_dtype(printer.dtype)})},
       {"result", printer.gives_order ? "origin[e]" : "x[start + origin[e]]"}});
}

}  // namespace

SortPrinter::SortPrinter(const ir::Call& call, const LaunchContext& context)
    : call(call),
      context(context),
      unit(context.unit),
      symbols(context.program.symbols),
      rows(call.sizes[0]),
      length(call.sizes[1]),
      dtype(context.program.buffers[call.reads[0]].dtype),
      bits(unit.name({unsigned_like(dtype)})),
      gives_order(call.is(Routine::ArgSort)) {}

format::Launch SortPrinter::launch(const std::string& suffix, std::string_view pattern, int threads,
                                   Extent grid, const std::vector<Parameter>& parameters,
                                   Fields fields,
                                   const std::vector<std::pair<const char*, Extent>>& extents) {
  const Dialect& dialect = unit.dialect;
  Printer printer(context.program, unit);
  for (const auto& [name, extent] : extents) fields.emplace_back(name, printer.size(extent));
  fields.insert(fields.end(), {{"threads", std::to_string(threads)},
                               {"key_of", declare_key(unit, dtype)},
                               {"global", std::string(dialect.global_pointer)},
                               {"shared", std::string(dialect.shared_array)},
                               {"block", std::string(dialect.block)},
                               {"thread", std::string(dialect.thread)},
                               {"barrier", std::string(dialect.barrier)}});
  fmt::dynamic_format_arg_store<fmt::format_context> arguments;
  for (const auto& [name, value] : fields) arguments.push_back(fmt::arg(name, value));
  const std::string head =
      text("  typedef {} Bits;\n  const i64 n = {};\n", bits, printer.size(length));
  format::Launch launch{.unit = call.device_index,
                        .entry = context.entry + suffix,
                        .symbols = {printer.symbols.begin(), printer.symbols.end()},
                        .grid = grid,
                        .block = threads,
                        .bytes_moved = 0};
  std::vector<std::string> declared;
  for (const auto& [type, name, buffer] : parameters) {
    declared.push_back(text("{}{}* {}", dialect.global_pointer, type, name));
    launch.buffers.push_back(context.memory.slots[buffer]);
    launch.bytes_moved = symbols.add(launch.bytes_moved, size_in_bytes(context.program, buffer));
  }
  for (const int symbol : launch.symbols) declared.push_back(text("i64 n{}", symbol));
  unit.define_kernel(launch.entry, threads, "", join(declared),
                     head + fmt::vformat(pattern, arguments));
  return launch;
}

void add_sort_scratch(ir::Call& call, ir::Program& program) {
  if (fits_one_block(call)) return;
  for (const ir::Buffer& buffer : radix_scratch(call, program))
    call.writes.push_back(program.add(buffer));
}

format::Step print_gpu_sort(const ir::Call& call, const LaunchContext& context) {
  SortPrinter printer(call, context);
  if (fits_one_block(call)) return {print_merge_sort(printer)};
  return print_radix_sort(printer);
}

}  // namespace kiln::codegen
