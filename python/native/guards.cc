#include "python/native/guards.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <bit>

#include "base/digest.h"
#include "base/fail.h"
#include "python/native/state.h"
#include "runtime/cpu/thread_pool.h"

namespace kiln::python {
namespace {

// The numbers are those of `Kind` in python/kiln/_jit/guards.py.
enum class Guard : uint8_t { Item, Attribute, Size, Contents, Elements };

// A smaller array is hashed even if it is read-only, and without releasing the GIL.
constexpr int64_t kLargeBytes = 4096;
constexpr size_t kBytesPerTask = 512 << 10;

// A number or string that was computed again is no change.
bool same(PyObject* found, PyObject* expected) {
  if (found == expected) return true;
  if (found == nullptr || Py_TYPE(found) != Py_TYPE(expected)) return false;
  if (PyFloat_Check(found)) {
    return std::bit_cast<uint64_t>(PyFloat_AsDouble(found)) ==
           std::bit_cast<uint64_t>(PyFloat_AsDouble(expected));
  }
  return (PyLong_CheckExact(found) || PyUnicode_CheckExact(found)) &&
         PyObject_RichCompareBool(found, expected, Py_EQ) == 1;
}

// For the result of a lookup. A guard that expects nothing there expects its own tuple's holder.
bool same_or_absent(const nb::object& found, PyObject* holder, PyObject* expected) {
  if (found) return same(found.ptr(), expected);
  PyErr_Clear();
  return expected == holder;
}

// A dict's keys and values take turns in `expected`.
bool same_contents(PyObject* holder, PyObject* expected) {
  const Py_ssize_t size = PyTuple_Size(expected);
  Py_ssize_t next = 0;
  const auto matches = [&](PyObject* item) {
    return next < size && same(item, PyTuple_GetItem(expected, next++));
  };
  if (PyDict_CheckExact(holder)) {
    PyObject *key = nullptr, *value = nullptr;
    for (Py_ssize_t position = 0; PyDict_Next(holder, &position, &key, &value) != 0;) {
      if (!matches(key) || !matches(value)) return false;
    }
    return next == size;
  }
  for (const nb::handle item : nb::handle(holder)) {
    if (!matches(item.ptr())) return false;
    if (PyDict_Check(holder) && !matches(PyDict_GetItem(holder, item.ptr()))) return false;
  }
  return next == size;
}

// A read-only view can still change through its base, unless nothing else holds that. So can memory
// that NumPy does not own, such as a mapped file.
bool is_frozen(PyArrayObject* array) {
  if (PyArray_ISWRITEABLE(array)) return false;
  PyObject* base = PyArray_BASE(array);
  if (base == nullptr) return PyArray_CHKFLAGS(array, NPY_ARRAY_OWNDATA);
  if (!PyArray_Check(base)) return PyBytes_CheckExact(base);
  return is_frozen(as_numpy(base)) ||
         (Py_REFCNT(base) == 1 && PyArray_BASE(as_numpy(base)) == nullptr);
}

std::string digest_of(nb::handle array) {
  const nb::object packed =
      PyArray_ISONESEGMENT(as_numpy(array))
          ? nb::borrow(array)
          : checked(call_python([&] { return PyArray_NewCopy(as_numpy(array), NPY_CORDER); }));
  const std::string_view bytes(PyArray_BYTES(as_numpy(packed)), PyArray_NBYTES(as_numpy(packed)));
  if (std::ssize(bytes) <= kLargeBytes) return digest(bytes);
  const nb::gil_scoped_release unlocked;
  std::vector<std::string> parts((bytes.size() - 1) / kBytesPerTask + 1);
  runtime::cpu::parallel_each(std::ssize(parts), [&](int64_t i) {
    parts[i] = digest(bytes.substr(i * kBytesPerTask, kBytesPerTask));
  });
  return digest(fmt::to_string(fmt::join(parts, "")));
}

// Equal stamps mean equal layouts and elements. A frozen array's address stands for its elements.
std::string stamp(nb::handle object, bool trusts_frozen) {
  if (!PyArray_Check(object.ptr())) fail(ErrorKind::Type, "expected a NumPy array");
  PyArrayObject* array = as_numpy(object);
  std::string text;
  const auto add = [&](auto number) {
    text.append(reinterpret_cast<const char*>(&number), sizeof number);
  };
  add(PyArray_TYPE(array));
  add(PyArray_ISNOTSWAPPED(array));
  for (int axis = 0; axis < PyArray_NDIM(array); ++axis) {
    add(PyArray_DIM(array, axis));
    add(PyArray_STRIDE(array, axis));
  }
  if (!trusts_frozen || PyArray_NBYTES(array) <= kLargeBytes || !is_frozen(array)) {
    return text + digest_of(object);
  }
  add(std::bit_cast<uintptr_t>(PyArray_DATA(array)));
  return text;
}

bool holds(PyObject* guard) {
  PyObject *holder = PyTuple_GetItem(guard, 1), *key = PyTuple_GetItem(guard, 2),
           *expected = PyTuple_GetItem(guard, 3);
  switch (static_cast<Guard>(PyLong_AsLong(PyTuple_GetItem(guard, 0)))) {
    case Guard::Item:
      return same_or_absent(PyDict_Check(holder) ? nb::borrow(PyDict_GetItem(holder, key))
                                                 : nb::steal(PyObject_GetItem(holder, key)),
                            holder, expected);
    case Guard::Attribute:
      return same_or_absent(nb::steal(PyObject_GenericGetAttr(holder, key)), holder, expected);
    case Guard::Size:
      return PyObject_Size(holder) == PyLong_AsSsize_t(expected);
    case Guard::Contents:
      return same_contents(holder, expected);
    case Guard::Elements:
      return stamp(holder, true) ==
             std::string_view(PyBytes_AsString(expected), PyBytes_Size(expected));
  }
  return false;
}

struct Span {
  Device device;
  uintptr_t begin = 0, end = 0;
};

// Of a view of a kiln.Array, that of its base.
Span span_of(nb::handle object) {
  static const nb::handle kBase = PyUnicode_InternFromString("_base");
  if (nb::isinstance<StateCell>(object)) return span_of(object.attr("get")());
  if (nb::isinstance<Array>(object)) {
    if (const nb::object base = object.attr(kBase); !base.is_none()) return span_of(base);
  }
  if (const Array* array = array_in(object)) {
    const auto begin = std::bit_cast<uintptr_t>(array->data());
    // An OpenCL array has a handle in place of an address.
    const bool is_handle = array->device().backend == Backend::OpenCl;
    return {array->device(), begin, begin + std::min(array->bytes(), is_handle ? 1 : INT64_MAX)};
  }
  if (!PyArray_Check(object.ptr()) || PyArray_SIZE(as_numpy(object)) == 0) return {};
  PyArrayObject* array = as_numpy(object);
  const auto first = std::bit_cast<uintptr_t>(PyArray_DATA(array));
  Span span{Backend::Cpu, first, first + PyArray_ITEMSIZE(array)};
  for (int axis = 0; axis < PyArray_NDIM(array); ++axis) {
    const int64_t reach = (PyArray_DIM(array, axis) - 1) * PyArray_STRIDE(array, axis);
    (reach < 0 ? span.begin : span.end) += reach;
  }
  return span;
}

// The pairs of a position in `chosen` and any other whose objects' address ranges meet.
nb::list near_pairs(const nb::list& objects, const std::vector<size_t>& chosen) {
  std::vector<Span> spans;
  for (const nb::handle object : objects) spans.push_back(span_of(object));
  nb::list pairs;
  for (const size_t i : chosen) {
    for (size_t j = 0; j < spans.size(); ++j) {
      const Span &a = spans.at(i), &b = spans[j];
      if (i != j && std::max(a.begin, b.begin) < std::min(a.end, b.end) && a.device == b.device) {
        pairs.append(nb::make_tuple(i, j));
      }
    }
  }
  return pairs;
}

}  // namespace

bool unchanged(nb::handle guards) {
  const Py_ssize_t count = PyTuple_Size(guards.ptr());
  for (Py_ssize_t i = 0; i < count; ++i) {
    if (!holds(PyTuple_GetItem(guards.ptr(), i))) return false;
  }
  return true;
}

void bind_guards(nb::module_& module) {
  module.def("unchanged", [](const nb::tuple& guards) { return unchanged(guards); });
  module.def("stamp", [](nb::handle array, bool trusts_frozen) {
    const std::string text = stamp(array, trusts_frozen);
    return nb::bytes(text.data(), text.size());
  });
  module.def("near_pairs", near_pairs);
}

}  // namespace kiln::python
