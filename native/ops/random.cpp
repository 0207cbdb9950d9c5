// Draws from a stream.
#include "cpu/drivers/random.h"

#include "ops/families.h"
#include "ops/rule.h"

namespace sb::ops {
namespace {

struct DrawRule : Rule {
  using Rule::Rule;
  const View& out = target("out");
  bool normal = flag("normal");
  uint64_t key = word("key"), low = word("low"), high = word("high");
  Views coordinates = arrays("coordinates");

  [[nodiscard]] bool differ_by_row(int axis) const { return axis > 0 && coordinates[axis]->ndim() == 2; }

  void types(Results&) const {
    const bool words = out.dtype == DType::uint32 || out.dtype == DType::uint64;
    if (out.dtype != DType::float32 && out.dtype != DType::float64 && (normal || !words)) {
      fail_type("cannot draw ", name_of(out.dtype));
    }
    if (out.ndim() == 0 || std::ssize(coordinates) != out.ndim()) {
      fail("a draw needs an axis or more, and coordinates or None for each");
    }
    for (const View* given : coordinates) {
      if (given && given->dtype != DType::uint64) {
        fail_type("coordinates must be uint64, not ", name_of(given->dtype));
      }
    }
  }

  void shapes(Results&) const {
    if (!is_row_major(out)) fail("the result must be dense and row-major");
    for (int axis = 0; axis < out.ndim(); ++axis) {
      if (!coordinates[axis]) continue;
      const int64_t size = out.shape[axis];
      check_shape("coordinates", coordinates[axis],
                  differ_by_row(axis) ? Dims{out.shape[0], size} : Dims{size});
      if (!is_row_major(*coordinates[axis])) fail("coordinates must be dense and row-major");
    }
  }

  void run(const Results& y, const auto& driver) const {
    Draw stream{key, low, high, normal, std::vector<Coordinates>(out.ndim())};
    for (int axis = 0; axis < out.ndim(); ++axis) {
      if (!coordinates[axis]) continue;
      stream.axes[axis] = {static_cast<const uint64_t*>(coordinates[axis]->data),
                           differ_by_row(axis) ? out.shape[axis] : 0};
    }
    driver(stream, y[0]);
  }
  void on_cpu(const Results& y) const { run(y, draw); }
  void on_cuda(const Results& y) const { run(y, cuda::draw); }
};

}  // namespace

Primitive define_draw(const char* name) { return define<DrawRule>(name); }

}  // namespace sb::ops
