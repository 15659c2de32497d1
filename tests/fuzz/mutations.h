// Changes that keep an input's syntax, so that it gets past the parser to the code behind it.
#pragma once

#include <random>
#include <string>
#include <string_view>

namespace tensmith::fuzz {

using Random = std::mt19937_64;

// Replaces a number or a word, or drops, repeats or replaces what a pair of brackets holds.
std::string mutate_text(std::string_view text, Random& random);

// Changes, drops, repeats or adds a field of a Protocol Buffers message, at any depth.
std::string mutate_message(std::string_view message, Random& random);

}  // namespace tensmith::fuzz
