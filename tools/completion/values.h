// What may stand as the value of a flag or an argument.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace tensmith::tools {

struct Candidates {
  enum class Kind : uint8_t { words, files, folders };

  Kind kind = Kind::words;
  std::vector<std::string> words;
};

struct ValueSlot {
  std::string name;    // such as "--dim" or "MODEL"
  std::string form;    // as the help shows it, such as "NAME=N"
  std::string typed;   // of the value, so far
  std::string source;  // the model, library or package on the line, if there is one
};

// The words may still differ from what is typed. None of a library's code runs.
Candidates candidates_for(const ValueSlot& slot);

}  // namespace tensmith::tools
