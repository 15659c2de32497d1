// The part of an explanation that shows an entry point after fusion and the memory plan.
#pragma once

#include <string>

#include "compiler/explanation/tables.h"
#include "ir/program.h"

namespace tensmith::explanation {

// The fields `steps`, `buffers`, `workspace` and `symbols`.
std::string program_fields(const Program& program, const Function& entry, Tables& tables);

}  // namespace tensmith::explanation
