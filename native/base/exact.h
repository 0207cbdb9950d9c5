// The ops that involve no rounding, by name.
#pragma once

#include <cstdint>

namespace sb {

// They wrap around. Division rounds down, and the remainder has the sign of the divisor.
enum class IntegerOp : uint8_t { add, subtract, multiply, floor_divide, remainder, maximum, minimum };

enum class Comparison : uint8_t { equal, not_equal, less, less_equal };

// The last two are for integers alone.
enum class Fold : uint8_t { maximum, minimum, add, multiply };

}  // namespace sb
