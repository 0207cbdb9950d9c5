// Our own worker threads. They survive fork, and a caller that finds them busy does its own work.
#pragma once

#include <cstdint>

#include "base/function_ref.h"

namespace sb::pool {

// The caller is one of the `threads`. There is at least one task, and tasks must not throw.
void run(int64_t count, int threads, FunctionRef<int64_t> task);

}  // namespace sb::pool
