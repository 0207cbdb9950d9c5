// Scaled dot-product attention, a block of queries at a time.
#pragma once

#include "base/problems.h"

namespace sb {

// `log_sums` is null, or dense [batch, heads, queries] in the compute type.
void attention(const Attention& problem, const View& out, void* log_sums);

// dk and dv have one head for each query head. There are at most kBlockTerms queries.
void attention_backward(const Attention& problem, const View& grad, const View& dq, const View& dk,
                        const View& dv);

// These two leave out the keys that a query does not see: those that are false in the mask, or at most
// `cutoff`, or later than a causal query.
void masked_attention(const Attention& problem, double cutoff, const View& out);
void masked_attention_backward(const Attention& problem, double cutoff, const View& grad, const View& dq,
                               const View& dk, const View& dv);

}  // namespace sb
