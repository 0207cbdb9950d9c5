// Aligned, uninitialised working memory that each thread reuses from call to call.
#pragma once

#include <cstddef>
#include <cstdint>

namespace sb {

// Releases come in the reverse order of acquisitions. Throws std::bad_alloc.
void* acquire_scratch(int64_t count, size_t element_size);
void release_scratch() noexcept;

template <class T>
class Scratch {
 public:
  explicit Scratch(int64_t count) : data_(static_cast<T*>(acquire_scratch(count, sizeof(T)))) {}
  ~Scratch() { release_scratch(); }
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;

  [[nodiscard]] T* data() const { return data_; }
  T& operator[](int64_t i) const { return data_[i]; }

 private:
  T* data_;
};

}  // namespace sb
