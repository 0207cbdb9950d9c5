#include "cpu/drivers/exact.h"

#include <functional>
#include <limits>

#include "base/errors.h"
#include "cpu/drivers/elementwise.h"
#include "cpu/drivers/runs.h"
#include "cpu/drivers/wide.h"

namespace sb {
namespace {

// For each run, calls body(each), where each(f) gives f(a, b) as R for all its pairs of wide values.
template <class W, class R, class Body>
void map_pairs(const View& a, const View& b, const View& out, const Body& body) {
  for_each_run<3>({&out, &a, &b}, 2 * kMathCycles, [&](int64_t n, const auto& at, const auto& steps) {
    W left[kRun], right[kRun];
    R results[kRun];
    read_wide(a, at[1], steps[1], left, n);
    read_wide(b, at[2], steps[2], right, n);
    body([&](auto f) {
      for (int64_t i = 0; i < n; ++i) results[i] = static_cast<R>(f(left[i], right[i]));
    });
    write_wide(results, out, at[0], steps[0], n);
  });
}

template <class W>
std::pair<W, W> floor_divide(W a, W b) {
  if (b == 0) fail("integer division by zero");
  if constexpr (std::is_signed_v<W>) {
    if (b == -1) return {static_cast<W>(0 - static_cast<uint64_t>(a)), 0};  // the lowest a would overflow
    if (a % b != 0 && (a < 0) != (b < 0)) return {a / b - 1, a % b + b};
  }
  return {a / b, a % b};
}

template <class W>
void integer_arithmetic_in(IntegerOp op, const View& a, const View& b, const View& out) {
  map_pairs<W, W>(a, b, out, [op](const auto& each) {
    switch (op) {
      case IntegerOp::add: return each([](uint64_t x, uint64_t y) { return x + y; });
      case IntegerOp::subtract: return each([](uint64_t x, uint64_t y) { return x - y; });
      case IntegerOp::multiply: return each([](uint64_t x, uint64_t y) { return x * y; });
      case IntegerOp::floor_divide: return each([](W x, W y) { return floor_divide(x, y).first; });
      case IntegerOp::remainder: return each([](W x, W y) { return floor_divide(x, y).second; });
      case IntegerOp::maximum: return each([](W x, W y) { return std::max(x, y); });
      case IntegerOp::minimum: return each([](W x, W y) { return std::min(x, y); });
    }
  });
}

template <class S>
S saturate(double x) {
  using Limits = std::numeric_limits<S>;
  if (x >= static_cast<double>(Limits::max())) return Limits::max();
  if (x <= static_cast<double>(Limits::min())) return Limits::min();
  return x == x ? static_cast<S>(x) : S{0};
}

}  // namespace

void integer_arithmetic(IntegerOp op, const View& a, const View& b, const View& out) {
  out.dtype == DType::uint64 ? integer_arithmetic_in<uint64_t>(op, a, b, out)
                             : integer_arithmetic_in<int64_t>(op, a, b, out);
}

void compare(Comparison op, const View& a, const View& b, const View& out) {
  with_wide_type(a.dtype, [&]<class W>(W) {
    map_pairs<W, uint8_t>(a, b, out, [op](const auto& each) {
      switch (op) {
        case Comparison::equal: return each(std::equal_to<>());
        case Comparison::not_equal: return each(std::not_equal_to<>());
        case Comparison::less: return each(std::less<>());
        case Comparison::less_equal: return each(std::less_equal<>());
      }
    });
  });
}

void choose(const View& test, const View& yes, const View& no, const View& out) {
  with_bits(out.dtype, [&]<class S>(S) {
    for_each_run<4>({&out, &test, &yes, &no}, kMathCycles, [&](int64_t n, const auto& at, const auto& steps) {
      const auto* tests = static_cast<const uint8_t*>(test.data) + at[1];
      const S *first = static_cast<const S*>(yes.data) + at[2],
              *second = static_cast<const S*>(no.data) + at[3];
      S* to = static_cast<S*>(out.data) + at[0];
      for (int64_t i = 0; i < n; ++i) {
        const S a = first[i * steps[2]], b = second[i * steps[3]];  // both, so that there is no branch
        to[i * steps[0]] = tests[i * steps[1]] ? a : b;
      }
    });
  });
}

void convert(const View& x, const View& out) {
  if (is_float(out.dtype)) return unary(Unary::identity, x, out);
  for_each_run<2>({&out, &x}, kMathCycles, [&](int64_t n, const auto& at, const auto& steps) {
    int64_t integers[kRun];
    if (is_float(x.dtype)) {
      double values[kRun];
      read_wide(x, at[1], steps[1], values, n);
      with_integer_storage(out.dtype, [&]<class S>(S) {
        for (int64_t i = 0; i < n; ++i) {
          // NOLINTNEXTLINE(bugprone-signed-char-misuse): int8 is a number here
          integers[i] =
              out.dtype == DType::boolean ? values[i] != 0 : static_cast<int64_t>(saturate<S>(values[i]));
        }
      });
    } else {
      read_wide(x, at[1], steps[1], integers, n);
    }
    write_wide(integers, out, at[0], steps[0], n);
  });
}

}  // namespace sb
