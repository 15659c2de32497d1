// The two reports of a comparison with the interpreter.
#pragma once

#include <string>

#include "tools/printing.h"
#include "tools/verify/examination.h"

namespace tensmith::tools {

// `is_of_library` tells a library that was compiled earlier from a model that was compiled now.
void print_verdict(const Examination& examination, bool is_of_library);
Json to_json(const Examination& examination);

// One line on what was found. It is empty if nothing was.
std::string summarize(const verification::Diagnosis& diagnosis);

}  // namespace tensmith::tools
