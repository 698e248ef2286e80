// Gathers kernel launches, and sends a run of them that it has seen before as one CUDA graph.
#pragma once

#include <unordered_map>

#include "runtime/context.h"
#include "runtime/cuda/driver.h"

namespace kiln::runtime::cuda {

class Launcher {
 public:
  explicit Launcher(CUcontext context) : context_(context) {}

  // `code` must live until the next `send`.
  void add(LoadedCode& code, CUfunction kernel, int64_t grid, int block);
  // For the kernel added last. Each is a pointer or an int64.
  void add_argument(uint64_t bits) { run_.arguments.push_back(bits); }

  size_t waiting() const { return run_.launches.size(); }
  void clear();
  // Needs the context to be current. A stream that is being recorded cannot take a graph.
  void send(CUstream stream, bool may_replay);
  // In its place, for the one launch that waits, as format::Launch::is_cooperative describes.
  void send_cooperatively(CUstream stream, CUdeviceptr barrier, int multiprocessors);

 private:
  struct Launch {
    CUfunction kernel;
    unsigned grid, block;
    size_t first_argument;
  };
  struct Run {
    std::span<uint64_t> arguments_of(size_t launch);

    std::vector<Launch> launches;
    std::vector<uint64_t> arguments;
  };
  struct Replay {
    std::shared_ptr<LoadedCode> code;  // Keeps the kernels' addresses from being reused.
    Run run;                           // What `executable` would do now.
    std::shared_ptr<CUgraph_st> graph;
    std::shared_ptr<CUgraphExec_st> executable;
    std::vector<CUgraphNode> nodes;
  };

  // Valid until the next call.
  CUDA_KERNEL_NODE_PARAMS describe(size_t launch);
  void send_each(CUstream stream);
  void send_as_graph(CUstream stream);
  void build(Replay& replay);
  void patch(Replay& replay);

  CUcontext context_;
  LoadedCode* code_ = nullptr;
  Run run_;
  std::vector<void*> pointers_;
  std::unordered_map<uint64_t, Replay> replays_;  // By a hash of the kernels.
};

}  // namespace kiln::runtime::cuda
