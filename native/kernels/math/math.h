// The elementary functions, for F32 and F64. Each lane's result is a fixed sequence of IEEE-754 operations
// on that lane's input, so every instruction set gives the same bits. Error bounds: docs/functions.md.
#pragma once

#include "kernels/math/cos.h"
#include "kernels/math/erf.h"
#include "kernels/math/exp.h"
#include "kernels/math/gelu.h"
#include "kernels/math/gelu_tanh.h"
#include "kernels/math/log.h"
#include "kernels/math/pow.h"
#include "kernels/math/sigmoid.h"
#include "kernels/math/silu.h"
#include "kernels/math/sin.h"
#include "kernels/math/tanh.h"
