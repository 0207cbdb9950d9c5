#include "bindings/families.h"

namespace sb {

void bind_pooling(nanobind::module_& /*m*/) {}

}  // namespace sb
