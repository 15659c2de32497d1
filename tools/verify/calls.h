// A series of calls that the library, its reference and the probe all make alike.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "tools/session.h"

namespace tensmith::tools {

struct Result {
  enum class Role : uint8_t { output, input, state };

  std::string name;
  Role role = Role::output;
  Array value;
};
using Results = std::vector<Result>;

struct Calls {
  std::vector<std::vector<Array>> inputs;  // of each call
  uint64_t seed = 0;

  // Starts from the initial state, and passes `more` after each call's inputs. Gives the last
  // call's outputs and the inputs that it updated, and then these states.
  Results make(Session& session, std::span<const std::string> states,
               std::span<const TensmithTensor> more = {}) const;
};

}  // namespace tensmith::tools
