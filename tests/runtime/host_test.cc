// The thread pool and the compilers. Nothing here needs a GPU.
#include <elf.h>
#include <atomic>
#include <cmath>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <thread>

#include "runtime/compile/compile.h"
#include "runtime/cpu/architecture.h"
#include "runtime/cpu/control_groups.h"
#include "runtime/cpu/thread_pool.h"
#include "runtime/cuda/cuda.h"
#include "runtime/devices.h"
#include "runtime/host_call.h"
#include "runtime/plan.h"
#include "tests/runtime/sketch.h"
#include "tests/runtime/support.h"

namespace kiln::test {
namespace {

namespace cpu = runtime::cpu;

// Finishes only if `count` threads are in the loop at once.
void meet(int count) {
  std::atomic<int> arrived = 0;
  cpu::parallel_each(count, [&](int64_t) {
    for (++arrived; arrived < count;) std::this_thread::yield();
  });
}

TEST(ThreadPool, RunsEachIndexOnceForManyCallersAndNestedLoops) {
  cpu::set_thread_count(5);
  on_threads(6, [](int thread) {
    for (int count = 0; count < 200; ++count) {
      std::vector<int> visits(count * size_t{3});
      cpu::parallel_each(count, [&](int64_t i) {
        cpu::parallel_each(3, [&](int64_t j) { visits[3 * i + j] += thread + 1; });
      });
      ASSERT_EQ(visits, std::vector(visits.size(), thread + 1));
    }
  });
  cpu::set_thread_count(0);
}

TEST(ThreadPool, WakesFromSleepAndStartsAgainAfterAFork) {
  cpu::set_thread_count(3);
  meet(3);
  std::this_thread::sleep_for(std::chrono::milliseconds(20));
  meet(3);
  EXPECT_TRUE(in_child([] { meet(3); }));
  cpu::set_thread_count(0);
}

TEST(ThreadPool, FollowsTheEnvironmentAndTheAffinityMask) {
  const auto count_with = [](const char* setting) {
    setenv("KILN_THREADS", setting, 1);
    return cpu::thread_count();
  };
  EXPECT_TRUE(in_child([&] {
    expect_error(ErrorKind::Value, "KILN_THREADS must be", [&] { count_with("many"); });
    EXPECT_EQ(count_with("7"), 7);
  }));
  EXPECT_TRUE(in_child([&] {
    cpu_set_t one{};
    CPU_SET(sched_getcpu(), &one);
    sched_setaffinity(0, sizeof one, &one);
    EXPECT_EQ(count_with(""), 1);
  }));
}

TEST(ControlGroups, TheLeastLimitAboveTheProcessCountsInBothVersions) {
  using Limits = std::pair<int64_t, int64_t>;
  const auto limits = [](const char* memberships, const std::map<std::string, const char*>& files) {
    const Folder folder;
    std::ofstream(folder / "own") << memberships;
    for (const auto& [name, text] : files) {
      std::filesystem::create_directories(std::filesystem::path(folder / name).parent_path());
      std::ofstream(folder / name) << text << '\n';
    }
    const cpu::GroupLimits found = cpu::read_group_limits(folder / "own", folder.path());
    return Limits(found.cores.value_or(0), found.memory_bytes.value_or(0));
  };
  EXPECT_EQ(limits("0::/\n", {{"cpu.max", "max 100000"}, {"memory.max", "max"}}), Limits(0, 0));
  EXPECT_EQ(limits("0::/jobs/mine\n", {{"jobs/cpu.max", "250000 100000"},
                                       {"jobs/mine/cpu.max", "800000 100000"},
                                       {"jobs/mine/memory.max", "4096"},
                                       {"jobs/other/memory.max", "1"}}),
            Limits(3, 4096));
  // As in a container, whose own group is mounted as the root.
  EXPECT_EQ(limits("5:cpuset:/\n4:cpu,cpuacct:/docker/a\n3:memory:/b\n",
                   {{"cpu/cpu.cfs_quota_us", "50000"},
                    {"cpu/cpu.cfs_period_us", "100000"},
                    {"memory/memory.limit_in_bytes", "9223372036854771712"},
                    {"memory/b/memory.limit_in_bytes", "8192"}}),
            Limits(1, 8192));
  EXPECT_EQ(limits("1:cpu:/\n", {{"cpu/cpu.cfs_quota_us", "-1"}, {"cpu/cpu.cfs_period_us", "9"}}),
            Limits(0, 0));
}

TEST(HostCall, RunsLoopsAgainAndAgainAndRecoversFromAFailedCheck) {
  Sketch sketch("cpu");
  const int x = sketch.input("x", 1), y = sketch.output(1);
  const Extent counter = sketch.symbols.variable();
  sketch.module.checks = {{ErrorKind::Value, "negative"}};
  sketch.add(sketch.kernel({x, y}, 1, "if (a[0] < 0) FAIL(0, 0); b[0] = a[0];"));
  sketch.add({format::Loop{4, counter.symbol, -1, {sketch.kernel({y}, 1, "a[0] += k;", counter)}}});
  const auto call = runtime::HostCall::make(sketch.build());
  ASSERT_NE(call, nullptr);
  int64_t result = 0;
  call->set_result(0, &result);
  for (const int64_t argument : {10, -1, 20}) {
    call->set_argument(0, &argument);
    EXPECT_EQ(call->run(), argument >= 0);
    EXPECT_TRUE(argument < 0 || result == argument + 6);
  }
  EXPECT_EQ(runtime::HostCall::make(adder("cpu", 1).build()), nullptr);
}

TEST(Libraries, AModuleNamesThoseOfItsDevicesAndRoutines) {
  const auto needs = [](Device device, Routine routine) {
    return runtime::libraries_of(
        {.units = {{{device}}}, .steps = {{format::LibraryCall{routine}}}});
  };
  EXPECT_THAT(needs("cpu", Routine::ArgSort), testing::IsEmpty());
  EXPECT_THAT(needs("cpu", Routine::Lu), testing::ElementsAre("OpenBLAS"));
  EXPECT_THAT(needs("cuda", Routine::Matmul), testing::ElementsAre("CUDA driver", "cuBLAS"));
  EXPECT_THAT(needs("cuda", Routine::Cholesky),
              testing::ElementsAre("CUDA driver", "cuBLAS", "cuSOLVER"));
}

TEST(Clang, ThreadsCompileAtOnceAndEachGetsItsOwnCode) {
  on_threads(32, [](int thread) {
    EXPECT_EQ(numbers(adder("cpu", thread).build()(Numbers{100})[0]), Numbers{100 + thread});
  });
}

TEST(Clang, CallsImportsAndLibmButNeverContracts) {
  // The first level of x86-64 has no instruction for floor.
  Sketch sketch("cpu", runtime::cpu::host_processor().family == &kX86 ? "x86-64" : "");
  sketch.add(sketch.kernel({sketch.input("x", 2), sketch.output(2)}, 1,
                           "b[0] = __builtin_floor(((double (*)(double))kiln_imports[0])(a[0]));"
                           "float p = a[1], q = a[0] + 4, r = p * q; b[1] = p * q - r;"));
  format::Unit& unit = sketch.module.units[0];
  unit.source.insert(0, "extern \"C\" { void* kiln_imports[1]; }\n");
  unit.imports = {"exp"};
  for (const Target& target : {unit.target, runtime::target_for("cpu")}) {
    unit.target = target;
    EXPECT_EQ(numbers(sketch.build()(Numbers{3, 2396747})[0]), (Numbers{20, 0}));
  }
}

TEST(Clang, CompilesForEveryProcessorAndAsksForLibm) {
  for (const Processor& processor : kProcessors) {
    Sketch sketch("cpu", std::string(processor.name));
    sketch.add(sketch.kernel({sketch.output(1)}, 1,
                             "static_assert((char)-1 < 0); a[0] = __builtin_cbrt(a[0]);"));
    const std::string binary = sketch.compiled().units[0].binary;
    Elf64_Ehdr header{};
    ASSERT_GT(binary.size(), sizeof header);
    std::memcpy(&header, binary.data(), sizeof header);
    EXPECT_EQ(header.e_machine, processor.name == "aarch64" ? EM_AARCH64 : EM_X86_64);
    EXPECT_THAT(binary, testing::HasSubstr("libm.so.6")) << processor.name;
  }
}

TEST(Compilers, ReportBadSourceAndBadArchitectures) {
  for (const auto& [device, architecture] : {std::pair{"cpu", "x86-64-v4"}, {"cuda", "sm_90"}}) {
    Sketch sketch(device, architecture);
    sketch.add(sketch.kernel({sketch.output(1)}, 1, "a[0] = nonsense;"));
    expect_error(ErrorKind::Internal, "nonsense", [&] { sketch.compiled(); });
  }
  expect_error(ErrorKind::Value, "unknown architecture 'sm_90; rm'",
               [] { Sketch("cuda", "sm_90; rm"); });
  expect_error(ErrorKind::Value, "cannot compile for sm_20",
               [] { adder("cuda", 1, "sm_20").compiled(); });
}

TEST(Nvrtc, MakesCubinsAndPtx) {
  EXPECT_EQ(runtime::target_for("cuda", "sm_90").multiprocessors, 132);
  EXPECT_THAT(adder("cuda", 1, "compute_80").compiled().units[0].binary,
              testing::HasSubstr(".target sm_80"));
  const format::Unit unit = adder("cuda", 1, "sm_90").compiled().units[0];
  EXPECT_THAT(unit.binary, testing::StartsWith("\177ELF"));
  format::Module library{.units = {{unit.target, std::string(runtime::cuda::library_kernels())}}};
  runtime::compile_units(library);
  EXPECT_THAT(library.units[0].binary, testing::HasSubstr("kiln_library_factor_double"));
}

TEST(Cuda, PtxNeedsADriverAsNewAsItsCompiler) {
  using runtime::cuda::cuda_version_of_ptx;
  EXPECT_EQ(cuda_version_of_ptx("//\n.version 9.5\n.target sm_80"), 13050);
  EXPECT_EQ(cuda_version_of_ptx("//\n.version 8.4\n"), 12040);
  EXPECT_EQ(cuda_version_of_ptx("//\n.version 8.8\n"), 12090);
  EXPECT_EQ(cuda_version_of_ptx("//\n.version "), std::nullopt);
  const std::string ptx = adder("cuda", 1, "compute_80").compiled().units[0].binary;
  EXPECT_EQ(cuda_version_of_ptx(ptx).value_or(0) / 1000, 13);
}

TEST(Cuda, PrefersTheNewestCubinThatRunsAndThenPtx) {
  const auto on_sm_86 = [](const char* name) {
    const auto architecture = runtime::cuda::parse_architecture(name);
    return architecture ? runtime::cuda::suitability(*architecture, 86).value_or(-1) : -2;
  };
  EXPECT_GT(on_sm_86("sm_86"), on_sm_86("sm_80"));
  EXPECT_GT(on_sm_86("sm_80"), on_sm_86("compute_86"));
  EXPECT_GT(on_sm_86("compute_86"), on_sm_86("compute_75"));
  for (const char* name : {"sm_75", "sm_89", "sm_90", "compute_89"}) EXPECT_EQ(on_sm_86(name), -1);
}

}  // namespace
}  // namespace kiln::test
