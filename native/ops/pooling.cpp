// Average and maximum pooling.
#include "cpu/drivers/pooling.h"

#include "ops/families.h"
#include "ops/rule.h"

namespace sb::ops {
namespace {

constexpr int kAxes = std::tuple_size_v<Windows>;
constexpr int64_t kSettings = 4;  // of one window, in the order of Window

View with_all_axes(View view) {
  while (view.ndim() < 2 + kAxes) view = with_axis(view, 2);
  return view;
}

struct Pool : Rule {
  using Rule::Rule;
  const View& x = array("x");
  Integers listed = integers("windows");  // a window for each output along each spatial axis
  const View& out = target("out");

  void types(Results&) const {
    if (x.ndim() < 3 || x.ndim() > 2 + kAxes) fail("pooling has 1 to 3 spatial axes, not ", x.ndim() - 2);
    check_ndim("the output", out, x.ndim());
    for (const DType type : {x.dtype, out.dtype}) {
      if (type != compute_dtype(type)) fail_type("pooling takes float32 or float64, not ", name_of(type));
    }
  }

  // Calls body(axis of x, window) for each window.
  template <class Body>
  void for_each_window(const Body& body) const {
    const int64_t* n = listed.data();
    for (int axis = 2; axis < x.ndim(); ++axis) {
      for (int64_t i = 0; i < out.shape[axis]; ++i, n += kSettings)
        body(axis, Window{n[0], n[1], n[2], n[3]});
    }
  }

  void shapes(Results&) const {
    int64_t outputs = 0;
    for (int axis = 2; axis < x.ndim(); ++axis) outputs += out.shape[axis];
    if (out.shape.first(2) != x.shape.first(2) || outputs * kSettings != std::ssize(listed)) {
      fail("an output of shape ", out.shape, " does not fit an input of shape ", x.shape, " and its windows");
    }
    for_each_window([&](int axis, const Window& w) {
      const int64_t size = x.shape[axis];
      if (w.start < 0 || w.start >= size || w.count < 0 || w.step < 1 ||
          w.count - 1 > (size - 1 - w.start) / w.step) {
        fail("a window of ", w.count, " values from ", w.start, " does not fit an axis of size ", size);
      }
    });
  }

  [[nodiscard]] Windows windows() const {
    Windows result;
    const int missing = 2 + kAxes - x.ndim();
    std::fill_n(result.begin(), missing, std::vector<Window>{{0, 1, 1, 1}});
    for_each_window([&](int axis, const Window& w) {
      result[missing + axis - 2].push_back({w.start, w.count, std::min(w.step, x.shape[axis]), w.divisor});
    });
    return result;
  }
};

struct Average : Pool {
  using Pool::Pool;

  void run(const Results& y, const auto& driver) const {
    driver(with_all_axes(x), windows(), with_all_axes(y[0]));
  }
  void on_cpu(const Results& y) const { run(y, pool_average); }
  void on_cuda(const Results& y) const { run(y, cuda::pool_average); }
};

struct Maximum : Pool {
  using Pool::Pool;
  const View* indices = optional_target("indices");

  void types(Results& y) const {
    Pool::types(y);
    check_same_dtype("the input's and output's", x, out);
    if (indices && indices->dtype != DType::int64) {
      fail_type("indices must be int64, not ", name_of(indices->dtype));
    }
  }
  void shapes(Results& y) const {
    Pool::shapes(y);
    check_shape("the indices", indices, out.shape);
  }
  void run(const Results& y, const auto& driver) const {
    const View places = indices ? with_all_axes(y[1]) : View();
    driver(with_all_axes(x), windows(), with_all_axes(y[0]), indices ? &places : nullptr);
  }
  void on_cpu(const Results& y) const { run(y, pool_max); }
  void on_cuda(const Results& y) const { run(y, cuda::pool_max); }
};

}  // namespace

Primitive define_pool_average(const char* name) { return define<Average>(name); }
Primitive define_pool_max(const char* name) { return define<Maximum>(name); }

}  // namespace sb::ops
