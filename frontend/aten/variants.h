// The registry holds pure operators alone. This derives their in-place and out= variants, and says
// when a result shares memory with an argument.
#pragma once

#include <string>
#include <vector>

#include "frontend/captured.h"
#include "ops/registry.h"

namespace tensmith::aten {

struct Variant {
  std::vector<const ops::Operator*> overloads;  // the likeliest first; none if it is unsupported
  bool is_in_place = false;
  std::vector<std::string> outs;  // the keywords that receive the results
};

Variant find_variant(const captured::Call& call);

// The arguments are without the outs.
const ops::Operator& choose_overload(const Variant& variant, const ops::Arguments& positional,
                                     const ops::Keywords& keywords);

// How results relate to the first tensor argument. If that is a list, each result has its own.
enum class Aliasing : uint8_t {
  none,
  view,
  view_if_strides_allow,  // else a copy, as with reshape
  same_if_layout_is,      // the argument itself unless it needs converting, as with contiguous
  same_if_value_is,       // the argument itself if there is nothing to compute, as with dropout
};

// `arguments` has one for each parameter.
Aliasing aliasing_of(const ops::Schema& schema, const ops::Arguments& arguments);

}  // namespace tensmith::aten
