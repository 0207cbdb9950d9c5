// One direction of one LSTM or GRU layer. Rows are independent, so each thread takes some through all steps.
#pragma once

#include "base/problems.h"

namespace sb {

void recurrent(const Recurrent& layer);

void recurrent_backward(const RecurrentBackward& layer);

}  // namespace sb
