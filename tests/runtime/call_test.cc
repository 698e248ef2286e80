// Calls of hand-written modules, on each device.
#include <numeric>

#include "runtime/devices.h"
#include "runtime/executable.h"
#include "runtime/inspect.h"
#include "tests/runtime/sketch.h"
#include "tests/runtime/support.h"

namespace kiln::test {
namespace {

using Role = Sketch::Role;
using testing::HasSubstr;

class Calls : public OnDevice {
 protected:
  static Array on_device(const Numbers& values) { return Array(values).to(device()); }
  static Array view_of(const Array& array) {
    return Array::view(array.dtype(), array.shape(), array.data(), array.device());
  }

  // table[index].
  static Function lookup() {
    Sketch sketch(device());
    const Extent n = sketch.dim("n");
    const Extent m = sketch.dim("m");
    sketch.module.checks = {{ErrorKind::Index, "index {value} is past {size}", m}};
    sketch.add(sketch.kernel({sketch.input("table", m), sketch.input("index", n), sketch.output(n)},
                             n, "if (b[i] < k) c[i] = a[b[i]]; else { c[i] = 0; FAIL(0, b[i]); }",
                             m));
    return sketch.build();
  }

  // total += x, in place.
  static Function accumulator(Role role, const std::string& check = "") {
    Sketch sketch(device());
    sketch.module.checks = {{ErrorKind::Value, "{value} is negative"}};
    const int total =
        sketch.output_in(sketch.input("total", 2, role), 2, role == Role::State ? 0 : -1);
    sketch.add(sketch.kernel({total, sketch.input("x", 2)}, 2, "a[i] += b[1 - i];" + check));
    return sketch.build();
  }
};
KILN_TEST_ON(Calls, "cpu", "cuda", "opencl");

Numbers counting(int64_t size, int64_t first = 0) {
  Numbers values(size);
  std::iota(values.begin(), values.end(), first);
  return values;
}

TEST_P(Calls, OneModuleServesEverySize) {
  const Function f = adder(device(), 5).build();
  EXPECT_EQ(f.inputs()[0].type, "i64[n]");
  for (const int64_t size : {0, 1, 7, 20'003, 3'000'001, 7}) {
    const Array y = f(counting(size))[0];
    EXPECT_EQ(y.device(), device());
    EXPECT_NE(y.data(), nullptr);
    EXPECT_TRUE(numbers(y) == counting(size, 5)) << size;
  }
}

TEST_P(Calls, BadArgumentsAreNamed) {
  Sketch sketch(device());
  sketch.input("x", sketch.dim("n"));
  sketch.input("y", sketch.symbols.multiply(sketch.dim("n"), 2));
  const Function f = sketch.build();
  const Numbers two = {1, 2};
  expect_error(ErrorKind::Type, "takes 2 arguments (x, y), but got 1", [&] { f(two); });
  expect_error(ErrorKind::Type, "'x' must be i64[n], but is f64[1]",
               [&] { f(std::vector{1.0}, two); });
  expect_error(ErrorKind::Type, "is a null array", [&] { f(Array(), two); });
  expect_error(ErrorKind::Value, "but is i64[]", [&] { f(int64_t{1}, two); });
  expect_error(ErrorKind::Value, "must be i64[2*n], but is i64[3]", [&] { f(two, counting(3)); });
  expect_error(ErrorKind::Value, "while n is already 2", [&] { f(two, two); });
  EXPECT_TRUE(f(two, counting(4)).empty());
  if (device().is_host()) return;
  expect_error(ErrorKind::Value, "must be on cpu",
               [&] { adder("cpu", 1).build()(on_device(two)); });
}

TEST_P(Calls, AFailedCheckIsRaisedByTheReadAndTheNextCallWorks) {
  const Function f = lookup();
  const Array table = on_device({2, 0, 1});
  expect_error(ErrorKind::Index, "index 7 is past 3", [&] { numbers(f(table, Numbers{1, 7})[0]); });
  expect_error(ErrorKind::Index, "index 3 is past 3", [&] { f(table, Numbers{3})[0].wait(); });
  EXPECT_EQ(numbers(f(table, Numbers{1, 0})[0]), (Numbers{0, 2}));
}

TEST_P(Calls, AFailureFollowsTheResultsThatDependOnItAndNoOthers) {
  const Function f = lookup();
  const Array table = on_device({1, 2, 0});
  for (const int length : {1, 100}) {
    expect_error(ErrorKind::Index, "index 9", [&] {
      Array index = f(table, Numbers{9})[0];
      for (int i = 0; i < length; ++i) index = f(table, index)[0];
      index.wait();
    });
  }
  Array index = on_device({0});
  for (int i = 0; i < 700; ++i) {
    if (!device().is_host()) f(table, Numbers{9});
    index = f(table, index)[0];
  }
  EXPECT_EQ(numbers(index), Numbers{700 % 3});
}

TEST_P(Calls, StateIsUpdatedInPlaceUnlessItIsShared) {
  const Function f = accumulator(Role::State);
  EXPECT_TRUE(f.outputs().empty());
  Array total = Numbers{0, 0};
  f(total, Numbers{2, 1});
  EXPECT_EQ(total.device(), device());
  const void* address = total.data();
  f(total, Numbers{2, 1});
  EXPECT_EQ(total.data(), address);
  const Array snapshot = total;
  f(total, total);
  EXPECT_EQ(numbers(snapshot), (Numbers{2, 4}));
  EXPECT_EQ(numbers(total), (Numbers{6, 6}));
  expect_error(ErrorKind::Type, "must be given as a variable", [&] { f(snapshot, snapshot); });
}

TEST_P(Calls, AStateViewIsUpdatedWhereItLies) {
  const Function f = accumulator(Role::State);
  for (const Array& memory : {on_device({1, 2}), Array(Numbers{1, 2})}) {
    Array total = view_of(memory);
    f(total, Numbers{20, 10});
    f(total, view_of(memory));
    EXPECT_EQ(numbers(memory), (Numbers{33, 33}));
  }
}

TEST_P(Calls, AFailedCallChangesNoState) {
  const Function f = accumulator(Role::State, "if (b[i] < 0) FAIL(0, b[i]);");
  const Array memory = on_device({1, 2});
  for (const bool is_view : {false, true}) {
    Array total = is_view ? view_of(memory) : on_device({1, 2});
    expect_error(ErrorKind::Value, "-5 is negative", [&] { f(total, Numbers{3, -5}); });
    EXPECT_EQ(numbers(total), (Numbers{1, 2}));
    f(total, Numbers{1, 1});
    EXPECT_EQ(numbers(total), (Numbers{2, 3}));
  }
}

TEST_P(Calls, ADonatedArgumentGivesUpItsMemory) {
  const Function f = accumulator(Role::Donated);
  Array total = on_device({1, 2});
  const void* address = total.data();
  const Array sum = f(total, Numbers{20, 10})[0];
  EXPECT_FALSE(total);
  EXPECT_EQ(sum.data(), address);
  EXPECT_EQ(numbers(f(view_of(sum), sum)[0]), (Numbers{33, 33}));
  EXPECT_EQ(numbers(sum), (Numbers{11, 22}));
}

TEST_P(Calls, ResultsGoToTheCallersArraysEvenIfThoseAreArguments) {
  Sketch sketch(device());
  const Extent n = sketch.dim("n");
  sketch.add(sketch.kernel({sketch.input("x", n), sketch.output(n)}, n, "b[i] = a[n - 1 - i];"));
  const Function reverse = sketch.build();
  Array x = on_device(counting(1000));
  const Array memory = Array::empty(DType::I64, {1000}, device());
  Array y = view_of(memory);
  reverse.call({&x, 1}, {&y, 1});
  EXPECT_EQ(numbers(memory)[0], 999);
  Array same = view_of(memory);
  reverse.call({&y, 1}, {&same, 1});
  EXPECT_EQ(numbers(memory), counting(1000));
  Array host = Numbers(1000);
  reverse.call({&x, 1}, {&host, 1});
  EXPECT_EQ(numbers(host)[1], 998);
  Array small = on_device({1});
  expect_error(ErrorKind::Value, "must be i64[1000]", [&] { reverse.call({&x, 1}, {&small, 1}); });
}

TEST_P(Calls, AMisalignedViewIsCopied) {
  if (device().backend == Backend::OpenCl) GTEST_SKIP() << "a cl_mem has no address";
  const Array memory = on_device({1 << 8, 2 << 8, 0});
  const Array shifted =
      Array::view(DType::I64, {2}, static_cast<char*>(memory.data()) + 1, device());
  EXPECT_EQ(numbers(adder(device(), 10).build()(shifted)[0]), (Numbers{11, 12}));
}

TEST_P(Calls, ASizeCanDependOnData) {
  Sketch sketch(device());
  const int size = sketch.input("size", 1);
  const Extent measured = sketch.symbols.variable();
  const Extent longer = sketch.symbols.add(measured, 1);
  sketch.module.checks = {{ErrorKind::Value, "nothing to choose from"}};
  sketch.add({format::Measure{size, measured.symbol}});
  sketch.add({format::Require{measured, 1, 0}});
  sketch.add(
      sketch.kernel({sketch.constant({10}), sketch.output(longer)}, longer, "b[i] = a[0] + i;"));
  const Function f = sketch.build();
  EXPECT_EQ(numbers(f(Numbers{2})[0]), counting(3, 10));
  EXPECT_EQ(numbers(f(Numbers{50'000})[0]), counting(50'001, 10));
  expect_error(ErrorKind::Value, "nothing to choose from", [&] { f(Numbers{0}); });
  expect_error(ErrorKind::Value, "from the data is -1", [&] { f(Numbers{-1}); });
}

TEST_P(Calls, LoopsAndBranches) {
  // x += 0 + 1 + ... + 9; doubled while below 1000; then negated if asked.
  Sketch sketch(device());
  const int x = sketch.output(1);
  const int go = sketch.temporary(1);
  const Extent counter = sketch.symbols.variable();
  const format::Step test = sketch.kernel({x, go}, 1, "b[0] = a[0] < 1000;");
  sketch.add(sketch.copy(sketch.input("x", 1), x));
  sketch.add({format::Loop{.count = 10,
                           .counter = counter.symbol,
                           .body = {test, sketch.kernel({x}, 1, "a[0] += k;", counter), test}}});
  sketch.add({format::Loop{.condition = go, .body = {sketch.kernel({x}, 1, "a[0] *= 2;"), test}}});
  sketch.add(
      {format::Branch{sketch.input("negate", 1), {sketch.kernel({x}, 1, "a[0] *= -1;")}, {}}});
  const Function f = sketch.build();
  EXPECT_EQ(numbers(f(Numbers{5}, Numbers{0})[0]), Numbers{1600});
  EXPECT_EQ(numbers(f(Numbers{2000}, Numbers{1})[0]), Numbers{-2045});

  const std::string plan = runtime::describe_plan(f.executable().module);
  EXPECT_THAT(plan, HasSubstr("    while b1:\n      launch kernel2(b0) on " + device().name()));
  const std::vector<Array> arguments = {on_device({5}), on_device({0})};
  const std::vector<runtime::StepTime> times = runtime::time_steps(f, arguments, 2);
  ASSERT_EQ(times.size(), 6);
  EXPECT_EQ(times[4].name, "kernel2");
  EXPECT_EQ(times[4].runs, 5);
  EXPECT_EQ(times[4].bytes_moved, 40);
  EXPECT_GT(times[4].seconds, 0);
}

// On CUDA these launches are a graph, whose addresses and grids change from call to call.
TEST_P(Calls, ManyThreadsCallOneLongPlan) {
  Sketch sketch(device());
  const Extent n = sketch.dim("n");
  int last = sketch.input("x", n);
  for (int i = 0; i < 5; ++i) {
    const int next = i == 4 ? sketch.output(n) : sketch.temporary(n);
    sketch.add(sketch.kernel({last, next}, n, "b[i] = a[i] + 1;"));
    last = next;
  }
  const Function f = sketch.build();
  const int64_t launches = stats().launches;
  on_threads(8, [&](int thread) {
    std::vector<Array> results(40);
    for (int i = 0; i < 40; ++i) results[i] = f(counting(1 + i / 3 * 50, thread))[0];
    for (int i = 0; i < 40; ++i)
      ASSERT_EQ(numbers(results[i]), counting(1 + i / 3 * 50, thread + 5));
  });
  EXPECT_EQ(stats().launches - launches, 8 * 40 * 5);
}

TEST_P(Calls, APlanGoesFromTheHostToADeviceAndBack) {
  for (const bool mapped : {false, true}) {
    Sketch sketch("cpu");
    const Extent n = sketch.dim("n");
    const int x = sketch.input("x", n);
    const int back = sketch.temporary(n);
    const int there = sketch.on(device()).temporary(n);
    const int sum = sketch.temporary(n);
    const int y = sketch.input("y", n);
    for (const int buffer : {there, sum, y}) sketch.module.buffers[buffer].mapped = mapped;
    sketch.add(sketch.copy(x, there));
    sketch.add(sketch.kernel({there, y, sum}, n, "c[i] = 2 * a[i] - b[i];"));
    sketch.add(sketch.copy(sum, back));
    sketch.add(sketch.copy(sum, sketch.on("cpu").output(n)));
    sketch.add(sketch.kernel({back, sketch.output(n)}, n, "b[i] = a[i] + 1;"));
    const Function f = sketch.build();
    for (const int64_t size : {3, 10'000, 500'000, 3}) {
      const Stats before = stats();
      const std::vector<Array> results = f(counting(size, size), counting(size));
      EXPECT_TRUE(numbers(results[0]) == counting(size, 2 * size));
      EXPECT_TRUE(numbers(results[1]) == counting(size, 2 * size + 1));
      EXPECT_EQ(stats().transfers - before.transfers, device().is_host() ? 0 : 4);
      EXPECT_EQ(stats().transfer_bytes - before.transfer_bytes, device().is_host() ? 0 : 32 * size);
    }
  }
}

TEST_P(Calls, APlanSpansEveryDevice) {
  Sketch sketch(device());
  int last = sketch.input("x", 3);
  int count = 0;
  for (const DeviceInfo& info : list_devices()) {
    if (!info.available) continue;
    const int next = sketch.on(info.device).temporary(3);
    sketch.add(sketch.copy(last, next));
    sketch.add(sketch.kernel({next}, 3, "a[i] += 1;"));
    last = next;
    ++count;
  }
  sketch.add(sketch.copy(last, sketch.on(device()).output(3)));
  EXPECT_EQ(numbers(sketch.build()(counting(3))[0]), counting(3, count));
}

TEST_P(Calls, MemoryIsReusedLimitedAndGivenBack) {
  runtime::Context& context = runtime::context_of(device());
  const Function f = adder(device(), 1).build();
  const Array x = on_device(counting(100'000));
  const int64_t idle = context.pool().use().in_use;
  const void* address = f(x)[0].data();
  for (int i = 0; i < 100; ++i) ASSERT_EQ(f(x)[0].data(), address);
  EXPECT_EQ(context.pool().use().in_use, idle);

  const int64_t limit = context.pool().use().limit;
  context.pool().set_limit(idle + 1000);
  expect_error(ErrorKind::OutOfMemory, "would pass the limit", [&] { f(x); });
  context.pool().set_limit(limit);
  expect_error(ErrorKind::OutOfMemory, device().name(),
               [&] { Array::empty(DType::F64, {int64_t{1} << 46}, device()); });
  EXPECT_EQ(numbers(f(x)[0]).back(), 100'000);
  context.trim();
  EXPECT_EQ(context.pool().use().cached, 0);
  EXPECT_EQ(context.pool().use().peak, idle);
}

TEST_P(Calls, AForkedChildHasTheHostAndIsToldWhyNotTheGpu) {
  const Function f = adder(device(), 1).build();
  Array result = f(counting(200'000))[0];
  const Array read = result.to("cpu");
  EXPECT_TRUE(in_child([&] {
    EXPECT_TRUE(numbers(read) == counting(200'000, 1));
    result = {};
    if (device().is_host()) {
      EXPECT_EQ(numbers(f(Numbers{1})[0]), Numbers{2});
    } else {
      expect_error(ErrorKind::Device, "'spawn'", [&] { f(Numbers{1}); });
    }
  }));
  EXPECT_EQ(numbers(f(result)[0]).back(), 200'001);
}

TEST(Arrays, BadShapesAndReadsAreRefused) {
  expect_error(ErrorKind::Value, "negative", [] { Array::empty(DType::F32, {2, -1}); });
  expect_error(ErrorKind::Value, "past the limit",
               [] { Array::empty(DType::F32, {1L << 40, 1L << 40}); });
  expect_error(ErrorKind::Value, "has 4 elements, not 2", [] { Array(Numbers{1, 2}, {2, 2}); });
  expect_error(ErrorKind::Value, "null address", [] { Array::view(DType::F32, {1}, nullptr); });
  expect_error(ErrorKind::Type, "holds f64, not f32", [] { Array(1.0).item<float>(); });
  expect_error(ErrorKind::Value, "past the limit", [] { Array::empty(DType::U8, {0, 1L << 60}); });
  EXPECT_EQ(Array::empty(DType::F32, {1L << 40, 0}).bytes(), 0);
  for (const int64_t size : {0, 1, 1000, 1'000'000}) {
    EXPECT_EQ(reinterpret_cast<uintptr_t>(Array::empty(DType::U8, {size}).data()) % 64, 0);
  }
}

TEST(Devices, AnAbsentOneIsAnErrorAndIsListedWithItsReason) {
  for (const char* name : {"cuda:99", "opencl:9:9"}) {
    expect_error(ErrorKind::Device, "", [&] { Array::empty(DType::F32, {1}, name); });
  }
  std::set<Backend> listed;
  for (const DeviceInfo& info : list_devices()) {
    listed.insert(info.device.backend);
    EXPECT_FALSE(info.description.empty());
  }
  EXPECT_EQ(listed.size(), 3);
}

}  // namespace
}  // namespace kiln::test
