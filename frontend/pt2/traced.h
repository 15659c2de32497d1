// Reads a graph that the Python package has traced in this process. The text is JSON:
//   graph, range_constraints   as in a .pt2 file; the graph's inputs are the model's
//   integers     {input: size}   the inputs that are used as integers
//   sizes        {name: size}    names that stand for a formula of the inputs' symbols
//   literals     {name: its bytes in hexadecimal}
//   parameters   [name]          weights without data, which `tensmith_model_derive` supplies
#pragma once

#include <string_view>

#include "frontend/captured.h"

namespace tensmith::pt2 {

captured::Model read_traced(std::string_view text);

}  // namespace tensmith::pt2
