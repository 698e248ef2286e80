// Each form of kernel under each forced schedule. This is also the subset for Oclgrind and for
// compute-sanitizer.
#include "ir/text/parser.h"
#include "passes/kernel/to_kernels.h"
#include "runtime/compile/compile.h"
#include "runtime/executable.h"
#include "tests/numeric/harness.h"

namespace kiln::numeric {
namespace {

constexpr std::string_view kRows = R"(
  graph rows(x: f32[37, 132], odd: f64[21, 67], short: f32[301, 3], pick: i32[37, 5],
             wide: f32[67, 70]) {
    centred = odd - mean(odd, axis=1, keepdims=True)
    counts = zeros((37, 7), f32).at[arange(37)[:, None], pick].add(x[:, :5])
    return (softmax(x, axis=1), counts, sum(centred * centred, axis=0), argmax(odd, axis=1),
            max(short, axis=1), cumsum(odd, axis=1), x.T + 1, wide.T * wide[0][:, None])
  })";

constexpr std::string_view kShared = R"(
  graph shared(a: f64[7], w: f64[5], group: i32[1500], y: f64[1500], x: f64[1500, 5], m: f32[33, 40],
               small: i8[700]) {
    r = y - a[group] - x @ w
    logp = sum(-0.5 * r * r)
    d_a, d_w = grad(logp, [a, w])
    return (logp, d_a, d_w, m @ m.T, cumsum(group), min(small), sort(m, axis=1),
            zeros(7, i8).at[group[:700]].add(small), zeros(7).at[group].set(y))
  })";

// Long runs of each condition and of each index, so that whole vectors and warps take one side.
constexpr std::string_view kRuns = R"(
  graph runs(x: f64[1024], y: f64[1024], table: f32[7, 24], words: i32[40, 5]) {
    early = arange(1024) < 500
    middle = abs(arange(1024) - 480) < 130
    both = exp(sin(x))
    first = where(early, both * y, where(middle, log1p(y * y), x))
    second = where(early, where(middle, tanh(both), cos(both)), expm1(y))
    return (first, second, sum(first * second), zeros(6).at[i32(arange(1024) / 200 + x / 100 + 0.5)].add(y),
            mean(table[words], axis=1))
  })";

constexpr std::string_view kShapes = R"(
  graph shapes(x: f32[66, 70], y: f32[66, 70], p: f32[75, 3], tall: f32[2, 523, 5], keys: f32[2100],
               maps: f32[3, 2, 131]) {
    d = p[:, None] - p
    return (roll(x, 1, 1) + roll(x, -30, 1) * roll(x, 2, 0), pad(exp(y), 1) * 2,
            sum(d / (sum(d * d, axis=2, keepdims=True) + 1), axis=1), max(tall, axis=1),
            argsort(round(keys * 50)), sum(maps, axis=(0, 2)))
  })";

using Schedules = OnEveryDevice;
KILN_ON_EVERY_DEVICE(Schedules);
using LongScatters = OnEveryDevice;
KILN_ON_EVERY_DEVICE(LongScatters);

void expect_all_variations_right(std::string_view text, Device device) {
  const reference::Case subject = with_ordinary_arguments(text::parse(text));
  for (const Variation& variation : variations_for(device)) {
    const std::string label = subject.graph.name + "-" + variation.name;
    EXPECT_EQ(discrepancy(subject, variation.request), "")
        << describe_failure(subject, variation.request, label);
  }
}

TEST_P(Schedules, WorkWithinRows) { expect_all_variations_right(kRows, device()); }

TEST_P(Schedules, WorkOnSharedAccumulators) { expect_all_variations_right(kShared, device()); }

TEST_P(Schedules, WorkOnRunsOfEqualLanes) { expect_all_variations_right(kRuns, device()); }

TEST_P(Schedules, WorkOnShiftsSortsAndMiddleAxes) {
  expect_all_variations_right(kShapes, device());
}

TEST_P(Schedules, WorkOnLoopsOfManyBlocks) {
  expect_all_variations_right(R"(graph loops(x: f32[5, 1100]) {
    def smooth(level, row) { return 0.5 * level + row, level }
    def spread(u, row) { return u + u[::-1] * row, u }
    return scan(smooth, x[0], x), scan(spread, x[0], x)
  })",
                              device());
}

// The while loop keeps the trips from being mapped, so each is a row with loops of its own.
TEST_P(Schedules, WorkOnTripsOverTallArrays) {
  const reference::Case subject = with_ordinary_arguments(text::parse(R"(
  graph trips(w: f64[3, 4], x: f64[130, 4], y: i32[130], z: f64[130, 20]) {
    def slope(v) {
      p = softmax(cumsum(v) + x * v, axis=1)
      edges = concatenate([p, 1 - p[:, :1]], axis=1)
      picked = edges[arange(130), y % 5] + v[y % 3] + z @ tile(v, 5)
      return grad(sum(sin(picked)) + sum(max(edges, axis=1)), v) / 900
    }
    def trip(c, v) { return (), while_loop(lambda s: s[0] < 2, lambda s: (s[0] + 1, s[1] + slope(s[1])), (0, v))[1] }
    return scan(trip, (), w)[1]
  })"));
  api::Request nested = request();
  nested.overrides.nesting = static_cast<int>(passes::Nesting::WhereverPossible);
  EXPECT_EQ(discrepancy(subject, nested), "");
  const std::string kernels = ir::to_string(api::to_program(subject.graph, nested));
  EXPECT_EQ(kernels.find("trips of a loop") == std::string::npos, device().is_host());
}

// Large enough for warps to merge their updates, and for blocks to add their tables atomically.
TEST_P(LongScatters, WorkOnSortedAndMixedIndices) {
  const reference::Case subject = with_ordinary_arguments(text::parse(R"(
    graph scatters(y: f64[70001], mixed: i32[70001]) {
      position = i32(arange(70001) / 150 + y / 100 + 0.5)
      return (zeros(500).at[position].add(y), ones(900, f32).at[position + mixed].add(f32(y)),
              zeros(50000).at[position * 99].add(y), zeros(500, i8).at[position].add(i8(mixed)))
    })"));
  EXPECT_EQ(discrepancy(subject, request()), "");
}

TEST(HostSchedules, TilesOfRoundMatricesChangeNoResult) {
  expect_all_variations_right(R"(graph round(x: f32[256, 128], y: f32[128, 256], z: f64[192, 64]) {
    return x + y.T, sum(z.T * x[:64, :1]), exp(z.T[:, :128]) * z[64:].T })",
                              Backend::Cpu);
}

TEST(HostSchedules, ALoopOverTwoShortAxesStaysAcrossRows) {
  const reference::Case subject = with_ordinary_arguments(text::parse(R"(
    graph classes(seen: bool[803, 1, 12], p: f64[4, 12]) {
      total = sum(log(sum(exp(sum(where(seen, p, -p), axis=2)), axis=1)))
      return total, grad(total, p) })"));
  const api::Request request = variations_for(Backend::Cpu)[0].request;
  EXPECT_EQ(api::to_source(subject.graph, request).units[0].source.find("slot"), std::string::npos);
  EXPECT_EQ(discrepancy(subject, request), "");
}

TEST(HostSchedules, PrefetchingChangesNoResult) {
  const reference::Case subject = with_ordinary_arguments(
      text::parse("graph f(x: f32[1030, 515]) { return softmax(x, axis=1) }"));
  const api::Request request = variations_for(Backend::Cpu)[0].request;
  EXPECT_NE(api::to_source(subject.graph, request).units[0].source.find("prefetch"),
            std::string::npos);
  EXPECT_EQ(discrepancy(subject, request), "");
}

// `./dev oclgrind` runs this, and fails unless it reports a race.
TEST(Oclgrind, DISABLED_RunsAKernelWithNoBarriers) {
  const reference::Case subject =
      with_ordinary_arguments(text::parse("graph f(x: f32[4, 512]) { return softmax(x, axis=1) }"));
  api::Request request = variations_for(Backend::OpenCl)[0].request;
  request.overrides = {.row_threads = 64, .block = 64};
  format::Module module = api::to_source(subject.graph, request);
  for (format::Unit& unit : module.units) {
    if (unit.source.empty()) continue;
    ASSERT_NE(unit.source.find("barrier("), std::string::npos);
    unit.source.insert(0, "#define barrier(fence)\n");
  }
  runtime::compile_units(module);
  EXPECT_EQ(run(runtime::instantiate(module), subject).size(), 1);
}

}  // namespace
}  // namespace kiln::numeric
