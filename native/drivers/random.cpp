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

  // Absorbs every coordinate but the last into the counters of `count` lines.
  void start_lines(int64_t first, int64_t count) {
    std::fill_n(lines_.low, count, stream_.low);
    std::fill_n(lines_.high, count, stream_.high);
    std::fill_n(rows_, count, 0);
    int64_t span = out_.size() / length_;
    for (int axis = 0; axis + 1 < out_.ndim(); ++axis) {
      const int64_t size = out_.shape[axis];
      span /= size;
      int64_t index = first / span % size, within = first % span;
      for (int64_t i = 0; i < count; ++i) {
        if (axis == 0) rows_[i] = index;
        lines_.low[i] ^= stream_.axes[axis].at(rows_[i], index);
        if (++within < span) continue;
        within = 0;
        if (++index == size) index = 0;
      }
      lines_.encrypt(stream_.key, count);
      for (int64_t i = 0; i < count; ++i)
        lines_.low[i] = lines_.out[2 * i], lines_.high[i] = lines_.out[2 * i + 1];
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

  void set_counters(int64_t first, int64_t count) {
    for_each_run(first, count, [&](int64_t line, int64_t block, int64_t at, int64_t n) {
      const uint64_t low = lines_.low[line];
      std::fill_n(batch_.high + at, n, lines_.high[line]);
      if (last_.values) {
        for (int64_t i = 0; i < n; ++i)
          batch_.low[at + i] = low ^ last_.at(rows_[line], block + i) / kPerBlock;
      } else {
        for (int64_t i = 0; i < n; ++i) batch_.low[at + i] = low ^ static_cast<uint64_t>(block + i);
      }
    });
  }

  void fill_batch(int64_t first_line, int64_t first, int64_t count) {
    set_counters(first, count);
    batch_.encrypt(stream_.key, count);
    T* const to = static_cast<T*>(out_.data) + first_line * length_;
    const int64_t each = blocks_in_line();
    const bool gapless = !last_.values && (length_ % kPerBlock == 0 || first % each + count < each);
    T* const direct = to + first / each * length_ + first % each * kPerBlock;
    const void* values = batch_.out;
    if (is_float(out_.dtype)) {
      const auto convert = stream_.normal ? kernels<T>().to_normal : kernels<T>().to_uniform;
      if (gapless && count % kPhiloxGroup == 0) return convert(batch_.out, direct, count * kPerBlock);
      convert(batch_.out, floats_, count * kPerBlock);
      values = floats_;
    }
    const T* const from = static_cast<const T*>(values);
    if (gapless) return static_cast<void>(std::memcpy(direct, from, count * kPerBlock * sizeof(T)));
    for_each_run(first, count, [&](int64_t line, int64_t block, int64_t at, int64_t n) {
      if (!last_.values) {
        std::memcpy(to + line * length_ + block * kPerBlock, from + at * kPerBlock,
                    std::min(n * kPerBlock, length_ - block * kPerBlock) * sizeof(T));
        return;
      }
      for (int64_t i = 0; i < n; ++i) {
        const uint64_t word = last_.at(rows_[line], block + i) % kPerBlock;
        std::memcpy(to + line * length_ + block + i, from + (at + i) * kPerBlock + word, sizeof(T));
      }
    });
  }

  const Draw& stream_;
  const View& out_;
  const Coordinates last_;
  const int64_t length_;
  Blocks lines_, batch_;
  int64_t rows_[kBatch];
  alignas(64) T floats_[kBatch * kPerBlock];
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
