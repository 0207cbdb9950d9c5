// Depthwise convolution, with the chains of matmul.h. A vector holds channels.
#pragma once

#include <cstdint>

#include "cpu/kernels/elementwise.h"
#include "cpu/kernels/registers.h"
#include "cpu/kernels/types.h"
#include "math/chains.h"
#include "simd/simd.h"

namespace sb::SB_ISA {

// Up to kOutputs outputs from `start` on. As in multiply_tile, the registers hold one chain of each at a
// time.
template <class T, int kOutputs, int kStride>
void slide_strip(const SlidingLine<T>& line, int64_t start) {
  constexpr int64_t kWidth = kLanes<T>;
  const auto each = [](auto body)
                        SB_LAMBDA { for_each_register<kOutputs, 1>([&](int i, int) SB_LAMBDA { body(i); }); };
  const SlidingLine<T> s = line;
  const T* const x = s.x + start * kStride * kWidth;
  Vec<T> acc[kOutputs], even[kOutputs], odd[kOutputs];
  const auto run_chain = [&](int chain) SB_LAMBDA {
    each([&](int i) SB_LAMBDA { acc[i] = Vec<T>{}; });
    for (int64_t t = chain; t < s.terms; t += kChains) {
      const Vec<T> weight = load(s.weights + t * kWidth);
      const T* const first = x + s.offsets[t];
      each([&](int i) SB_LAMBDA { acc[i] = fma(load(first + i * kStride * kWidth), weight, acc[i]); });
    }
  };
  run_chain(0);
  each([&](int i) SB_LAMBDA { even[i] = acc[i]; });
  run_chain(2);
  each([&](int i) SB_LAMBDA { even[i] += acc[i]; });
  run_chain(1);
  each([&](int i) SB_LAMBDA { odd[i] = acc[i]; });
  run_chain(3);
  const Vec<T> bias = load(s.bias);
  each([&](int i) SB_LAMBDA {
    if (start + i < s.outputs)
      store(s.y + (start + i) * s.y_step, finish_fold(even[i], odd[i], acc[i]) + bias);
  });
}

template <class T>
void slide(const SlidingLine<T>& line) {
  constexpr int kMany = 14;  // as many as sixteen registers allow
  with_constant<2>(line.stride, [&](auto stride) SB_LAMBDA {
    constexpr int kStride = decltype(stride)::value;
    for (int64_t start = 0; start < line.outputs;) {
      const int64_t left = line.outputs - start;
      const bool few = left <= kSlideOutputs || (left > kMany && left <= 2 * kSlideOutputs);
      few ? slide_strip<T, kSlideOutputs, kStride>(line, start) : slide_strip<T, kMany, kStride>(line, start);
      start += few ? kSlideOutputs : kMany;
    }
  });
}

// All the channels of kOutputs outputs from `start` on. value(l, p, channel) reads pixel p of their line l.
template <class T, int kOutputs, int kStride, class Value>
SB_INLINE void slide_square_strip(const SquareLine<T>& s, int64_t start, Value value) {
  T* const y = s.y + start * s.y_step;
  for (int64_t channel = 0; channel < s.channels; channel += kLanes<T>) {
    const T* const weights = s.weights + channel * kSquare * kSquare;
    Vec<T> acc[kOutputs][kChains] = {};
    for_each_register<kSquare, kSquare>([&](int l, int tap) SB_LAMBDA {
      const int term = l * kSquare + tap;
      const Vec<T> weight = load(weights + term * kLanes<T>);
      SB_UNROLL
      for (int i = 0; i < kOutputs; ++i) {
        acc[i][term % kChains] = fma(value(l, i * kStride + tap, channel), weight, acc[i][term % kChains]);
      }
    });
    const Vec<T> bias = load(s.bias + channel);
    SB_UNROLL
    for (int i = 0; i < kOutputs; ++i) {
      store(y + i * s.y_step + channel, fold_chains(acc[i][0], acc[i][1], acc[i][2], acc[i][3]) + bias);
    }
  }
}

// A small window waits on memory, so this reads the input where it lies, in the order in which it lies.
template <class T>
void slide_square(const SquareLine<T>& line) {
  constexpr int kOutputs = 2;
  const SquareLine<T> s = line;
  const bool has_all_lines = s.lines[0] && s.lines[1] && s.lines[2];
  for (int64_t start = 0; start < s.outputs;) {
    const int64_t first = s.first + start * s.stride;
    const int64_t end = first + (kOutputs - 1) * s.stride + kSquare;
    if (has_all_lines && first >= 0 && end <= s.pixels && start + kOutputs <= s.outputs) {
      const auto value = [&](int l, int p, int64_t channel)
                             SB_LAMBDA { return load(s.lines[l] + (first + p) * s.x_step + channel); };
      s.stride == 1 ? slide_square_strip<T, kOutputs, 1>(s, start, value)
                    : slide_square_strip<T, kOutputs, 2>(s, start, value);
      start += kOutputs;
      continue;
    }
    const T* pixels[kSquare][kSquare];
    for_each_register<kSquare, kSquare>([&](int l, int p) SB_LAMBDA {
      const bool is_real = s.lines[l] && first + p >= 0 && first + p < s.pixels;
      pixels[l][p] = is_real ? s.lines[l] + (first + p) * s.x_step : s.zeros;
    });
    slide_square_strip<T, 1, 1>(
        s, start++, [&](int l, int p, int64_t channel) SB_LAMBDA { return load(pixels[l][p] + channel); });
  }
}

}  // namespace sb::SB_ISA
