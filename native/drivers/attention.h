// Scaled dot-product attention, a block of queries at a time.
#pragma once

#include "drivers/view.h"

namespace sb {

// q is [batch, heads, queries, depth]. k and v are [batch, key heads, keys, *], and heads is a multiple of
// key heads. The mask is null or [batch, heads, queries, keys]: true keeps a key, and a number is added.
struct Attention {
  View q, k, v;
  const View* mask;
  bool causal;  // query i sees keys 0 to i
  double scale;
};

// `log_sums` is null, or dense [batch, heads, queries] in the compute type.
void attention(const Attention& problem, const View& out, void* log_sums);

// dk and dv have one head for each query head. There are at most kBlockTerms queries.
void attention_backward(const Attention& problem, const View& grad, const View& dq, const View& dk,
                        const View& dv);

}  // namespace sb
