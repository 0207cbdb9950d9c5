#include "cpu/drivers/random.h"

#include <algorithm>
#include <cstring>

#include "cpu/runtime/isa.h"
#include "cpu/runtime/threads.h"

namespace sb {
namespace {

constexpr int64_t kTile = 480;  // blocks in one call of a kernel; most short rows divide it
static_assert(kTile % kPhiloxGroup == 0);

// How a draw is cut into tiles. A line is the values along the last axis, and a vector is one line of one
// row. A row is cut into segments, each some whole lines or a piece of one. A tile is one segment, or else
// several whole rows.
struct Tiling {
  Tiling(const Draw& stream, const View& out, int64_t per_block)
      : rows(out.ndim() > 1 ? out.shape[0] : 1),
        length(out.shape[-1]),
        lines(out.size() / rows / length),
        values_in_block(stream.axes.back().values ? 1 : per_block),
        blocks_in_line(ceil_div(length, values_in_block)),
        pieces(ceil_div(blocks_in_line, kTile)),
        lines_in_segment(std::clamp<int64_t>(kTile / blocks_in_line, 1, lines)),
        segments(ceil_div(lines, lines_in_segment) * pieces),
        rows_differ(std::ranges::any_of(stream.axes, [](Coordinates c) { return c.row_stride != 0; })),
        rows_in_tile(segments > 1 || rows_differ ? 1 : std::min(rows, kTile / (lines * blocks_in_line))),
        row_groups(ceil_div(rows, rows_in_tile)) {}

  int64_t rows, length, lines;
  int64_t values_in_block;  // 1 where the last axis has coordinates of its own
  int64_t blocks_in_line, pieces, lines_in_segment, segments;
  bool rows_differ;  // in more than their ids
  int64_t rows_in_tile, row_groups;
};

// Cuts each of `lines` lines from `stride` values to `length`. Writes up to a block past the last.
template <class T>
void shorten(const T* from, int64_t stride, T* to, int64_t length, int64_t lines) {
  const auto copy = [&](int64_t bytes) {
#pragma GCC unroll 4
    for (int64_t line = 0; line < lines; ++line) std::memcpy(to + line * length, from + line * stride, bytes);
  };
  // A size that the compiler knows becomes a move or two.
  const int64_t bytes = length * static_cast<int64_t>(sizeof(T));
  if (length == 1) return copy(sizeof(T));
  if (bytes <= 16) return copy(16);
  if (bytes <= 32) return copy(32);
  if (bytes <= 48) return copy(48);
  copy(bytes);
}

// The rows' counters differ by their ids alone, so a segment's are made once and serve every row.
template <class T>
class Filler {
 public:
  static constexpr int64_t kPerBlock = 16 / sizeof(T);

  Filler(const Draw& stream, const View& out, const Tiling& tiling, uint64_t first_block)
      : stream_(stream), out_(out), t_(tiling), first_block_(first_block) {}

  void fill(int64_t begin, int64_t end) {
    for (int64_t segment = begin / t_.row_groups, group = begin % t_.row_groups, tile = begin; tile < end;
         ++tile) {
      const int64_t row = group * t_.rows_in_tile;
      if (tile == begin || group == 0 || t_.rows_differ) start_segment(segment, row);
      fill_tile(row, std::min(t_.rows_in_tile, t_.rows - row));
      if (++group == t_.row_groups) group = 0, ++segment;
    }
  }

 private:
  // Keeps the first `values` of each block.
  void encrypt(const uint64_t* high, int64_t n, int64_t values = kPerBlock) {
    kernel_table().philox(stream_.key, low_, high, words_, static_cast<int>(4 * values / kPerBlock), n);
  }

  // Absorbs the coordinates between the first and the last, once for each distinct prefix, into `words_`.
  void start_lines(int64_t first, int64_t row) {
    words_[0] = stream_.low;
    words_[1] = stream_.high;
    int64_t span = t_.lines;  // lines under one prefix
    for (int axis = 1; axis + 1 < out_.ndim(); ++axis) {
      const int64_t size = out_.shape[axis];
      const Coordinates coordinates = stream_.axes[axis];
      span /= size;
      const int64_t start = first / span, n = (first + lines_ - 1) / span - start + 1;
      for (int64_t done = 0, parent = 0, index = start % size; done < n; ++parent, index = 0) {
        const int64_t run = std::min(n - done, size - index);
        const uint64_t low = words_[2 * parent], high = words_[2 * parent + 1];
        for (int64_t i = 0; i < run; ++i) {
          low_[done + i] = low ^ coordinates.at(row, index + i);
          high_[done + i] = high;
        }
        done += run;
      }
      encrypt(high_, n);
    }
  }

  void start_segment(int64_t segment, int64_t row) {
    const int64_t line = segment / t_.pieces * t_.lines_in_segment, block = segment % t_.pieces * kTile;
    const int64_t first = block * t_.values_in_block, each = std::min(kTile, t_.blocks_in_line - block);
    const int64_t lines = lines_ = std::min(t_.lines_in_segment, t_.lines - line);
    each_ = each;
    length_ = std::min(each * t_.values_in_block, t_.length - first);
    offset_ = line * t_.length + first;
    const Coordinates last = stream_.axes.back();
    const uint64_t* along = along_ = last.values ? last.values + row * last.row_stride + first : nullptr;
    const uint64_t start = first_block_ + static_cast<uint64_t>(block);
    start_lines(line, row);
    for (int64_t k = 0; k < lines; ++k) {
      const uint64_t low = words_[2 * k], high = words_[2 * k + 1];
      if (along) {
        for (int64_t i = 0; i < each; ++i) low_[k * each + i] = low ^ along[i] / kPerBlock;
      } else {
        for (int64_t i = 0; i < each; ++i) low_[k * each + i] = low ^ (start + static_cast<uint64_t>(i));
      }
      std::fill_n(high_ + k * each, each, high);
    }
    for (int64_t n = lines * each, i = n; i < t_.rows_in_tile * n; ++i) low_[i] = low_[i - n];
  }

  // The high halves of the counters, with the rows' ids in them.
  const uint64_t* with_ids(int64_t first, int64_t rows) {
    if (out_.ndim() == 1) return high_;
    const Coordinates ids = stream_.axes[0];
    if (lines_ * each_ == 1 && !ids.values) {
      const uint64_t high = high_[0];
#pragma GCC unroll 4
      for (int64_t row = 0; row < rows; ++row) mixed_[row] = high ^ static_cast<uint64_t>(first + row);
      return mixed_;
    }
    const auto mix = [&](int64_t n) {
      for (int64_t row = 0; row < rows; ++row) {
        const uint64_t id = ids.at(0, first + row);
#pragma GCC unroll 4
        for (int64_t i = 0; i < n; ++i) mixed_[row * n + i] = high_[i] ^ id;
      }
    };
    const int64_t n = lines_ * each_;
    n == 1 ? mix(1) : n == 2 ? mix(2) : n == 3 ? mix(3) : mix(n);
    return mixed_;
  }

  // Of each `kFrom` values, keeps the aligned run of `kTo` that holds the coordinate's own.
  template <int64_t kFrom, int64_t kTo>
  void pick(const T* from, T* to, int64_t lines) const {
    const uint64_t* along = along_;
    for (int64_t n = each_, line = 0; line < lines; ++line, from += n * kFrom, to += n * kTo) {
#pragma GCC unroll 4
      for (int64_t i = 0; i < n; ++i) {
        std::memcpy(to + i * kTo, from + i * kFrom + along[i] % kFrom / kTo * kTo, kTo * sizeof(T));
      }
    }
  }

  // Spare words go before any become floats, but for the other half of a normal's pair.
  void fill_tile(int64_t row, int64_t rows) {
    const int64_t lines = rows * lines_, n = lines * length_;
    T* const to = static_cast<T*>(out_.data) + row * t_.lines * t_.length + offset_;
    T *values = reinterpret_cast<T*>(words_), *spare = spare_;
    const int64_t kept = !stream_.normal ? length_ : along_ ? 2 * length_ : length_ + length_ % 2;
    const bool ends_early = !along_ && 2 * kept <= kPerBlock;  // within the first half of a line's one block
    encrypt(with_ids(row, rows), lines * each_, ends_early ? kept : kPerBlock);
    if (!ends_early && kept < each_ * kPerBlock) {
      if (along_) {
        stream_.normal ? pick<kPerBlock, 2>(values, spare, lines) : pick<kPerBlock, 1>(values, spare, lines);
      } else {
        shorten(values, each_ * kPerBlock, spare, kept, lines);
      }
      std::swap(values, spare);
    }
    if (stream_.normal && !along_ && length_ == 1) return kernels<T>().to_first_normal(values, to, n);
    if (is_float(out_.dtype)) {
      const auto convert = stream_.normal ? kernels<T>().to_normal : kernels<T>().to_uniform;
      if (kept == length_ && n % (2 * kernels<T>().lanes) == 0) return convert(values, to, n);
      convert(values, values, lines * kept);
    }
    if (kept > length_) {
      along_ ? pick<2, 1>(values, spare, lines) : shorten(values, kept, spare, length_, lines);
      values = spare;
    }
    std::memcpy(to, values, n * sizeof(T));
  }

  const Draw& stream_;
  const View& out_;
  const Tiling t_;
  const uint64_t first_block_;
  // The segment: its lines, the blocks and the values in each, where it starts in a row, and its coordinates.
  int64_t lines_ = 0, each_ = 0, length_ = 0, offset_ = 0;
  const uint64_t* along_ = nullptr;
  alignas(64) uint64_t low_[kTile] = {}, high_[kTile] = {}, mixed_[kTile] = {}, words_[2 * kTile + 8] = {};
  alignas(64) T spare_[(kTile + 4) * kPerBlock] = {};
};

template <class T>
void fill(const Draw& stream, const View& out, uint64_t first_block = 0) {
  if (out.size() == 0) return;
  const Tiling tiling(stream, out, Filler<T>::kPerBlock);
  parallel_for(
      tiling.segments * tiling.row_groups, kTile * (stream.normal ? 12 : 5),
      [&](int64_t begin, int64_t end) { Filler<T>(stream, out, tiling, first_block).fill(begin, end); });
}

bool are_consecutive(const uint64_t* ids, int64_t n) {
  if (ids[n - 1] < ids[0] || ids[n - 1] - ids[0] != static_cast<uint64_t>(n - 1)) return false;
  uint64_t gaps = 0;
  for (int64_t i = 1; i < n; ++i) gaps |= ids[i] - ids[i - 1] - 1;
  return gaps == 0;
}

// In a vector, consecutive ids share their blocks, from the first id that starts one.
template <class T>
void draw_as(const Draw& stream, const View& out) {
  const uint64_t* ids = stream.axes[0].values;
  if (out.ndim() > 1 || !ids || out.size() < kTile || !are_consecutive(ids, out.size()))
    return fill<T>(stream, out);
  const auto before = static_cast<int64_t>((0 - ids[0]) % Filler<T>::kPerBlock);
  View head = out, rest = out;
  head.shape = Dims{before};
  rest.shape = Dims{out.size() - before};
  rest.data = static_cast<T*>(out.data) + before;
  Draw by_index = stream;
  by_index.axes[0] = {};
  fill<T>(stream, head);
  fill<T>(by_index, rest, ids[before] / Filler<T>::kPerBlock);
}

}  // namespace

void draw(const Draw& stream, const View& out) {
  size_of(out.dtype) == 4 ? draw_as<float>(stream, out) : draw_as<double>(stream, out);
}

}  // namespace sb
