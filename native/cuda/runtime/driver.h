// The few functions of NVIDIA's driver that we call. It is loaded on first use, so the build needs no
// toolkit.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

namespace sb::cuda {

// Each gives 0, or the number of an error. A handle is a pointer, and so is an address on the device.
struct Driver {
  int (*cuInit)(unsigned flags);
  int (*cuDriverGetVersion)(int* version);
  int (*cuGetErrorName)(int error, const char** name);
  int (*cuGetErrorString)(int error, const char** text);
  int (*cuDeviceGetCount)(int* count);
  int (*cuDeviceGet)(int* device, int index);
  int (*cuDeviceGetName)(char* name, int room, int device);
  int (*cuDeviceGetAttribute)(int* value, int attribute, int device);
  int (*cuDevicePrimaryCtxRetain)(void** context, int device);
  int (*cuCtxPushCurrent_v2)(void* context);
  int (*cuCtxPopCurrent_v2)(void** context);
  int (*cuModuleLoadData)(void** module, const void* image);
  int (*cuModuleGetFunction)(void** function, void* module, const char* name);
  int (*cuLaunchKernel)(void* function, unsigned blocks_x, unsigned blocks_y, unsigned blocks_z,
                        unsigned threads_x, unsigned threads_y, unsigned threads_z, unsigned shared_bytes,
                        void* stream, void** parameters, void** extra);
  int (*cuMemAlloc_v2)(void** address, size_t bytes);
  int (*cuMemFree_v2)(void* address);
  int (*cuMemcpyHtoD_v2)(void* to, const void* from, size_t bytes);
  int (*cuMemcpyDtoH_v2)(void* to, void* from, size_t bytes);
};

// Gives the driver's version, as 1000 major + 10 minor. After one success, it loads no other library.
int load_driver(const std::string& library);

const Driver& driver();

// Throws OutOfMemory or std::runtime_error, with the driver's own words, unless `status` is 0.
void check(int status, const char* doing);

struct DeviceFacts {
  std::string name;
  int architecture;  // 90 for sm_90
  int multiprocessors;
};

int device_count();
DeviceFacts facts_of(int device);

}  // namespace sb::cuda
