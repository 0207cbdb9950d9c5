// Runs of any dtype as one of four types, each of which holds its values exactly.
#pragma once

#include <cstdint>
#include <type_traits>

#include "base/view.h"
#include "cpu/runtime/isa.h"

namespace sb {

// Calls body with a value of the wide type for `dtype`.
template <class Body>
void with_wide_type(DType dtype, const Body& body) {
  if (is_float(dtype)) return with_compute_type(dtype, body);
  dtype == DType::uint64 ? body(uint64_t{}) : body(int64_t{});
}

// Calls body with a value of the storage type of an integer or boolean dtype.
template <class Body>
void with_integer_storage(DType dtype, const Body& body) {
  switch (dtype) {
    case DType::int8: return body(int8_t{});
    case DType::int16: return body(int16_t{});
    case DType::int32: return body(int32_t{});
    case DType::int64: return body(int64_t{});
    case DType::uint16: return body(uint16_t{});
    case DType::uint32: return body(uint32_t{});
    case DType::uint64: return body(uint64_t{});
    default: return body(uint8_t{});
  }
}

// Calls body with an unsigned integer of the size of `dtype`, for moving values without reading them.
template <class Body>
void with_bits(DType dtype, const Body& body) {
  switch (size_of(dtype)) {
    case 1: return body(uint8_t{});
    case 2: return body(uint16_t{});
    case 4: return body(uint32_t{});
    default: return body(uint64_t{});
  }
}

// Any byte but 0 is a true boolean.
template <class W>
void read_wide(const View& x, int64_t offset, int64_t stride, W* to, int64_t n) {
  if constexpr (std::is_floating_point_v<W>) {
    kernels<W>().read(x.at(offset), x.dtype, stride, to, n);
  } else if (x.dtype == DType::boolean) {
    const auto* from = static_cast<const uint8_t*>(x.at(offset));
    for (int64_t i = 0; i < n; ++i) to[i] = from[i * stride] != 0;
  } else {
    with_integer_storage(x.dtype, [&]<class S>(S) {
      const S* from = static_cast<const S*>(x.at(offset));
      // NOLINTNEXTLINE(bugprone-signed-char-misuse): int8 is a number here
      for (int64_t i = 0; i < n; ++i) to[i] = static_cast<W>(from[i * stride]);
    });
  }
}

// An integer keeps its low bits.
template <class W>
void write_wide(const W* from, const View& out, int64_t offset, int64_t stride, int64_t n) {
  if constexpr (std::is_floating_point_v<W>) {
    kernels<W>().write(from, out.at(offset), out.dtype, stride, n);
  } else if (out.dtype == DType::boolean) {
    auto* to = static_cast<uint8_t*>(out.at(offset));
    for (int64_t i = 0; i < n; ++i) to[i * stride] = from[i] != 0;
  } else {
    with_bits(out.dtype, [&]<class S>(S) {
      S* to = static_cast<S*>(out.at(offset));
      for (int64_t i = 0; i < n; ++i) to[i * stride] = static_cast<S>(from[i]);
    });
  }
}

}  // namespace sb
