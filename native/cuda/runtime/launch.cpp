#include "cuda/runtime/launch.h"

#include <mutex>

#include "base/errors.h"
#include "cuda/runtime/driver.h"

namespace sb::cuda {
namespace {

constexpr int64_t kMostBlocks = (int64_t{1} << 31) - 1;

struct OpenDevice {
  std::atomic<void*> context;  // the primary one, which torch uses too
  DeviceFacts facts;
};

const OpenDevice& open_device(int index) {
  static std::array<OpenDevice, kMostDevices> devices;
  static std::mutex opening;
  if (index < 0 || index >= kMostDevices) fail("a GPU's index must be below ", kMostDevices, ", not ", index);
  OpenDevice& device = devices[index];
  if (device.context) return device;
  const std::scoped_lock lock(opening);
  if (device.context) return device;
  device.facts = facts_of(index);
  int handle = 0;
  void* context = nullptr;
  check(driver().cuDeviceGet(&handle, index), "find the GPU");
  check(driver().cuDevicePrimaryCtxRetain(&context, handle), "open the GPU");
  device.context = context;
  return device;
}

thread_local const Call* current_call = nullptr;

}  // namespace

Call::Call(int device, void* stream, Host& host, bool cramped)
    : device(device), stream(stream), host(host), outer_(current_call) {
  const OpenDevice& opened = open_device(device);
  architecture = opened.facts.architecture;
  multiprocessors = cramped ? 1 : opened.facts.multiprocessors;
  check(driver().cuCtxPushCurrent_v2(opened.context), "switch to the GPU");
  current_call = this;
}

Call::~Call() {  // NOLINT(bugprone-exception-escape): the constructor found the driver loaded
  current_call = outer_;
  void* ours = nullptr;
  driver().cuCtxPopCurrent_v2(&ours);
}

const Call& Call::current() { return *current_call; }

Kernel::Kernel(const char* header, const std::string& type, const std::string& definitions)
    : source(join("#include \"cuda/kernels/", header, ".h\"\nnamespace sb::cuda {\n", definitions,
                  "using Entry = ", type, ";\n}\nSB_KERNEL(sb::cuda::Entry)\n")) {}

void Kernel::launch_with(int64_t blocks, int threads, const void* arguments) const {
  if (blocks == 0) return;
  const Call& call = Call::current();
  void* function = functions_[call.device];
  if (!function) {  // No lock is held while the host compiles. At worst, two threads load a copy each.
    void* module = nullptr;
    const std::string image = call.host.compile(source, call.architecture);
    check(driver().cuModuleLoadData(&module, image.data()), "load a kernel");
    check(driver().cuModuleGetFunction(&function, module, "run"), "find a kernel");
    functions_[call.device] = function;
  }
  for (int64_t first = 0; first < blocks; first += kMostBlocks) {
    void* parameters[] = {const_cast<void*>(arguments), &first};
    const auto count = static_cast<unsigned>(std::min(blocks - first, kMostBlocks));
    check(driver().cuLaunchKernel(function, count, 1, 1, threads, 1, 1, 0, call.stream, parameters, nullptr),
          "launch a kernel");
  }
}

View temporary(DType dtype, const Dims& shape) {
  const int64_t bytes = shape.product() * size_of(dtype);
  void* data = bytes > 0 ? Call::current().host.allocate(bytes) : nullptr;
  return {data, dtype, shape, dense_strides(shape), Device::cuda};
}

}  // namespace sb::cuda
