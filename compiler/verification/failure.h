// The ways in which a case can fail, and whether a smaller one still fails in the same way.
#pragma once

#include <optional>
#include <string>

#include "compiler/verification/case.h"
#include "ir/error.h"

namespace tensmith::verification {

// What a `Compile` that works in another process throws when that ends badly.
struct Death : Error {
  Death(bool is_hang, const std::string& message) : Error(Kind::user, message), is_hang(is_hang) {}

  bool is_hang;
};

struct Failure {
  enum class Kind : uint8_t {
    mismatch,
    nan,      // which the interpreter has too
    own_nan,  // which it lacks, although rounding may explain it
    refusal,  // an error for the user, where the interpreter has none
    bug,
    crash,
    hang
  };

  Kind kind = Kind::mismatch;
  std::string message;         // of an error or a death, or `NanSource::describe`
  bool is_interpreted = true;  // false if the interpreter fails too
};

struct FailingCase {
  Case subject;  // the whole, or the piece that shows a mismatch where the whole is vague
  Failure failure;
};

// An Error if neither side can run the case, or only compiled code can.
std::optional<FailingCase> find_failure(const Case& subject, const Compile& compile);

bool fails_alike(const Case& subject, const Failure& failure, const Compile& compile);

}  // namespace tensmith::verification
