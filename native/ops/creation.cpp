// New arrays. `like` only says which framework and device they belong to.
#include <numeric>

#include "ops/families.h"
#include "ops/rule.h"

namespace sb::ops {
namespace {

struct Empty : Rule {
  using Rule::Rule;
  const View& like = array("like");
  Integers sizes = integers("shape");
  DType type = dtype("dtype");

  void types(Results& y) const { y.add(type, static_cast<int>(sizes.size())); }
  void shapes(Results& y) const { y[0].shape = checked_sizes(sizes); }
  void on_cpu(const Results&) const {}
  void on_cuda(const Results&) const {}
};

struct Arange : Rule {
  using Rule::Rule;
  const View& like = array("like");
  int64_t count = integer("count");

  void types(Results& y) const { y.add(DType::int64, 1); }
  void shapes(Results& y) const { y[0].shape = checked_sizes({&count, 1}); }
  void on_cpu(const Results& y) const {
    auto* values = static_cast<int64_t*>(y[0].data);
    std::iota(values, values + count, int64_t{0});
  }
  void on_cuda(const Results& y) const { cuda::arange(y[0]); }
};

struct Size : Rule {
  using Rule::Rule;
  const View& x = array("x");
  int64_t axis = integer("axis");

  void types(Results& y) const { y.add(DType::int64, 0); }
  void shapes(Results&) const { checked_axis(axis, x.ndim()); }
  void on_cpu(const Results& y) const { *static_cast<int64_t*>(y[0].data) = x.shape[static_cast<int>(axis)]; }
  void on_cuda(const Results& y) const {
    int64_t size = x.shape[static_cast<int>(axis)];
    cuda::copy({&size, DType::int64, {}, {}}, y[0]);
  }
};

struct Vector : Rule {
  using Rule::Rule;
  const View& like = array("like");
  Integers values = integers("values");

  void types(Results& y) const { y.add(DType::int64, 1); }
  void shapes(Results& y) const { y[0].shape = {std::ssize(values)}; }
  void on_cpu(const Results& y) const { std::ranges::copy(values, static_cast<int64_t*>(y[0].data)); }
  void on_cuda(const Results& y) const {
    cuda::copy(cuda::upload({const_cast<int64_t*>(values.data()), DType::int64, y[0].shape, {1}}), y[0]);
  }
};

}  // namespace

Primitive define_empty(const char* name) { return define<Empty>(name); }
Primitive define_arange(const char* name) { return define<Arange>(name); }
Primitive define_size(const char* name) { return define<Size>(name); }
Primitive define_vector(const char* name) { return define<Vector>(name); }

}  // namespace sb::ops
