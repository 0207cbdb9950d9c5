#include "cpu/runtime/scratch.h"

#include <cstdlib>
#include <cstring>
#include <memory>
#include <new>
#include <vector>

namespace sb {
namespace {

constexpr size_t kAlignment = 64;
// A larger buffer goes back to the system after each use, so one huge call does not pin its memory.
constexpr size_t kLargestKept = size_t{8} << 20;

struct Free {
  void operator()(void* data) const { std::free(data); }
};

struct Buffer {
  std::unique_ptr<void, Free> data;
  size_t size = 0;
};

struct Stack {
  std::vector<Buffer> buffers;
  size_t in_use = 0;
};

thread_local Stack stack;

}  // namespace

void* acquire_scratch(int64_t count, size_t element_size) {
  size_t size = 0;
  if (__builtin_mul_overflow(count, element_size, &size) || size > SIZE_MAX / 2) throw std::bad_alloc();
  Stack& own = stack;
  if (own.in_use == own.buffers.size()) own.buffers.emplace_back();
  Buffer& buffer = own.buffers[own.in_use];
  if (buffer.size < size) {
    buffer = {};
    size = (size + kAlignment - 1) / kAlignment * kAlignment;
    buffer.data.reset(std::aligned_alloc(kAlignment, size));
    if (!buffer.data) throw std::bad_alloc();
    buffer.size = size;
  }
#if defined(__SANITIZE_ADDRESS__)
  if (size > 0) std::memset(buffer.data.get(), -1, size);  // NaNs, which show in a result that reads them
#endif
  ++own.in_use;
  return buffer.data.get();
}

void release_scratch() noexcept {
  Stack& own = stack;
  Buffer& buffer = own.buffers[--own.in_use];
#if defined(__SANITIZE_ADDRESS__)
  buffer = {};  // a reused, larger buffer would hide overruns
#endif
  if (buffer.size > kLargestKept) buffer = {};
}

}  // namespace sb
