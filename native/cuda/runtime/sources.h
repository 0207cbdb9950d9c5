// The headers that kernels include, as the build found them. So a kernel always fits its driver.
#pragma once

#include <span>

namespace sb::cuda {

struct Source {
  const char *name, *text;
};

std::span<const Source> sources();

}  // namespace sb::cuda
