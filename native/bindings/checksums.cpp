// The sums behind the checksum of a model's weights, which a training step reads several times.
#include <algorithm>
#include <cstdint>
#include <cstring>

#include "base/errors.h"
#include "bindings/array.h"
#include "bindings/families.h"
#include "bindings/gil.h"
#include "cpu/runtime/threads.h"
#include "ops/checks.h"

namespace sb {
namespace {

using namespace nb::literals;

constexpr int64_t kWordBytes = sizeof(uint64_t);

// The bytes may start anywhere.
void sum_table(const char* __restrict words, int64_t rows, int64_t cols, uint64_t* __restrict sums) {
  std::fill_n(sums, cols, 0);
  for (int64_t row = 0; row < rows; ++row, words += cols * kWordBytes) {
    uint64_t total = 0;
#pragma GCC unroll 4
    for (int64_t col = 0; col < cols; ++col) {
      uint64_t word = 0;
      std::memcpy(&word, words + col * kWordBytes, kWordBytes);
      sums[col] += word;
      total += word;
    }
    sums[cols + row] = total;
  }
}

nb::object table_sums(nb::handle bytes) {
  const Array tables(bytes);
  if (tables.device != Device::cpu || tables.dtype != DType::uint8 || tables.ndim() != 3 ||
      tables.shape[2] % kWordBytes != 0 || !is_row_major(tables)) {
    fail("the tables must be dense bytes on the CPU, with whole words in each row");
  }
  const int64_t count = tables.shape[0], rows = tables.shape[1], cols = tables.shape[2] / kWordBytes;
  const Dims shape{count, cols + rows};
  const Array sums(allocate(nullptr, {nullptr, DType::uint64, shape, dense_strides(shape)}),
                   Array::Access::fill);
  {
    const HostedCall on_behalf(tables.framework != nullptr);
    const WithoutGil unlocked;
    parallel_for(count, static_cast<double>(rows * cols), [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        sum_table(static_cast<const char*>(tables.data) + i * rows * cols * kWordBytes, rows, cols,
                  static_cast<uint64_t*>(sums.data) + i * (cols + rows));
      }
    });
  }
  return sums.object;
}

}  // namespace

void bind_checksums(nb::module_& m) { m.def("table_sums", table_sums, "tables"_a); }

}  // namespace sb
