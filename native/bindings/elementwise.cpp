#include "drivers/elementwise.h"

#include <nanobind/stl/optional.h>

#include "bindings/array.h"
#include "bindings/checks.h"
#include "bindings/families.h"
#include "bindings/pointwise.h"

namespace sb {
namespace {

using namespace nb::literals;

void bind_unary(nb::module_& m, const char* name, Unary op) {
  const auto function = [op](nb::handle x, nb::handle out, std::optional<DType> dtype) {
    const Array input(x, Array::Access::read_or_number);
    return apply<1>({&input}, out, dtype, [op](const auto& in, const View& y) { unary(op, in[0], y); });
  };
  m.def(name, function, "x"_a, "out"_a = nb::none(), "dtype"_a = nb::none());
}

void bind_binary(nb::module_& m, const char* name, Binary op) {
  const auto function = [op](nb::handle a, nb::handle b, nb::handle out, std::optional<DType> dtype) {
    const Array left(a, Array::Access::read_or_number), right(b, Array::Access::read_or_number);
    return apply<2>({&left, &right}, out, dtype,
                    [op](const auto& in, const View& y) { binary(op, in[0], in[1], y); });
  };
  m.def(name, function, "a"_a, "b"_a, "out"_a = nb::none(), "dtype"_a = nb::none());
}

}  // namespace

void bind_elementwise(nb::module_& m) {
#define SB_BIND_UNARY(name) bind_unary(m, #name, Unary::name);
#define SB_BIND_BINARY(name) bind_binary(m, #name, Binary::name);
  SB_UNARY(SB_BIND_UNARY)
  SB_BINARY(SB_BIND_BINARY)
}

}  // namespace sb
