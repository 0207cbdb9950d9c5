// All that a kernel takes from its compiler, and the first header of each. NVRTC has no standard library.
#pragma once

#if !defined(__CUDACC_RTC__)
#include "emulated_gpu.h"  // the tests' stand-in for the rest of this file
#else

using int8_t = signed char;
using int16_t = short;
using int32_t = int;
using int64_t = long;
using uint8_t = unsigned char;
using uint16_t = unsigned short;
using uint32_t = unsigned;
using uint64_t = unsigned long;

#pragma nv_diag_suppress 1097  // for [[gnu::noinline]], which only keeps the CPU's loops small

#define __extension__
#define __builtin_fmaf __fmaf_rn
#define __builtin_fma __fma_rn
#define __builtin_sqrtf __fsqrt_rn
#define __builtin_sqrt __dsqrt_rn
#define __builtin_floorf ::floorf
#define __builtin_floor ::floor
#define __builtin_rintf ::rintf
#define __builtin_rint ::rint
#define __builtin_memcpy ::memcpy
#define __builtin_convertvector(value, type) static_cast<type>(value)
#define __builtin_inf() __longlong_as_double(0x7ff0000000000000)
#define __builtin_nan(payload) __longlong_as_double(0x7ff8000000000000)

#define SB_INLINE __forceinline__
#define SB_RARE __noinline__
#define SB_UNROLL _Pragma("unroll")
#define SB_ROLLED _Pragma("unroll 1")

// Stops the kernel. The driver prints the text, and the stream's next synchronisation raises.
#define SB_REQUIRE(condition, text) assert((condition) && "samebits: " text)

// The bounds allow a thread 128 registers; left to itself, the assembler spills to stay below that. A grid
// has fewer than 2^31 blocks, so more take several launches.
#define SB_KERNEL(...)                                                                             \
  extern "C" __global__ void __launch_bounds__(__VA_ARGS__::kThreads, 512 / __VA_ARGS__::kThreads) \
      run(const __grid_constant__ __VA_ARGS__::Arguments arguments, int64_t first_block) {         \
    __VA_ARGS__::run(arguments, first_block + blockIdx.x);                                         \
  }

namespace sb::cuda {

SB_INLINE int thread_index() { return static_cast<int>(threadIdx.x); }
SB_INLINE int block_threads() { return static_cast<int>(blockDim.x); }
SB_INLINE void barrier() { __syncthreads(); }
SB_INLINE uint64_t multiply_high(uint64_t a, uint64_t b) { return __umul64hi(a, b); }

// The block's shared memory. A kernel has one type of it.
template <class Memory>
SB_INLINE Memory& shared() {
  __shared__ Memory memory;
  return memory;
}

// Every access to the GPU's memory goes through here, so that the tests can check its bounds.
template <class T>
SB_INLINE T& global(T* address) {
  return *address;
}

}  // namespace sb::cuda

#endif
