#include "ops/primitive.h"

#include "ops/checks.h"

namespace sb::ops {

void Results::add(DType dtype, int rank) {
  check_rank(rank);
  View& view = views_[count_++];
  view.dtype = dtype;
  view.shape = Dims(rank, 0);
}

void describe_types(const Call& call, Results& results) {
  const std::vector<Parameter>& parameters = call.primitive.parameters;
  for (size_t i = 0; i < parameters.size(); ++i) {
    if (parameters[i].kind == Parameter::Kind::target && call.arguments[i].given) {
      results.add_target(*call.arguments[i].view);
    }
  }
  call.primitive.types(call, results);
}

void describe(const Call& call, Results& results) {
  describe_types(call, results);
  call.primitive.shapes(call, results);
  for (int i = results.targets(); i < results.size(); ++i) {
    if (results.is_none(i)) continue;
    View& view = results[i];
    dense_bytes(view);
    if (view.strides.size() != view.ndim()) view.strides = dense_strides(view.shape);
  }
}

int64_t dense_bytes(const View& view) {
  int64_t bytes = size_of(view.dtype);
  for (const int64_t size : view.shape) {
    if (__builtin_mul_overflow(bytes, std::max<int64_t>(size, 1), &bytes)) fail_to_allocate(view);
  }
  return view.size() > 0 ? bytes : 0;
}

}  // namespace sb::ops
