#include "passes/kernel/loop_rows.h"

#include <algorithm>
#include <unordered_set>

#include "ir/kernel/cost.h"

namespace kiln::passes {
namespace {

using ir::BufferId;
using ir::Expr;

// All that a loop holds, at any depth.
struct Contents {
  struct Work {
    const Operation* operation;
    double runs;  // In each trip of the outermost loop.
    std::vector<Expr> accesses;
  };

  Contents(const Opaque& loop, const ir::Program& program) { add(loop, program, 1, true); }

  // `is_sure` says whether the sizes alone decide if the bodies run.
  void add(const Opaque& opaque, const ir::Program& program, double runs, bool is_sure) {
    const auto* control = std::get_if<ir::Control>(&opaque.step.action);
    if (control == nullptr) {
      const auto* call = std::get_if<ir::Call>(&opaque.step.action);
      const auto may_vary = [&](Extent size) { return program.symbols.has_bounded_variable(size); };
      needs_host |= call == nullptr || call->kind != ir::Call::Kind::Require || !is_sure ||
                    std::ranges::any_of(call->sizes, may_vary);
      return;
    }
    if (!controls.empty()) runs *= static_cast<double>(ir::estimate_trips(program, *control));
    controls.push_back(control);
    for (const auto& body : opaque.bodies) {
      for (const Block& block : body) {
        for (const Item& item : block.items) {
          if (const auto* operation = std::get_if<Operation>(&item)) {
            add(*operation, runs);
          } else {
            add(std::get<Opaque>(item), program, runs,
                is_sure && control->condition < 0 &&
                    !program.symbols.has_bounded_variable(control->count));
          }
        }
      }
    }
  }

  void add(const Operation& operation, double runs) {
    std::vector<Expr> accesses = operation.loads();
    for (const Expr load : accesses) read.insert(load->buffer());
    if (operation.destination != nullptr) {
      accesses.push_back(operation.destination);
      written.insert(operation.destination->buffer());
    }
    for (const Expr access : accesses) users[access->buffer()].push_back(works.size());
    works.push_back({&operation, runs, std::move(accesses)});
  }

  std::vector<Work> works;
  std::vector<const ir::Control*> controls;  // The outermost first.
  std::set<BufferId> read, written;
  std::map<BufferId, std::vector<size_t>> users;
  bool needs_host = false;
};

// Spreads a division into rows from a loop's results to all that shares their rows.
class Divider {
 public:
  Divider(const Contents& contents, Extent rows, Context& context)
      : contents_(contents), program_(context.program), result_{.rows = rows} {}

  std::optional<LoopRows> run() {
    if (result_.rows == 1) return std::move(result_);
    for (const ir::Control* control : contents_.controls) {
      if (control->row_conditions >= 0) result_.spare_conditions.insert(control->condition);
    }
    const ir::Control& loop = *contents_.controls[0];
    std::vector<BufferId> seeds = loop.results;
    if (loop.row_conditions >= 0) seeds.insert(seeds.begin(), loop.row_conditions);
    for (const BufferId buffer : seeds) {
      if (result_.buffers.contains(buffer) || !contents_.written.contains(buffer)) continue;
      // The first axis of a stacked result counts the trips.
      const size_t first = contents_.read.contains(buffer) ? 0 : 1;
      const std::optional<RowAxes> axes = axes_from(buffer, first);
      if (!axes || !spread(buffer, *axes)) return std::nullopt;
    }
    return settle_conditions() ? std::optional(std::move(result_)) : std::nullopt;
  }

 private:
  std::optional<RowAxes> axes_from(BufferId buffer, size_t first) {
    const Shape& shape = program_.buffers[buffer].shape;
    Extent product = 1;
    for (size_t last = first; last < shape.size(); ++last) {
      product = program_.symbols.multiply(product, shape[last]);
      if (product == result_.rows) return RowAxes{first, last + 1 - first};
    }
    return std::nullopt;
  }

  Expr row_of(Expr access, RowAxes axes) {
    const Shape& shape = program_.buffers[access->buffer()].shape;
    return program_.expressions->flatten(
        std::span(access->operands).subspan(axes.first, axes.count),
        std::span(shape).subspan(axes.first, axes.count));
  }

  bool spread(BufferId seed, RowAxes axes) {
    result_.buffers[seed] = axes;
    std::vector<BufferId> pending = {seed};
    while (!pending.empty()) {
      const BufferId buffer = pending.back();
      pending.pop_back();
      for (const size_t user : contents_.users.at(buffer)) {
        const Contents::Work& work = contents_.works[user];
        if (result_.is_spare(*work.operation)) continue;
        const Expr row = row_of(*std::ranges::find(work.accesses, buffer, &ir::Expression::buffer),
                                result_.buffers.at(buffer));
        if (!divide(*work.operation, row)) return false;
        for (const Expr access : work.accesses) {
          if (!agrees(access, row, access == work.operation->destination, pending)) return false;
        }
      }
    }
    return true;
  }

  // Whether `row` is the position in some of the operation's own axes, which it does not reduce.
  bool divide(const Operation& operation, Expr row) {
    Axes axes = axes_of(operation);
    std::erase_if(axes, [&](int axis) { return !row->depends_on(ir::bit(axis)); });
    std::vector<Expr> index;
    for (const int axis : axes) {
      index.push_back(program_.expressions->variable(axis, operation.domain[axis]));
    }
    const Shape shape = shape_of(operation, axes);
    return only(operation, axes, true).empty() && program_.symbols.product(shape) == result_.rows &&
           program_.expressions->flatten(index, shape) == row &&
           result_.operations.try_emplace(&operation, axes).first->second == axes;
  }

  bool agrees(Expr access, Expr row, bool is_written, std::vector<BufferId>& pending) {
    const BufferId buffer = access->buffer();
    if (!contents_.written.contains(buffer)) return true;
    if (const auto known = result_.buffers.find(buffer); known != result_.buffers.end()) {
      return row_of(access, known->second) == row;
    }
    for (size_t first = 0; first < access->operands.size(); ++first) {
      const std::optional<RowAxes> axes = axes_from(buffer, first);
      if (!axes || row_of(access, *axes) != row) continue;
      result_.buffers[buffer] = *axes;
      pending.push_back(buffer);
      return true;
    }
    return !is_written;
  }

  // A while loop's rows must be those of the kernel, or else all lie within each of those.
  bool settle_conditions() {
    return std::ranges::all_of(contents_.controls, [&](const ir::Control* control) {
      if (control->row_conditions < 0) return true;
      if (result_.buffers.contains(control->row_conditions)) {
        return program_.elements(control->row_conditions) == result_.rows;
      }
      result_.spare_conditions.erase(control->condition);
      return contents_.written.contains(control->row_conditions);
    });
  }

  const Contents& contents_;
  ir::Program& program_;
  LoopRows result_;
};

// Whether each trip stores its own row of every result, and reads none. The counter must be no part
// of a size, since the kernel's row will take its place.
bool has_independent_trips(const Opaque& loop, const Contents& contents, ir::Program& program) {
  const ir::Control& outermost = *contents.controls[0];
  if (outermost.condition >= 0 || outermost.count == 1) return false;
  const auto follows_counter = [&](Extent size) {
    return std::ranges::count(program.symbols.variables(size), outermost.counter) > 0;
  };
  const auto is_counter = [&](Expr part) {
    return part->kind == ir::Expression::Kind::Symbol && part->number == outermost.counter;
  };
  const auto is_derived = [&](Expr part) {
    return part->kind == ir::Expression::Kind::Symbol && !is_counter(part) &&
           follows_counter(Extent::of_symbol(static_cast<int>(part->number)));
  };
  const auto has_derived_size = [&](const Contents::Work& work) {
    std::vector<Expr> roots = work.accesses;
    roots.push_back(work.operation->value);
    return std::ranges::any_of(work.operation->domain, follows_counter) ||
           std::ranges::any_of(ir::subexpressions(roots), is_derived);
  };
  const auto is_stacked = [&](BufferId buffer) {
    if (contents.read.contains(buffer) || contents.users.at(buffer).size() != 1) return false;
    const Operation& store = *contents.works[contents.users.at(buffer)[0]].operation;
    return store.kind == Operation::Kind::Map && !store.destination->operands.empty() &&
           is_counter(store.destination->operands[0]);
  };
  return std::ranges::all_of(loop.writes, is_stacked) &&
         std::ranges::none_of(contents.works, has_derived_size) &&
         std::ranges::none_of(contents.controls, follows_counter, &ir::Control::count);
}

// Whether all the trips can have their temporaries at once.
bool has_room_for_trips(const Opaque& loop, const Contents& contents, ir::Program& program) {
  double fixed = 0, varying = 0, results = 0;  // Bytes. Those of the temporaries are for one trip.
  for (const BufferId buffer : contents.written) {
    const Extent elements = program.elements(buffer);
    (std::ranges::count(loop.writes, buffer) > 0 ? results
     : elements.is_static()                      ? fixed
                                                 : varying) +=
        program.symbols.estimate(elements) * size_of(program.buffers[buffer].dtype);
  }
  const double trips = program.symbols.estimate(contents.controls[0]->count);
  return fixed * trips <= cost::gpu::kMostBytesOfAllTrips &&
         varying * trips <= cost::kMostStackedGrowth * results;
}

// Not on the CPU, where the rows that share a vector could not each go their own way.
std::optional<LoopRows> trips_as_rows(const Opaque& loop, const Contents& contents,
                                      ir::Program& program) {
  const ir::Control& outermost = *contents.controls[0];
  if (program.targets[outermost.device_index].device.is_host() ||
      !has_independent_trips(loop, contents, program) ||
      !has_room_for_trips(loop, contents, program)) {
    return std::nullopt;
  }
  return LoopRows{.rows = outermost.count, .are_trips = true};
}

// Of one row in one trip of the outermost loop.
struct Estimate {
  double own_cycles = 0, repeated_cycles = 0;  // The second is work that every row does alike.
  double launches = 1;  // About how many it would take otherwise: maps fuse with their readers.
  double strided = 0;   // Elements of sequences, in which a row's trips lie far apart.
  int64_t nodes = 0;
};

bool has_trip_before_row(Expr access, int counter, ir::Dependence row) {
  bool has_trip = false;
  for (const Expr entry : access->operands) {
    if (entry->depends_on(row)) return has_trip;
    for (const auto& [atom, coefficient] : ir::terms_of(entry)) {
      has_trip |= atom->kind == ir::Expression::Kind::Symbol && atom->number == counter;
    }
  }
  return false;
}

Estimate estimate(const Contents& contents, const LoopRows& division, Context& context) {
  Estimate total;
  std::unordered_set<Expr> nodes;
  for (const auto& [operation, runs, accesses] : contents.works) {
    if (division.is_spare(*operation)) continue;
    const auto divided = division.operations.find(operation);
    Shape inner = operation->domain;
    ir::Dependence row = 0;
    for (const int axis : divided == division.operations.end() ? Axes() : divided->second) {
      inner[axis] = 1;
      row |= ir::bit(axis);
    }
    const double elements = runs * static_cast<double>(context.size(inner));
    double cycles = 1;
    for (const Expr part : ir::subexpressions({&operation->value, 1})) {
      cycles += ir::cost_of(part);
      nodes.insert(part);
    }
    const bool is_own = row != 0 || division.rows == 1 || division.are_trips;
    (is_own ? total.own_cycles : total.repeated_cycles) += elements * cycles;
    if (operation->kind != Operation::Kind::Map || runs > 1) total.launches += runs;
    for (const Expr access : accesses) {
      const bool is_far = has_trip_before_row(access, contents.controls[0]->counter, row);
      if (is_far && context.size(inner) < cost::kShortLoop) total.strided += elements;
    }
  }
  total.nodes = std::ssize(nodes);
  return total;
}

bool is_faster(const Contents& contents, const LoopRows& division, const Estimate& work,
               Context& context) {
  const ir::Control& loop = *contents.controls[0];
  const Target& target = context.program.targets[loop.device_index];
  const int64_t rows = context.program.estimate(division.rows);
  if (work.repeated_cycles > std::max<double>(work.own_cycles, cost::kMostRepeatedCycles))
    return false;
  if (division.are_trips) {
    const double in_turn =
        work.launches * cost::gpu::kBlockCyclesOfALaunch + work.own_cycles / target.multiprocessors;
    return work.own_cycles * static_cast<double>(ir::divide_up(rows, target.multiprocessors)) <=
           in_turn * static_cast<double>(rows);
  }
  if (!target.device.is_host()) {
    const double busy =
        static_cast<double>(rows * cost::gpu::kSmallKernelShare) / target.multiprocessors;
    return work.own_cycles * (1 - busy) <= work.launches * cost::gpu::kBlockCyclesOfALaunch;
  }
  if (rows > 1 && !division.spare_conditions.empty()) return true;
  return rows >= cost::cpu::kFewestNestedRows &&
         work.own_cycles >= cost::cpu::kCyclesToHideAStride * work.strided;
}

// Whether one kernel has room for its code, and each row can keep what it needs apart from the
// others.
bool is_possible(const Opaque& loop, const Contents& contents, const LoopRows& division,
                 const Estimate& work, Context& context) {
  ir::Program& program = context.program;
  for (const auto& [buffer, users] : contents.users) {
    const bool escapes = std::ranges::count(loop.writes, buffer) > 0;
    if (!escapes || division.rows == 1 || division.are_trips ||
        division.spare_conditions.contains(buffer)) {
      continue;
    }
    const auto axes = division.buffers.find(buffer);
    if (!contents.read.contains(buffer) && axes != division.buffers.end()) continue;
    if (!division.fits_on_chip(program, buffer) &&
        (axes == division.buffers.end() || axes->second.first > 0)) {
      return false;
    }
  }
  const Target& target = program.targets[contents.controls[0]->device_index];
  const auto is_branch = [](const ir::Control* control) { return control->op == ir::Op::Branch; };
  return work.nodes <= cost::kMostNestedNodes &&
         (target.has_conditional_barriers || std::ranges::none_of(contents.controls, is_branch));
}

// The leading axes of the largest result, from all of them to none.
std::vector<Extent> candidates(const Contents& contents, Context& context) {
  const ir::Control& loop = *contents.controls[0];
  Shape largest;
  for (const BufferId buffer :
       loop.row_conditions >= 0 ? std::vector{loop.row_conditions} : loop.results) {
    if (!contents.written.contains(buffer)) continue;
    Shape shape = context.program.buffers[buffer].shape;
    if (!contents.read.contains(buffer) && !shape.empty()) shape.erase(shape.begin());
    if (context.size(shape) > context.size(largest)) largest = shape;
  }
  std::vector<Extent> rows;
  for (size_t rank = largest.size() + 1; rank-- > 0;) {
    const Extent count = context.program.symbols.product(std::span(largest).first(rank));
    if (count != 0 && (rows.empty() || rows.back() != count)) rows.push_back(count);
  }
  return rows;
}

}  // namespace

Shape LoopRows::inner_shape(const ir::Program& program, BufferId buffer) const {
  Shape shape = program.buffers[buffer].shape;
  if (const auto axes = buffers.find(buffer); axes != buffers.end()) {
    std::fill_n(shape.begin() + static_cast<int>(axes->second.first), axes->second.count, 1);
  }
  return shape;
}

bool LoopRows::fits_on_chip(ir::Program& program, BufferId buffer) const {
  const ir::Buffer& whole = program.buffers[buffer];
  const Extent size = program.symbols.product(inner_shape(program, buffer));
  return size.is_static() && size.factor > 0 &&
         size.factor * size_of(whole.dtype) <=
             cost::kLargestLocal.on(program.targets[whole.device_index].device);
}

bool may_nest(const Opaque& loop, const ir::Program& program) {
  const auto* control = std::get_if<ir::Control>(&loop.step.action);
  if (control == nullptr || control->op != ir::Op::Loop) return false;
  const Contents contents(loop, program);
  return !contents.needs_host && !contents.works.empty();
}

std::optional<LoopRows> choose_loop_rows(const Opaque& loop, Context& context, Nesting nesting) {
  const Contents contents(loop, context.program);
  const auto is_taken = [&](std::optional<LoopRows>& division) {
    if (!division) return false;
    const Estimate work = estimate(contents, *division, context);
    if (!is_possible(loop, contents, *division, work, context) ||
        (nesting == Nesting::Best && !is_faster(contents, *division, work, context))) {
      return false;
    }
    division->read = contents.read;
    for (const ir::Control* control : contents.controls)
      division->read.insert({control->condition, control->row_conditions});
    std::ranges::set_difference(contents.written, division->spare_conditions,
                                std::inserter(division->written, division->written.end()));
    return true;
  };
  for (const Extent rows : candidates(contents, context)) {
    std::optional<LoopRows> division;
    if (rows == 1 && nesting != Nesting::InOneRow) {
      division = trips_as_rows(loop, contents, context.program);
      if (is_taken(division)) return division;
    }
    if (rows == 1 || nesting != Nesting::InOneRow) {
      division = Divider(contents, rows, context).run();
      if (is_taken(division)) return division;
    }
  }
  return std::nullopt;
}

}  // namespace kiln::passes
