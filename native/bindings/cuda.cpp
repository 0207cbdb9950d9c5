#include "bindings/cuda.h"

#include <nanobind/stl/string.h>

#include <vector>

#include "bindings/families.h"
#include "bindings/gil.h"
#include "cpu/drivers/movement.h"
#include "cpu/runtime/float_environment.h"
#include "cuda/drivers/drivers.h"
#include "cuda/drivers/kernels.h"
#include "cuda/runtime/driver.h"
#include "cuda/runtime/sources.h"
#include "ops/checks.h"

namespace sb {
namespace {

using namespace nb::literals;

// From samebits._cuda, and never dropped.
struct Hooks {
  nb::handle admit, compile, refusal;
} hooks;

bool admitted[cuda::kMostDevices];  // guarded by the GIL
thread_local int offloading_to = -1;
thread_local bool is_cramped = false;

// A call that holds the GIL only while it compiles or asks the framework for memory.
class PythonHost : public cuda::Host {
 public:
  PythonHost(int device, void* stream, const Array* beside)
      : beside_(beside), call_(device, stream, *this, is_cramped) {}
  ~PythonHost() override {
    for (void* block : owned_) cuda::driver().cuMemFree_v2(block);
  }
  PythonHost(const PythonHost&) = delete;
  PythonHost& operator=(const PythonHost&) = delete;

  void* allocate(int64_t bytes) override {
    void* data = nullptr;
    if (!beside_) {
      cuda::check(cuda::driver().cuMemAlloc_v2(&data, bytes), "allocate memory on the GPU");
      return owned_.emplace_back(data);
    }
    unlocked_.interrupt([&] {
      data = Array(borrowed_.emplace_back(allocate_beside(*beside_, {nullptr, DType::uint8, {bytes}, {1}})))
                 .data;
    });
    return data;
  }

  std::string compile(const std::string& source, int architecture) override {
    std::string image;
    unlocked_.interrupt([&] {
      const nb::bytes bytes(hooks.compile(source, architecture));
      image.assign(bytes.c_str(), bytes.size());
    });
    return image;
  }

 private:
  const Array* beside_;  // null while offloading
  std::vector<void*> owned_;
  std::vector<nb::object> borrowed_;
  WithoutGil unlocked_;  // after the tensors, so that the GIL is back when they go
  cuda::Call call_;
};

void check_devices(const Array& lead, std::span<Array* const> arrays) {
  for (const Array* array : arrays) {
    const bool on_host = array->device == Device::cpu;
    const bool is_constant = !array->is_written && (!array->framework || array->ndim() == 0);
    if (on_host ? !is_constant : array->device_index != lead.device_index) {
      fail("expected all tensors on one device, but found cuda:", lead.device_index, " and ",
           on_host ? "cpu" : join("cuda:", array->device_index));
    }
  }
}

void upload_constant(View& view) {
  std::vector<char> bytes(view.size() * size_of(view.dtype));
  const View dense{bytes.data(), view.dtype, view.shape, dense_strides(view.shape)};
  copy(view, dense);
  view = cuda::upload(dense);
}

// Copies of host memory on the device. Arrays keep their strides, and those that overlap still do.
class Mirrors {
 public:
  explicit Mirrors(std::span<Array* const> arrays) {
    std::vector<Array*> sorted;
    std::ranges::copy_if(arrays, std::back_inserter(sorted),
                         [](Array* a) { return !a->is_number && a->size() > 0; });
    std::ranges::sort(sorted, {}, [](Array* array) { return extent_of(*array).first; });
    for (const Array* array : sorted) {
      const auto [low, high] = extent_of(*array);
      if (spans_.empty() || low >= spans_.back().high) spans_.push_back({low, high});
      spans_.back().high = std::max(spans_.back().high, high);
    }
    for (Span& span : spans_) {
      const int64_t skew = reinterpret_cast<intptr_t>(span.low) % alignof(uint64_t);  // keeps every alignment
      span.copy = static_cast<char*>(cuda::Call::current().host.allocate(skew + span.high - span.low)) + skew;
      cuda::check(cuda::driver().cuMemcpyHtoD_v2(span.copy, span.low, span.high - span.low),
                  "copy to the GPU");
    }
    for (Array* array : sorted) {
      const auto [low, high] = extent_of(*array);
      const Span& span = *std::ranges::upper_bound(spans_, low, {}, &Span::high);
      if (array->is_written) written_.push_back({low, high, span.copy + (low - span.low)});
      array->data = span.copy + (static_cast<char*>(array->data) - span.low);
      array->device = Device::cuda;
    }
  }

  void bring_back() const {
    for (const Span& span : written_) {
      cuda::check(cuda::driver().cuMemcpyDtoH_v2(span.low, span.copy, span.high - span.low),
                  "copy from the GPU");
    }
  }

 private:
  struct Span {
    char *low, *high, *copy = nullptr;
  };
  std::vector<Span> spans_, written_;
};

nb::dict by_name(const auto& items) {
  nb::dict texts;
  for (const auto& [name, text] : items) texts[nb::cast(name)] = nb::cast(text);
  return texts;
}

}  // namespace

bool is_offloading() { return offloading_to >= 0; }

void run_on_gpu(const Array* lead, std::span<Array* const> arrays, bool elementwise, FunctionRef<> body) {
  const bool offloads = !lead || lead->device == Device::cpu;
  const int device = offloads ? offloading_to : lead->device_index;
  if (!hooks.admit) fail("samebits._cuda must be imported before an op runs on a GPU");
  if (!offloads) check_devices(*lead, arrays);
  if (!offloads && !admitted[device]) {
    hooks.admit(device);
    admitted[device] = true;
  }
  void* const stream = offloads ? nullptr : current_stream(*lead);
  try {
    const FloatEnvironment environment;
    PythonHost host(device, stream, offloads ? nullptr : lead);
    const Mirrors mirrors(offloads ? arrays : std::span<Array* const>());
    for (Array* array : arrays) {
      const bool is_passed_by_value = elementwise && array->size() == 1;
      if (array->device == Device::cpu && !is_passed_by_value) upload_constant(*array);
    }
    body();
    mirrors.bring_back();
  } catch (const cuda::Refusal& refusal) {
    PyErr_SetString(hooks.refusal.ptr(), refusal.what());
    throw nb::python_error();
  }
}

void bind_cuda(nb::module_& m) {
  m.def(
      "attach_cuda",
      [](nb::object admit, nb::object compile, nb::object refusal) {
        hooks = {admit.release(), compile.release(), refusal.release()};
        std::ranges::fill(admitted, false);
      },
      "admit"_a, "compile"_a, "refusal"_a);
  m.def("load_cuda_driver", cuda::load_driver);
  m.def("cuda_devices", [] {
    nb::list all;
    for (int i = 0, count = cuda::device_count(); i < count; ++i) {
      const cuda::DeviceFacts facts = cuda::facts_of(i);
      all.append(nb::make_tuple(facts.name, facts.architecture));
    }
    return all;
  });
  m.def("offload_to", [](int device) { return std::exchange(offloading_to, device); });
  m.def("cramp_gpu", [](bool cramped) { return std::exchange(is_cramped, cramped); });
  m.def("cuda_headers", [] { return by_name(cuda::sources()); });
  m.def("cuda_kernels", [] { return by_name(cuda::listed_kernels()); });
}

}  // namespace sb
