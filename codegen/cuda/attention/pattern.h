// Recognises attention in a kernel's stages: a product, a softmax along its columns, and a product
// of those weights. Fusion may have cut the softmax into stages in any way.
#pragma once

#include <optional>

#include "ir/kernel.h"

namespace tensmith::cuda {

struct AttentionPattern {
  // The counters that the bodies use, beside those of `batch`.
  Exprs batch;
  Expr query, key, depth, feature;

  Body queries, keys, values;  // each gives an element of its matrix
  Body score;                  // what the softmax takes; the accumulator is the first product
  Body weight;                 // linear in the accumulator, which is the result of the softmax
  Body epilogue;               // of the second product

  Exprs visible;                // a score is minus infinity unless all of these are >= 0
  bool zero_if_hidden = false;  // the weights of a row that sees no key are 0, and not NaN
  bool zero_if_nan = false;     // so are all weights that would be NaN
};

std::optional<AttentionPattern> find_attention(const Kernel& kernel);

}  // namespace tensmith::cuda
