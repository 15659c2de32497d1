// A series of calls that a library, its reference and the probe all make alike.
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

bool has_nans(const Results& results);

// The tensor is dense, and column-major if it has strides.
Array row_major_copy(const TensmithTensor& tensor);

struct Calls {
  std::vector<std::vector<Array>> inputs;  // of each call
  uint64_t seed = 0;

  // Starts from the initial state, and passes `more` after each call's inputs. Gives the last
  // call's outputs and the inputs that it updated, and then these states.
  Results make(Session& session, std::span<const std::string> states,
               std::span<const TensmithTensor> more = {}) const {
    return make_first(inputs.size(), session, states, more);
  }
  Results make_first(size_t count, Session& session, std::span<const std::string> states,
                     std::span<const TensmithTensor> more = {}) const;
};

}  // namespace tensmith::tools
