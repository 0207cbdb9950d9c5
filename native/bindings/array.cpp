#include "bindings/array.h"

#include <nanobind/ndarray.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <sys/mman.h>

#include <bit>
#include <cstring>
#include <stdexcept>
#include <vector>

#include "bindings/checks.h"

namespace sb {
namespace {

constexpr int kDTypeCount = static_cast<int>(DType::count);

// The start of DLPack's C exchange table, version 1.
struct ExchangeTable {
  uint32_t major, minor;
  const ExchangeTable* older;  // this and the version keep their places in every version
  const void* unused[3];
  int (*borrow)(void* object, nb::dlpack::dltensor* out);
};

// These references are never dropped, so nothing runs when the interpreter is already gone.
struct TensorKind {
  PyTypeObject* type = nullptr;
  const ExchangeTable* exchange = nullptr;
  nb::handle allocators[kDTypeCount];
} tensors;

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

char kind_of_dlpack(nb::dlpack::dtype dtype) {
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

void check_rank(int ndim) {
  // One axis is kept spare, for the matrix that a vector becomes.
  if (ndim >= kMaxDims) fail("arrays can have at most ", kMaxDims - 1, " dimensions, not ", ndim);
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

[[noreturn]] void out_of_memory(const Dims& shape, DType dtype) {
  PyErr_SetString(PyExc_MemoryError,
                  join("cannot allocate a ", name_of(dtype), " result of shape ", shape).c_str());
  throw nb::python_error();
}

nb::object allocate(bool tensor, const Dims& shape, DType dtype, const Dims* strides) {
  int64_t bytes = size_of(dtype);
  for (const int64_t size : shape) {
    if (__builtin_mul_overflow(bytes, std::max<int64_t>(size, 1), &bytes)) out_of_memory(shape, dtype);
  }
  if (!tensor) {
    if (!strides) return numpy.empty(to_tuple(shape), numpy_dtype(dtype));
    return numpy.ndarray(to_tuple(shape), numpy_dtype(dtype), nb::none(), 0,
                         to_tuple(*strides, size_of(dtype)));
  }
  try {
    return tensors.allocators[static_cast<int>(dtype)](to_tuple(shape),
                                                       to_tuple(strides ? *strides : dense_strides(shape)));
  } catch (const nb::python_error& error) {
    if (error.matches(PyExc_RuntimeError) && std::strstr(error.what(), "allocate"))
      out_of_memory(shape, dtype);
    throw;
  }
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

void register_tensors(nb::type_object type, nb::handle exchange, const nb::dict& allocators) {
  const auto* table =
      static_cast<const ExchangeTable*>(PyCapsule_GetPointer(exchange.ptr(), "dlpack_exchange_api"));
  if (!table) throw nb::python_error();
  while (table->major > 1 && table->older) table = table->older;
  if (table->major != 1 || !table->borrow)
    fail("cannot borrow tensors through DLPack version ", table->major);
  tensors.exchange = table;
  for (const auto [dtype, allocator] : allocators) {
    tensors.allocators[static_cast<int>(nb::cast<DType>(dtype))] = allocator.inc_ref();
  }
  tensors.type = reinterpret_cast<PyTypeObject*>(type.release().ptr());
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
  if (!tensors.type || !PyObject_TypeCheck(value.ptr(), tensors.type)) return true;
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

const char* name_of(DType dtype) {
#define SB_NAME(name) #name,
  constexpr const char* kNames[] = {SB_DTYPES(SB_NAME)};
#undef SB_NAME
  return dtype == DType::boolean ? "bool" : kNames[static_cast<int>(dtype)];
}

Array::Array(nb::handle source, Access access) : object(nb::borrow(source)) {
  PyObject* raw = source.ptr();
  if (tensors.type && PyObject_TypeCheck(raw, tensors.type)) {
    view_tensor();
    if (access == Access::fill) ask_for_huge_pages(*this);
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
  nb::dlpack::dltensor tensor;
  if (tensors.exchange->borrow(object.ptr(), &tensor) != 0) throw nb::python_error();
  if (tensor.device.device_type != nb::device::cpu::value) fail("samebits runs on the CPU only");
  const auto found = find_dtype(kind_of_dlpack(tensor.dtype), tensor.dtype.bits / 8);
  if (!found) fail_type("unsupported dtype ", nb::repr(object.attr("dtype")).c_str());
  check_rank(tensor.ndim);
  is_tensor = true;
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
  const bool is_array =
      PyObject_TypeCheck(object.ptr(), reinterpret_cast<PyTypeObject*>(numpy.ndarray.ptr()));
  if (is_array && try_buffer(object, access)) return;
  if (!is_array && !nb::isinstance(object, numpy.generic)) {
    fail_type("expected an array, not ", nb::inst_name(object).c_str());
  }
  nb::object source = is_array ? object : object.attr("__array__")();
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
  }
  if (name == "bfloat16") dtype = DType::bfloat16;
}

Array Array::create(const Dims& new_shape, DType new_dtype, const Dims* new_strides) const {
  return Array(allocate(is_tensor, new_shape, new_dtype, new_strides), Access::fill);
}

void bind_arrays(nb::module_& m) {
  const nb::module_ np = nb::module_::import_("numpy");
  const auto keep = [&](const char* name) { return nb::object(np.attr(name)).release(); };
  numpy = {keep("ndarray"), keep("generic"), keep("empty"), keep("dtype"), {}, {}};

  nb::enum_<DType> dtypes(m, "DType");
#define SB_VALUE(name) dtypes.value(#name, DType::name);
  SB_DTYPES(SB_VALUE)
#undef SB_VALUE

  m.def("register_tensors", register_tensors, nb::arg("type"), nb::arg("exchange"), nb::arg("allocators"));
  m.def("count_floats", count_floats, nb::arg("values"), nb::arg("types"), nb::arg("is_lazy") = nb::none());
  m.def("stand_in_for_bfloat16", [](nb::object dtype) { numpy.bfloat16_stand_in = dtype.release(); });
  m.def("dtype_of", [](nb::handle x) { return Array(x).dtype; });
  m.def("empty", [](nb::handle like, const std::vector<int64_t>& shape, DType dtype) {
    check_rank(static_cast<int>(std::min<size_t>(shape.size(), kMaxDims)));
    Dims dims;
    for (const int64_t size : shape) {
      if (size < 0) fail("a size cannot be negative, as ", size, " is");
      dims.push_back(size);
    }
    return allocate(Array(like).is_tensor, dims, dtype, nullptr);
  });
}

}  // namespace sb
