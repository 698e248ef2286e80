#include "runtime/cuda/launcher.h"

#include <algorithm>
#include <climits>
#include <utility>

#include "base/fail.h"

namespace kiln::runtime::cuda {
namespace {

constexpr size_t kMostSentSingly = 2;
constexpr size_t kMostReplays = 256;

}  // namespace

std::span<uint64_t> Launcher::Run::arguments_of(size_t launch) {
  const size_t end =
      launch + 1 < launches.size() ? launches[launch + 1].first_argument : arguments.size();
  return std::span(arguments).first(end).subspan(launches[launch].first_argument);
}

void Launcher::add(LoadedCode& code, CUfunction kernel, int64_t grid, int block) {
  if (grid > INT_MAX) fail(ErrorKind::Value, "a grid of {} blocks is past CUDA's limit", grid);
  code_ = &code;
  run_.launches.push_back(
      {kernel, static_cast<unsigned>(grid), static_cast<unsigned>(block), run_.arguments.size()});
}

CUDA_KERNEL_NODE_PARAMS Launcher::describe(size_t launch) {
  pointers_.clear();
  for (uint64_t& argument : run_.arguments_of(launch)) pointers_.push_back(&argument);
  const Launch& which = run_.launches[launch];
  return {.func = which.kernel,
          .gridDimX = which.grid,
          .gridDimY = 1,
          .gridDimZ = 1,
          .blockDimX = which.block,
          .blockDimY = 1,
          .blockDimZ = 1,
          .kernelParams = pointers_.data()};
}

void Launcher::clear() {
  run_.launches.clear();
  run_.arguments.clear();
}

void Launcher::send(CUstream stream, bool may_replay) {
  try {
    if (!may_replay || waiting() <= kMostSentSingly) {
      send_each(stream);
    } else {
      send_as_graph(stream);
    }
  } catch (...) {
    clear();
    replays_.clear();  // One may be half patched.
    throw;
  }
  clear();
}

void Launcher::send_cooperatively(CUstream stream, CUdeviceptr barrier, int multiprocessors) {
  const CUDA_KERNEL_NODE_PARAMS launch = describe(0);
  const Run sent = std::exchange(run_, {});  // It holds the arguments.
  check(driver().cuMemsetD32Async(barrier, 0, 2, stream), "clear a barrier");
  int each = 0;
  check(driver().cuOccupancyMaxActiveBlocksPerMultiprocessor(&each, launch.func,
                                                             static_cast<int>(launch.blockDimX), 0),
        "size a launch");
  unsigned grid = std::min<unsigned>(launch.gridDimX, each * multiprocessors);
  CUresult result = CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE;
  // A process may have been given only a part of the GPU.
  for (; grid > 0 && result == CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE; grid /= 2) {
    result = driver().cuLaunchCooperativeKernel(launch.func, grid, 1, 1, launch.blockDimX, 1, 1, 0,
                                                stream, launch.kernelParams);
  }
  check(result, "launch a kernel");
}

void Launcher::send_each(CUstream stream) {
  for (size_t i = 0; i < waiting(); ++i) {
    const CUDA_KERNEL_NODE_PARAMS launch = describe(i);
    check(driver().cuLaunchKernel(launch.func, launch.gridDimX, 1, 1, launch.blockDimX, 1, 1, 0,
                                  stream, launch.kernelParams, nullptr),
          "launch a kernel");
  }
}

void Launcher::send_as_graph(CUstream stream) {
  uint64_t key = 0;
  for (const Launch& launch : run_.launches) {
    key = (key + reinterpret_cast<uintptr_t>(launch.kernel)) * 0x9e3779b97f4a7c15;
  }
  if (replays_.size() > kMostReplays) replays_.clear();
  Replay& replay = replays_[key];
  if (!std::ranges::equal(replay.run.launches, run_.launches, {}, &Launch::kernel,
                          &Launch::kernel)) {
    // Building a graph costs more than it saves on a function that is called once.
    replay = {.code = code_->shared_from_this(), .run = run_};
    send_each(stream);
    return;
  }
  if (replay.executable) {
    patch(replay);
  } else {
    build(replay);
  }
  std::swap(replay.run, run_);
  check(driver().cuGraphLaunch(replay.executable.get(), stream), "launch a CUDA graph");
}

void Launcher::build(Replay& replay) {
  CUgraph graph = nullptr;
  check(driver().cuGraphCreate(&graph, 0), "create a CUDA graph");
  replay.graph = own(context_, graph, driver().cuGraphDestroy);
  replay.nodes.resize(waiting());
  for (size_t i = 0; i < waiting(); ++i) {
    const CUDA_KERNEL_NODE_PARAMS launch = describe(i);
    check(driver().cuGraphAddKernelNode(&replay.nodes[i], graph,
                                        i > 0 ? &replay.nodes[i - 1] : nullptr, i > 0 ? 1 : 0,
                                        &launch),
          "add to a CUDA graph");
  }
  CUgraphExec executable = nullptr;
  check(driver().cuGraphInstantiate(&executable, graph, 0), "instantiate a CUDA graph");
  replay.executable = own(context_, executable, driver().cuGraphExecDestroy);
}

void Launcher::patch(Replay& replay) {
  for (size_t i = 0; i < waiting(); ++i) {
    const Launch& before = replay.run.launches[i];
    if (before.grid == run_.launches[i].grid && before.block == run_.launches[i].block &&
        std::ranges::equal(replay.run.arguments_of(i), run_.arguments_of(i))) {
      continue;
    }
    const CUDA_KERNEL_NODE_PARAMS launch = describe(i);
    check(
        driver().cuGraphExecKernelNodeSetParams(replay.executable.get(), replay.nodes[i], &launch),
        "update a CUDA graph");
  }
}

}  // namespace kiln::runtime::cuda
