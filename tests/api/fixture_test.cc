// Files that earlier builds wrote, which every later build must open and run. Never replace one.
// After raising a version, add its fixture by running this program from the root of the checkout
// with --gtest_also_run_disabled_tests.
#include <fmt/format.h>

#include <filesystem>

#include "api/store.h"
#include "cache/store.h"
#include "kiln/load.h"
#include "runtime/cpu/architecture.h"
#include "runtime/devices.h"
#include "runtime/serialize.h"
#include "tests/runtime/sketch.h"
#include "tests/runtime/support.h"

namespace kiln::test {
namespace {

#define KILN_SKIP_UNLESS_X86()                        \
  if (runtime::cpu::host_processor().family != &kX86) \
  GTEST_SKIP() << "the fixtures hold code for x86-64"

std::string module_path(int64_t version) {
  return fmt::format("tests/api/fixtures/format{}.kmod", version);
}
std::string cache_path(int64_t version) {
  return fmt::format("tests/api/fixtures/schema{}.db", version);
}

// Has each kind of step. It adds 100 + 0 + 1 + 2 to the state, and returns the order of the first
// `count` elements of x.
format::Module every_step(const std::string& architecture) {
  Sketch sketch("cpu", architecture);
  const Extent n = sketch.dim("n");
  const int x = sketch.input("x", n);
  const int count = sketch.input("count", 1);
  const int total = sketch.output_in(sketch.input("total", 1, Sketch::Role::State), 1, 2);
  const Extent size = sketch.symbols.variable();
  const Extent counter = sketch.symbols.variable();
  const int head = sketch.temporary(size);
  sketch.module.checks = {{ErrorKind::Index, "{value} is past {size}", n},
                          {ErrorKind::Value, "empty"}};
  sketch.add(sketch.kernel({count}, 1, "if (a[0] > k) FAIL(0, a[0]);", n));
  sketch.add({format::Measure{count, size.symbol}});
  sketch.add({format::Require{size, 1, 1}});
  sketch.add({format::Copy{x, head, sketch.module.buffers[head].bytes}});
  sketch.add({format::LibraryCall{
      Routine::ArgSort, 0, DType::I64, {head, sketch.output(size)}, {1, size}}});
  sketch.add({format::Commit{}});
  sketch.add(
      {format::Loop{3, counter.symbol, -1, {sketch.kernel({total}, 1, "a[0] += k;", counter)}}});
  sketch.add({format::Branch{
      count, {sketch.kernel({total, sketch.constant({100})}, 1, "a[0] += b[0];")}, {}}});
  return sketch.compiled();
}

void expect_works(const Function& function) {
  const Numbers x = {30, 10, 20, 0};
  Array total = Numbers{5};
  EXPECT_EQ(numbers(function(x, Numbers{3}, total)[0]), (Numbers{1, 2, 0}));
  expect_error(ErrorKind::Index, "9 is past 4", [&] { function(x, Numbers{9}, total); });
  expect_error(ErrorKind::Value, "empty", [&] { function(x, Numbers{0}, total); });
  EXPECT_EQ(numbers(total), Numbers{108});
}

TEST(Fixtures, DISABLED_WriteThoseOfThisBuild) {
  const std::vector variants = {every_step("x86-64"), every_step("x86-64-v4"),
                                every_step("aarch64")};
  const std::string module = module_path(runtime::kFormatVersion);
  const std::string cache = cache_path(cache::kSchemaVersion);
  if (!std::filesystem::exists(module)) api::save_variants(variants, module);
  if (!std::filesystem::exists(cache)) api::save_variants_named(variants, "every step", cache);
}

TEST(Fixtures, EveryModuleFormatRuns) {
  KILN_SKIP_UNLESS_X86();
  for (int64_t version = 1; version <= runtime::kFormatVersion; ++version) {
    expect_works(load(module_path(version)));
  }
}

TEST(Fixtures, EveryCacheSchemaServesAndTakesNewEntries) {
  KILN_SKIP_UNLESS_X86();
  for (int64_t version = 1; version <= cache::kSchemaVersion; ++version) {
    const Folder folder;
    const std::string copy = folder / "cache.db";
    std::filesystem::copy_file(cache_path(version), copy);
    std::filesystem::permissions(copy, std::filesystem::perms::owner_all);
    expect_works(load_named("every step", {.cache = "off:ro=" + copy}));
    save_named(load_named("every step", {.cache = copy}), "again", copy);
    expect_works(load_named("again", {.cache = copy}));
  }
}

// These two files hold generated code, as commit 9c61a79 compiled it. The first is routines.kiln,
// for x86-64 and sm_90.
using GeneratedFixtures = OnDevice;
KILN_TEST_ON(GeneratedFixtures, "cpu", "cuda");

TEST_P(GeneratedFixtures, EveryLibraryRoutineRuns) {
  KILN_SKIP_UNLESS_X86();
  const std::string architecture = runtime::target_for(device()).architecture;
  if (!device().is_host() && architecture != "sm_90") GTEST_SKIP() << "the fixture is for sm_90";
  const Function routines = load("tests/api/fixtures/format1_routines.kmod", {device()});
  Array calls = Array(int64_t{41}).to(device());
  const Array a(std::vector<double>{4, 2, 2, 10}, {2, 2});
  const std::vector<Array> results = routines(a, std::vector<double>{2, -8}, calls);
  const auto expect_near = [&](int position, const std::vector<double>& values) {
    EXPECT_THAT(results[position].to_vector<double>(),
                testing::Pointwise(testing::DoubleNear(1e-12), values));
  };
  expect_near(0, {14, 124});     // The traces of a and of its square.
  expect_near(1, {2, 0, 1, 3});  // Its Cholesky factor.
  expect_near(2, {1, -1});       // The solution.
  EXPECT_EQ(numbers(results[3]), (Numbers{1, 0}));
  expect_near(4, {2});
  EXPECT_EQ(calls.item<int64_t>(), 42);
}

TEST(Fixtures, NamedModulesWithACustomKernelAndACompiledLoopRun) {
  KILN_SKIP_UNLESS_X86();
  const Folder folder;
  const LoadOptions options{.cache = folder / "cache.db"};
  std::filesystem::copy_file("tests/api/fixtures/schema1_named.db", options.cache);
  std::filesystem::permissions(options.cache, std::filesystem::perms::owner_all);
  EXPECT_EQ(numbers(load_named("custom kernel", options)(Numbers{1, 2, 5})[0]),
            (Numbers{3, 6, 15}));
  EXPECT_EQ(numbers(load_named("compiled loop", options)(int64_t{100})[0]), Numbers{6});
}

}  // namespace
}  // namespace kiln::test
