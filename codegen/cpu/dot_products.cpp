#include "codegen/cpu/dot_products.h"

namespace tensmith::cpu {

Val add_dot(const Target&, Dot, Val, Val, Val sums) { return sums; }

}  // namespace tensmith::cpu
