// Stands in for native/cuda/kernels/compiler.h, so that the host's compiler can build a kernel's own source.
#pragma once

#include <cstdint>

#include "machine.h"

#define SB_RARE inline
#define SB_ROLLED
#define SB_REQUIRE(condition, text) ((condition) ? void() : emulated_fault("samebits: " text))

#define SB_KERNEL(...)                                                                   \
  extern "C" [[gnu::visibility("default")]] const EmulatedKernel run{                    \
      __VA_ARGS__::kThreads, [](const void* arguments, int64_t block) {                  \
        __VA_ARGS__::run(*static_cast<const __VA_ARGS__::Arguments*>(arguments), block); \
      }};

namespace sb::cuda {

inline int thread_index() { return emulated_machine.thread; }
inline int block_threads() { return emulated_machine.threads; }
inline void barrier() { emulated_barrier(); }

inline uint64_t multiply_high(uint64_t a, uint64_t b) {
  return static_cast<uint64_t>(__extension__ static_cast<unsigned __int128>(a) * b >> 64);
}

// Each block finds NaNs in it.
template <class Memory>
Memory& shared() {
  static_assert(sizeof(Memory) <= sizeof emulated_machine.shared);
  if (emulated_machine.shared_in_use == 0) {
    emulated_machine.shared_in_use = sizeof(Memory);
    __builtin_memset(emulated_machine.shared, 0xff, sizeof(Memory));
  }
  if (emulated_machine.shared_in_use != sizeof(Memory)) emulated_fault("two types of shared memory");
  return *reinterpret_cast<Memory*>(emulated_machine.shared);
}

template <class T>
T& global(T* address) {
  return *static_cast<T*>(emulated_machine.reach(address, sizeof(T), alignof(T)));
}

}  // namespace sb::cuda
