// Matrix products, convolutions and their gradients, in the contract's four chains.
#pragma once

#include "cuda/kernels/factors.h"
#include "math/chains.h"

namespace sb::cuda {

// One factor's part of a tile. A thread computes with kEach of its kLines lines, which it reads from shared
// memory in packs of up to 16 bytes.
template <class T, class Kind, int kLines, int kEach, int kDepth, int kThreads>
class Panel {
 public:
  static constexpr int kPack = kEach * sizeof(T) < 16 ? kEach : 16 / sizeof(T);
  static constexpr int kReaders = kLines / kEach, kLoads = (kLines * kDepth + kThreads - 1) / kThreads;
  static_assert(kThreads % kLines == 0 && kThreads % kDepth == 0);

  struct alignas(kPack * sizeof(T)) Pack {
    T values[kPack];
  };
  // The spare pack keeps neighbouring terms out of one bank.
  using Memory = Pack[kDepth][kLines / kPack + 1];

  SB_INLINE Panel(const Factor& factor, int64_t start, int64_t first_line, int64_t lines, int64_t first_term)
      : factor_(factor),
        cursor_(factor, start, first_line + line(0), first_term + term(0)),
        lines_(static_cast<int>(lesser(lines - first_line, kLines))) {}

  static SB_INLINE int line_of(int reader, int i) {
    return (i / kPack * kReaders + reader) * kPack + i % kPack;
  }

  // Starts the loads of the next `terms` terms. What lies past either end is +0, which changes no chain.
  SB_INLINE void fetch(const Patches& patches, int terms) {
    if (!fetch_whole(terms)) {
      SB_UNROLL
      for (int i = 0; i < kLoads; ++i) {
        int64_t offset = 0;
        const bool inside = line(i) < lines_ && term(i) < terms &&
                            cursor_.find(patches, factor_, i * line_gap(), i * term_gap(), offset);
        bits_[i] = inside ? fetch_term<T>(factor_, offset) : 0;
      }
    }
    cursor_.skip(factor_, kDepth);
  }

  SB_INLINE void stash(Memory& memory) const {
    if (!kAllThreadsLoad && (line(0) >= kLines || term(0) >= kDepth)) return;
    T* to = reinterpret_cast<T*>(memory) + term(0) * (kLines + kPack) + line(0);
    const int gap = term_gap() * (kLines + kPack) + line_gap();
    const auto each = [&](auto decoded) {
      SB_UNROLL
      for (int i = 0; i < kLoads; ++i, to += gap) *to = decoded(bits_[i]);
    };
    factor_.bytes == sizeof(T) ? each([&](Bits bits) { return from_bits<T>(bits) * scale_of<T>(factor_); })
                               : each([&](Bits bits) { return decode_term<T>(factor_, bits); });
  }

  static SB_INLINE void take(const Memory& memory, int term, int reader, T (&values)[kEach]) {
    SB_UNROLL
    for (int i = 0; i < kEach; i += kPack) {
      const Pack pack = memory[term][i / kPack * kReaders + reader];
      SB_UNROLL
      for (int j = 0; j < kPack; ++j) values[i + j] = pack.values[j];
    }
  }

 private:
  using Bits = scalar::Bits<T>;
  static constexpr bool kAllThreadsLoad = kLines * kDepth >= kThreads;

  // Most tiles lie inside their factor, and need no test for each load.
  SB_INLINE bool fetch_whole(int terms) {
    if constexpr (Kind::kIsRegular && kAllThreadsLoad) {
      const int64_t gap = line_gap() * factor_.line_step + term_gap() * factor_.term_step;
      const auto each = [&]<class S>(S* from) {
        from += cursor_.offset();
        SB_UNROLL
        for (int i = 0; i < kLoads; ++i, from += gap) bits_[i] = global(from);
        return true;
      };
      if (lines_ < kLines || terms < kDepth) return false;
      if (factor_.bytes == sizeof(T)) return each(static_cast<Bits*>(factor_.data));
      if (factor_.bytes == 2) return each(static_cast<uint16_t*>(factor_.data));
    }
    return false;
  }

  // Where this thread's load i lies in the tile.
  [[nodiscard]] SB_INLINE int line_gap() const { return factor_.terms_are_closer ? kThreads / kDepth : 0; }
  [[nodiscard]] SB_INLINE int term_gap() const { return factor_.terms_are_closer ? 0 : kThreads / kLines; }
  [[nodiscard]] SB_INLINE int line(int i) const {
    return (factor_.terms_are_closer ? thread_index() / kDepth : thread_index() % kLines) + i * line_gap();
  }
  [[nodiscard]] SB_INLINE int term(int i) const {
    return (factor_.terms_are_closer ? thread_index() % kDepth : thread_index() / kLines) + i * term_gap();
  }

  const Factor& factor_;
  Kind cursor_;
  int lines_;
  Bits bits_[kLoads];
};

// Four chains of an 8 x 8 tile would not fit one thread's registers. So each chain has a team of threads, and
// the teams meet in shared memory at the end. With kRunning, the chains go on from an earlier launch.
template <class T, Tile kTile, class Kind, bool kRunning = false>
class TiledProduct {
  static constexpr TileShape kShape = shape_of(kTile, sizeof(T) == 8);
  static constexpr int kRows = kShape.rows, kCols = kShape.cols, kDepth = kShape.depth;
  static constexpr int kRowsEach = kShape.rows_each, kColsEach = kShape.cols_each;

 public:
  using Arguments = ProductArguments;
  static constexpr int kThreads = kShape.threads;

  static SB_INLINE void run(const Arguments& a, int64_t block) {
    const int64_t first_col = split(block, a.col_tiles) * kCols,
                  first_row = split(block, a.row_tiles) * kRows;
    const int64_t piece = split(block, a.pieces);
    TiledProduct tile(a, block, first_row, first_col);
    tile.for_each_chain([&](T& chain, T* held) { chain = held ? global(held) : T(0); });
    tile.multiply(piece * kBlockTerms, static_cast<int>(lesser(a.depth - piece * kBlockTerms, kBlockTerms)));
    if (!kRunning || a.finish) return tile.finish(piece);
    tile.for_each_chain([&](T& chain, T* held) {
      if (held) global(held) = chain;
    });
  }

 private:
  using Left = Panel<T, Strided, kRows, kRowsEach, kDepth, kThreads>;
  using Right = Panel<T, Kind, kCols, kColsEach, kDepth, kThreads>;
  static constexpr int kTeam = Left::kReaders * Right::kReaders;
  static_assert(kChains * kTeam <= kThreads && kDepth % kChains == 0);

  struct Stage {
    typename Left::Memory left;
    typename Right::Memory right;
  };
  union Memory {
    Stage stages[2];  // one is filled while the other is used
    T chains[kChains][Left::kReaders][kCols];
  };

  SB_INLINE TiledProduct(const Arguments& a, int64_t batch, int64_t first_row, int64_t first_col)
      : a_(a), batch_(batch), first_row_(first_row), first_col_(first_col) {}

  static SB_INLINE int chain() { return thread_index() / kTeam; }
  static SB_INLINE int down() { return thread_index() % kTeam / Right::kReaders; }
  static SB_INLINE int across() { return thread_index() % Right::kReaders; }
  // In a thin tile, the other threads only load.
  static SB_INLINE bool computes() { return kChains * kTeam == kThreads || chain() < kChains; }

  // Calls body(chain, where it is held between launches or null).
  template <class Body>
  SB_INLINE void for_each_chain(Body body) {
    SB_UNROLL
    for (int i = 0; i < kRowsEach; ++i) {
      SB_UNROLL
      for (int j = 0; j < kColsEach; ++j) {
        T* held = nullptr;
        const int64_t row = first_row_ + Left::line_of(down(), i),
                      col = first_col_ + Right::line_of(across(), j);
        if (kRunning && computes() && row < a_.rows && col < a_.cols) {
          held = static_cast<T*>(a_.chains) + ((batch_ * kChains + chain()) * a_.chain_rows + row) * a_.cols +
                 col;
        }
        body(chains_[i][j], held);
      }
    }
  }

  SB_INLINE void multiply(int64_t first_term, int terms) {
    const BatchPlace batch(a_, batch_);
    Left left(a_.a, batch.at[BatchPlace::kA], first_row_, a_.rows, first_term);
    Right right(a_.b, batch.at[BatchPlace::kB], first_col_, a_.cols, first_term);
    Stage(&stages)[2] = shared<Memory>().stages;
    // Each round fetches the terms from `next` on, while it adds those that the round before has stashed.
    for (int next = 0, turn = 0; next < terms + kDepth; next += kDepth, turn ^= 1) {
      const int fetched = terms - next < kDepth ? terms - next : kDepth;
      left.fetch(a_.patches, fetched);
      right.fetch(a_.patches, fetched);
      if (next > 0 && computes()) add_terms(stages[turn ^ 1]);
      left.stash(stages[turn].left);
      right.stash(stages[turn].right);
      barrier();
    }
  }

  SB_INLINE void add_terms(const Stage& stage) {
    SB_UNROLL
    for (int step = 0; step < kDepth; step += kChains) {
      T left[kRowsEach], right[kColsEach];
      Left::take(stage.left, step + chain(), down(), left);
      Right::take(stage.right, step + chain(), across(), right);
      SB_UNROLL
      for (int i = 0; i < kRowsEach; ++i) {
        SB_UNROLL
        for (int j = 0; j < kColsEach; ++j) chains_[i][j] = scalar::fma(left[i], right[j], chains_[i][j]);
      }
    }
  }

  // One of each thread's rows at a time.
  SB_INLINE void finish(int64_t piece) const {
    const BatchPlace batch(a_, batch_);
    auto& met = shared<Memory>().chains;
    SB_UNROLL
    for (int i = 0; i < kRowsEach; ++i) {
      SB_UNROLL
      for (int j = 0; j < kColsEach; ++j) {
        if (computes()) met[chain()][down()][Right::line_of(across(), j)] = chains_[i][j];
      }
      barrier();
      SB_ROLLED
      for (int place = thread_index(); place < Left::kReaders * kCols; place += kThreads) {
        const int y = place / kCols, x = place % kCols;
        const int64_t row = first_row_ + Left::line_of(y, i), col = first_col_ + x;
        if (row >= a_.rows || col >= a_.cols) continue;
        const T value = scalar::fold_chains(met[0][y][x], met[1][y][x], met[2][y][x], met[3][y][x]);
        if (a_.partial) {
          item<T>(a_.partial, ((piece * a_.batches + batch_) * a_.rows + row) * a_.cols + col) = value;
        } else {
          store_product(a_, batch, row, col, value);
        }
      }
      barrier();
    }
  }

  const Arguments& a_;
  int64_t batch_, first_row_, first_col_;
  T chains_[kRowsEach][kColsEach];
};

// A thread for each result. Its tiles have one row and one column.
template <class T, class Total>
struct EachResult {
  using Arguments = ProductArguments;
  static constexpr int kThreads = kBlockThreads;

  static SB_INLINE void run(const Arguments& a, int64_t block) {
    int64_t index = thread_in(block);
    const int64_t col = split(index, a.col_tiles), row = split(index, a.row_tiles);
    if (index >= a.batches) return;
    const BatchPlace batch(a, index);
    store_product<T>(a, batch, row, col, Total::of(a, batch, row, col));
  }
};

template <class T, class Kind>
struct FewTerms {
  static SB_INLINE T of(const ProductArguments& a, const BatchPlace& batch, int64_t row, int64_t col) {
    const Strided left(a.a, batch.at[BatchPlace::kA], row, 0);
    const Kind right(a.b, batch.at[BatchPlace::kB], col, 0);
    const auto term = [&](const Factor& f, const auto& cursor, int k) {
      int64_t offset = 0;
      return decode_term<T>(
          f, k < a.depth && cursor.find(a.patches, f, 0, k, offset) ? fetch_term<T>(f, offset) : 0);
    };
    T chains[kChains] = {};
    for (int k = 0; k < a.depth; k += kChains) {
      SB_UNROLL
      for (int i = 0; i < kChains; ++i)
        chains[i] = scalar::fma(term(a.a, left, k + i), term(a.b, right, k + i), chains[i]);
    }
    return scalar::fold_chains(chains[0], chains[1], chains[2], chains[3]);
  }
};

template <class T>
struct PiecesInOrder {
  static SB_INLINE T of(const ProductArguments& a, const BatchPlace& batch, int64_t row, int64_t col) {
    double total = 0;
    for (int64_t piece = 0; piece < a.pieces.size; ++piece) {
      total += item<T>(a.partial, ((piece * a.batches + batch.index) * a.rows + row) * a.cols + col);
    }
    return static_cast<T>(total) + T(0);
  }
};

template <class T, class Kind>
using DirectProduct = EachResult<T, FewTerms<T, Kind>>;
template <class T>
using AddPieces = EachResult<T, PiecesInOrder<T>>;

}  // namespace sb::cuda
