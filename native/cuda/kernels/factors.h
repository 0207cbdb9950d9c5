// The ends of a product: where the terms of its factors lie, and how a result is stored.
#pragma once

#include "cuda/kernels/storage.h"

namespace sb::cuda {

// A cursor stands at one term of one line of a factor. `find` gives the offset of the term that lies some
// lines and terms further on, or false for a term of zero.
class Strided {
 public:
  static constexpr bool kIsRegular = true;

  SB_INLINE Strided(const Factor& f, int64_t start, int64_t line, int64_t term)
      : offset_(start + line * f.line_step + term * f.term_step) {}

  SB_INLINE void skip(const Factor& f, int terms) { offset_ += terms * f.term_step; }

  SB_INLINE bool find(const Patches& /*p*/, const Factor& f, int lines, int terms, int64_t& offset) const {
    offset = offset_ + (lines * f.line_step + terms * f.term_step);
    return true;
  }

  [[nodiscard]] SB_INLINE int64_t offset() const { return offset_; }

 private:
  int64_t offset_;
};

// In a convolution, a line is an output's position. For the gradient of the weights, a term is.
template <bool kLinesArePositions>
class InPatches {
 public:
  static constexpr bool kIsRegular = false;

  SB_INLINE InPatches(const Factor& /*f*/, int64_t start, int64_t line, int64_t term)
      : start_(start), line_(line), term_(term) {}

  SB_INLINE void skip(const Factor& /*f*/, int terms) { term_ += terms; }

  SB_INLINE bool find(const Patches& p, const Factor& /*f*/, int lines, int terms, int64_t& offset) const {
    int64_t position = kLinesArePositions ? line_ + lines : term_ + terms;
    int64_t weight = kLinesArePositions ? term_ + terms : line_ + lines;
    offset = start_;
    SB_ROLLED
    for (int i = 0; i < p.rank; ++i) {
      const PatchAxis& axis = p.axes[i];
      int64_t place = split(position, axis.outputs) * axis.stride - axis.padding;
      place += split(weight, axis.taps) * axis.dilation;
      if (place < 0 || (axis.spread.size > 1 && split(place, axis.spread) != 0) || place >= axis.size)
        return false;
      offset += place * axis.step;
    }
    offset += position * p.image_step + weight * p.channel_step;
    return true;
  }

 private:
  int64_t start_, line_, term_;
};

using ByPosition = InPatches<true>;
using ByWeight = InPatches<false>;

// A factor is float64 only if T is.
template <class T>
SB_INLINE scalar::Bits<T> fetch_term(const Factor& f, int64_t offset) {
  if (f.bytes == sizeof(T)) return item<scalar::Bits<T>>(f.data, offset);
  if (sizeof(T) == 8 && f.bytes == 4) return item<uint32_t>(f.data, offset);
  return item<uint16_t>(f.data, offset);
}

template <class T>
SB_INLINE T scale_of(const Factor& f) {
  return sizeof(T) == 8 ? static_cast<T>(f.scale) : f.narrow_scale;
}

template <class T>
SB_INLINE T decode_term(const Factor& f, scalar::Bits<T> bits) {
  const T term =
      f.bytes == sizeof(T) ? from_bits<T>(bits) : decode_narrow(static_cast<uint32_t>(bits), f.dtype);
  return term * scale_of<T>(f);
}

// One matrix of a batch.
struct BatchPlace {
  enum Array : uint8_t { kC, kA, kB, kBias };
  int64_t index;
  int64_t at[4];

  SB_INLINE BatchPlace(const ProductArguments& a, int64_t batch) : index(batch) {
    locate(a.layout, batch, at);
  }
};

template <class T>
SB_INLINE void store_product(const ProductArguments& a, const BatchPlace& batch, int64_t row, int64_t col,
                             T value) {
  value *= static_cast<T>(a.scale);
  if (a.bias.data) {
    const int64_t place = batch.at[BatchPlace::kBias] + row * a.bias_row_step + col * a.bias_col_step;
    value = rounded(value, a.c.dtype) + read<T>(a.bias, place);
  }
  const int64_t in_image = split(col, a.image_cols);
  write(a.c, batch.at[BatchPlace::kC] + row * a.row_step + col * a.image_step + in_image * a.col_step, value);
}

}  // namespace sb::cuda
