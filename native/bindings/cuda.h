// An eager call on a GPU: its stream, its scratch memory, and the way of its host arrays to the device.
#pragma once

#include <span>

#include "base/function_ref.h"
#include "bindings/array.h"

namespace sb {

// Whether this thread sends even host arrays to a GPU and back, as the selftest does.
bool is_offloading();

// Calls body() without the GIL, inside a cuda::Call. By then the arrays are on the device, but for an
// elementwise op's single values. `lead` is one of them, and is on a GPU unless the thread is offloading.
void run_on_gpu(const Array* lead, std::span<Array* const> arrays, bool elementwise, FunctionRef<> body);

}  // namespace sb
