#include "codegen/gpu/sweeps/tile.h"

#include <algorithm>
#include <bit>

#include "base/fail.h"
#include "codegen/plan/schedule.h"
#include "codegen/print/sweep_frame.h"
#include "ir/kernel/sweep_cost.h"

namespace kiln::codegen {
namespace {

using ir::Expr;
using ir::Sweep;
using Sink = Sweep::Sink;
using namespace cost::sweep::gpu;

constexpr int kWarp = cost::gpu::kWarp;

struct Proportions {
  int rows, columns;  // Of a thread.
  int across;         // Threads side by side.
  int threads;
  bool has_warpgroups = false;
};

int64_t rounded_up(int64_t length, int64_t multiple) {
  return divide_up(length, multiple) * multiple;
}

int words_of(DType dtype) { return static_cast<int>(divide_up(size_of(dtype), 4)); }

class Layout {
 public:
  Layout(const Sweep& sweep, ir::Program& program, Proportions proportions)
      : sweep_(sweep),
        program_(program),
        expressions_(*program.expressions),
        proportions_(proportions),
        has_halves_(sweep.tensor_cores && is_half(*sweep.tensor_cores)),
        thread_(expressions_.variable(ir::kThread, proportions.threads)) {}

  // With `room` bytes of shared memory, which it may overrun.
  GpuTile within(int64_t room) {
    tile_.threads = proportions_.threads;
    share_rows();
    tile_.columns = across(proportions_.columns);
    for (const Sweep::Source& source : sweep_.sources) tile_.sources.push_back(stage_of(source));
    for (const Sink& sink : sweep_.sinks) tile_.sinks.push_back(stage_of(sink, room));
    if (place_panels() > room) {
      for (Stage& stage : tile_.sources) stage.keeps_left = false;
    }
    tile_.shared_bytes = place_panels();
    return tile_;
  }

 private:
  Expr digit(int64_t unit, int64_t count) {
    return expressions_.remainder(expressions_.quotient(thread_, expressions_.number(unit)),
                                  expressions_.number(count));
  }

  void share_rows() {
    const auto [rows, columns, across, threads, has_warpgroups] = proportions_;
    const int64_t length = int64_t{rows} * threads / across;
    if (sweep_.tensor_cores) {  // As their instructions hold a result.
      const Expr first = expressions_.add(
          digit(4, 8), expressions_.scale(digit(kWarp, threads), int64_t{8} * rows));
      tile_.rows = {rows, 1, first, 8, length};
      tile_.row_span = 4;
      return;
    }
    // Shared memory serves two neighbouring threads at once if they read the same vector. So the
    // lowest bit of a thread's number picks its rows, and the next its columns.
    const int width = std::min(rows, 4);
    const Expr down =
        expressions_.add(digit(1, 2), expressions_.scale(digit(int64_t{2} * across, threads), 2));
    tile_.rows = {rows, width, expressions_.scale(down, width), int64_t{width} * threads / across,
                  length};
    tile_.row_span = 2 * across;
    tile_.row_stride = 2;
  }

  Share across(int64_t wanted) {
    const int count = proportions_.across;
    const int width = sweep_.tensor_cores ? 2 : wanted > 2 ? 4 : static_cast<int>(wanted);
    const auto each = static_cast<int>(rounded_up(wanted, has_halves_ ? 4 : width));
    const Expr first = expressions_.scale(digit(sweep_.tensor_cores ? 1 : 2, count), width);
    return {each, width, first, int64_t{width} * count, int64_t{each} * count};
  }

  std::vector<Panel> panels(const std::vector<Expr>& operands, int outer_slot, int64_t outer,
                            int inner_slot, int64_t inner) const {
    std::vector<Panel> all;
    for (const Expr operand : operands) {
      const bool is_along_inner = std::ranges::any_of(ir::loads_of({&operand, 1}), [&](Expr load) {
        return std::abs(stride_along(load, inner_slot)) == 1 &&
               load->depends_on(ir::bit(outer_slot));
      });
      all.push_back({.value = operand,
                     .outer_slot = outer_slot,
                     .inner_slot = inner_slot,
                     .outer = outer,
                     .inner = inner,
                     .padding = has_halves_ ? 8 : 4,  // Spreads a column over the banks.
                     .is_read_along_inner = is_along_inner,
                     .is_inner_major = has_halves_ && is_along_inner,
                     .is_in_bands = proportions_.has_warpgroups && outer_slot != ir::kRow});
    }
    return all;
  }

  Stage stage_of(const Sweep::Source& source) const {
    const ir::TileOperands operands = ir::operands_of(source);
    const int64_t depth = program_.estimate(source.depth);
    const int64_t chunk = !has_halves_
                              ? std::min(kChunk, rounded_up(std::max<int64_t>(depth, 1), 4))
                          : depth <= kLongestHalfChunk ? rounded_up(depth, kChunk)
                                                       : kLongestHalfChunk / 2;
    return {.left = panels(operands.left, ir::kRow, tile_.rows.length, ir::kSerial, chunk),
            .right = panels(operands.right, ir::kColumn, tile_.columns.length, ir::kSerial, chunk),
            .chunk = chunk,
            .other = tile_.columns,
            .keeps_left = source.depth.is_static() && depth <= chunk && !sweep_.only_stores(),
            .is_plain_product = operands.is_plain_product};
  }

  Stage stage_of(const Sink& sink, int64_t room) {
    const int64_t width = tile_.columns.length;
    const auto of_elements = [&](const std::vector<Expr>& values) {
      std::vector<Panel> own = panels(values, ir::kRow, tile_.rows.length, ir::kColumn, width);
      for (Panel& panel : own) panel.is_inner_major = false;
      return own;
    };
    if (sink.kind == Sink::Kind::Best) return {.left = of_elements({sink.term})};
    if (!ir::has_depth(sink)) return {};
    const ir::TileOperands operands = ir::operands_of(sink);
    Stage stage{.chunk = width,
                .other = across(divide_up(sink.depth.factor, proportions_.across)),
                .is_plain_product = operands.is_plain_product};
    // Halves go from the registers of one product straight into the next.
    if (!has_halves_) stage.left = of_elements(operands.left);
    for (;; stage.chunk /= 2) {
      stage.right =
          panels(operands.right, ir::kSerial, stage.other.length, ir::kColumn, stage.chunk);
      const int64_t fetched = bytes_of(stage.right) / 4 / tile_.threads;
      if (has_halves_ || stage.chunk <= 4 ||
          (fetched <= kMostFetchRegisters + 2 &&
           bytes_of(stage.left) + bytes_of(stage.right) <= room)) {
        return stage;
      }
    }
  }

  static int64_t bytes_of(const Panel& panel) {
    return rounded_up(panel.elements() * size_of(panel.value->dtype), 16);
  }
  static int64_t bytes_of(const std::vector<Panel>& panels) {
    int64_t bytes = 0;
    for (const Panel& panel : panels) bytes += bytes_of(panel);
    return bytes;
  }

  // Those that stay come first. The stages take turns at the rest.
  int64_t place_panels() {
    const auto place = [](std::vector<Panel>& panels, int64_t& offset) {
      for (Panel& panel : panels) panel.offset = std::exchange(offset, offset + bytes_of(panel));
    };
    int64_t kept = 0;
    for (Stage& stage : tile_.sources) {
      if (stage.keeps_left) place(stage.left, kept);
    }
    int64_t peak = kept;
    for (auto* stages : {&tile_.sources, &tile_.sinks}) {
      for (Stage& stage : *stages) {
        int64_t offset = kept;
        if (!stage.keeps_left) place(stage.left, offset);
        place(stage.right, offset);
        peak = std::max(peak, offset);
      }
    }
    return peak;
  }

  const Sweep& sweep_;
  ir::Program& program_;
  ir::Expressions& expressions_;
  const Proportions proportions_;
  const bool has_halves_;
  const Expr thread_;
  GpuTile tile_;
};

int64_t registers_of(const GpuTile& tile, const Sweep& sweep, const ir::Program& program) {
  const auto words = [&](const Sweep::Contraction& contraction, Extent terms) {
    const DType wide = total_dtype(contraction, terms, program), own = contraction.term->dtype;
    return words_of(wide) + (wide == own ? 0 : words_of(own));
  };
  int64_t each_row = 0;
  for (const Sweep::Source& source : sweep.sources)
    each_row += int64_t{tile.columns.each} * words(source, source.depth);
  // The functions of doubles need many more for their own steps.
  if (!sweep.sources.empty() && size_of(sweep.sources[0].term->dtype) == 8 && !sweep.only_stores())
    each_row += tile.columns.each;
  for (size_t i = 0; i < sweep.sinks.size(); ++i) {
    const Sink& sink = sweep.sinks[i];
    if (sink.kind != Sink::Kind::Total) continue;
    each_row += ir::has_depth(sink) ? tile.sinks[i].other.each * words(sink, sweep.columns)
                                    : words_of(total_dtype(sink, sweep.columns, program));
  }
  return each_row * tile.rows.each;
}

int64_t cycles_of_an_element(const Sweep& sweep) {
  std::vector<Expr> terms;
  terms.reserve(sweep.sinks.size());
  for (const Sink& sink : sweep.sinks) terms.push_back(sink.term);
  int64_t cycles = 0;
  for (const Expr part : ir::subexpressions(terms)) {
    if (part->depends_on(ir::bit(ir::kColumn))) cycles += ir::cost_of(part);
  }
  return cycles;
}

// From the largest tile down, each made no larger than the matrix needs.
std::vector<Proportions> candidates(const Sweep& sweep, const ir::Program& program,
                                    const Target& target, const ScheduleOverrides& overrides) {
  const int threads = static_cast<int>(std::bit_floor<unsigned>(
      std::min(overrides.block > 0 ? overrides.block : kBlock, target.max_block)));
  std::vector<Proportions> all = {{8, 8, 8, threads}, {4, 8, 8, threads}, {4, 4, 8, threads},
                                  {2, 4, 8, threads}, {2, 2, 8, threads}, {1, 1, 8, threads},
                                  {1, 1, 8, kWarp}};
  if (sweep.tensor_cores) {
    all = {{4, 16, 4, threads},
           {2, 16, 4, threads},
           {2, 8, 4, threads},
           {2, 4, 4, threads},
           {2, 4, 4, kWarp}};
  }
  // A sweep that only stores waits for memory, however it multiplies.
  const bool has_warpgroups = target.has_warpgroups && sweep.tensor_cores &&
                              is_half(*sweep.tensor_cores) && !sweep.only_stores();
  // Warpgroups share the right operand anyway, and more of them fill each other's waits.
  if (has_warpgroups) all.erase(all.begin());
  if (overrides.width > 0) {
    all.erase(all.begin(), std::find_if(all.begin(), all.end() - 2, [&](const Proportions& one) {
                return one.rows <= overrides.width && one.columns <= 4 * overrides.width;
              }));
  }
  const int64_t rows = program.estimate(sweep.rows), columns = program.estimate(sweep.columns);
  for (Proportions& one : all) {
    while (one.columns > 4 && int64_t{one.columns} * one.across / 2 >= columns) one.columns /= 2;
    if (one.columns == 4 && columns <= 16) one.across = 4, one.rows = std::min(one.rows, 4);
    const auto is_too_tall = [&] {
      return int64_t{one.rows} * one.threads / one.across / 2 >= rows;
    };
    while (one.threads > kWarp && is_too_tall()) one.threads /= 2;
    while (one.rows > 2 && is_too_tall()) one.rows /= 2;
    one.has_warpgroups = has_warpgroups && one.threads % kWarpgroup == 0;
  }
  return all;
}

}  // namespace

GpuTile choose_tile(const Sweep& sweep, ir::Program& program, const Target& target,
                    const ScheduleOverrides& overrides) {
  const std::vector<Proportions> all = candidates(sweep, program, target, overrides);
  const int64_t cycles = cycles_of_an_element(sweep);
  for (const Proportions& proportions : all) {
    // Without warps, totals cross the threads through shared memory.
    const int64_t room = target.shared_bytes -
                         (target.device.backend == Backend::Cuda ? 0 : 8 * proportions.threads);
    GpuTile tile = Layout(sweep, program, proportions).within(room);
    const int64_t registers = registers_of(tile, sweep, program);
    const bool is_light = registers <= kMostSumRegisters &&
                          cycles * tile.rows.each * tile.columns.each <= kMostElementCycles;
    const int64_t others = proportions.has_warpgroups ? kOtherWarpgroupRegisters : kOtherRegisters;
    tile.resident = static_cast<int>(
        std::max<int64_t>(cost::gpu::kRegisterFile / tile.threads / (registers + others), 1));
    if (tile.shared_bytes <= room && (is_light || &proportions == &all.back())) return tile;
  }
  fail(ErrorKind::Device, "{} has too little shared memory for the tiles of a product",
       target.device.name());
}

}  // namespace kiln::codegen
