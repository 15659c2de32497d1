// Turns machine code into text, with LLVM's disassemblers.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "ir/target.h"

namespace tensmith::explanation {

// A line for each instruction: its address in hexadecimal, a tab, and its text. `address` is that
// of the first. Bytes that are no instruction give "(bad)".
std::string disassemble(std::string_view code, uint64_t address, Target::Architecture architecture);

}  // namespace tensmith::explanation
