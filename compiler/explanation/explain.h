// Writes down how a model became a program, for `tensmith inspect --html`.
#pragma once

#include <span>
#include <string>

#include "ir/program.h"

namespace tensmith::explanation {

// `graphs` are those of the program's first entry points. Gives JSON, as docs/artifact.md describes
// it, which holds no parameter's value.
std::string explain(std::span<Graph* const> graphs, const Program& program);

}  // namespace tensmith::explanation
