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
// For the few in-place operators whose parameters are not those of their pure form.
void adapt_in_place_arguments(const captured::Call& call, ops::Arguments& positional,
                              ops::Keywords& keywords);

// A `_foreach_` operator applies another to each position of its lists.
inline constexpr std::string_view kForEach = "aten._foreach_";
Variant for_each_variant(const captured::Call& call);
// The arguments hold the lists' entries at that position.
Value call_for_position(Graph& graph, const Variant& variant, ops::Arguments positional,
                        ops::Keywords keywords, size_t position);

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

// Whether the view's result is lazily conjugated or, if it is real, lazily negated.
bool is_lazy_view(const ops::Schema& schema, DType result, bool is_parent_lazy);
// Whether the operator copies such a tensor of that type, where it would give any other itself.
bool resolves(const ops::Schema& schema, DType dtype);

}  // namespace tensmith::aten
