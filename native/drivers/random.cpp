#include "drivers/random.h"

#include <cstring>

#include "runtime/isa.h"
#include "runtime/threads.h"

namespace sb {
namespace {

constexpr int64_t kBatch = 256;  // blocks in one call of a kernel
static_assert(kBatch % kPhiloxGroup == 0);

struct Blocks {
  alignas(64) uint64_t low[kBatch] = {}, high[kBatch] = {}, out[2 * kBatch];

  void encrypt(uint64_t key, int64_t n) { kernel_table().philox(key, low, high, out, n); }
};

// A line is the values along the last axis. A vector's lanes may serve several, so short lines stay quick.
template <class T>
class Filler {
 public:
  Filler(const Draw& stream, const View& out)
      : stream_(stream), out_(out), last_(stream.axes.back()), length_(out.shape[-1]) {}

  // Where the last axis has its own coordinates, each value needs a block to itself.
  [[nodiscard]] int64_t blocks_in_line() const {
    return last_.values ? length_ : ceil_div(length_, kPerBlock);
  }

  // Blocks are numbered through all the lines.
  void fill(int64_t begin, int64_t end) {
    const int64_t each = blocks_in_line();
    for (int64_t line = begin / each; line * each < end; line += kBatch) {
      const int64_t count = std::min(kBatch, ceil_div(end, each) - line);
      start_lines(line, count);
      const int64_t stop = std::min(end, (line + count) * each);
      for (int64_t block = std::max(begin, line * each); block < stop; block += kBatch) {
        fill_batch(line, block - line * each, std::min(kBatch, stop - block));
      }
    }
  }

 private:
  static constexpr int64_t kPerBlock = 16 / sizeof(T);
  static constexpr int64_t kShortLine = 8;  // blocks

  // Absorbs every coordinate but the last, once for each distinct prefix. Leaves the states in `lines_.out`.
  void start_lines(int64_t first, int64_t count) {
    lines_.out[0] = stream_.low;
    lines_.out[1] = stream_.high;
    int64_t span = out_.size() / length_;  // lines under one prefix
    int64_t in_row = 1;                    // prefixes in one row
    for (int axis = 0; axis + 1 < out_.ndim(); ++axis) {
      const int64_t size = out_.shape[axis];
      const Coordinates coordinates = stream_.axes[axis];
      span /= size;
      in_row *= axis > 0 ? size : 1;
      const int64_t start = first / span, n = (first + count - 1) / span - start + 1;
      for (int64_t done = 0, parent = 0, index = start % size; done < n; ++parent, index = 0) {
        const int64_t run = std::min(n - done, size - index);
        const int64_t row = coordinates.row_stride ? (start + done) / in_row : 0;
        const uint64_t low = lines_.out[2 * parent], high = lines_.out[2 * parent + 1];
        for (int64_t i = 0; i < run; ++i) {
          lines_.low[done + i] = low ^ coordinates.at(row, index + i);
          lines_.high[done + i] = high;
        }
        done += run;
      }
      lines_.encrypt(stream_.key, n);
    }
  }

  // Calls body(line, first block within it, place in the batch, blocks) for each line that a batch meets.
  template <class Body>
  void for_each_run(int64_t first, int64_t count, const Body& body) const {
    const int64_t each = blocks_in_line();
    for (int64_t line = first / each, block = first % each, done = 0; done < count; ++line, block = 0) {
      const int64_t n = std::min(count - done, each - block);
      body(line, block, done, n);
      done += n;
    }
  }

  [[nodiscard]] const uint64_t* last_coordinates(int64_t line) const {
    const int64_t lines_in_row = out_.size() / length_ / out_.shape[0];
    return last_.values + (last_.row_stride ? line / lines_in_row * last_.row_stride : 0);
  }

  void set_counters(int64_t first_line, int64_t first, int64_t count) {
    const int64_t each = blocks_in_line();
    if (!last_.values && each < kShortLine) {
      for (int64_t i = 0, line = first / each, block = first % each; i < count; ++i) {
        batch_.low[i] = lines_.out[2 * line] ^ static_cast<uint64_t>(block);
        batch_.high[i] = lines_.out[2 * line + 1];
        if (++block == each) block = 0, ++line;
      }
      return;
    }
    for_each_run(first, count, [&](int64_t line, int64_t block, int64_t at, int64_t n) {
      const uint64_t low = lines_.out[2 * line], high = lines_.out[2 * line + 1];
      const Coordinates along{last_.values ? last_coordinates(first_line + line) : nullptr};
      for (int64_t i = 0; i < n; ++i) {
        batch_.low[at + i] =
            low ^ (along.values ? along.values[block + i] / kPerBlock : along.at(0, block + i));
        batch_.high[at + i] = high;
      }
    });
  }

  // Moves the values that are wanted to the front of `kept_`, and counts them.
  int64_t keep(const T* from, int64_t first_line, int64_t first, int64_t count) {
    if (last_.values) {
      for_each_run(first, count, [&](int64_t line, int64_t block, int64_t at, int64_t n) {
        const uint64_t* along = last_coordinates(first_line + line) + block;
        for (int64_t i = 0; i < n; ++i) {
          std::memcpy(kept_ + at + i, from + (at + i) * kPerBlock + along[i] % kPerBlock, sizeof(T));
        }
      });
      return count;
    }
    const int64_t each = blocks_in_line(), spare = each * kPerBlock - length_;
    int64_t n = 0;
    for (int64_t i = 0, block = first % each; i < count; ++i) {
      std::memcpy(kept_ + n, from + i * kPerBlock, kPerBlock * sizeof(T));
      n += kPerBlock;
      if (++block == each) block = 0, n -= spare;
    }
    return n;
  }

  void fill_batch(int64_t first_line, int64_t first, int64_t count) {
    set_counters(first_line, first, count);
    batch_.encrypt(stream_.key, count);
    const int64_t each = blocks_in_line();
    T* const to = static_cast<T*>(out_.data) + (first_line + first / each) * length_ +
                  first % each * (last_.values ? 1 : kPerBlock);
    const bool gapless = !last_.values && (length_ % kPerBlock == 0 || first % each + count < each);
    const void* values = batch_.out;
    int64_t n = count * kPerBlock;
    if (is_float(out_.dtype)) {
      const auto convert = stream_.normal ? kernels<T>().to_normal : kernels<T>().to_uniform;
      if (gapless && count % kPhiloxGroup == 0) return convert(values, to, n);
      convert(values, floats_, n);
      values = floats_;
    }
    if (!gapless) {
      n = keep(static_cast<const T*>(values), first_line, first, count);
      values = kept_;
    }
    std::memcpy(to, values, n * sizeof(T));
  }

  const Draw& stream_;
  const View& out_;
  const Coordinates last_;
  const int64_t length_;
  Blocks lines_, batch_;
  alignas(64) T floats_[kBatch * kPerBlock], kept_[kBatch * kPerBlock];
};

template <class T>
void draw_as(const Draw& stream, const View& out) {
  const int64_t blocks = out.size() / out.shape[-1] * Filler<T>(stream, out).blocks_in_line();
  parallel_for(blocks, stream.normal ? 12 : 5,
               [&](int64_t begin, int64_t end) { Filler<T>(stream, out).fill(begin, end); });
}

}  // namespace

void draw(const Draw& stream, const View& out) {
  if (out.size() == 0) return;
  size_of(out.dtype) == 4 ? draw_as<float>(stream, out) : draw_as<double>(stream, out);
}

}  // namespace sb
