#include "runtime/cpu/spectra.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "runtime/cpu/openblas.h"
#include "runtime/library_call.h"

namespace kiln::runtime::cpu {
namespace {

// Fortran takes the address of each argument, and after them the length of each letter.
using Arguments = std::vector<const void*>;

Arguments operator+(Arguments first, const Arguments& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

template <size_t>
using Address = const void*;

template <size_t... kPosition>
void call_with(void* function, Arguments arguments, std::index_sequence<kPosition...>) {
  arguments.resize(sizeof...(kPosition), std::bit_cast<const void*>(size_t{1}));
  reinterpret_cast<void (*)(Address<kPosition>...)>(function)(arguments[kPosition]...);
}

template <typename T>
class Factorizer {
 public:
  Factorizer(Routine routine, const Operands<T>& operands)
      : routine_(routine),
        operands_(operands),
        m_(info(routine).given.empty() ? n_ : operands.size(3)),
        u_(info(routine).given.empty() ? n_ : operands.size(4)) {
    const auto find = [&](const char* real, const char* complex) {
      const char letter = "sdcz"[(is_complex_ ? 2 : 0) + (sizeof(T) == 8 ? 1 : 0)];
      return OpenBlas::get().function<void*>(letter + std::string(is_complex_ ? complex : real));
    };
    if (routine == Routine::Eigh) function_ = find("syevd_", "heevd_");
    if (routine == Routine::Svd) function_ = find("gesdd_", "gesdd_");
    if (routine == Routine::Qr)
      function_ = find("geqrf_", "geqrf_"), second_ = find("orgqr_", "ungqr_");
    if (routine == Routine::Eig) function_ = find("geev_", "geev_");
    if (routine == Routine::Schur) function_ = find("gees_", "gees_");
    if (routine == Routine::Qz) function_ = find("gges_", "gges_");
    if (routine == Routine::ReorderSchur)
      function_ = operands.size(3) == 2 ? find("trsen_", "trsen_") : find("tgsen_", "tgsen_");
  }

  void run() const {
    if (m_ == 0 || n_ == 0) return;
    for_each_matrix(operands_.batch(), 8.0 * m_ * u_ * n_, [&](int64_t i) {
      const bool has_worked = routine_ == Routine::Eigh    ? eigh(i)
                              : routine_ == Routine::Svd   ? svd(i)
                              : routine_ == Routine::Qr    ? qr(i)
                              : routine_ == Routine::Eig   ? eig(i)
                              : routine_ == Routine::Schur ? schur(i)
                              : routine_ == Routine::Qz    ? qz(i)
                                                           : reorder(i);
      for (size_t at = row_.operand_count();
           !has_worked && at < row_.operand_count() + row_.result_count(); ++at)
        std::fill_n(array(at, i), operands_.count(at), T{NAN});
    });
  }

 private:
  T* array(size_t position, int64_t i) const {
    return operands_.buffer(static_cast<int>(position)) + i * operands_.count(position);
  }
  std::vector<T> copy_of(int64_t i) const {
    return {array(0, i), array(0, i) + operands_.count(0)};
  }
  Arguments if_complex(const Arguments& arguments) const {
    return is_complex_ ? arguments : Arguments();
  }

  // Asks how much work space the routine needs, which stands between the two lists, and runs it.
  bool call(void* function, const Arguments& before, const Arguments& after) const {
    std::vector<T> work(2);
    int length = -1, status = 0;
    for (int round = 0; round < 2 && status == 0; ++round) {
      if (round == 1) {
        length = static_cast<int>(std::min<double>(work[0] * 1.0001 + 1, INT_MAX));
        work.resize(int64_t{length} * parts_);
      }
      call_with(function, before + Arguments{work.data(), &length} + after + Arguments{&status},
                std::make_index_sequence<25>());
    }
    return status == 0;
  }

  bool eigh(int64_t i) const {
    std::copy_n(array(0, i), operands_.count(0), array(2, i));
    const int integers = 3 + 5 * n_;
    const int reals = static_cast<int>(std::min<int64_t>(1 + (5 + 2 * int64_t{n_}) * n_, INT_MAX));
    std::vector<int> integer_work(integers);
    std::vector<T> real_work(is_complex_ ? reals : 0);
    return call(function_, {"V", "L", &n_, array(2, i), &n_, array(1, i)},
                if_complex({real_work.data(), &reals}) + Arguments{integer_work.data(), &integers});
  }

  bool svd(int64_t i) const {
    std::vector<T> a = copy_of(i), real_work(is_complex_ ? (2 * int64_t{m_} + 5 * n_ + 5) * n_ : 0);
    std::vector<int> integer_work(8 * int64_t{n_});
    return call(function_,
                {u_ > n_ ? "A" : "S", &m_, &n_, a.data(), &m_, array(2, i), array(1, i), &m_,
                 array(3, i), &n_},
                if_complex({real_work.data()}) + Arguments{integer_work.data()});
  }

  bool qr(int64_t i) const {
    const int k = std::min(m_, n_);
    std::vector<T> factors(int64_t{k} * parts_);
    std::copy_n(array(0, i), operands_.count(0), array(2, i));
    if (!call(function_, {&m_, &n_, array(2, i), &m_, factors.data()}, {})) return false;
    std::copy_n(array(2, i), int64_t{m_} * k * parts_, array(1, i));
    return call(second_, {&m_, &u_, &k, array(1, i), &m_, factors.data()}, {});
  }

  bool eig(int64_t i) const {
    const int64_t n = n_;
    std::vector<T> a = copy_of(i), parts(2 * n), columns(is_complex_ ? 0 : n * n);
    T *values = array(1, i), *vectors = array(2, i);
    const Arguments first = {"N", "V", &n_, a.data(), &n_};
    if (is_complex_)
      return call(function_, first + Arguments{values, nullptr, &n_, vectors, &n_}, {parts.data()});
    if (!call(function_,
              first + Arguments{parts.data(), &parts[n], nullptr, &n_, columns.data(), &n_}, {})) {
      return false;
    }
    // Two columns hold the real and imaginary parts of a pair of conjugate vectors.
    for (int64_t j = 0; j < n; ++j) {
      const T height = parts[n + j];
      values[2 * j] = parts[j], values[2 * j + 1] = height;
      const T* re = &columns[(height < 0 ? j - 1 : j) * n];
      for (int64_t k = 0; k < n; ++k) {
        vectors[2 * (j * n + k)] = re[k];
        vectors[2 * (j * n + k) + 1] = height == 0 ? 0 : height > 0 ? re[n + k] : -re[n + k];
      }
    }
    return true;
  }

  bool schur(int64_t i) const {
    std::copy_n(array(0, i), operands_.count(0), array(1, i));
    std::vector<T> values(2 * int64_t{n_}), real_work(n_);
    int sorted = 0;
    const Arguments first = {"V", "N", nullptr, &n_, array(1, i), &n_, &sorted, values.data()};
    return call(
        function_,
        first + (is_complex_ ? Arguments() : Arguments{&values[n_]}) + Arguments{array(2, i), &n_},
        if_complex({real_work.data()}) + Arguments{nullptr});
  }

  // Runs a routine that leaves factors at `position`, and then their eigenvalues. `run` gets the
  // factors, each with its leading dimension, and where to put numerators and denominators.
  template <typename Run>
  bool on_stack(size_t position, int64_t i, Run run) const {
    const int64_t n = n_;
    std::copy_n(array(0, i), operands_.count(0), array(position, i));
    std::vector<Arguments> factors;
    for (int64_t at = 0; at < operands_.count(position); at += n * n * parts_)
      factors.push_back({array(position, i) + at, &n_});
    T *numerators = array(position + 1, i), *denominators = array(position + 2, i);
    for (int64_t j = 0; j < n * parts_; ++j) denominators[j] = j % parts_ == 0 ? 1 : 0;
    if (is_complex_) return run(factors, Arguments{numerators}, Arguments{denominators});
    std::vector<T> parts(2 * n);
    if (!run(factors, Arguments{parts.data(), &parts[n]}, Arguments{denominators})) return false;
    for (int64_t j = 0; j < 2 * n; ++j) numerators[j] = parts[j % 2 * n + j / 2];
    return true;
  }

  bool qz(int64_t i) const {
    std::vector<T> real_work(8 * int64_t{n_});
    int sorted = 0;
    return on_stack(1, i, [&](const auto& factors, const auto& alpha, const auto& beta) {
      return call(function_,
                  Arguments{"V", "V", "N", nullptr, &n_} + factors[0] + factors[1] +
                      Arguments{&sorted} + alpha + beta + factors[2] + factors[3],
                  if_complex({real_work.data()}) + Arguments{nullptr});
    });
  }

  bool reorder(int64_t i) const {
    std::vector<int> selected(n_);
    for (int j = 0; j < n_; ++j) selected[j] = array(1, i)[j] != 0 ? 1 : 0;
    const int no = 0, yes = 1;
    int moved = 0, integer_work = 0;
    std::array<T, 4> conditions{};  // Which are not asked for.
    const Arguments which = {selected.data(), &n_}, integers = {&integer_work, &yes};
    const Arguments estimates = {&moved, conditions.data(), &conditions[1]};
    return on_stack(2, i, [&](const auto& factors, const auto& alpha, const auto& beta) {
      if (factors.size() == 2) {
        return call(function_,
                    Arguments{"N", "V"} + which + factors[0] + factors[1] + alpha + estimates,
                    is_complex_ ? Arguments() : integers);
      }
      return call(function_,
                  Arguments{&no, &yes, &yes} + which + factors[0] + factors[1] + alpha + beta +
                      factors[2] + factors[3] + estimates + Arguments{&conditions[2]},
                  integers);
    });
  }

  Routine routine_;
  const RoutineInfo row_ = info(routine_);
  const Operands<T>& operands_;
  const int n_ = operands_.size(1), parts_ = operands_.size(2), m_, u_;
  const bool is_complex_ = parts_ == 2;
  void *function_ = nullptr, *second_ = nullptr;
};

}  // namespace

void factorize(const format::LibraryCall& call, const Frame& frame) {
  with_float_operands(call, frame,
                      [&](const auto& operands) { Factorizer(call.routine, operands).run(); });
}

}  // namespace kiln::runtime::cpu
