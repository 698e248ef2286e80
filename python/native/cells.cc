// Calls for PyTensor and PyMC that run no Python: over storage cells, and from nutpie's threads.
#include <algorithm>
#include <bit>
#include <cmath>
#include <utility>

#include "base/fail.h"
#include "kiln/function.h"
#include "python/native/native.h"
#include "runtime/cpu/thread_pool.h"
#include "runtime/host_call.h"
#include "runtime/spares.h"

namespace kiln::python {
namespace {

// An argument that stays the same from call to call.
Array fixed_argument(nb::handle object) {
  if (const Array* array = array_in(object)) return *array;
  const nb::object dense = make_dense(object);
  return view_of(dense, share(dense));
}

// Null if the function is not small and plain. The null arguments are left to be set.
std::unique_ptr<runtime::HostCall> quick_call(const Function& function,
                                              const std::vector<Array>& arguments) {
  const auto fits = [](const Array& array, const Port& port) {
    return !array ||
           (array.dtype() == port.dtype && array.shape() == port.shape && array.device().is_host());
  };
  if (!std::ranges::equal(arguments, function.inputs(), fits)) return nullptr;
  std::unique_ptr<runtime::HostCall> call = runtime::HostCall::make(function);
  for (size_t i = 0; call && i < arguments.size(); ++i) call->set_argument(i, arguments[i].data());
  return call;
}

// Repeats a function whose results are on the host. Whenever that is not enough, an error included,
// a call gives null, and is left to Python. python/kiln/_native.pyi describes `repeat`.
class CellCaller {
 public:
  explicit CellCaller(const nb::dict& output_cells) {
    for (const auto [position, cell] : output_cells) {
      output_cells_.emplace_back(nb::cast<size_t>(position), nb::borrow<nb::list>(cell));
    }
  }

  void repeat(const Function& function, const nb::list& arguments, const nb::list& guards,
              std::optional<size_t> given) {
    if (is_running_) return;
    function_.reset();
    cells_.clear();
    guards_.clear();
    arguments_.clear();
    dtypes_.clear();
    for (const nb::handle argument : arguments) {
      const bool is_cell = nb::isinstance<nb::list>(argument);
      if (is_cell) cells_.push_back({nb::borrow(argument), {}, arguments_.size()});
      arguments_.push_back(is_cell ? Array() : fixed_argument(argument));
    }
    for (const nb::handle guard : guards) guards_.push_back({guard[0], guard[1]});
    results_.resize(function.outputs().size());
    for (const Port& port : function.outputs()) dtypes_.push_back(from_dtype(port.dtype));
    quick_ = quick_call(function, arguments_);
    given_ = given;
    function_ = function;
  }

  // A list of the results. The items of `given`, a tuple, stand for those of the first cells.
  nb::object try_call(PyObject* given) {
    const size_t count = given != nullptr ? PyTuple_Size(given) : 0;
    if (!function_ || is_running_ || (given != nullptr && given_ != count)) return {};
    is_running_ = true;
    nb::object outputs;
    std::exception_ptr interrupt;
    try {
      if (guards_hold() && read_cells(given, count)) outputs = quick_ ? run_quickly() : run();
    } catch (const Interrupt&) {
      interrupt = std::current_exception();
      std::ranges::fill(results_, Array());
    } catch (const std::exception&) {
      std::ranges::fill(results_, Array());
    }
    for (Source& cell : cells_) cell.held.reset();
    is_running_ = false;
    if (interrupt) std::rethrow_exception(interrupt);
    repeats_ += outputs.is_valid();
    return outputs;
  }

  // PyTensor's Scan looks for the results there, not in what a call returns.
  void store(nb::handle outputs) const {
    for (const auto& [position, cell] : output_cells_) cell[0] = outputs[position];
  }

  int64_t repeats() const { return repeats_; }

 private:
  struct Source {
    nb::object cell;
    nb::object held;  // What the argument views, during a call.
    size_t position;
  };

  struct Guard {
    nb::object cell, expected;
  };

  static nb::handle item_of(nb::handle cell) {
    PyObject* item = PyList_GetItem(cell.ptr(), 0);
    if (item == nullptr) throw nb::python_error();
    return item;
  }

  bool guards_hold() const {
    return std::ranges::all_of(guards_, [](const Guard& guard) {
      return item_of(guard.cell).is(item_of(guard.expected));
    });
  }

  bool read_cells(PyObject* given, size_t count) {
    for (size_t i = 0; i < cells_.size(); ++i) {
      Source& source = cells_[i];
      // Only PyTensor's filters may convert what a caller gives.
      source.held = i < count ? nb::borrow(PyTuple_GetItem(given, static_cast<Py_ssize_t>(i)))
                              : dense_item(source.cell);
      const Port& port = function_->inputs()[source.position];
      if (dense_dtype(source.held) != port.dtype) return false;
      PyArrayObject* array = as_numpy(source.held);
      const std::span<const int64_t> shape(PyArray_DIMS(array), PyArray_NDIM(array));
      if (!std::ranges::equal(shape, port.shape)) return false;
      Array& argument = arguments_[source.position];
      if (quick_) {
        quick_->set_argument(source.position, PyArray_DATA(array));
      } else if (!argument || argument.data() != PyArray_DATA(array)) {
        argument = view_of(source.held);
      }
    }
    return true;
  }

  // Converting a kiln.Array would download it.
  static nb::object dense_item(nb::handle cell) {
    const nb::handle item = item_of(cell);
    return array_in(item) != nullptr ? nb::borrow(item) : make_dense(item);
  }

  nb::object run() {
    {
      const nb::gil_scoped_release unlocked;
      function_->call(arguments_, results_);
    }
    nb::object outputs = checked(PyList_New(std::ssize(results_)));
    for (Py_ssize_t i = 0; i < std::ssize(results_); ++i) {
      PyList_SetItem(outputs.ptr(), i, to_result(std::exchange(results_[i], {})).release().ptr());
    }
    return outputs;
  }

  nb::object run_quickly() {
    nb::object outputs = checked(PyList_New(std::ssize(dtypes_)));
    for (Py_ssize_t i = 0; const Port& port : function_->outputs()) {
      nb::object output = checked(PyArray_NewFromDescr(
          &PyArray_Type, reinterpret_cast<PyArray_Descr*>(dtypes_[i].inc_ref().ptr()),
          static_cast<int>(port.shape.size()), port.shape.data(), nullptr, nullptr, 0, nullptr));
      quick_->set_result(i, PyArray_DATA(as_numpy(output)));
      PyList_SetItem(outputs.ptr(), i++, output.release().ptr());
    }
    const bool has_passed = [&] {
      const nb::gil_scoped_release unlocked;
      return quick_->run();
    }();
    return has_passed ? std::move(outputs) : nb::object();
  }

  std::vector<std::pair<size_t, nb::list>> output_cells_;
  std::optional<Function> function_;
  std::vector<Source> cells_;
  std::vector<Guard> guards_;
  std::optional<size_t> given_;
  std::vector<Array> arguments_, results_;
  std::vector<nb::object> dtypes_;  // Of the results.
  std::unique_ptr<runtime::HostCall> quick_;
  int64_t repeats_ = 0;
  bool is_running_ = false;
};

nb::handle cell_caller_class;

// Null for the `vm` of another back end.
CellCaller* caller_in(PyObject* object) {
  const bool is_caller =
      PyType_IsSubtype(Py_TYPE(object), reinterpret_cast<PyTypeObject*>(cell_caller_class.ptr()));
  return is_caller && nb::inst_ready(object) ? nb::inst_ptr<CellCaller>(object) : nullptr;
}

PyObject* call_cells(PyObject* self, PyObject* /*positional*/, PyObject* /*keywords*/) {
  try {
    CellCaller* caller = caller_in(self);
    nb::object outputs = caller != nullptr ? caller->try_call(nullptr) : nb::object();
    if (!outputs) outputs = nb::handle(self).attr("run")();
    if (caller != nullptr) caller->store(outputs);
    return outputs.release().ptr();
  } catch (nb::python_error& error) {
    error.restore();
    return nullptr;
  }
}

// Of PyTensor's Function: its `__call__`, and the names of three attributes. They are never freed.
struct {
  PyObject *call, *vm, *profile, *unpack_single;
} inherited;

bool attribute_is(PyObject* object, PyObject* name, PyObject* one, PyObject* other = nullptr) {
  const nb::object value = checked(PyObject_GetAttr(object, name));
  return value.ptr() == one || value.ptr() == other;
}

// Function.__call__ costs more than all the rest of a small call, so this goes round it if it can.
PyObject* call_function(PyObject* self, PyObject* positional, PyObject* keywords) {
  try {
    const bool has_keywords = keywords != nullptr && PyDict_Size(keywords) > 0;
    if (!has_keywords && attribute_is(self, inherited.profile, Py_None, Py_False)) {
      const nb::object machine = checked(PyObject_GetAttr(self, inherited.vm));
      CellCaller* caller = caller_in(machine.ptr());
      if (nb::object outputs = caller != nullptr ? caller->try_call(positional) : nb::object()) {
        if (attribute_is(self, inherited.unpack_single, Py_False)) return outputs.release().ptr();
        return PySequence_GetItem(outputs.ptr(), 0);
      }
    }
    const auto bind =
        reinterpret_cast<descrgetfunc>(PyType_GetSlot(Py_TYPE(inherited.call), Py_tp_descr_get));
    return PyObject_Call(checked(bind(inherited.call, self, nullptr)).ptr(), positional, keywords);
  } catch (nb::python_error& error) {
    error.restore();
    return nullptr;
  }
}

nb::object direct_subclass(nb::handle base) {
  inherited = {nb::object(base.attr("__call__")).release().ptr(), PyUnicode_InternFromString("vm"),
               PyUnicode_InternFromString("profile"), PyUnicode_InternFromString("unpack_single")};
  static PyType_Slot slots[] = {{Py_tp_call, reinterpret_cast<void*>(call_function)}, {0, nullptr}};
  static PyType_Spec spec{"kiln.pytensor.linker.Function", 0, 0, Py_TPFLAGS_DEFAULT, slots};
  return checked(PyType_FromSpecWithBases(&spec, base.ptr()));
}

// A function of a float64 vector, with all its other arguments fixed. Any thread may call it. A
// call that fails is left to Python, which knows what each error means.
class Callback {
 public:
  Callback(Function function, const nb::list& fixed, nb::callable in_python)
      : function_(std::move(function)), in_python_(std::move(in_python)) {
    for (const nb::handle object : fixed) arguments_.push_back(fixed_argument(object));
  }

  // nutpie takes a positive code for a divergence, and panics at a negative one.
  static int log_density(size_t size, const double* point, double* gradient, double* value,
                         const Callback* self) {
    if (!self->call({point, size}, {{value, 1}, {gradient, size}})) return kFailed;
    const auto is_finite = [](double x) { return std::isfinite(x); };
    if (!std::all_of(gradient, gradient + size, is_finite)) return kGradientNotFinite;
    return is_finite(*value) ? 0 : kValueNotFinite;
  }

  static int expand(size_t size, size_t expanded_size, const double* point, double* expanded,
                    const Callback* self) {
    return self->call({point, size}, {{expanded, expanded_size}}) ? 0 : kFailed;
  }

 private:
  static constexpr int kFailed = -1, kGradientNotFinite = 3, kValueNotFinite = 4;

  using Vectors = std::initializer_list<std::span<double>>;

  // What one call at a time uses. Making it afresh would cost more than a small model does.
  struct Scratch {
    std::vector<Array> arguments;
    std::unique_ptr<runtime::HostCall> quick;
  };

  bool call(std::span<const double> point, Vectors results) const {
    try {
      std::unique_ptr<Scratch> scratch = spares_->take();
      // The first call on each is an ordinary one, which checks the sampler's lengths.
      if (!scratch || !scratch->quick || !call_quickly(*scratch->quick, point, results)) {
        if (!scratch) {
          scratch = std::make_unique<Scratch>(arguments_, quick_call(function_, arguments_));
        }
        call_with(scratch->arguments, point, results);
      }
      spares_->put_back(std::move(scratch));
      return true;
    } catch (const std::exception&) {
      return leave_to_python(point, results);
    }
  }

  bool leave_to_python(std::span<const double> point, Vectors results) const {
    const nb::gil_scoped_acquire locked;
    try {
      const npy_intp length = std::ssize(point);
      const nb::object copy = checked(PyArray_SimpleNew(1, &length, NPY_FLOAT64));
      std::ranges::copy(point, static_cast<double*>(PyArray_DATA(as_numpy(copy))));
      const nb::object outputs = in_python_(copy);
      for (size_t i = 0; const auto result : results) {
        const nb::object dense = make_dense(nb::object(outputs[i++]), DType::F64);
        if (PyArray_SIZE(as_numpy(dense)) != std::ssize(result)) return false;
        std::copy_n(static_cast<const double*>(PyArray_DATA(as_numpy(dense))), result.size(),
                    result.begin());
      }
      return true;
    } catch (const std::exception&) {
      return false;
    }
  }

  static bool call_quickly(runtime::HostCall& quick, std::span<const double> point,
                           Vectors results) {
    quick.set_argument(0, point.data());
    for (size_t i = 0; const auto result : results) quick.set_result(i++, result.data());
    return quick.run();
  }

  void call_with(std::vector<Array>& arguments, std::span<const double> point,
                 Vectors results) const {
    const auto view = [](std::span<const double> vector, const Port& port) {
      std::vector<int64_t> shape(port.shape.size(), std::ssize(vector));
      return Array::view(DType::F64, std::move(shape), const_cast<double*>(vector.data()));
    };
    arguments[0] = view(point, function_.inputs().at(0));
    std::vector<Array> views;
    views.reserve(results.size());
    for (const auto result : results)
      views.push_back(view(result, function_.outputs().at(views.size())));
    function_.call(arguments, views, stream_of_this_thread());
  }

  // CU_STREAM_PER_THREAD, so that chains overlap on the GPU. Other back ends take no notice of it.
  static void* stream_of_this_thread() { return std::bit_cast<void*>(uintptr_t{2}); }

  Function function_;
  nb::callable in_python_;
  std::vector<Array> arguments_{Array()};
  // Apart from this object, whose memory Python does not align as Spares needs.
  std::unique_ptr<runtime::Spares<Scratch>> spares_ = std::make_unique<runtime::Spares<Scratch>>();
};

}  // namespace

void bind_cells(nb::module_& module) {
  static const PyType_Slot kSlots[] = {{Py_tp_call, reinterpret_cast<void*>(call_cells)},
                                       {0, nullptr}};
  cell_caller_class =
      nb::class_<CellCaller>(module, "CellCaller", nb::type_slots(kSlots))
          .def(nb::init<nb::dict>())
          .def_prop_ro("repeats", &CellCaller::repeats)
          .def("repeat", &CellCaller::repeat, nb::arg(), nb::arg(), nb::arg(), nb::arg().none());
  module.def("direct_subclass", direct_subclass);
  const auto address = [](auto* pointer) { return reinterpret_cast<uintptr_t>(pointer); };
  nb::class_<Callback>(module, "SamplerCallback")
      .def(nb::init<Function, nb::list, nb::callable>())
      .def_prop_ro("user_data", [=](const Callback& self) { return address(&self); })
      .def_prop_ro("log_density", [=](const Callback&) { return address(Callback::log_density); })
      .def_prop_ro("expand", [=](const Callback&) { return address(Callback::expand); });
  module.def("thread_count", runtime::cpu::thread_count);
  module.def("set_thread_count", runtime::cpu::set_thread_count);
}

}  // namespace kiln::python
