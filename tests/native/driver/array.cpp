#include "array.h"

#include <sys/mman.h>
#include <unistd.h>

#include <charconv>
#include <cstring>
#include <new>

namespace sb::test {
namespace {

constexpr unsigned char kBlank = 0xff;

// The output function of SplitMix64.
uint64_t mix(uint64_t x) {
  x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9;
  x = (x ^ x >> 27) * 0x94d049bb133111eb;
  return x ^ x >> 31;
}

struct Format {
  int fraction_bits;
  uint64_t sign, infinity, bias;

  explicit Format(DType dtype)
      : fraction_bits(dtype == DType::float64   ? 52
                      : dtype == DType::float32 ? 23
                      : dtype == DType::float16 ? 10
                                                : 7),
        sign(uint64_t{1} << (8 * size_of(dtype) - 1)),
        infinity((sign - 1) >> fraction_bits << fraction_bits),
        bias(infinity >> (fraction_bits + 1)) {}

  // Made from integers alone, so that the inputs cannot differ between CPUs.
  [[nodiscard]] uint64_t random(uint64_t word, bool wild) const {
    const uint64_t choice = mix(word), bits = word & ~infinity;
    if (!wild) return bits | (bias - choice % 5) << fraction_bits;
    const uint64_t near_one = (bias + 10 - (choice >> 8) % 22) << fraction_bits;
    switch (choice % 16) {
      case 0: return word & sign;
      case 1: return (word & sign) | infinity;
      case 2: return bits | infinity;
      case 3: return bits;
      case 4: return (word & sign) | near_one;
      case 5:
      case 6:
      case 7: return word;
      default: return bits | near_one;
    }
  }
};

// Calls body(index, address) in row-major order. A broadcast axis is visited once.
template <class Body>
void for_each_element(const View& view, const Body& body) {
  if (view.size() == 0) return;
  Loop<1> loop;
  for (int i = 0; i < view.ndim(); ++i) {
    if (view.strides[i] != 0) loop.add_axis(view.shape[i], {view.strides[i]});
  }
  loop.for_each(0, loop.count(), [&](int64_t index, const auto& at) { body(index, view.at(at[0])); });
}

std::shared_ptr<unsigned char> allocate(size_t bytes, bool on_heap) {
  if (on_heap) return {new unsigned char[bytes], std::default_delete<unsigned char[]>()};
  const int64_t page = sysconf(_SC_PAGESIZE), usable = round_up(static_cast<int64_t>(bytes), page);
  void* start = mmap(nullptr, usable + page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) throw std::bad_alloc();
  unsigned char* guard = static_cast<unsigned char*>(start) + usable;
  if (mprotect(guard, page, PROT_NONE) != 0) throw std::bad_alloc();
  return {guard - bytes, [=](void*) { munmap(start, usable + page); }};
}

void append_hex(std::string& text, uint64_t value) {
  char digits[16];
  text.append(digits, std::to_chars(digits, digits + sizeof digits, value, 16).ptr);
}

}  // namespace

Array::Array(DType type, const Dims& sizes, const Dims& steps, const std::string& fill, uint64_t seed,
             bool on_heap)
    : View{nullptr, type, sizes, steps} {
  const int64_t width = size_of(dtype);
  int64_t low = 0, high = size() > 0 ? 1 : 0;
  for (int i = 0; i < ndim() && size() > 0; ++i) (strides[i] < 0 ? low : high) += (shape[i] - 1) * strides[i];
  bytes_ = (high - low) * width;
  memory_ = allocate(bytes_, on_heap);
  std::memset(memory_.get(), kBlank, bytes_);
  data = memory_.get() - low * width;
  if (fill == "blank") return;

  const bool wild = fill == "wild";
  const uint64_t odd = fill == "odd" ? 1 : 0;
  const uint64_t bound = fill == "tame" || dtype == DType::boolean ? 3 : wild || odd ? 0 : std::stoull(fill);
  const Format format(is_float(dtype) ? dtype : DType::float32);
  for_each_element(*this, [&](int64_t index, void* element) {
    const uint64_t word = mix(mix(seed + 1) + index * 0x9e3779b97f4a7c15);
    const uint64_t value =
        is_float(dtype) ? format.random(word, wild) : (bound > 0 ? word % bound : word) | odd;
    std::memcpy(element, &value, width);
  });
}

std::string Array::describe(bool in_full) const {
  const Format format(is_float(dtype) ? dtype : DType::float32);
  std::string text;
  uint64_t hash = 0;
  for_each_element(*this, [&](int64_t index, const void* element) {
    uint64_t value = 0;
    std::memcpy(&value, element, size_of(dtype));
    if (is_float(dtype) && (value & ~format.sign) > format.infinity) value = format.sign - 1;
    hash = mix(hash + 1) ^ value;
    if (in_full) append_hex(text += index > 0 ? "," : "", value);
  });
  if (!in_full) append_hex(text, mix(hash));
  return text;
}

bool Array::gaps_are_untouched() {
  for_each_element(*this, [&](int64_t, void* element) { std::memset(element, kBlank, size_of(dtype)); });
  return std::all_of(memory_.get(), memory_.get() + bytes_,
                     [](unsigned char byte) { return byte == kBlank; });
}

}  // namespace sb::test
