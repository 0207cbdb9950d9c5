#include "bindings/families.h"

namespace sb {

void bind_random(nanobind::module_& /*m*/) {}

}  // namespace sb
