#include "passes/kernel/sweeps/costs.h"

#include <algorithm>
#include <cmath>

#include "ir/kernel/sweep_cost.h"
#include "passes/kernel/layout.h"

namespace kiln::passes {
namespace {

using ir::bit;
using ir::Expr;
using Sink = ir::Sweep::Sink;
using namespace cost::sweep;

double rounded_up(double length, double multiple) {
  return std::ceil(length / multiple) * multiple;
}

// Arithmetic on eight bytes takes twice as long, on any device.
double weight_of(DType dtype) { return size_of(dtype) == 8 ? 2 : 1; }

double steps_of_a_product(DType operand, bool on_tensor_cores, double half_gain) {
  if (!on_tensor_cores) return weight_of(operand);
  return is_half(operand) ? 1 / half_gain : 1;
}

class SweepCost {
 public:
  SweepCost(const ir::Sweep& sweep, const Target& target, const Matrices& matrices)
      : sweep_(sweep),
        target_(target),
        device_(target.device),
        matrices_(matrices),
        rows_(padded(sweep.rows, 16)),
        columns_(padded(sweep.columns, device_.is_host() ? 8 : 16)) {}

  double steps() {
    std::vector<Expr> elements;
    double each = 0;  // For an element of the matrix.
    for (const ir::Sweep::Source& source : sweep_.sources) {
      each += padded(source.depth, 1) *
              (steps_of_term(source, ir::operands_of(source), columns_) +
               static_cast<double>(kSweepPacking.on(device_)) /
                   std::min(columns_, padded(source.depth, 1) > cpu::kChunk ? 64.0 : columns_));
    }
    for (const Sink& sink : sweep_.sinks) {
      if (sink.kind == Sink::Kind::Store) each += steps_of_access(sink.outputs[0].destination);
      if (!ir::has_depth(sink) || sink.depth.factor <= kDeepestUnrolledSink) {
        elements.push_back(sink.term);
        each += ir::has_depth(sink) ? steps_of_unrolling(sink) : 1;
        continue;
      }
      const ir::TileOperands operands = ir::operands_of(sink);
      const double depth = padded(sink.depth, 8);
      each += depth * steps_of_term(sink, operands, depth);
      elements.insert(elements.end(), operands.left.begin(), operands.left.end());
    }
    for (const Expr part : ir::subexpressions(elements))
      each += kElementOverhead * steps_of_element(part);
    const double batch = matrices_.size_of(Shape{sweep_.batch});
    const auto tiles = [](double length, int64_t side) {
      return std::ceil(length / static_cast<double>(side));
    };
    const double tasks = batch * tiles(rows_, kTileReuse.on(device_)) *
                         (sweep_.only_stores() && device_.is_host()
                              ? 1
                              : tiles(columns_, kShortestSegment.on(device_) / 4));
    const auto wanted = static_cast<double>(kTasksToFill.on(device_) * target_.multiprocessors);
    return batch * rows_ * columns_ * each * std::max(wanted / tasks, 1.0);
  }

 private:
  double padded(Extent extent, double multiple) const {
    return rounded_up(matrices_.size_of(Shape{extent}), multiple);
  }

  static double steps_in_depth(Expr term) {
    double steps = 1;
    for (const Expr part : ir::subexpressions({&term, 1})) {
      constexpr ir::Dependence kAll = ir::kRowOrColumn | bit(ir::kSerial);
      if ((part->dependence & kAll) == kAll) steps += ir::cost_of(part);
    }
    return steps * weight_of(term->dtype);
  }

  static double steps_of_unrolling(const Sink& sink) {
    return static_cast<double>(sink.depth.factor - 1) * steps_in_depth(sink.term);
  }

  // A narrow tile loads more operands for each step.
  double steps_of_term(const ir::Sweep::Contraction& contraction, const ir::TileOperands& operands,
                       double width) const {
    const double own =
        contraction.is_product && operands.is_plain_product
            ? steps_of_a_product(sweep_.tensor_cores.value_or(contraction.term->dtype),
                                 sweep_.tensor_cores.has_value(), kSweepHalfGain)
            : steps_in_depth(contraction.term);
    const double loads = device_.is_host() ? 0 : kRegisterReuse * (1 / rows_ + 1 / width);
    return own * (kContractionOverhead + loads);
  }

  double steps_of_access(Expr access) const {
    const auto last = std::ranges::find_if(access->operands.rbegin(), access->operands.rend(),
                                           [](Expr entry) { return !entry->is_number(); });
    const int along = device_.is_host() ? ir::kRow : ir::kColumn;
    const int kind = (*last)->depends_on(bit(along))         ? 0
                     : (*last)->depends_on(ir::kRowOrColumn) ? 1
                                                             : 2;
    return static_cast<double>(kAccessSteps[kind].on(device_));
  }

  double steps_of_element(Expr part) const {
    if (part->is_index() || !part->depends_on(ir::kRowOrColumn) ||
        std::ranges::count(sweep_.sources, part, &ir::Sweep::Source::element) > 0) {
      return 0;
    }
    const double own = ir::cost_of(part) * weight_of(part->dtype);
    if ((part->dependence & ir::kRowOrColumn) != ir::kRowOrColumn) return own / kRegisterReuse;
    return part->kind == ir::Expression::Kind::Load ? steps_of_access(part) : own;
  }

  const ir::Sweep& sweep_;
  const Target& target_;
  const Device device_;
  const Matrices& matrices_;
  const double rows_, columns_;
};

double steps_without_sweep(const Definition& definition, const Matrices& matrices) {
  const Operation& operation = *definition.operation;
  const Target& target = matrices.context.target(operation);
  if (!definition.is_product) {
    const bool is_serial = definition.role == Definition::Role::Source ||
                           (operation.kind == Operation::Kind::Reduce && !definition.reads_matrix);
    const double own = operation.kind == Operation::Kind::Map ? ir::cost_of(operation.value) : 1;
    return matrices.size_of(operation.domain) * (own + (is_serial ? kStepsOfLoads : 0)) *
           weight_of(operation.value->dtype);
  }
  double steps =
      steps_of_a_product(operation.destination->dtype, target.has_tensor_cores, kLibraryHalfGain);
  const size_t rank = operation.domain.size();
  for (size_t axis = 0; axis < rank; ++axis) {
    const int64_t tile = axis + 1 == rank || axis + 3 == rank ? kLibraryTile.on(target.device) : 1;
    steps *= rounded_up(matrices.size_of(Shape{operation.domain[axis]}), static_cast<double>(tile));
  }
  const auto share = [&](size_t axis) {
    return 1 / matrices.size_of(Shape{operation.domain[axis]});
  };
  steps *= 1 + static_cast<double>(kLibraryPacking.on(target.device)) *
                   (share(rank - 3) + share(rank - 1));
  return definition.needs_sweep ? steps * kContractionOverhead : steps;
}

double bytes_of(const Definition& definition, const Matrices& matrices) {
  return matrices.size_of(definition.buffer()) * size_of(definition.operation->destination->dtype);
}

// What would go through memory on its way to or from a library, or a sweep of its own.
double bytes_beside_libraries(const std::set<const Definition*>& replaced,
                              const Matrices& matrices) {
  double bytes = 0;
  for (const Definition* definition : replaced) {
    if (!definition->is_product && !definition->needs_sweep) continue;
    if (definition->is_matrix()) bytes += 2 * bytes_of(*definition, matrices);
    for (const Expr load : definition->operation->loads()) {
      const Definition* operand = matrices.definition_of(load);
      if (replaced.contains(operand)) bytes += 2 * bytes_of(*operand, matrices);
    }
  }
  return bytes;
}

// Whether one ordinary kernel could do all that the sweeps do, and keep each row on chip.
bool fits_one_kernel(std::span<const ir::Sweep* const> sweeps, const Target& target) {
  return sweeps.size() == 1 || std::ranges::all_of(sweeps, [&](const ir::Sweep* sweep) {
           const int64_t room = cost::kLargestLocal.on(target.device);
           const bool is_short =
               sweep->columns.is_static() &&
               sweep->columns.factor * size_of(sweep->sinks[0].term->dtype) <= room;
           const bool is_along = sweep->sinks[0].outputs[0].destination->dependence != 0 &&
                                 sweep->rows == sweeps[0]->rows && sweep->batch == 1;
           const bool fits_as_totals = sweep->batch == 1 && sweep->rows.is_static() &&
                                       sweep->rows.factor <= widest_total(target);
           return (is_short && is_along) || fits_as_totals;
         });
}

}  // namespace

double steps_of(const ir::Sweep& sweep, const Target& target, const Matrices& matrices) {
  return SweepCost(sweep, target, matrices).steps();
}

bool prefers_sweeps(std::span<const ir::Sweep* const> sweeps,
                    const std::set<const Definition*>& replaced, const Matrices& matrices) {
  const Target& target = matrices.context.target(*(*replaced.begin())->operation);
  double with = 0, without = 0, largest = 0;
  for (const ir::Sweep* sweep : sweeps) {
    with += steps_of(*sweep, target, matrices);
    largest = std::max(largest, matrices.size_of(Shape{sweep->batch, sweep->rows, sweep->columns}) *
                                    size_of(sweep->sinks[0].term->dtype));
  }
  const auto for_a_byte = static_cast<double>(kStepsForAByte.on(target.device));
  for (const Definition* definition : replaced) {
    without += steps_without_sweep(*definition, matrices);
    // An ordinary kernel could hand its results straight to their readers.
    if (!definition->is_matrix() && !definition->is_product && !definition->reads_matrix &&
        definition->operation->kind == Operation::Kind::Reduce) {
      with += 2 * bytes_of(*definition, matrices) * for_a_byte;
    }
  }
  double bytes = bytes_beside_libraries(replaced, matrices);
  if (bytes == 0 && !fits_one_kernel(sweeps, target))
    bytes = largest * static_cast<double>(sweeps.size());
  without += bytes * for_a_byte;
  if (without < static_cast<double>(kLeastWork.on(target.device))) return false;
  return with < without * (bytes > 0 && largest > kLargestStoredBytes ? kMostSlowdown : 1);
}

int64_t segments_for(const ir::Sweep& sweep, const Target& target, const Matrices& matrices) {
  if (sweep.only_stores()) return 1;
  const Device device = target.device;
  const auto height = static_cast<double>(kTileReuse.on(device));
  // A GPU's block has a warp for each quarter of a tile's rows.
  const double tiles =
      matrices.size_of(Shape{sweep.batch}) / target.multiprocessors *
      rounded_up(matrices.size_of(Shape{sweep.rows}) / height, device.is_host() ? 1 : 0.25);
  if (tiles >= static_cast<double>(kFewestTiles.on(device))) return 1;
  const bool selects = std::ranges::count(sweep.sinks, Sink::Kind::Best, &Sink::kind) > 0;
  const auto wanted = static_cast<int64_t>(
      static_cast<double>((selects ? kWantedSelectingTiles : kWantedTiles).on(device)) / tiles);
  const int64_t most =
      matrices.context.program.estimate(sweep.columns) / kShortestSegment.on(device);
  return std::max<int64_t>(std::min(wanted, most), 1);
}

std::optional<DType> tensor_core_dtype(std::span<const ir::Sweep* const> sweeps,
                                       const Target& target) {
  std::set<DType> dtypes;
  bool are_products = target.has_tensor_cores;
  const auto add = [&](const ir::Sweep::Contraction& contraction,
                       const ir::TileOperands& operands) {
    are_products &= contraction.is_product && operands.is_plain_product;
    if (!are_products) return;
    dtypes.insert({operands.left[0]->dtype, operands.right[0]->dtype});
    are_products &= contraction.term->dtype == computes_in(operands.left[0]->dtype);
  };
  for (const ir::Sweep* sweep : sweeps) {
    for (const ir::Sweep::Source& source : sweep->sources) add(source, ir::operands_of(source));
    for (const Sink& sink : sweep->sinks) {
      if (ir::has_depth(sink) && sink.depth.factor > kDeepestUnrolledSink)
        add(sink, ir::operands_of(sink));
    }
  }
  if (!are_products || dtypes.size() != 1) return std::nullopt;
  const DType dtype = *dtypes.begin();
  return dtype == DType::F64 || is_half(dtype) ? std::optional(dtype) : std::nullopt;
}

}  // namespace kiln::passes
