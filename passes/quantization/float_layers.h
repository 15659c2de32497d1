// Tells which layers gain nothing from codes, or lose too much by them.
#pragma once

#include <span>
#include <string_view>

#include "passes/quantization/schemes.h"

namespace tensmith {

// Empty if the layer, which is one of `all`, suits that kind of scheme.
std::string_view reason_to_keep_float(const Layer& layer, Scheme::Kind kind,
                                      std::span<const Layer> all);

}  // namespace tensmith
