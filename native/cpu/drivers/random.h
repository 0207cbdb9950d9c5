// Fills an array with the values of one stream, as docs/random.md defines them.
#pragma once

#include "base/problems.h"

namespace sb {

// `out` is dense, with an axis or more. uint32 and uint64 get words, and float32 and float64 get floats.
void draw(const Draw& stream, const View& out);

}  // namespace sb
