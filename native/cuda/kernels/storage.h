// Finds, reads and writes elements. A kernel learns its dtypes when it runs, so one kernel serves them all.
//
// Reading has two steps, `fetch` and `decode`, so that several loads can be in flight before the first is
// used.
#pragma once

#include "cuda/kernels/compiler.h"
// The compiler's header comes first.
#include "cuda/kernels/arguments.h"
#include "math/common.h"
#include "math/halves.h"

namespace sb::cuda {

namespace math = scalar::math;
using scalar::from_bits;
using scalar::to_bits;

SB_INLINE int64_t lesser(int64_t a, int64_t b) { return a < b ? a : b; }

// The index of this thread among all those of a launch.
SB_INLINE int64_t thread_in(int64_t block) { return block * kBlockThreads + thread_index(); }

SB_INLINE int64_t quotient(int64_t n, const Divisor& d) {
  return static_cast<int64_t>((multiply_high(n, d.magic) + n) >> d.shift);
}

// Divides n, and gives the remainder.
SB_INLINE int64_t split(int64_t& n, const Divisor& d) {
  const int64_t before = n;
  n = quotient(n, d);
  return before - n * d.size;
}

// Where element `index`, in the layout's order, lies in each of its first kUsed arrays.
template <int kUsed, int N>
SB_INLINE void locate(const Layout<N>& layout, int64_t index, int64_t (&offsets)[kUsed]) {
  SB_UNROLL
  for (int i = 0; i < kUsed; ++i) offsets[i] = 0;
  SB_ROLLED
  for (int axis = 0; axis < layout.rank; ++axis) {
    const int64_t place = axis + 1 < layout.rank ? split(index, layout.sizes[axis]) : index;
    SB_UNROLL
    for (int i = 0; i < kUsed; ++i) offsets[i] += place * layout.strides[axis][i];
  }
}

template <class S>
SB_INLINE S& item(void* data, int64_t offset) {
  return global(static_cast<S*>(data) + offset);
}

SB_INLINE uint64_t fetch(const Elements& x, int64_t offset) {
  switch (x.bytes) {
    case 4: return item<uint32_t>(x.data, offset);
    case 2: return item<uint16_t>(x.data, offset);
    case 8: return item<uint64_t>(x.data, offset);
    default: return item<uint8_t>(x.data, offset);
  }
}

// Keeps the low bits.
SB_INLINE void put(const Elements& out, int64_t offset, uint64_t bits) {
  switch (out.bytes) {
    case 4: item<uint32_t>(out.data, offset) = static_cast<uint32_t>(bits); return;
    case 2: item<uint16_t>(out.data, offset) = static_cast<uint16_t>(bits); return;
    case 8: item<uint64_t>(out.data, offset) = bits; return;
    default: item<uint8_t>(out.data, offset) = static_cast<uint8_t>(bits);
  }
}

SB_INLINE bool is_signed_integer(DType dtype) { return dtype >= DType::int8 && dtype <= DType::int64; }

// Any byte but 0 is a true boolean. A uint64 keeps its bits.
SB_INLINE int64_t decode_integer(uint64_t bits, DType dtype) {
  if (dtype == DType::boolean) return bits != 0 ? 1 : 0;
  const int spare =
      is_signed_integer(dtype) ? 64 - (8 << (static_cast<int>(dtype) - static_cast<int>(DType::int8))) : 0;
  return static_cast<int64_t>(bits << spare) >> spare;
}

SB_INLINE uint64_t encode_integer(uint64_t value, DType dtype) {
  return dtype == DType::boolean ? static_cast<uint64_t>(value != 0) : value;
}

// For a dtype of float32 or less.
SB_INLINE float decode_narrow(uint32_t bits, DType dtype) {
  if (dtype == DType::float32) return from_bits<float>(bits);
  if (dtype == DType::bfloat16) return from_bits<float>(bits << 16);
  const auto half = static_cast<uint16_t>(bits);
  return scalar::load_float16(&half);
}

template <class T>
SB_INLINE T decode_float(uint64_t bits, DType dtype) {
  if (dtype == DType::float64) return static_cast<T>(from_bits<double>(bits));
  return decode_narrow(static_cast<uint32_t>(bits), dtype);
}

template <class T>
SB_RARE T decode_whole(uint64_t bits, DType dtype) {
  return dtype == DType::uint64 ? static_cast<T>(bits) : static_cast<T>(decode_integer(bits, dtype));
}

template <class T>
SB_INLINE T decode(uint64_t bits, DType dtype) {
  return is_float(dtype) ? decode_float<T>(bits, dtype) : decode_whole<T>(bits, dtype);
}

// As a floating dtype. A double reaches a half type by way of float32.
template <class T>
SB_INLINE uint64_t encode(T value, DType dtype) {
  if (dtype == DType::float64) return to_bits(static_cast<double>(value));
  const auto narrow = static_cast<float>(value);
  if (dtype == DType::float32) return to_bits(narrow);
  if (dtype == DType::bfloat16) return to_bits(scalar::round_to_bfloat16(narrow)) >> 16;
  uint16_t half = 0;
  scalar::store_float16(&half, narrow);
  return half;
}

// The value after a trip through a floating dtype.
template <class T>
SB_INLINE T rounded(T value, DType dtype) {
  const bool holds_it = dtype == DType::float64 || (sizeof(T) == 4 && dtype == DType::float32);
  return holds_it ? value : decode_float<T>(encode(value, dtype), dtype);
}

template <class T>
SB_INLINE T read(const Elements& x, int64_t offset) {
  return decode<T>(fetch(x, offset), x.dtype);
}

template <class T>
SB_INLINE void write(const Elements& out, int64_t offset, T value) {
  put(out, offset, encode(value, out.dtype));
}

// Calls body(i, bits) for i = first, first + gap, ... below `end`, in order, where i is at start + i step.
template <int kInFlight, class Body>
SB_INLINE void for_each_fetched(const Elements& x, int64_t start, int64_t step, int64_t first, int64_t gap,
                                int64_t end, Body body) {
  for (; first < end; first += kInFlight * gap) {
    uint64_t bits[kInFlight];
    SB_UNROLL
    for (int i = 0; i < kInFlight; ++i) {
      bits[i] = first + i * gap < end ? fetch(x, start + (first + i * gap) * step) : 0;
    }
    SB_UNROLL
    for (int i = 0; i < kInFlight; ++i) {
      if (first + i * gap < end) body(first + i * gap, bits[i]);
    }
  }
}

// How the formulas that take pointers reach one value.
struct OneValue {
  template <class T>
  SB_INLINE T get(const T* from) const {
    return global(from);
  }
  template <class T>
  SB_INLINE void put(T* to, T value) const {
    global(to) = value;
  }
};

}  // namespace sb::cuda
