#include "graph/memory.h"

#include <sys/mman.h>

#include <cstdlib>
#include <new>
#include <vector>

#include "base/view.h"

namespace sb::graph {
namespace {

constexpr int64_t kAlignment = 64;
constexpr int64_t kHugePage = int64_t{2} << 20;
constexpr int64_t kMostBytesKept = int64_t{64} << 20;
constexpr size_t kMostBlocksKept = 64;
constexpr int64_t kWorthTelling = int64_t{256} << 10;  // a listener may take a lock

void (*current_listener)(const void*, int64_t) = nullptr;

struct Allocation {
  void* data;
  int64_t capacity;
};

thread_local bool thread_is_ending = false;

// The most recently freed block comes last.
class FreeBlocks {
 public:
  FreeBlocks() { blocks_.reserve(kMostBlocksKept + 1); }
  ~FreeBlocks() {
    thread_is_ending = true;
    for (const Allocation& block : blocks_) std::free(block.data);
  }

  // The smallest that fits, unless half of it would be wasted.
  Allocation take(int64_t bytes) {
    auto best = blocks_.end();
    for (auto block = blocks_.begin(); block != blocks_.end(); ++block) {
      const bool fits = block->capacity >= bytes && block->capacity / 2 < bytes;
      if (fits && (best == blocks_.end() || block->capacity <= best->capacity)) best = block;
    }
    if (best == blocks_.end()) return {nullptr, 0};
    const Allocation block = *best;
    blocks_.erase(best);
    bytes_ -= block.capacity;
    return block;
  }

  void keep(const Allocation& block) {
    blocks_.push_back(block);
    bytes_ += block.capacity;
    while (bytes_ > kMostBytesKept || blocks_.size() > kMostBlocksKept) {
      bytes_ -= blocks_.front().capacity;
      std::free(blocks_.front().data);
      blocks_.erase(blocks_.begin());
    }
  }

 private:
  std::vector<Allocation> blocks_;
  int64_t bytes_ = 0;
};

thread_local FreeBlocks free_blocks;  // NOLINT(bugprone-throwing-static-initialization): only without memory

Allocation fresh_block(int64_t bytes) {
  if (bytes > INT64_MAX / 2) throw std::bad_alloc();
  // Fresh memory is far cheaper to fault in by huge pages.
  const bool huge = bytes >= 2 * kHugePage;
  const int64_t capacity = round_up(bytes, kAlignment);
  void* data = nullptr;
  if (posix_memalign(&data, huge ? kHugePage : kAlignment, capacity) != 0) throw std::bad_alloc();
#if defined(MADV_HUGEPAGE)
  if (huge) madvise(data, capacity / kHugePage * kHugePage, MADV_HUGEPAGE);
#endif
  return {data, capacity};
}

}  // namespace

Memory::Memory(int64_t bytes) : data_(inline_), capacity_(kInline) {
  if (bytes <= kInline) return;
  Allocation block = free_blocks.take(bytes);
  if (!block.data) block = fresh_block(bytes);
  data_ = block.data;
  capacity_ = block.capacity;
  if (current_listener && capacity_ >= kWorthTelling) current_listener(data_, capacity_);
}

Memory::~Memory() {
  if (data_ == inline_) return;
  if (current_listener && capacity_ >= kWorthTelling) current_listener(data_, 0);
  thread_is_ending || capacity_ > kMostBytesKept ? std::free(data_) : free_blocks.keep({data_, capacity_});
}

void Memory::set_listener(void (*listener)(const void*, int64_t)) { current_listener = listener; }

}  // namespace sb::graph
