#include "runtime/context.h"

#include <chrono>
#include <optional>

#include "base/log.h"
#include "kiln/system.h"
#include "runtime/cpu/cpu.h"
#include "runtime/interrupt.h"

namespace kiln {
namespace runtime {

Memory Queue::allocate(int64_t bytes) { return context_.allocate(bytes); }

Memory Queue::new_status(bool /*can_stop*/) {
  const format::Status zero{};
  Memory status = allocate(sizeof zero);
  upload(status.get(), &zero, sizeof zero);
  return status;
}

format::Status Queue::read_status(const void* status) {
  format::Status contents{};
  download(&contents, status, sizeof contents);
  wait();
  return contents;
}

double Queue::time(const std::function<void()>& work) {
  wait();
  const auto start = std::chrono::steady_clock::now();
  work();
  wait();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

Memory Context::allocate_for_download(int64_t bytes) { return cpu::context().allocate(bytes); }

void Context::finish() {
  const auto wait = [this](bool heeds_interrupts) {
    std::optional<Uninterruptible> shield;
    if (!heeds_interrupts) shield.emplace();
    Lease queue(*this);
    queue->wait();
    queue.end();
  };
  try {
    wait(may_be_looping);
  } catch (...) {
    wait(false);
    throw;
  }
}

void Lease::begin(Context& context, void* stream) {
  std::unique_ptr<Queue> queue = context.queues_.take();
  if (!queue) queue = context.new_queue();
  queue->begin(stream);
  queue_ = std::move(queue);
}

void Lease::end() {
  queue_->end();
  Context& context = queue_->context();
  context.queues_.put_back(std::move(queue_));
}

void Lease::abandon() noexcept {
  if (!queue_) return;
  try {
    const Uninterruptible shield;
    queue_->abandon();
    end();
  } catch (const std::exception& error) {
    log_detail("dropping a queue: {}", error.what());
    queue_.reset();
  }
}

void transfer(Queue& target, void* to, Queue& source, const void* from, int64_t bytes) {
  if (bytes <= 0) return;
  if (&target.context() == &source.context()) {
    if (to != from) target.copy(to, from, bytes);
    return;
  }
  counters().transfers += 1;
  counters().transfer_bytes += bytes;
  if (source.context().target().device.is_host()) {
    target.upload(to, from, bytes);
  } else if (target.context().target().device.is_host()) {
    source.download(to, from, bytes);
  } else {
    const Memory host = source.context().allocate_for_download(bytes);
    source.download(host.get(), from, bytes);
    source.wait();
    target.upload(to, host.get(), bytes);
  }
}

Counters& counters() {
  static Counters instance;
  return instance;
}

}  // namespace runtime

Stats stats() {
  const runtime::Counters& now = runtime::counters();
  return {now.compiles, now.cache_hits, now.launches, now.transfers, now.transfer_bytes};
}

}  // namespace kiln
