// The memory of a plan's values. A thread keeps the blocks that it frees for its next values, so a plan that
// runs again touches no fresh page. Nothing here is shared between threads, so nothing is locked at a fork.
#pragma once

#include <cstddef>
#include <cstdint>

namespace sb::graph {

class Memory {
 public:
  explicit Memory(int64_t bytes);  // throws std::bad_alloc
  ~Memory();
  Memory(const Memory&) = delete;
  Memory& operator=(const Memory&) = delete;

  [[nodiscard]] void* data() const { return data_; }
  [[nodiscard]] int64_t capacity() const { return capacity_; }

  // For memory profilers. It hears when a large block is taken, and with 0 bytes, when it is given back.
  static void set_listener(void (*listener)(const void* data, int64_t bytes));

 private:
  static constexpr int64_t kInline = 64;
  void* data_;
  int64_t capacity_;
  alignas(16) std::byte inline_[kInline];
};

}  // namespace sb::graph
