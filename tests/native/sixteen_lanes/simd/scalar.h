// Stands in for native/cpu/simd/scalar.h with the width and register count of AVX-512, so that any CPU can
// run the kernels' 16-lane logic. Each operation is the real scalar one, a lane at a time.
#pragma once

#include <atomic>
#include <cstdint>
#include <cstdlib>
#include <string_view>

// The real header goes into a namespace of another name.
#define scalar lane
#include "../../../../native/cpu/simd/scalar.h"
#undef scalar

namespace sb::scalar {

using F32 [[gnu::vector_size(64)]] = float;
using F64 [[gnu::vector_size(64)]] = double;
using I32 [[gnu::vector_size(64)]] = int32_t;
using I64 [[gnu::vector_size(64)]] = int64_t;
using U32 [[gnu::vector_size(64)]] = uint32_t;
using U64 [[gnu::vector_size(64)]] = uint64_t;

constexpr int kRegisters = 32;

#define SB_EACH_LANE(v) for (int i = 0; i < static_cast<int>(sizeof(v) / sizeof((v)[0])); ++i)
#define SB_RETURN_LANES(V, value)         \
  V result{};                             \
  SB_EACH_LANE(result) result[i] = value; \
  return result

inline F32 fma(F32 a, F32 b, F32 c) { SB_RETURN_LANES(F32, lane::fma(a[i], b[i], c[i])); }
inline F64 fma(F64 a, F64 b, F64 c) { SB_RETURN_LANES(F64, lane::fma(a[i], b[i], c[i])); }
inline F32 sqrt(F32 x) { SB_RETURN_LANES(F32, lane::sqrt(x[i])); }
inline F64 sqrt(F64 x) { SB_RETURN_LANES(F64, lane::sqrt(x[i])); }
inline U64 multiply_wide(U64 a, uint32_t b) { SB_RETURN_LANES(U64, lane::multiply_wide(a[i], b)); }

// vdpbf16ps as its manual defines it. The variable PAIR_DOTS makes it that of another maker, who adds the low
// pair first: `swapped` from the start, or `swapped_later` once the probe is over.
#define SB_PAIR_DOTS
inline bool has_pair_dots() { return true; }

inline bool swaps_pairs() {
  constexpr int64_t kCallsOfTheProbe = 5000;
  static const char* const setting = std::getenv("PAIR_DOTS");
  static std::atomic<int64_t> calls{0};
  return setting && (std::string_view(setting) == "swapped" || ++calls > kCallsOfTheProbe);
}

inline F32 dot_pairs(F32 a, F32 b, F32 sum) {
  const auto flushed = [](U32 bits) { return (F32)((bits & 0x7f800000U) == 0 ? bits & 0x80000000U : bits); };
  const bool swapped = swaps_pairs();
  for (const bool high : {!swapped, swapped}) {
    const auto half = [&](F32 pair) { return flushed(high ? (U32)pair & 0xffff0000U : (U32)pair << 16); };
    sum = flushed((U32)fma(half(a), half(b), flushed((U32)sum)));
  }
  return sum;
}

template <class Mask>
bool any(Mask mask) {
  bool found = false;
  SB_EACH_LANE(mask) found |= mask[i] != 0;
  return found;
}

inline F32 lookup(const float (&table)[8], U32 at) { SB_RETURN_LANES(F32, lane::lookup(table, at[i])); }
inline F64 lookup(const double (&table)[16], U64 at) { SB_RETURN_LANES(F64, lane::lookup(table, at[i])); }

inline F32 load_first(const float* from, int n) { SB_RETURN_LANES(F32, i < n ? from[i] : 0); }
inline F64 load_first(const double* from, int n) { SB_RETURN_LANES(F64, i < n ? from[i] : 0); }
template <class T, class V>
void store_first(T* to, V v, int n) {
  for (int i = 0; i < n; ++i) to[i] = v[i];
}

inline F64 load_wide(const float* from) { SB_RETURN_LANES(F64, lane::load_wide(from + i)); }
inline U32 load_uint16(const uint16_t* from) { SB_RETURN_LANES(U32, lane::load_uint16(from + i)); }
inline F32 load_float16(const uint16_t* from) { SB_RETURN_LANES(F32, lane::load_float16(from + i)); }
inline void store_narrow(float* to, F64 v) { SB_EACH_LANE(v) lane::store_narrow(to + i, v[i]); }
inline void store_uint16(uint16_t* to, U32 v) { SB_EACH_LANE(v) lane::store_uint16(to + i, v[i]); }
inline void store_float16(uint16_t* to, F32 v) { SB_EACH_LANE(v) lane::store_float16(to + i, v[i]); }

template <class V, int kWidth>
void transpose(V (&rows)[kWidth]) {
  V turned[kWidth]{};
  for (int j = 0; j < kWidth; ++j) SB_EACH_LANE(rows[j]) turned[j][i] = rows[i][j];
  for (int j = 0; j < kWidth; ++j) rows[j] = turned[j];
}

inline F32 splat_quad(const float* from) { SB_RETURN_LANES(F32, from[i % 4]); }
inline F64 splat_quad(const double* from) { SB_RETURN_LANES(F64, from[i % 4]); }

template <class V, int kQuads>
void transpose_quads(V (&rows)[kQuads]) {
  V turned[kQuads]{};
  for (int j = 0; j < kQuads; ++j) SB_EACH_LANE(rows[j]) turned[j][i] = rows[i / 4][4 * j + i % 4];
  for (int j = 0; j < kQuads; ++j) rows[j] = turned[j];
}

}  // namespace sb::scalar
