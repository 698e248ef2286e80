// One caller's work on a GPU, in the GPU's own stream or in the caller's.
#pragma once

#include "runtime/cuda/gpu.h"
#include "runtime/cuda/launcher.h"

namespace kiln::runtime::cuda {

class Libraries;

class StreamQueue : public Queue {
 public:
  // Copies up to this size go through the queue's own pinned memory.
  static constexpr int64_t kLargestStaged = int64_t{128} << 10;

  explicit StreamQueue(Gpu& gpu);

  void begin(void* stream) override;
  void end() override;
  Memory allocate(int64_t bytes) override;
  void* map(int64_t bytes) override;
  void launch(LoadedCode& code, void* entry, const format::Launch& launch, const Frame& frame,
              void* status) override;
  void call_library(LoadedCode* code, const format::LibraryCall& call, const Frame& frame) override;
  void launch_custom(const CustomLaunch& launch) override;
  void copy(void* to, const void* from, int64_t bytes) override;
  void upload(void* to, const void* from, int64_t bytes) override;
  void download(void* to, const void* from, int64_t bytes) override;
  bool repeat(const void* condition, void* status, const std::function<void()>& trip) override;
  void flush() override;
  void wait() override;
  void abandon() override;
  Memory new_status(bool can_stop) override;
  format::Status read_status(const void* status) override;
  double time(const std::function<void()>& work) override;

  // Device memory that lasts until `end`, ready in the stream. For library calls.
  void* scratch(int64_t bytes);
  // The same, but every library call gets the same memory, so a loop of them needs no more.
  void* reused_scratch(int64_t bytes);

 private:
  struct Delivery {
    void* to;
    const void* from;
    int64_t bytes;
  };

  // Makes the context current, with the stream ready for one more operation.
  Current enter();
  void await_loops();
  CUstream side_stream();
  void order(CUstream first, CUstream then);
  void* stage(int64_t bytes);
  bool is_mapped(const void* address) const;
  void upload_in_chunks(void* to, const void* from, int64_t bytes);

  Gpu& gpu_;
  CUstream stream_ = nullptr;
  bool behind_ = false;              // The caller's stream has yet to wait for the GPU's own.
  bool idle_ = false;                // Nothing was asked since the last `wait`.
  bool has_long_loop_ = false;       // One has been launched since `begin`.
  bool downloads_directly_ = false;  // The GPU is writing the caller's memory, not the staging.
  bool is_recording_ = false;        // The stream is one whose work goes into a loop's graph.
  size_t unawaited_launches_ = 0;
  std::shared_ptr<CUevent_st> event_;
  Launcher launcher_;
  std::shared_ptr<Libraries> libraries_;
  std::vector<Memory> scratch_;
  std::pair<void*, int64_t> reused_;  // One of those, and its size.
  Memory workspace_;                  // For cuBLAS in a loop's graph, where it may not allocate.

  // Pinned memory is handed out from the front, and is reused only after a `wait`.
  Memory staging_;
  int64_t staged_ = 0;
  int64_t mapped_ = 0;          // Where the last `map` since `begin` ended.
  bool mapped_in_use_ = false;  // The GPU has been given work since `begin` that may read it.
  std::vector<Delivery> deliveries_;

  std::shared_ptr<CUstream_st> side_stream_;  // For large uploads, and for recording loops.
  Memory chunks_;  // Two pinned ones, between which such uploads take turns.
};

}  // namespace kiln::runtime::cuda
