#include "runtime/cuda/spectra.h"

#include <cusolverDn.h>

#include <algorithm>

namespace kiln::runtime::cuda {
namespace {

template <typename T>
class Factorizer {
 public:
  Factorizer(const Solver& solver, const Site& site, const Operands<T>& operands)
      : solver_(solver), site_(site), operands_(operands) {}

  void eigh() {
    constexpr auto kVectors = CUSOLVER_EIG_MODE_VECTOR;
    constexpr auto kLower = CUBLAS_FILL_MODE_LOWER;
    const std::string name = parts_ == 2 ? "heevd" : "syevd";
    const int64_t area = int64_t{n_} * n_ * parts_;
    T *values = operands_.buffer(1), *vectors = operands_.buffer(2);
    site_.queue.copy(vectors, operands_.buffer(0), batch_ * area * kSize);
    int length = 0;
    call(name + "_bufferSize", kVectors, kLower, n_, vectors, n_, values, &length);
    T* work = reserve(int64_t{length} * parts_);
    for (int64_t i = 0; i < batch_; ++i) {
      call(name, kVectors, kLower, n_, vectors + i * area, n_, values + i * n_, work, length,
           statuses_ + i);
    }
    spoil_failures({n_, area});
  }

  void svd() {
    const int m = operands_.size(3), u = operands_.size(4);
    const int64_t area = int64_t{m} * n_ * parts_, left = int64_t{m} * u * parts_;
    const int64_t right = int64_t{n_} * n_ * parts_;
    int length = 0;
    call("gesvd_bufferSize", m, n_, &length);
    T *a = reserve(aligned(area) + aligned(n_) + int64_t{length} * parts_),
      *reals = a + aligned(area);
    const signed char job = u > n_ ? 'A' : 'S';
    for (int64_t i = 0; i < batch_; ++i) {
      site_.queue.copy(a, operands_.buffer(0) + i * area, area * kSize);
      call("gesvd", job, job, m, n_, a, m, operands_.buffer(2) + i * n_,
           operands_.buffer(1) + i * left, m, operands_.buffer(3) + i * right, n_,
           reals + aligned(n_), length, reals, statuses_ + i);
    }
    spoil_failures({left, n_, right});
  }

  void qr() {
    const int m = operands_.size(3), u = operands_.size(4), k = std::min(m, n_);
    const std::string expand = parts_ == 2 ? "ungqr" : "orgqr";
    const int64_t area = int64_t{m} * n_ * parts_;
    T *q = operands_.buffer(1), *r = operands_.buffer(2);
    site_.queue.copy(r, operands_.buffer(0), batch_ * area * kSize);
    int first = 0, second = 0;
    call("geqrf_bufferSize", m, n_, r, m, &first);
    call(expand + "_bufferSize", m, u, k, q, m, r, &second);
    T* factors = reserve((aligned(k) + std::max(first, second)) * parts_);
    T* work = factors + aligned(k) * parts_;
    for (int64_t i = 0; i < batch_; ++i, r += area, q += int64_t{m} * u * parts_) {
      call("geqrf", m, n_, r, m, factors, work, first, statuses_);
      site_.queue.copy(q, r, int64_t{m} * k * parts_ * kSize);
      call(expand, m, u, k, q, m, factors, work, second, statuses_);
    }
  }

 private:
  static constexpr int64_t kSize = sizeof(T);
  static int64_t aligned(int64_t count) { return (count + 63) / 64 * 64; }

  template <typename... Arguments>
  void call(const std::string& name, Arguments... arguments) const {
    const char letter = "SDCZ"[2 * (parts_ - 1) + (kSize == 8 ? 1 : 0)];
    const auto status = solver_.library.function<cusolverStatus_t (*)(void*, Arguments...)>(
        "cusolverDn" + (letter + name))(solver_.handle, arguments...);
    if (status == CUSOLVER_STATUS_SUCCESS) return;
    fail(status == CUSOLVER_STATUS_ALLOC_FAILED ? ErrorKind::OutOfMemory : ErrorKind::Device,
         "cuSOLVER failed with status {}", static_cast<int>(status));
  }

  T* reserve(int64_t count) {
    T* memory = static_cast<T*>(site_.queue.reused_scratch((aligned(count) + batch_) * kSize));
    statuses_ = reinterpret_cast<int*>(memory + aligned(count));
    return memory;
  }

  // The results of a matrix that did not converge, whose sizes are given, become NaN.
  void spoil_failures(const std::vector<int64_t>& counts) const {
    std::vector<int> statuses(batch_);
    site_.queue.download(statuses.data(), statuses_, batch_ * int64_t{sizeof(int)});
    site_.queue.wait();
    for (int64_t i = 0; i < batch_; ++i) {
      for (int result = 0; statuses[i] != 0 && result < std::ssize(counts); ++result)
        site_.fill(operands_.buffer(1 + result) + i * counts[result], counts[result] * kSize, 0xFF);
    }
  }

  const Solver& solver_;
  const Site& site_;
  const Operands<T>& operands_;
  const int64_t batch_ = operands_.batch();
  const int n_ = operands_.size(1), parts_ = operands_.size(2);
  int* statuses_ = nullptr;
};

}  // namespace

template <typename T>
void factorize(Routine routine, const Solver& solver, const Site& site,
               const Operands<T>& operands) {
  Factorizer<T> factorizer(solver, site, operands);
  if (routine == Routine::Eigh) return factorizer.eigh();
  if (operands.size(3) == 0) return;
  routine == Routine::Svd ? factorizer.svd() : factorizer.qr();
}

template void factorize(Routine, const Solver&, const Site&, const Operands<float>&);
template void factorize(Routine, const Solver&, const Site&, const Operands<double>&);

}  // namespace kiln::runtime::cuda
