#include "runtime/cuda/library.h"

#include <cublas_v2.h>
#include <cusolverDn.h>

#include <algorithm>

#include "runtime/cuda/spectra.h"
#include "runtime/library_call.h"

namespace kiln::runtime::cuda {
namespace {

// Picks the single or the double version of a routine, in a struct template over T.
#define KILN_IMPORT_TYPED(member, prefix, name)                                               \
  std::conditional_t<sizeof(T) == 4, decltype(&prefix##S##name), decltype(&prefix##D##name)>  \
      member = library.template function<decltype(member)>(sizeof(T) == 4 ? #prefix "S" #name \
                                                                          : #prefix "D" #name)

template <typename T>
struct Cublas {
  const Toolkit& toolkit;
  SharedLibrary library =
      open_library(toolkit, &Toolkit::cublas, "large matrices on CUDA need cuBLAS");
  KILN_IMPORT(cublasCreate);
  KILN_IMPORT(cublasDestroy);
  KILN_IMPORT(cublasSetStream);
  KILN_IMPORT(cublasSetWorkspace);
  KILN_IMPORT(cublasSetMathMode);
  // The header overloads this name.
  using GemmOfHalves = cublasStatus_t (*)(cublasHandle_t, cublasOperation_t, cublasOperation_t, int,
                                          int, int, const void*, const void*, cudaDataType, int,
                                          long long, const void*, cudaDataType, int, long long,
                                          const void*, void*, cudaDataType, int, long long, int,
                                          cublasComputeType_t, cublasGemmAlgo_t);
  GemmOfHalves gemm_of_halves =
      library.template function<GemmOfHalves>("cublasGemmStridedBatchedEx");
  KILN_IMPORT_TYPED(gemm, cublas, gemm_v2);
  KILN_IMPORT_TYPED(gemm_batched, cublas, gemmStridedBatched);
  KILN_IMPORT_TYPED(trsm, cublas, trsm_v2);
  KILN_IMPORT_TYPED(trsv, cublas, trsv_v2);
  KILN_IMPORT_TYPED(trsm_batched, cublas, trsmBatched);
  KILN_IMPORT_TYPED(getrf_batched, cublas, getrfBatched);
};

template <typename T>
struct Cusolver {
  const Toolkit& toolkit;
  SharedLibrary library =
      open_library(toolkit, &Toolkit::cusolver, "large factorisations on CUDA need cuSOLVER");
  KILN_IMPORT(cusolverDnCreate);
  KILN_IMPORT(cusolverDnDestroy);
  KILN_IMPORT(cusolverDnSetStream);
  KILN_IMPORT_TYPED(potrf_size, cusolverDn, potrf_bufferSize);
  KILN_IMPORT_TYPED(potrf, cusolverDn, potrf);
  KILN_IMPORT_TYPED(potrf_batched, cusolverDn, potrfBatched);
  KILN_IMPORT_TYPED(getrf_size, cusolverDn, getrf_bufferSize);
  KILN_IMPORT_TYPED(getrf, cusolverDn, getrf);
};

void check(cublasStatus_t status) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  fail(status == CUBLAS_STATUS_ALLOC_FAILED ? ErrorKind::OutOfMemory : ErrorKind::Device,
       "cuBLAS failed with status {}", static_cast<int>(status));
}

void check(cusolverStatus_t status) {
  if (status == CUSOLVER_STATUS_SUCCESS) return;
  fail(status == CUSOLVER_STATUS_ALLOC_FAILED ? ErrorKind::OutOfMemory : ErrorKind::Device,
       "cuSOLVER failed with status {}", static_cast<int>(status));
}

// A library's handle, made on first use and pointed at the site's stream.
template <typename Object>
class Handle {
 public:
  template <typename Create, typename Destroy, typename SetStream>
  Object* get(const Site& site, Create create, Destroy destroy, SetStream set_stream) {
    if (!handle_) {
      Object* handle = nullptr;
      check(create(&handle));
      handle_ = own(site.context, handle, destroy);
    }
    check(set_stream(handle_.get(), site.stream));
    return handle_.get();
  }

 private:
  std::shared_ptr<Object> handle_;
};

}  // namespace

class Libraries {
 public:
  cublasHandle_t blas(const Site& site) {
    const auto& api = opened<Cublas<float>>(site.toolkit);
    // Setting the stream also gives the handle its own workspace back.
    cublasHandle_t handle =
        blas_.get(site, api.cublasCreate, api.cublasDestroy, api.cublasSetStream);
    if (site.workspace != nullptr)
      check(api.cublasSetWorkspace(handle, site.workspace, Site::kWorkspaceBytes));
    return handle;
  }
  cusolverDnHandle_t solver(const Site& site) {
    const auto& api = opened<Cusolver<float>>(site.toolkit);
    return solver_.get(site, api.cusolverDnCreate, api.cusolverDnDestroy, api.cusolverDnSetStream);
  }

  std::shared_ptr<FourierPlans> fourier;
  std::shared_ptr<Convolutions> convolutions;

 private:
  Handle<cublasContext> blas_;
  Handle<cusolverDnContext> solver_;
};

namespace {

// The libraries are column-major, so they see each of Kiln's matrices transposed.
template <typename T>
class Routines {
 public:
  Routines(Libraries& libraries, const Site& site, Operands<T> operands)
      : libraries_(libraries), site_(site), operands_(operands) {}

  void run(Routine routine) {
    if (batch_ == 0 || n_ == 0) return;
    if (batch_ > INT_MAX) fail(ErrorKind::Value, "a batch of {} matrices is too large", batch_);
    switch (routine) {
      case Routine::Matmul:
        matmul();
        break;
      case Routine::Cholesky:
        cholesky();
        break;
      case Routine::TriangularSolve:
        triangular_solve();
        break;
      case Routine::Lu:
        lu();
        break;
      case Routine::Eigh:
      case Routine::Svd:
      case Routine::Qr:
        factorize(routine, {solver().library, libraries_.solver(site_)}, site_, operands_);
        break;
      case Routine::ArgSort:
      case Routine::Sort:
      case Routine::Fourier:
      case Routine::RealFourier:
      case Routine::InverseRealFourier:
      case Routine::Convolution:
      case Routine::ConvolutionInput:
      case Routine::ConvolutionFilter:
      case Routine::Eig:
      case Routine::Schur:
      case Routine::Qz:
      case Routine::ReorderSchur:
        internal_error("neither cuBLAS nor cuSOLVER runs this routine");
    }
  }

 private:
  static constexpr T kOne = 1, kZero = 0;

  // c' = b' a'.
  void matmul() {
    const MatmulShape shape(operands_);
    const T* a = operands_.buffer(0);
    const T* b = operands_.buffer(1);
    T* c = operands_.buffer(2);
    if (shape.stride_c == 0) return;
    if (shape.k == 0) return site_.fill(c, shape.batch * shape.stride_c * int64_t{sizeof(T)});
    const cublasOperation_t op_a = shape.transpose_a ? CUBLAS_OP_T : CUBLAS_OP_N;
    const cublasOperation_t op_b = shape.transpose_b ? CUBLAS_OP_T : CUBLAS_OP_N;
    cublasHandle_t handle = libraries_.blas(site_);
    if (shape.batch == 1) {
      check(blas().gemm(handle, op_b, op_a, shape.n, shape.m, shape.k, &kOne, b, shape.lead_b, a,
                        shape.lead_a, &kZero, c, shape.n));
    } else {
      check(blas().gemm_batched(handle, op_b, op_a, shape.n, shape.m, shape.k, &kOne, b,
                                shape.lead_b, shape.stride_b, a, shape.lead_a, shape.stride_a,
                                &kZero, c, shape.n, shape.stride_c, static_cast<int>(shape.batch)));
    }
  }

  // x' a' = b'.
  void triangular_solve() {
    const int k = operands_.size(2);
    if (k == 0) return;
    const int64_t stride = int64_t{n_} * k;
    T* a = operands_.buffer(0);
    T* x = operands_.buffer(2);
    site_.queue.copy(x, operands_.buffer(1), batch_ * stride * int64_t{sizeof(T)});
    const auto triangle = operands_.flag(0) ? CUBLAS_FILL_MODE_UPPER : CUBLAS_FILL_MODE_LOWER;
    const auto diagonal = operands_.flag(1) ? CUBLAS_DIAG_UNIT : CUBLAS_DIAG_NON_UNIT;
    cublasHandle_t handle = libraries_.blas(site_);
    if (prefers_batched()) {
      check(blas().trsm_batched(handle, CUBLAS_SIDE_RIGHT, triangle, CUBLAS_OP_N, diagonal, k, n_,
                                &kOne, pointers(a, area_), n_, pointers(x, stride), k,
                                static_cast<int>(batch_)));
      return;
    }
    for (int64_t i = 0; i < batch_; ++i) {
      if (k == 1) {
        check(blas().trsv(handle, triangle, CUBLAS_OP_T, diagonal, n_, a + i * area_, n_,
                          x + i * stride, 1));
      } else {
        solve_by_halves(handle, triangle, diagonal, n_, a + i * area_, x + i * stride, k);
      }
    }
  }

  // cuBLAS multiplies about twice as fast as it solves, so most of the work is made a product.
  void solve_by_halves(cublasHandle_t handle, cublasFillMode_t triangle, cublasDiagType_t diagonal,
                       int rows, const T* a, T* x, int k) {
    constexpr int kLargestWhole = 256;
    if (rows <= kLargestWhole || k < kLargestWhole) {
      return check(blas().trsm(handle, CUBLAS_SIDE_RIGHT, triangle, CUBLAS_OP_N, diagonal, k, rows,
                               &kOne, a, n_, x, k));
    }
    struct Half {
      int64_t start;
      int rows;
    };
    const int middle = (rows / 2 + 63) / 64 * 64;
    Half first = {0, middle}, second = {middle, rows - middle};
    if (triangle == CUBLAS_FILL_MODE_LOWER) std::swap(first, second);
    const auto solve = [&](Half half) {
      solve_by_halves(handle, triangle, diagonal, half.rows, a + half.start * (n_ + 1),
                      x + half.start * k, k);
    };
    solve(first);
    constexpr T kMinusOne = -1;
    check(blas().gemm(handle, CUBLAS_OP_N, CUBLAS_OP_N, k, second.rows, first.rows, &kMinusOne,
                      x + first.start * k, k, a + second.start * n_ + first.start, n_, &kOne,
                      x + second.start * k, k));
    solve(second);
  }

  void cholesky() {
    constexpr cublasFillMode_t kLower = CUBLAS_FILL_MODE_LOWER;
    T* a = column_major_input();
    int* info = scratch<int>(batch_);
    cusolverDnHandle_t handle = libraries_.solver(site_);
    if (prefers_batched()) {
      check(solver().potrf_batched(handle, kLower, n_, pointers(a, area_), n_, info,
                                   static_cast<int>(batch_)));
    } else {
      int size = 0;
      check(solver().potrf_size(handle, kLower, n_, a, n_, &size));
      T* work = scratch<T>(size);
      for (int64_t i = 0; i < batch_; ++i) {
        check(solver().potrf(handle, kLower, n_, a + i * area_, n_, work, size, info + i));
      }
    }
    site_.launch(typed("factor"), batch_ * area_, operands_.buffer(1), a, info, int64_t{n_});
  }

  void lu() {
    T* a = column_major_input();
    int* info = scratch<int>(batch_);
    int* pivots = scratch<int>(batch_ * n_);
    if (prefers_batched()) {
      check(blas().getrf_batched(libraries_.blas(site_), n_, pointers(a, area_), n_, pivots, info,
                                 static_cast<int>(batch_)));
    } else {
      cusolverDnHandle_t handle = libraries_.solver(site_);
      int size = 0;
      check(solver().getrf_size(handle, n_, n_, a, n_, &size));
      T* work = scratch<T>(size);
      for (int64_t i = 0; i < batch_; ++i) {
        check(solver().getrf(handle, n_, n_, a + i * area_, n_, work, pivots + i * n_, info + i));
      }
    }
    site_.launch(typed("transpose"), batch_ * area_, operands_.buffer(1), a, int64_t{n_});
    site_.launch("rows", batch_, operands_.buffer(2), pivots, int64_t{n_},
                 prefers_batched() ? info : nullptr, operands_.buffer(1), operands_.buffer(0),
                 int64_t{sizeof(T)});
  }

  // The batched routines are made for many small matrices.
  bool prefers_batched() const { return batch_ > 1 && n_ <= 128 * batch_; }
  const Cublas<T>& blas() const { return opened<Cublas<T>>(site_.toolkit); }
  const Cusolver<T>& solver() const { return opened<Cusolver<T>>(site_.toolkit); }
  static std::string typed(const std::string& name) {
    return name + (sizeof(T) == 4 ? "_float" : "_double");
  }

  template <typename Element>
  Element* scratch(int64_t count) {
    return static_cast<Element*>(site_.queue.scratch(count * int64_t{sizeof(Element)}));
  }

  T* column_major_input() {
    T* copy = scratch<T>(batch_ * area_);
    site_.launch(typed("transpose"), batch_ * area_, copy, operands_.buffer(0), int64_t{n_});
    return copy;
  }

  T** pointers(T* first, int64_t stride) {
    T** table = scratch<T*>(batch_);
    site_.launch("pointers", batch_, table, first, stride * int64_t{sizeof(T)});
    return table;
  }

  Libraries& libraries_;
  const Site& site_;
  const Operands<T> operands_;
  const int64_t batch_ = operands_.batch();
  const int n_ = operands_.size(1);
  const int64_t area_ = int64_t{n_} * n_;
};

// On tensor cores, with sums in f32 throughout.
void multiply_halves(Libraries& libraries, const Site& site, const Operands<uint16_t>& operands,
                     DType dtype) {
  static constexpr float kOne = 1, kZero = 0;
  const MatmulShape shape(operands);
  if (shape.batch * shape.stride_c == 0) return;
  if (shape.k == 0) return site.fill(operands.buffer(2), 2 * shape.batch * shape.stride_c);
  if (shape.batch > INT_MAX) fail(ErrorKind::Value, "a batch of {} is too large", shape.batch);
  const auto& api = opened<Cublas<float>>(site.toolkit);
  const cudaDataType type = dtype == DType::F16 ? CUDA_R_16F : CUDA_R_16BF;
  cublasHandle_t handle = libraries.blas(site);
  check(api.cublasSetMathMode(handle, CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION));
  check(api.gemm_of_halves(handle, shape.transpose_b ? CUBLAS_OP_T : CUBLAS_OP_N,
                           shape.transpose_a ? CUBLAS_OP_T : CUBLAS_OP_N, shape.n, shape.m, shape.k,
                           &kOne, operands.buffer(1), type, shape.lead_b, shape.stride_b,
                           operands.buffer(0), type, shape.lead_a, shape.stride_a, &kZero,
                           operands.buffer(2), type, shape.n, shape.stride_c,
                           static_cast<int>(shape.batch), CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT));
}

}  // namespace

void Site::launch_with(const std::string& name, int64_t count, void** arguments) const {
  if (code == nullptr) fail(ErrorKind::File, "the module has no code for its GPU");
  auto* kernel = static_cast<CUfunction>(code->entry("kiln_library_" + name));
  const auto grid = static_cast<unsigned>(std::min<int64_t>(count / 256 + 1, 1 << 16));
  check(driver().cuLaunchKernel(kernel, grid, 1, 1, 256, 1, 1, 0, stream, arguments, nullptr),
        "launch a kernel");
}

void Site::fill(void* memory, int64_t bytes, uint8_t byte) const {
  if (bytes == 0) return;
  check(driver().cuMemsetD8Async(device_address(memory), byte, bytes, stream), "fill an array");
}

void call_library(std::shared_ptr<Libraries>& libraries, const Site& site,
                  const format::LibraryCall& call, const Frame& frame) {
  if (!libraries) libraries = std::make_shared<Libraries>();
  if (is_fourier(call.routine)) return transform(libraries->fourier, site, call, frame);
  if (is_convolution(call.routine)) return convolve(libraries->convolutions, site, call, frame);
  if (is_half(call.dtype)) return multiply_halves(*libraries, site, {call, frame}, call.dtype);
  with_float_operands(call, frame, [&](const auto& operands) {
    Routines(*libraries, site, operands).run(call.routine);
  });
}

}  // namespace kiln::runtime::cuda
