#include "cuda/runtime/driver.h"

#include <dlfcn.h>

#include <atomic>
#include <mutex>
#include <stdexcept>

#include "base/errors.h"

namespace sb::cuda {
namespace {

constexpr int kOutOfMemory = 2;
constexpr int kMultiprocessors = 16, kMajor = 75, kMinor = 76;  // attributes of a device

Driver functions;
std::atomic<bool> is_loaded;

void find_functions(const std::string& library) {
  void* handle = dlopen(library.c_str(), RTLD_NOW | RTLD_LOCAL);
  // NOLINTNEXTLINE(concurrency-mt-unsafe): each thread has its own message
  if (!handle) throw std::runtime_error(join("cannot load the NVIDIA driver: ", dlerror()));
  const auto find = [&]<class Function>(Function& function, const char* name) {
    function = reinterpret_cast<Function>(dlsym(handle, name));
    if (!function) throw std::runtime_error(join("the NVIDIA driver is too old: it lacks ", name));
  };
#define SB_FIND(name) find(functions.name, #name)
  SB_FIND(cuInit), SB_FIND(cuDriverGetVersion), SB_FIND(cuGetErrorName), SB_FIND(cuGetErrorString);
  SB_FIND(cuDeviceGetCount), SB_FIND(cuDeviceGet), SB_FIND(cuDeviceGetName), SB_FIND(cuDeviceGetAttribute);
  SB_FIND(cuDevicePrimaryCtxRetain), SB_FIND(cuCtxPushCurrent_v2), SB_FIND(cuCtxPopCurrent_v2);
  SB_FIND(cuModuleLoadData), SB_FIND(cuModuleGetFunction), SB_FIND(cuLaunchKernel);
  SB_FIND(cuMemAlloc_v2), SB_FIND(cuMemFree_v2), SB_FIND(cuMemcpyHtoD_v2), SB_FIND(cuMemcpyDtoH_v2);
#undef SB_FIND
}

}  // namespace

int load_driver(const std::string& library) {
  static std::mutex loading;
  const std::scoped_lock lock(loading);
  if (!is_loaded) {
    find_functions(library);
    check(functions.cuInit(0), "start the NVIDIA driver");
    is_loaded = true;
  }
  int version = 0;
  check(functions.cuDriverGetVersion(&version), "read the driver's version");
  return version;
}

const Driver& driver() {
  if (!is_loaded) throw std::runtime_error("the NVIDIA driver is not loaded");
  return functions;
}

void check(int status, const char* doing) {
  if (status == 0) return;
  const char *name = nullptr, *text = nullptr;
  const bool known =
      functions.cuGetErrorName(status, &name) == 0 && functions.cuGetErrorString(status, &text) == 0;
  const std::string message = known ? join("cannot ", doing, ": ", text, " (", name, ")")
                                    : join("cannot ", doing, ": CUDA error ", status);
  if (status == kOutOfMemory) throw OutOfMemory(message);
  throw std::runtime_error(message);
}

int device_count() {
  int count = 0;
  check(driver().cuDeviceGetCount(&count), "count the GPUs");
  return count;
}

DeviceFacts facts_of(int device) {
  int handle = 0;
  check(driver().cuDeviceGet(&handle, device), "find the GPU");
  const auto attribute = [&](int which) {
    int value = 0;
    check(driver().cuDeviceGetAttribute(&value, which, handle), "describe the GPU");
    return value;
  };
  char name[256] = {};
  check(driver().cuDeviceGetName(name, sizeof name - 1, handle), "name the GPU");
  return {name, 10 * attribute(kMajor) + attribute(kMinor), attribute(kMultiprocessors)};
}

}  // namespace sb::cuda
