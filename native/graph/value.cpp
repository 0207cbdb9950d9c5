#include "graph/value.h"

#include "base/errors.h"
#include "cpu/drivers/wide.h"
#include "graph/memory.h"
#include "ops/checks.h"
#include "ops/primitive.h"

namespace sb::graph {

const View& Value::array() const {
  if (!is_array()) fail_type("expected an array of numbers");
  return view;
}

int64_t Value::integer() const {
  if (is_float(array().dtype)) fail_type("expected an integer, not ", name_of(view.dtype));
  if (view.size() != 1) fail("expected an integer, not shape ", view.shape);
  int64_t result = 0;
  read_wide(view, 0, 1, &result, 1);
  return result;
}

Dims Value::integers() const {
  if (is_float(array().dtype)) fail_type("expected integers, not ", name_of(view.dtype));
  check_ndim("a list of integers", view, 1);
  check_rank(view.size());
  Dims result(static_cast<int>(view.size()), 0);
  read_wide(view, 0, view.strides[0], &result[0], view.size());
  return result;
}

double Value::real() const {
  if (array().size() != 1) fail("expected a number, not shape ", view.shape);
  double result = 0;
  read_wide(view, 0, 1, &result, 1);
  return result;
}

Value new_array(const View& layout) {
  const int64_t bytes = ops::dense_bytes(layout);
  Value value{Value::Kind::array, nullptr, layout};
  try {
    auto memory = std::make_shared<Memory>(bytes);
    value.view.data = memory->data();
    value.owner = std::move(memory);
  } catch (const std::bad_alloc&) {
    fail_to_allocate(layout);
  }
  return value;
}

}  // namespace sb::graph
