// A tiled matrix product. A block takes a square tile of the result, and each thread 4 x 4 of it.
#include <fmt/format.h>

#include <array>

#include "base/fail.h"
#include "codegen/print/launch_printer.h"

namespace kiln::codegen {
namespace {

// Neighbouring threads load neighbouring elements, whichever way an operand is stored.
constexpr std::string_view kBody = R"(  enum {{ kSide = {side}, kTile = 4 * kSide, kDepth = 16 }};
  {shared}{type} left[kDepth][kTile + 1], right[kDepth][kTile + 1];
  const i64 m = {m}, n = {n}, k = {k};
  const i64 across = (n + kTile - 1) / kTile, tiles = across * ((m + kTile - 1) / kTile);
  const i64 batch = {block} / tiles, tile = {block} % tiles;
  const i64 top = tile / across * kTile, start = tile % across * kTile;
  const int thread = {thread}, y = thread / kSide, x = thread % kSide;
  const bool a_transposed = {a_transposed}, b_transposed = {b_transposed};
  a += {a_shared} ? 0 : batch * m * k;
  b += {b_shared} ? 0 : batch * k * n;
  {type} sums[4][4] = {{{{0}}}};
  for (i64 depth = 0; depth < k; depth += kDepth) {{
    for (int at = thread; at < kDepth * kTile; at += kSide * kSide) {{
      const int ak = a_transposed ? at / kTile : at % kDepth, ai = a_transposed ? at % kTile : at / kDepth;
      const int bk = b_transposed ? at % kDepth : at / kTile, bj = b_transposed ? at / kDepth : at % kTile;
      const i64 i = top + ai, j = start + bj;
      left[ak][ai] = i >= m || depth + ak >= k ? 0 : a[a_transposed ? (depth + ak) * m + i : i * k + depth + ak];
      right[bk][bj] = j >= n || depth + bk >= k ? 0 : b[b_transposed ? j * k + depth + bk : (depth + bk) * n + j];
    }}
    {barrier}
    #pragma unroll
    for (int step = 0; step < kDepth; ++step) {{
      #pragma unroll
      for (int at = 0; at < 16; ++at) {{
        const {type} l = left[step][y + at / 4 * kSide], r = right[step][x + at % 4 * kSide];
        sums[at / 4][at % 4] = {multiply_add};
      }}
    }}
    {barrier}
  }}
  #pragma unroll
  for (int at = 0; at < 16; ++at) {{
    const i64 i = top + y + at / 4 * kSide, j = start + x + at % 4 * kSide;
    if (i < m && j < n) c[(batch * m + i) * n + j] = sums[at / 4][at % 4];
  }}
)";

}  // namespace

format::Launch print_gpu_matmul(const ir::Call& call, const LaunchContext& context) {
  TranslationUnit& unit = context.unit;
  const Dialect& dialect = unit.dialect;
  const DType dtype = context.program.buffers[call.writes[0]].dtype;
  require_dtype(dtype, unit.target);
  int side = 16;
  while (side * side > unit.target.max_block) side /= 2;
  const std::array<std::string, 3> operands = {"l", "r", "sums[at / 4][at % 4]"};
  const std::string multiply_add =
      is_float(dtype) ? unit.apply(ir::Function::MultiplyAdd, {dtype}, dtype, operands)
                      : "(u64)l * (u64)r + (u64)" + operands[2];
  Printer printer(context.program, unit);
  using fmt::arg;
  const std::string body =
      fmt::format(fmt::runtime(kBody), arg("side", side), arg("type", unit.name({dtype})),
                  arg("shared", dialect.shared_array), arg("block", dialect.block),
                  arg("thread", dialect.thread), arg("barrier", dialect.barrier),
                  arg("m", printer.size(call.sizes[1])), arg("n", printer.size(call.sizes[2])),
                  arg("k", printer.size(call.sizes[3])), arg("a_transposed", call.flags[0]),
                  arg("b_transposed", call.flags[1]), arg("a_shared", call.flags[2]),
                  arg("b_shared", call.flags[3]), arg("multiply_add", multiply_add));
  std::string parameters = text("{0}const {1}* a, {0}const {1}* b, {0}{1}* __restrict c",
                                dialect.global_pointer, unit.name({dtype}));
  for (const int symbol : printer.symbols) parameters += text(", i64 n{}", symbol);
  unit.define_kernel(context.entry, side * side, "", parameters, body);

  Symbols& symbols = context.program.symbols;
  const Extent tiles = symbols.multiply(symbols.divide_up(call.sizes[1], 4 * int64_t{side}),
                                        symbols.divide_up(call.sizes[2], 4 * int64_t{side}));
  return {.unit = call.device_index,
          .entry = context.entry,
          .symbols = {printer.symbols.begin(), printer.symbols.end()},
          .grid = symbols.multiply(call.sizes[0], tiles),
          .block = side * side};
}

}  // namespace kiln::codegen
