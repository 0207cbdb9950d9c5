#include "cpu/drivers/movement.h"

#include <cstring>

#include "base/errors.h"
#include "cpu/drivers/runs.h"
#include "cpu/drivers/wide.h"
#include "cpu/runtime/scratch.h"

namespace sb {
namespace {

template <class S>
void copy_run(const S* from, int64_t from_step, S* to, int64_t to_step, int64_t n) {
  if (to_step == 1 && from_step == 1) {
    std::memcpy(to, from, n * sizeof(S));
  } else if (to_step == 1 && from_step == 0) {
    std::fill_n(to, n, *from);
  } else {
    for (int64_t i = 0; i < n; ++i) to[i * to_step] = from[i * from_step];
  }
}

// With the shape of `out`, and no step along the axes where it has one element.
View stretched(View view, const View& out) {
  for (int axis = 0; axis < out.ndim(); ++axis) {
    if (view.shape[axis] == 1) view.strides[axis] = 0;
  }
  view.shape = out.shape;
  return view;
}

}  // namespace

void copy(const View& x, const View& out) {
  with_bits(out.dtype, [&]<class S>(S) {
    const S* from = static_cast<const S*>(x.data);
    S* to = static_cast<S*>(out.data);
    for_each_run<2>({&out, &x}, kArithmeticCycles, [=](int64_t n, const auto& at, const auto& steps) {
      copy_run(from + at[1], steps[1], to + at[0], steps[0], n);
    });
  });
}

void gather(const View& x, int axis, const View& index, const View& out) {
  const Scratch<int64_t> places(index.size());
  const View dense{places.data(), DType::int64, index.shape, dense_strides(index.shape)};
  for_each_run<2>({&dense, &index}, kArithmeticCycles, [&](int64_t n, const auto& at, const auto& steps) {
    int64_t buffer[kRun];
    read_wide(index, at[1], steps[1], buffer, n);
    copy_run(buffer, 1, &places[at[0]], steps[0], n);
  });
  const int64_t size = x.shape[axis], stride = x.strides[axis], count = index.size();
  for (int64_t i = 0; i < count; ++i) {
    if (places[i] < 0 || places[i] >= size) {
      const std::string bad =
          index.dtype == DType::uint64 ? join(static_cast<uint64_t>(places[i])) : join(places[i]);
      fail_index("index ", bad, " is not in [0, ", size, ")");
    }
    places[i] *= stride;
  }
  const View starts = stretched(x.slice(axis, 0, 1), out), offsets = stretched(dense, out);
  with_bits(out.dtype, [&]<class S>(S) {
    for_each_run<3>({&out, &starts, &offsets}, kMathCycles,
                    [&](int64_t n, const auto& at, const auto& steps) {
                      const S* from = static_cast<const S*>(x.data) + at[1];
                      const int64_t* place = &places[at[2]];
                      S* to = static_cast<S*>(out.data) + at[0];
                      if (steps[2] == 0) return copy_run(from + *place, steps[1], to, steps[0], n);
                      for (int64_t i = 0; i < n; ++i)
                        to[i * steps[0]] = from[i * steps[1] + place[i * steps[2]]];
                    });
  });
}

}  // namespace sb
