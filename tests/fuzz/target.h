// What a fuzz target defines. libFuzzer calls it in the preset `fuzz`, and driver.cpp in the
// others.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

namespace tensmith::fuzz {

// May refuse the bytes with a user's Error. Any other way out but returning is a fault.
void read(std::string_view bytes);

// What its inputs are made of, which tells how to change one so that it still parses.
enum class Syntax : uint8_t { text, protobuf };
extern const Syntax kSyntax;

// Ends the program if a property of what was read does not hold.
void require(bool holds, std::string_view what);

}  // namespace tensmith::fuzz

// NOLINTBEGIN(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size);
extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t room, unsigned seed);
extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t room);
// NOLINTEND(readability-identifier-naming)
