#include "runtime/cuda/while_graph.h"

#include <cstddef>
#include <utility>

namespace kiln::runtime::cuda {
namespace {

static_assert(offsetof(format::Status, check) == 0 && offsetof(format::Status, caller) == 4 &&
              format::Status::kStopped == -1);

// Ends a trip. The status is across the bus, so only one trip in 16 reads it; which ones, if loops
// run at once, does not matter. This is PTX, so that a saved module needs no NVRTC.
constexpr const char* kTest = R"(
.version 8.4
.target sm_70
.address_size 64
.extern .func cudaGraphSetConditional(.param .b64 handle, .param .b32 value);
.global .u32 trips;
.visible .entry kiln_test(.param .u64 node, .param .u64 condition, .param .u64 status) {
  .reg .b64 address, words;
  .reg .b32 flag, check, caller, trip;
  .reg .pred polls, goes_on;
  ld.param.u64 address, [condition];
  ld.u8 flag, [address];
  ld.param.u64 address, [status];
  atom.global.inc.u32 trip, [trips], 15;
  setp.eq.u32 polls, trip, 0;
  mov.b64 words, 0;
  @polls ld.volatile.u64 words, [address];
  mov.b64 {check, caller}, words;
  setp.ne.u32 goes_on, flag, 0;
  setp.eq.and.u32 goes_on, check, 0, goes_on;
  setp.ne.and.s32 goes_on, caller, -1, goes_on;
  selp.u32 flag, 1, 0, goes_on;
  ld.param.u64 address, [node];
  {
    .param .b64 first;
    .param .b32 second;
    st.param.b64 [first], address;
    st.param.b32 [second], flag;
    call.uni cudaGraphSetConditional, (first, second);
  }
  ret;
}
)";

const ConditionalNodes& conditional_nodes() { return driver().conditional_nodes.value(); }

// Work that is put in the stream joins the graph. Ends the capture if an error unwinds.
class Capture {
 public:
  Capture(CUstream stream, CUgraph graph) : stream_(stream) {
    check(conditional_nodes().cuStreamBeginCaptureToGraph(stream, graph, nullptr, nullptr, 0,
                                                          CU_STREAM_CAPTURE_MODE_RELAXED),
          "record a loop");
  }
  Capture(const Capture&) = delete;
  Capture& operator=(const Capture&) = delete;
  ~Capture() { end(); }

  CUresult end() {
    CUgraph graph = nullptr;
    return stream_ == nullptr ? CUDA_SUCCESS
                              : end_capture_(std::exchange(stream_, nullptr), &graph);
  }

 private:
  decltype(&cuStreamEndCapture) end_capture_ = conditional_nodes().cuStreamEndCapture;
  CUstream stream_;
};

}  // namespace

std::shared_ptr<CUgraphExec_st> make_while_graph(Gpu& gpu, CUstream stream, const void* condition,
                                                 void* status, const std::function<void()>& trip) {
  auto* const test = static_cast<CUfunction>(gpu.own_code(kTest).entry("kiln_test"));
  CUgraph graph = nullptr;
  check(driver().cuGraphCreate(&graph, 0), "create a CUDA graph");
  const auto owner = own(gpu.context(), graph, driver().cuGraphDestroy);
  CUgraphNodeParams node = {.type = CU_GRAPH_NODE_TYPE_CONDITIONAL};
  node.conditional = {.type = CU_GRAPH_COND_TYPE_WHILE, .size = 1, .ctx = gpu.context()};
  check(conditional_nodes().cuGraphConditionalHandleCreate(
            &node.conditional.handle, graph, gpu.context(), 1, CU_GRAPH_COND_ASSIGN_DEFAULT),
        "make a loop's condition");
  CUgraphNode added = nullptr;
  check(conditional_nodes().cuGraphAddNode(&added, graph, nullptr, nullptr, 0, &node),
        "add to a CUDA graph");

  Capture capture(stream, node.conditional.phGraph_out[0]);
  trip();
  std::array<void*, 3> arguments = {&node.conditional.handle, static_cast<void*>(&condition),
                                    static_cast<void*>(&status)};
  check(driver().cuLaunchKernel(test, 1, 1, 1, 1, 1, 1, 0, stream, arguments.data(), nullptr),
        "launch a kernel");
  check(capture.end(), "record a loop");
  CUgraphExec executable = nullptr;
  check(driver().cuGraphInstantiate(&executable, graph, 0), "instantiate a CUDA graph");
  // The condition and the body belong to the graph, which therefore lives as long.
  return own(gpu.context(), executable,
             [owner](CUgraphExec done) { driver().cuGraphExecDestroy(done); });
}

}  // namespace kiln::runtime::cuda
