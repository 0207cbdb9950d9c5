// Makes a CPU build of torch believe that it has two CUDA devices and cuDNN. stand_in.py gives them kernels.
#include <ATen/CPUGeneratorImpl.h>
#include <ATen/SDPBackend.h>
#include <ATen/detail/CUDAHooksInterface.h>
#include <ATen/dlpack.h>
#include <ATen/native/transformers/attention.h>
#include <c10/core/CPUAllocator.h>
#include <c10/core/TensorImpl.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>

#include <array>
#include <cstdlib>
#include <map>
#include <mutex>
#include <new>

namespace {

using c10::Device;
using c10::DeviceIndex;
using c10::Stream;

constexpr DeviceIndex kDevices = 2;
thread_local DeviceIndex current = 0;
thread_local std::array<c10::StreamId, kDevices> streams{};

bool has_libraries = true;  // cuDNN and the fused attentions, whose ops have no kernel here

DeviceIndex index_of(Device device) { return device.has_index() ? device.index() : current; }

struct Guard final : c10::impl::DeviceGuardImplInterface {
  c10::DeviceType type() const override { return c10::kCUDA; }
  DeviceIndex deviceCount() const noexcept override { return kDevices; }
  Device getDevice() const override { return {c10::kCUDA, current}; }
  void setDevice(Device device) const override { current = index_of(device); }
  void uncheckedSetDevice(Device device) const noexcept override { current = index_of(device); }
  Device exchangeDevice(Device device) const override {
    return {c10::kCUDA, std::exchange(current, index_of(device))};
  }
  Stream getStream(Device device) const override {
    return Stream(Stream::UNSAFE, {c10::kCUDA, index_of(device)}, streams.at(index_of(device)));
  }
  Stream getDefaultStream(Device device) const override { return Stream(Stream::DEFAULT, device); }
  Stream exchangeStream(Stream stream) const override {
    return Stream(Stream::UNSAFE, stream.device(),
                  std::exchange(streams.at(stream.device_index()), stream.id()));
  }
  // All work is done by the time that it is launched.
  void record(void**, const Stream&, DeviceIndex, c10::EventFlag) const override {}
  void block(void*, const Stream&) const override {}
  bool queryEvent(void*) const override { return true; }
  bool queryStream(const Stream&) const override { return true; }
  void synchronizeStream(const Stream&) const override {}
  void synchronizeDevice(DeviceIndex) const override {}
};

struct PinnedAllocator final : c10::Allocator {
  static inline std::mutex mutex;
  static inline auto& sizes = *new std::map<const char*, size_t>;  // tensors outlive static destructors

  c10::DataPtr allocate(size_t size) override {
    void* data = std::malloc(size + 1);
    const std::lock_guard lock(mutex);
    sizes[static_cast<char*>(data)] = size;
    return {data, data, release, c10::kCPU};
  }
  static void release(void* data) {
    const std::lock_guard lock(mutex);
    sizes.erase(static_cast<char*>(data));
    std::free(data);
  }
  static bool holds(const char* data) {
    const std::lock_guard lock(mutex);
    auto after = sizes.upper_bound(data);
    return after != sizes.begin() && (--after, data <= after->first + after->second);
  }
  void copy_data(void* to, const void* from, size_t size) const override {
    default_copy_data(to, from, size);
  }
};

struct Generator final : at::CPUGeneratorImpl {
  explicit Generator(DeviceIndex index) { device_ = {c10::kCUDA, index < 0 ? current : index}; }
};

struct Hooks final : at::CUDAHooksInterface {
  void init() const override {}
  bool hasCUDA() const override { return true; }
  bool isBuilt() const override { return true; }
  bool isAvailable() const override { return true; }
  bool hasPrimaryContext(DeviceIndex) const override { return true; }
  int getNumGPUs() const override { return kDevices; }
  DeviceIndex deviceCount() const override { return kDevices; }
  DeviceIndex current_device() const override { return current; }
  DeviceIndex getCurrentDevice() const override { return current; }
  bool hasCuDNN() const override { return true; }
  bool compiledWithCuDNN() const override { return has_libraries; }
  bool supportsDilatedConvolutionWithCuDNN() const override { return true; }
  long versionCuDNN() const override { return 91000; }
  long versionRuntimeCuDNN() const override { return 91000; }
  double batchnormMinEpsilonCuDNN() const override { return 0; }
  bool isPinnedPtr(const void* data) const override {
    return PinnedAllocator::holds(static_cast<const char*>(data));
  }
  c10::Allocator* getPinnedMemoryAllocator() const override {
    static auto* allocator = new PinnedAllocator;
    return allocator;
  }
  at::Generator getNewGenerator(DeviceIndex index) const override {
    return at::make_generator<Generator>(index);
  }
};

int64_t choose_attention(const at::Tensor& query, const at::Tensor&, const at::Tensor&,
                         const std::optional<at::Tensor>&, double, bool, std::optional<double>, bool) {
  const bool fuses = has_libraries && query.dim() == 4 && query.scalar_type() != at::kDouble;
  return static_cast<int64_t>(fuses ? at::SDPBackend::efficient_attention : at::SDPBackend::math);
}

void relabel(c10::TensorImpl* tensor, c10::Storage storage) {
  tensor->_change_backend_component_keys(storage.device());
  tensor->set_storage_keep_dtype(std::move(storage));
}

DLPackExchangeAPI exchange, torch_exchange, emulated_exchange;

// As torch describes it, but a device's memory has the address that the emulated driver gave it.
int describe(void* object, DLTensor* out) {
  if (torch_exchange.dltensor_from_py_object_no_sync(object, out) != 0) return -1;
  if (out->device.device_type != kDLCUDA || !out->data) return 0;
  DLTensor lent{};
  if (emulated_exchange.dltensor_from_py_object_no_sync(object, &lent) != 0) return -1;
  out->data = lent.data;
  out->byte_offset = lent.byte_offset;
  return 0;
}

}  // namespace

extern "C" {

void install() {
  c10::impl::registerDeviceGuard(c10::kCUDA, new Guard);
  // torch has made its one object of hooks by now, so the new one takes its place.
  static_assert(sizeof(Hooks) == sizeof(at::CUDAHooksInterface));
  new (const_cast<at::CUDAHooksInterface*>(&at::detail::getCUDAHooks())) Hooks;
  at::native::_fused_sdp_choice_stub.set_cuda_dispatch_ptr(choose_attention);
}

void* join_exchanges(const DLPackExchangeAPI* of_torch, const DLPackExchangeAPI* emulated) {
  exchange = torch_exchange = *of_torch;
  emulated_exchange = *emulated;
  exchange.dltensor_from_py_object_no_sync = describe;
  exchange.current_work_stream = emulated->current_work_stream;
  return &exchange;
}

void set_libraries(bool present) { has_libraries = present; }
int current_device() { return current; }
void set_device(int index) { current = static_cast<DeviceIndex>(index); }

// Says that a tensor's memory is on this device, or on the host for -1.
void move(c10::TensorImpl* tensor, int index) {
  const Device device = index < 0 ? Device(c10::kCPU) : Device(c10::kCUDA, static_cast<DeviceIndex>(index));
  tensor->storage().unsafeGetStorageImpl()->_mutable_data_ptr_no_checks().unsafe_set_device(device);
  relabel(tensor, tensor->storage());
}

// Turns a fresh view into a CPU tensor over the same memory, and leaves the other views as they are.
void lend(c10::TensorImpl* view) {
  const c10::Storage& owner = view->storage();
  c10::DataPtr memory(
      const_cast<void*>(owner.data()), new c10::Storage(owner),
      [](void* held) { delete static_cast<c10::Storage*>(held); }, c10::kCPU);
  relabel(view, c10::Storage(c10::Storage::use_byte_size_t(), owner.nbytes(), std::move(memory)));
}
}
