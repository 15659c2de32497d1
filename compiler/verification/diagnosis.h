// Judges one call of compiled code against the interpreter, and finds where it goes wrong.
#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "compiler/verification/comparison.h"
#include "compiler/verification/pieces.h"

namespace tensmith::verification {

// The fewest and earliest nodes that, compiled by themselves, still part from the interpreter.
struct Parting {
  std::vector<NodeSummary> nodes;
  NodeSummary last;   // gives the result that differs
  Mismatch mismatch;  // on the interpreter's operands
};

struct Diagnosis {
  enum class Verdict : uint8_t {
    agrees,
    fault,       // of the compiler
    other_code,  // the results are wrong, and those of a fresh compilation are not
    nan,         // which the interpreter has too
    own_nan,     // which it lacks, although rounding or an infinity may explain it
  };

  Verdict verdict = Verdict::agrees;
  Tensors expected;                  // the interpreter's outputs
  std::optional<Mismatch> mismatch;  // in the model's own outputs
  std::optional<Parting> parting;
  std::optional<NanSource> nan;
  std::optional<Appearance> infinity;  // of an output, if nothing else was found
  Pieces pieces;                       // none, unless the outputs were vague
  std::set<std::string> routines;      // whose results the interpreter took from compiled code
};

// `results` are what the code under test gave. `compile` makes such code anew.
Diagnosis diagnose(const Case& subject, const Tensors& results, const Compile& compile);

}  // namespace tensmith::verification
