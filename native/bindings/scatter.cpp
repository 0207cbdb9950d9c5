#include "bindings/families.h"

namespace sb {

void bind_scatter(nanobind::module_& /*m*/) {}

}  // namespace sb
