// Calls for PyTensor and PyMC that run no Python: over storage cells, and from nutpie's threads.
#include <algorithm>
#include <cmath>

#include "base/fail.h"
#include "kiln/function.h"
#include "python/native/native.h"
#include "runtime/cpu/thread_pool.h"

namespace kiln::python {
namespace {

// Repeats one function of host arrays, whose first arguments are the items of one-item lists.
// Whenever that is not enough, an error included, it leaves the call to the subclass's `run`.
class CellCaller {
 public:
  void repeat(const Function& function, const nb::list& cells, const nb::list& constants) {
    function_ = function;
    cells_ = nb::cast<std::vector<nb::list>>(cells);
    constants_ = constants;
    arguments_.assign(cells_.size(), {});
    for (const nb::handle constant : constants) arguments_.push_back(view_of(constant));
    results_.resize(function.outputs().size());
    held_.resize(cells_.size());
  }

  // Null if the arguments do not fit, or the call fails.
  nb::object try_call() {
    if (!function_ || is_running_) return {};
    is_running_ = true;
    nb::object outputs;
    try {
      if (read_cells()) outputs = run();
    } catch (const std::exception&) {
      outputs.reset();
    }
    std::ranges::fill(held_, nb::object());
    std::ranges::fill(results_, Array());
    is_running_ = false;
    return outputs;
  }

 private:
  bool read_cells() {
    for (size_t i = 0; i < cells_.size(); ++i) {
      held_[i] = make_dense(checked(PySequence_GetItem(cells_[i].ptr(), 0)));
      const Port& port = function_->inputs()[i];
      PyArrayObject* array = as_numpy(held_[i]);
      const std::span<const int64_t> shape(PyArray_DIMS(array), PyArray_NDIM(array));
      if (dense_dtype(held_[i]) != port.dtype || !std::ranges::equal(shape, port.shape)) {
        return false;
      }
      if (!arguments_[i] || arguments_[i].data() != PyArray_DATA(array)) {
        arguments_[i] = view_of(held_[i]);
      }
    }
    return true;
  }

  nb::object run() {
    {
      const nb::gil_scoped_release unlocked;
      function_->call(arguments_, results_);
    }
    nb::object outputs = checked(PyList_New(std::ssize(results_)));
    for (Py_ssize_t i = 0; i < std::ssize(results_); ++i) {
      PyList_SetItem(outputs.ptr(), i, to_result(std::move(results_[i])).release().ptr());
    }
    return outputs;
  }

  std::optional<Function> function_;
  std::vector<nb::list> cells_;
  nb::list constants_;
  std::vector<nb::object> held_;  // What the first arguments view, during a call.
  std::vector<Array> arguments_, results_;
  bool is_running_ = false;
};

PyObject* call_cells(PyObject* self, PyObject* /*positional*/, PyObject* /*keywords*/) {
  nb::object outputs;
  if (nb::inst_ready(self)) outputs = nb::inst_ptr<CellCaller>(self)->try_call();
  return outputs ? outputs.release().ptr() : PyObject_CallMethod(self, "run", nullptr);
}

// A function of a float64 vector, with all its other arguments fixed. Any thread may call it.
class Callback {
 public:
  Callback(Function function, const nb::list& fixed) : function_(std::move(function)) {
    for (const nb::handle object : fixed) {
      const Array* array = array_in(object);
      const nb::object dense = array != nullptr ? nb::object() : make_dense(object);
      arguments_.push_back(array != nullptr ? *array : view_of(dense, share(dense)));
    }
  }

  // nutpie takes a positive code for a divergence, and stops at a negative one.
  static int log_density(size_t size, const double* point, double* gradient, double* value,
                         const Callback* self) {
    std::array results{Array::view(DType::F64, {}, value), vector(gradient, size)};
    if (!self->call(vector(point, size), results)) return kFailed;
    const auto is_finite = [](double x) { return std::isfinite(x); };
    if (!std::all_of(gradient, gradient + size, is_finite)) return kGradientNotFinite;
    return is_finite(*value) ? 0 : kValueNotFinite;
  }

  static int expand(size_t size, size_t expanded_size, const double* point, double* expanded,
                    const Callback* self) {
    std::array results{vector(expanded, expanded_size)};
    return self->call(vector(point, size), results) ? 0 : kFailed;
  }

  std::string error() const {
    const std::scoped_lock lock(mutex_);
    return error_;
  }

 private:
  static constexpr int kFailed = -1, kGradientNotFinite = 3, kValueNotFinite = 4;

  static Array vector(const double* elements, size_t size) {
    return Array::view(DType::F64, {static_cast<int64_t>(size)}, const_cast<double*>(elements));
  }

  bool call(Array point, std::span<Array> results) const {
    try {
      std::vector<Array> arguments = take_arguments();
      arguments[0] = std::move(point);
      function_.call(arguments, results);
      const std::scoped_lock lock(mutex_);
      spare_.push_back(std::move(arguments));
      return true;
    } catch (const std::exception& failure) {
      const std::scoped_lock lock(mutex_);
      error_ = failure.what();
      return false;
    }
  }

  // Copying the fixed arguments for each call would cost more than a small model does.
  std::vector<Array> take_arguments() const {
    const std::scoped_lock lock(mutex_);
    if (spare_.empty()) return arguments_;
    std::vector<Array> arguments = std::move(spare_.back());
    spare_.pop_back();
    return arguments;
  }

  Function function_;
  std::vector<Array> arguments_{Array()};
  mutable std::mutex mutex_;
  mutable std::vector<std::vector<Array>> spare_;
  mutable std::string error_;
};

}  // namespace

void bind_cells(nb::module_& module) {
  static const PyType_Slot kSlots[] = {{Py_tp_call, reinterpret_cast<void*>(call_cells)},
                                       {0, nullptr}};
  nb::class_<CellCaller>(module, "CellCaller", nb::type_slots(kSlots))
      .def(nb::init<>())
      .def("repeat", &CellCaller::repeat);
  const auto address = [](auto* pointer) { return reinterpret_cast<uintptr_t>(pointer); };
  nb::class_<Callback>(module, "SamplerCallback")
      .def(nb::init<Function, nb::list>())
      .def_prop_ro("user_data", [=](const Callback& self) { return address(&self); })
      .def_prop_ro("log_density", [=](const Callback&) { return address(Callback::log_density); })
      .def_prop_ro("expand", [=](const Callback&) { return address(Callback::expand); })
      .def_prop_ro("error", &Callback::error);
  module.def("set_thread_count", runtime::cpu::set_thread_count);
}

}  // namespace kiln::python
