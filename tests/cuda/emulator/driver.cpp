// Stands in for libcuda, against NVIDIA's own header. An image is "sm_NN path of a shared library". A launch
// runs at once, and so reports its own faults.
#include <cuda.h>
#include <dlfcn.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "machine.h"

// emulation.py has the same members.
struct Settings {
  static constexpr int kDevices = 2, kMostRanges = 8;
  int start_status = CUDA_SUCCESS, version = 13000, is_full = 0;
  int architectures[kDevices] = {90, 80};
  int multiprocessors[kDevices] = {1, 132};  // with one, small arrays take the routes of large ones
  int ranges = 0;                            // unless 0, only the blocks of these run
  int64_t chosen_blocks[kMostRanges][2] = {};
  void (*on_launch)(int device, void* stream, const char* library) = nullptr;
};

struct CUctx_st {
  int device;
};

struct CUmod_st {
  int device;
  std::string library;
};

namespace {

CUctx_st contexts[Settings::kDevices] = {{0}, {1}};
thread_local std::vector<CUcontext> context_stack;
thread_local const char* last_fault = "the emulated driver failed";
std::recursive_mutex machine_lock;
std::map<uintptr_t, int> allocation_at;
std::map<std::string, const EmulatedKernel*> kernels;  // by library

CUresult refuse(CUresult status, const char* why) {
  last_fault = why;
  return status;
}

const EmulatedKernel* load(const char* library) {
  void* handle = dlopen(library, RTLD_NOW | RTLD_LOCAL);
  return handle ? static_cast<const EmulatedKernel*>(dlsym(handle, "run")) : nullptr;
}

CUresult copy(void* host, CUdeviceptr address, size_t bytes, bool to_host) {
  if (context_stack.empty()) return refuse(CUDA_ERROR_INVALID_CONTEXT, "no context");
  const std::scoped_lock lock(machine_lock);
  emulated_machine.device = context_stack.back()->device;
  void* place =
      emulated_machine.find(reinterpret_cast<void*>(address), bytes);  // NOLINT(performance-no-int-to-ptr)
  if (!place) return refuse(CUDA_ERROR_INVALID_VALUE, "a copy outside this GPU's memory");
  std::memcpy(to_host ? host : place, to_host ? place : host, bytes);
  return CUDA_SUCCESS;
}

}  // namespace

extern "C" {

Settings emulated_settings;

// Makes host memory a GPU's, and gives its address there. The oldest numbers are used again.
uintptr_t emulated_lend(uintptr_t start, uintptr_t bytes, int device) {
  static int latest = 0;
  const std::scoped_lock lock(machine_lock);
  int& number = allocation_at[start];
  if (number == 0 || emulated_machine.allocations[number].start != start) {
    number = latest = latest % (EmulatedMachine::kAllocations - 1) + 1;
  }
  emulated_machine.allocations[number] = {start, start + bytes, device};
  return start | static_cast<uintptr_t>(number) << EmulatedMachine::kTagShift;
}

void emulated_replace(const char* library, const char* other) {
  const std::scoped_lock lock(machine_lock);
  kernels[library] = load(other);
}

CUresult cuInit(unsigned /*flags*/) {
  return refuse(static_cast<CUresult>(emulated_settings.start_status), "no CUDA-capable device is detected");
}

CUresult cuDriverGetVersion(int* version) { return *version = emulated_settings.version, CUDA_SUCCESS; }
CUresult cuGetErrorName(CUresult /*error*/, const char** name) { return *name = "emulated", CUDA_SUCCESS; }
CUresult cuGetErrorString(CUresult /*error*/, const char** text) { return *text = last_fault, CUDA_SUCCESS; }
CUresult cuDeviceGetCount(int* count) { return *count = Settings::kDevices, CUDA_SUCCESS; }

CUresult cuDeviceGet(CUdevice* device, int index) {
  if (index < 0 || index >= Settings::kDevices)
    return refuse(CUDA_ERROR_INVALID_DEVICE, "invalid device ordinal");
  return *device = index, CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char* name, int room, CUdevice device) {
  std::snprintf(name, room, "Emulated GPU %d", device);
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
  switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR:
      *value = emulated_settings.architectures[device] / 10;
      break;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR:
      *value = emulated_settings.architectures[device] % 10;
      break;
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: *value = emulated_settings.multiprocessors[device]; break;
    default: return refuse(CUDA_ERROR_INVALID_VALUE, "an unknown attribute");
  }
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  return *context = &contexts[device], CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext context) { return context_stack.push_back(context), CUDA_SUCCESS; }

CUresult cuCtxPopCurrent(CUcontext* context) {
  if (context_stack.empty()) return refuse(CUDA_ERROR_INVALID_CONTEXT, "no context");
  *context = context_stack.back();
  return context_stack.pop_back(), CUDA_SUCCESS;
}

CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  if (context_stack.empty()) return refuse(CUDA_ERROR_INVALID_CONTEXT, "no context");
  const int device = context_stack.back()->device;
  const std::string text = static_cast<const char*>(image);
  const std::string prefix = "sm_" + std::to_string(emulated_settings.architectures[device]) + " ";
  if (!text.starts_with(prefix)) return refuse(CUDA_ERROR_NO_BINARY_FOR_GPU, "an image for another GPU");
  const std::string library = text.substr(prefix.size());
  const EmulatedKernel* kernel = load(library.c_str());
  if (!kernel) return refuse(CUDA_ERROR_INVALID_IMAGE, dlerror());  // NOLINT(concurrency-mt-unsafe)
  const std::scoped_lock lock(machine_lock);
  kernels.emplace(library, kernel);
  return *module = new CUmod_st{device, library}, CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
  if (std::strcmp(name, "run") != 0) return refuse(CUDA_ERROR_NOT_FOUND, "no such kernel");
  return *function = reinterpret_cast<CUfunction>(module), CUDA_SUCCESS;
}

CUresult cuLaunchKernel(CUfunction function, unsigned blocks, unsigned blocks_y, unsigned blocks_z,
                        unsigned threads, unsigned threads_y, unsigned threads_z, unsigned shared_bytes,
                        CUstream stream, void** parameters, void** extra) {
  const CUmod_st& module = *reinterpret_cast<CUmodule>(function);
  if (context_stack.empty() || context_stack.back()->device != module.device) {
    return refuse(CUDA_ERROR_INVALID_HANDLE, "a kernel of another context");
  }
  if (emulated_settings.on_launch) emulated_settings.on_launch(module.device, stream, module.library.c_str());
  const std::scoped_lock lock(machine_lock);
  const EmulatedKernel& kernel = *kernels.at(module.library);
  if (blocks == 0 || blocks >> 31 != 0 || threads == 0 || static_cast<int>(threads) > kernel.most_threads ||
      blocks_y * blocks_z * threads_y * threads_z != 1 || shared_bytes != 0 || extra) {
    return refuse(CUDA_ERROR_INVALID_VALUE, "a launch of the wrong shape");
  }
  emulated_machine.device = module.device;
  const int64_t first = *static_cast<int64_t*>(parameters[1]), all[2] = {first, first + blocks};
  for (int i = 0; i < std::max(emulated_settings.ranges, 1); ++i) {
    const int64_t* range = emulated_settings.ranges > 0 ? emulated_settings.chosen_blocks[i] : all;
    // Last first, since no block may count on an earlier one.
    for (int64_t block = std::min(range[1], all[1]) - 1; block >= std::max(range[0], first); --block) {
      if (const char* fault = run_block(kernel, parameters[0], block, static_cast<int>(threads))) {
        return refuse(CUDA_ERROR_LAUNCH_FAILED, fault);
      }
    }
  }
  return CUDA_SUCCESS;
}

CUresult cuMemAlloc(CUdeviceptr* address, size_t bytes) {
  if (context_stack.empty()) return refuse(CUDA_ERROR_INVALID_CONTEXT, "no context");
  if (bytes == 0) return refuse(CUDA_ERROR_INVALID_VALUE, "no bytes");
  void* memory = emulated_settings.is_full ? nullptr : std::malloc(bytes);
  if (!memory) return refuse(CUDA_ERROR_OUT_OF_MEMORY, "out of memory");
  std::memset(memory, 0xff, bytes);
  *address = emulated_lend(reinterpret_cast<uintptr_t>(memory), bytes, context_stack.back()->device);
  return CUDA_SUCCESS;
}

CUresult cuMemFree(CUdeviceptr address) {
  if (context_stack.empty()) std::abort();  // its caller has no way to report this
  const std::scoped_lock lock(machine_lock);
  EmulatedMachine::Allocation& allocation =
      emulated_machine.allocations[address >> EmulatedMachine::kTagShift];
  allocation_at.erase(allocation.start);
  std::free(reinterpret_cast<void*>(allocation.start));  // NOLINT(performance-no-int-to-ptr)
  allocation = {};
  return CUDA_SUCCESS;
}

CUresult cuMemcpyHtoD(CUdeviceptr to, const void* from, size_t bytes) {
  return copy(const_cast<void*>(from), to, bytes, false);
}

CUresult cuMemcpyDtoH(void* to, CUdeviceptr from, size_t bytes) { return copy(to, from, bytes, true); }
}
