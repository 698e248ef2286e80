// Where loops run, and how the bytes that they move grow.
#include <fmt/format.h>
#include <gtest/gtest.h>

#include <algorithm>

#include "ir/text/parser.h"
#include "passes/kernel/to_kernels.h"
#include "passes/pipeline.h"

namespace kiln {
namespace {

using passes::Nesting;

ir::Program fuse(const std::string& text, Nesting nesting = Nesting::Best) {
  const Target gpu = {.device = Backend::Cuda, .architecture = "sm_90", .multiprocessors = 132};
  return passes::to_kernels(
      passes::run_pipeline(text::parse(text), {.device = gpu.device, .relaxed = true}), {&gpu, 1},
      true, nesting);
}

// The bytes that the steps store outside Locals, once for each trip of the loops round them.
int64_t bytes_written(ir::Program& program, const std::vector<ir::Step>& steps) {
  int64_t bytes = 0;
  for (const ir::Step& step : steps) {
    if (const auto* control = std::get_if<ir::Control>(&step.action)) {
      for (const auto& body : control->bodies)
        bytes += estimate_trips(program, *control) * bytes_written(program, body);
    }
    const auto* kernel = std::get_if<ir::Kernel>(&step.action);
    if (kernel == nullptr) continue;
    for (const ir::ColumnLoop& loop : kernel->loops) {
      for (const ir::Statement& statement : loop.statements) {
        if (statement.destination == nullptr) continue;
        const ir::Buffer& buffer = program.buffers[statement.destination->buffer()];
        if (buffer.kind == ir::Buffer::Kind::Local) continue;
        bytes += kernel->rows.factor * loop.trips * loop.columns.factor * size_of(buffer.dtype);
      }
    }
  }
  return bytes;
}

int64_t bytes_written(const std::string& text, Nesting nesting = Nesting::Never) {
  ir::Program program = fuse(text, nesting);
  return bytes_written(program, program.steps);
}

constexpr int64_t kCarry = int64_t{300} * 300 * 4;

int64_t bytes_of_a_trip(const std::string& carries, const std::string& next, Nesting nesting) {
  const auto over = [&](int trips) {
    return bytes_written(
        fmt::format(
            "graph f(x: f32[300, 300]) {{ return scan(lambda c, _: ({}, ()), {}, length={})[0] }}",
            next, carries, trips),
        nesting);
  };
  return (over(110) - over(10)) / 100;
}

TEST(Carries, AreWrittenOnceInEachTrip) {
  EXPECT_EQ(bytes_of_a_trip("x", "tanh(c) + x", Nesting::Never), kCarry);
  EXPECT_EQ(bytes_of_a_trip("x", "roll(c, 1, 0) + c", Nesting::Never), kCarry);
  EXPECT_EQ(bytes_of_a_trip("x", "c[arange(300) % 7] + c", Nesting::Never), kCarry);
  EXPECT_EQ(bytes_of_a_trip("(x, x)", "(c[1], (2 * c[1] - c[0]).at[1:-1, 1:-1].add(c[1][2:, :-2]))",
                            Nesting::Never),
            kCarry);
}

TEST(Carries, StayOnChipIfTheRowsAreIndependent) {
  EXPECT_EQ(bytes_of_a_trip("x", "tanh(c) + x", Nesting::Best), 0);
  EXPECT_EQ(bytes_of_a_trip("x", "softmax(c[:, ::-1] + x, 1)", Nesting::Best), 0);
}

TEST(Carries, CostOnlyWhatATripChanges) {
  const char* const programs[] = {
      "scan(lambda c, i: (c.at[i].set(c[i - 1] * 0.5 + 1), ()), x, steps)[0]",
      "scan(lambda c, i: (c.at[3].add(c[i]), ()), x, steps)[0]",
      "scan(lambda c, i: (cond(c[i] > 0, lambda: c.at[i - 1].set(2), lambda: c), ()), x, steps)[0]",
      "scan(lambda c, i: (scan(lambda d, j: (d.at[i - j].add(d[j]), ()), c, arange(3))[0], ()), x, "
      "steps)[0]",
      "grad(scan(lambda s, i: (s * 0.5 + sin(x[i]), ()), x[0], steps)[0], x)",
      "grad(sum(scan(lambda c, i: (c.at[i].set(sin(c[i - 1]) * c[i]), ()), x, steps)[0]), x)",
      "grad(sum(scan(lambda c, i: (lambda d: (d, sin(d[i])))(c.at[i].add(c[i - 1] ** 2)), x, "
      "steps)[1]), x)",
  };
  for (const char* program : programs) {
    const auto bytes = [&](int n) {
      return bytes_written(
          fmt::format("graph f(x: f64[{0}]) {{ steps = arange({0})\n return {1} }}", n, program));
    };
    EXPECT_LE(bytes(20'000), 11 * bytes(2000)) << program;
  }
}

TEST(States, CostOnlyWhatACallChanges) {
  for (const char* next :
       {"s.at[i].set(1)", "s.at[5].add(s[i])", "s.at[i].add(s[0]).at[7:9].set(0)"}) {
    const std::string text =
        fmt::format("graph f(state s: f64[2000000], i: i64[]) {{ s.value = {}\n return i }}", next);
    EXPECT_LE(bytes_written(text), 200) << next;
  }
}

// The rows of each kernel that holds a loop, and 0 for each loop that is left around kernels.
std::vector<int64_t> levels_of(const std::string& results) {
  std::vector<int64_t> levels;
  for (const ir::Step& step :
       fuse("graph f(x: f32[5000, 6], m: f32[6, 6], k: i32[5000]) { return " + results + " }")
           .steps) {
    const auto* kernel = std::get_if<ir::Kernel>(&step.action);
    if (kernel != nullptr && !kernel->nests.empty()) levels.push_back(kernel->rows.factor);
    if (std::holds_alternative<ir::Control>(step.action)) levels.push_back(0);
  }
  return levels;
}

TEST(Loops, RunAtTheSmallestLevelThatHoldsTheirDependences) {
  const std::pair<const char*, std::vector<int64_t>> cases[] = {
      {"scan(lambda c, _: (sin(c), ()), x, length=9)[0]", {30000}},
      {"scan(lambda c, _: (sin(c @ m), c), x, length=9)", {5000}},
      {"vmap(lambda r, i: while_loop(lambda c: c[i] < 9, lambda c: c + sum(c), r))(x, k)", {5000}},
      {"vmap(vmap(lambda a: while_loop(lambda c: c < 9, exp, a)))(x)", {30000}},
      {"grad(sum(scan(lambda c, _: (sin(c[:, ::-1]), ()), x, length=9)[0]), x)", {5000, 5000}},
      {"scan(lambda c, r: (solve(c + m, c) * r, ()), m, x)[0]", {1}},
      {"scan(lambda c, _: (c + x[:, :1] @ (x[None, :, 0] @ c), ()), x @ x.T, length=9)[0]", {0}},
      {"scan(lambda c, r: ((), while_loop(lambda s: s[0] < 9, lambda s: s + sum(x * s), r)), (), "
       "m)[1]",
       {6}},
      // The gradient of the matrix is one product after the loop, and so does not tie the rows.
      {"grad(sum(scan(lambda c, _: (sin(c @ m), ()), x, length=9)[0]), m)", {5000, 5000}},
      // Nor do the sums and scatters that give the gradients of other shared parameters.
      {"grad(sum(scan(lambda c, _: (sin(c[:, ::-1] * m[0] + m[k]), ()), x, length=9)[0]), m)",
       {5000, 5000}},
  };
  for (const auto& [results, levels] : cases) EXPECT_EQ(levels_of(results), levels) << results;
}

TEST(Loops, KeepTheShortRowsOfATripInRegisters) {
  const std::string text = R"(graph f(x: f64[20000, 5], y: i32[20000], w: f64[132, 5]) {
    def climb(v) { return v + grad(sum(log(softmax(x * v, axis=1)[arange(20000), y])), v) }
    return scan(lambda c, v: ((), while_loop(lambda s: s[0] < 9, climb, v)), (), w)[1]
  })";
  EXPECT_LT(bytes_written(text, Nesting::Best), 20000 * 8 * 2);
}

TEST(Loops, LeaveTheProductsOfASequenceToOneBeforeThem) {
  const ir::Program program = fuse(
      "graph f(x: f32[200, 32, 64], w: f32[64, 64]) { return scan(lambda c, r: (tanh(c + r @ w), "
      "()), x[0], x)[0] }");
  const auto is_product = [](const ir::Step& step) {
    const auto* call = std::get_if<ir::Call>(&step.action);
    return call != nullptr && call->is(Routine::Matmul) && call->sizes[1] == 200 * 32;
  };
  EXPECT_EQ(std::ranges::count_if(program.steps, is_product), 1) << ir::to_string(program);
}

}  // namespace
}  // namespace kiln
