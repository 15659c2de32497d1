#include "ir/known_values.h"

namespace tensmith {

std::optional<Exprs> symbolic_values(Value value) { return value.node->known.elements; }

std::optional<Element> splat_value(Value value) { return value.node->known.splat; }

}  // namespace tensmith
