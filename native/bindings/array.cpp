#include "bindings/array.h"

#include <nanobind/ndarray.h>
#include <nanobind/stl/string.h>

#include <sys/mman.h>

#include <bit>
#include <cstring>
#include <deque>
#include <optional>

#include <dlpack/dlpack.h>

#include "bindings/families.h"
#include "cuda/runtime/launch.h"
#include "ops/checks.h"

namespace sb {

constexpr int kDTypeCount = static_cast<int>(DType::count);

// These references are never dropped, so nothing runs when the interpreter is already gone.
struct Framework {
  PyTypeObject* type;
  const DLPackExchangeAPI* exchange;
  nb::handle allocators[kDTypeCount], allocators_beside[kDTypeCount];
};

namespace {

std::deque<Framework> frameworks;  // NOLINT(bugprone-throwing-static-initialization): only without memory

const Framework* framework_of(nb::handle object) {
  for (const Framework& framework : frameworks) {
    if (PyObject_TypeCheck(object.ptr(), framework.type)) return &framework;
  }
  return nullptr;
}

struct NumpyKind {
  nb::handle ndarray, generic, empty, dtype;
  nb::handle dtypes[kDTypeCount];
  nb::handle bfloat16_stand_in;
} numpy;

std::optional<DType> find_dtype(char kind, int64_t size) {
  const int log_size = size == 1 ? 0 : size == 2 ? 1 : size == 4 ? 2 : size == 8 ? 3 : -1;
  if (log_size < 0) return {};
  switch (kind) {
    case 'i': return static_cast<DType>(static_cast<int>(DType::int8) + log_size);
    case 'u': return static_cast<DType>(static_cast<int>(DType::uint8) + log_size);
    case 'b': return size == 1 ? std::optional(DType::boolean) : std::nullopt;
    case 'B': return size == 2 ? std::optional(DType::bfloat16) : std::nullopt;
    case 'f':
      if (size == 1) return {};
      return size == 4 ? DType::float32 : size == 8 ? DType::float64 : DType::float16;
    default: return {};
  }
}

char kind_of_dlpack(DLDataType dtype) {
  constexpr char kKinds[] = "iuf?B?b";
  return dtype.code < sizeof kKinds - 1 && dtype.lanes == 1 ? kKinds[dtype.code] : '?';
}

// NumPy spells native data with a prefix too, if its dtype names the byte order. Swapped data is not taken.
char kind_of_format(const char* format) {
  static_assert(std::endian::native == std::endian::little);
  if (format[0] == '<' || format[0] == '=') ++format;
  if (format[0] == 0 || format[1] != 0) return '?';
  if (format[0] >= 'd' && format[0] <= 'f') return 'f';
  if (std::strchr("bhilq", format[0])) return 'i';
  if (std::strchr("BHILQ", format[0])) return 'u';
  return format[0] == '?' ? 'b' : '?';
}

nb::object to_tuple(const Dims& values, int64_t scale = 1) {
  nb::object tuple = nb::steal(PyTuple_New(values.size()));
  if (!tuple) throw nb::python_error();
  for (int i = 0; i < values.size(); ++i) {
    PyTuple_SET_ITEM(tuple.ptr(), i, nb::int_(values[i] * scale).release().ptr());
  }
  return tuple;
}

nb::handle numpy_dtype(DType dtype) {
  nb::handle& cached = numpy.dtypes[static_cast<int>(dtype)];
  if (cached) return cached;
  try {
    cached = numpy.dtype(name_of(dtype)).release();
  } catch (const nb::python_error& error) {
    // NumPy knows bfloat16 only once ml_dtypes is imported.
    if (dtype != DType::bfloat16 || !numpy.bfloat16_stand_in || !error.matches(PyExc_TypeError)) throw;
    return numpy.bfloat16_stand_in;
  }
  return cached;
}

// Fresh memory is far cheaper to fault in by huge pages. NumPy asks for them itself; torch does not.
void ask_for_huge_pages([[maybe_unused]] const View& result) {
#if defined(MADV_HUGEPAGE)
  constexpr int64_t kPage = int64_t{2} << 20;
  const auto start = reinterpret_cast<intptr_t>(result.data);
  const int64_t skipped = round_up(start, kPage) - start, size = result.size() * size_of(result.dtype);
  if (size >= 2 * kPage)
    madvise(static_cast<char*>(result.data) + skipped, (size - skipped) / kPage * kPage, MADV_HUGEPAGE);
#endif
}

void register_tensors(nb::type_object type, nb::handle exchange, const nb::dict& allocators,
                      const nb::dict& allocators_beside) {
  const auto* header = static_cast<const DLPackExchangeAPIHeader*>(
      PyCapsule_GetPointer(exchange.ptr(), "dlpack_exchange_api"));
  if (!header) throw nb::python_error();
  while (header->version.major > DLPACK_MAJOR_VERSION && header->prev_api) header = header->prev_api;
  const auto* table = reinterpret_cast<const DLPackExchangeAPI*>(header);
  if (header->version.major != DLPACK_MAJOR_VERSION || !table->dltensor_from_py_object_no_sync) {
    fail("cannot borrow tensors through DLPack version ", header->version.major);
  }
  Framework framework{reinterpret_cast<PyTypeObject*>(type.release().ptr()), table, {}, {}};
  for (const auto [dtype, allocator] : allocators) {
    framework.allocators[static_cast<int>(nb::cast<DType>(dtype))] = allocator.inc_ref();
  }
  for (const auto [dtype, allocator] : allocators_beside) {
    framework.allocators_beside[static_cast<int>(nb::cast<DType>(dtype))] = allocator.inc_ref();
  }
  frameworks.push_front(framework);  // so that a subclass can follow its base
}

// Fails on a tensor that is not plain.
bool add_floats(nb::handle value, const nb::tuple& types, nb::handle is_lazy, int depth, int64_t& count) {
  constexpr int kDeepest = 4;
  if (PyTuple_Check(value.ptr()) || PyList_Check(value.ptr())) {
    for (Py_ssize_t i = 0; i < PySequence_Fast_GET_SIZE(value.ptr()); ++i) {
      const nb::handle item = PySequence_Fast_GET_ITEM(value.ptr(), i);
      if (depth == kDeepest || !add_floats(item, types, is_lazy, depth + 1, count)) return false;
    }
    return true;
  }
  if (!framework_of(value)) return true;
  if (std::none_of(types.begin(), types.end(), [&](nb::handle type) { return value.type().is(type); }))
    return false;
  try {
    count += is_float(Array(value).dtype) ? 1 : 0;
  } catch (const std::exception&) {
    return false;
  }
  return is_lazy.is_none() || is_lazy(value).is(nb::handle(Py_False));
}

}  // namespace

int64_t count_floats(nb::handle values, const nb::tuple& types, nb::handle is_lazy) {
  int64_t floats = 0;
  return add_floats(values, types, is_lazy, 0, floats) ? floats : -1;
}

bool is_array(nb::handle object) {
  return PyObject_TypeCheck(object.ptr(), reinterpret_cast<PyTypeObject*>(numpy.ndarray.ptr())) ||
         framework_of(object) || nb::isinstance(object, numpy.generic);
}

nb::object allocate(const Framework* framework, const View& layout) {
  if (!framework) {
    if (layout.strides == dense_strides(layout.shape)) {
      return numpy.empty(to_tuple(layout.shape), numpy_dtype(layout.dtype));
    }
    return numpy.ndarray(to_tuple(layout.shape), numpy_dtype(layout.dtype), nb::none(), 0,
                         to_tuple(layout.strides, size_of(layout.dtype)));
  }
  try {
    return framework->allocators[static_cast<int>(layout.dtype)](to_tuple(layout.shape),
                                                                 to_tuple(layout.strides));
  } catch (const nb::python_error& error) {
    if (error.matches(PyExc_RuntimeError) && std::strstr(error.what(), "allocate")) fail_to_allocate(layout);
    throw;
  }
}

nb::object allocate_beside(const Array& like, const View& layout) {
  if (like.device == Device::cpu) return allocate(like.framework, layout);
  // The framework's own error for a full GPU is the one that its users catch.
  return like.framework->allocators_beside[static_cast<int>(layout.dtype)](
      like.object, to_tuple(layout.shape), to_tuple(layout.strides));
}

void* current_stream(const Array& tensor) {
  void* stream = nullptr;
  if (tensor.framework->exchange->current_work_stream(kDLCUDA, tensor.device_index, &stream) != 0) {
    throw nb::python_error();
  }
  return stream;
}

nb::object as_numpy(const View& view, nb::handle owner, bool writable) {
  // As unsigned integers, since not every dtype can be exported as itself.
  const nb::dlpack::dtype bits{kDLUInt, static_cast<uint8_t>(8 * size_of(view.dtype)), 1};
  const auto* shape = reinterpret_cast<const size_t*>(view.shape.begin());
  const auto as = [&]<class... Access>() -> nb::object {
    return nb::ndarray<nb::numpy, Access...>(view.data, view.ndim(), shape, owner, view.strides.begin(), bits)
        .cast(nb::rv_policy::reference);
  };
  if (view.size() == 0) return numpy.empty(to_tuple(view.shape), numpy_dtype(view.dtype));
  return (writable ? as.operator()<>() : as.operator()<nb::ro>()).attr("view")(numpy_dtype(view.dtype));
}

Array::Array(nb::handle source, Access access)
    : object(nb::borrow(source)), framework(framework_of(source)), is_written(access >= Access::write) {
  PyObject* raw = source.ptr();
  if (framework) {
    view_tensor();
    if (access == Access::fill && device == Device::cpu) ask_for_huge_pages(*this);
  } else if (access == Access::read_or_number && (PyFloat_CheckExact(raw) || PyLong_Check(raw))) {
    number_ = PyFloat_AsDouble(raw);
    if (number_ == -1 && PyErr_Occurred()) throw nb::python_error();
    data = &number_;
    dtype = DType::float64;
    is_number = true;
  } else {
    view_buffer(access);
  }
}

Array::~Array() {
  if (buffer_.obj) PyBuffer_Release(&buffer_);
}

void Array::view_tensor() {
  DLTensor tensor{};  // NOLINT(bugprone-invalid-enum-default-initialization): filled in below
  if (framework->exchange->dltensor_from_py_object_no_sync(object.ptr(), &tensor) != 0)
    throw nb::python_error();
  if (tensor.device.device_type != kDLCPU) {
    if (tensor.device.device_type != kDLCUDA) fail("samebits runs on the CPU and on CUDA only");
    device = Device::cuda;
    device_index = tensor.device.device_id;
    if (device_index >= cuda::kMostDevices) fail("a GPU's index must be below ", cuda::kMostDevices);
  }
  const auto found = find_dtype(kind_of_dlpack(tensor.dtype), tensor.dtype.bits / 8);
  if (!found) fail_type("unsupported dtype ", nb::repr(object.attr("dtype")).c_str());
  check_rank(tensor.ndim);
  dtype = *found;
  for (int i = 0; i < tensor.ndim; ++i) {
    shape.push_back(tensor.shape[i]);
    if (tensor.strides) strides.push_back(tensor.strides[i]);
  }
  if (!tensor.strides) strides = dense_strides(shape);
  if (!tensor.data && size() > 0) fail("a tensor of shape ", shape, " has no memory behind it");
  data = static_cast<char*>(tensor.data) + tensor.byte_offset;
}

bool Array::try_buffer(nb::handle source, Access access) {
  if (PyObject_GetBuffer(source.ptr(), &buffer_,
                         access >= Access::write ? PyBUF_RECORDS : PyBUF_RECORDS_RO) != 0) {
    PyErr_Clear();
    return false;
  }
  const auto found = find_dtype(kind_of_format(buffer_.format), buffer_.itemsize);
  auto alignment = reinterpret_cast<uintptr_t>(buffer_.buf);
  for (int i = 0; i < buffer_.ndim; ++i) alignment |= buffer_.shape[i] > 1 ? buffer_.strides[i] : 0;
  if (!found || buffer_.ndim >= kMaxDims || (buffer_.len > 0 && (alignment & (buffer_.itemsize - 1)) != 0)) {
    PyBuffer_Release(&buffer_);
    return false;
  }
  data = buffer_.buf;
  dtype = *found;
  const int shift = __builtin_ctzll(buffer_.itemsize);
  for (int i = 0; i < buffer_.ndim; ++i) {
    shape.push_back(buffer_.shape[i]);
    strides.push_back(buffer_.strides[i] >> shift);
  }
  return true;
}

void Array::view_buffer(Access access) {
  const bool is_ndarray =
      PyObject_TypeCheck(object.ptr(), reinterpret_cast<PyTypeObject*>(numpy.ndarray.ptr()));
  if (is_ndarray && try_buffer(object, access)) return;
  if (!is_ndarray && !nb::isinstance(object, numpy.generic)) {
    fail_type("expected an array, not ", nb::inst_name(object).c_str());
  }
  nb::object source = is_ndarray ? object : object.attr("__array__")();
  check_rank(nb::cast<int>(source.attr("ndim")));
  const std::string name = nb::cast<std::string>(source.attr("dtype").attr("name"));
  if (name == "bfloat16") {  // which NumPy cannot export as itself
    source = source.attr("view")(nb::cast<bool>(source.attr("dtype").attr("isnative")) ? "<u2" : ">u2");
  }
  if (!try_buffer(source, access)) {
    if (access >= Access::write) fail("the output must be writable, aligned and in native byte order");
    if (!try_buffer(source.attr("astype")(source.attr("dtype").attr("newbyteorder")("=")), access)) {
      fail_type("unsupported dtype ", name);
    }
    is_copy_ = true;
  }
  if (name == "bfloat16") dtype = DType::bfloat16;
}

nb::object Array::view_as(const View& view) const {
  if (!framework) {
    return as_numpy(view, buffer_.obj, !buffer_.readonly && !is_copy_ && !repeats_memory(view));
  }
  const int64_t skipped = (static_cast<char*>(view.data) - static_cast<char*>(data)) / size_of(dtype);
  return object.attr("as_strided")(to_tuple(view.shape), to_tuple(view.strides),
                                   nb::cast<int64_t>(object.attr("storage_offset")()) + skipped);
}

void bind_arrays(nb::module_& m) {
  const nb::module_ np = nb::module_::import_("numpy");
  const auto keep = [&](const char* name) { return nb::object(np.attr(name)).release(); };
  numpy = {keep("ndarray"), keep("generic"), keep("empty"), keep("dtype"), {}, {}};

  nb::enum_<DType> dtypes(m, "DType");
#define SB_VALUE(name) dtypes.value(#name, DType::name);
  SB_DTYPES(SB_VALUE)
#undef SB_VALUE

  m.def("register_tensors", register_tensors, nb::arg("type"), nb::arg("exchange"), nb::arg("allocators"),
        nb::arg("allocators_beside"));
  m.def("count_floats", count_floats, nb::arg("values"), nb::arg("types"), nb::arg("is_lazy") = nb::none());
  m.def("stand_in_for_bfloat16", [](nb::object dtype) { numpy.bfloat16_stand_in = dtype.release(); });
}

}  // namespace sb
