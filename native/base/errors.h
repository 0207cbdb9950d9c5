// Errors that name their cause. Python sees them as ValueError, IndexError, TypeError and MemoryError.
#pragma once

#include <new>
#include <sstream>
#include <stdexcept>
#include <string>

#include "base/view.h"

namespace sb {

struct BadType : std::logic_error {
  using std::logic_error::logic_error;
};

class OutOfMemory : public std::bad_alloc {
 public:
  explicit OutOfMemory(const std::string& text) : text_(text) {}
  [[nodiscard]] const char* what() const noexcept override { return text_.what(); }

 private:
  std::runtime_error text_;  // which, unlike a string, is copied without throwing
};

inline const char* name_of(DType dtype) {
#define SB_DTYPE_NAME(name) #name,
  constexpr const char* kNames[] = {SB_DTYPES(SB_DTYPE_NAME)};
#undef SB_DTYPE_NAME
  return dtype == DType::boolean ? "bool" : kNames[static_cast<int>(dtype)];
}

inline std::ostream& operator<<(std::ostream& out, const Dims& dims) {
  out << '(';
  for (int i = 0; i < dims.size(); ++i) out << (i > 0 ? ", " : "") << dims[i];
  return out << (dims.size() == 1 ? ",)" : ")");
}

template <class... Parts>
std::string join(const Parts&... parts) {
  std::ostringstream text;
  (text << ... << parts);
  return text.str();
}

template <class... Parts>
[[noreturn, gnu::cold]] void fail(const Parts&... parts) {
  throw std::invalid_argument(join(parts...));
}

template <class... Parts>
[[noreturn, gnu::cold]] void fail_index(const Parts&... parts) {
  throw std::out_of_range(join(parts...));
}

template <class... Parts>
[[noreturn, gnu::cold]] void fail_type(const Parts&... parts) {
  throw BadType(join(parts...));
}

[[noreturn, gnu::cold]] inline void fail_to_allocate(const View& result) {
  throw OutOfMemory(join("cannot allocate a ", name_of(result.dtype), " result of shape ", result.shape));
}

}  // namespace sb
