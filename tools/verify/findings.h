// What `tensmith verify` has found, and its two reports.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "tools/verify/difference.h"
#include "tools/verify/examination.h"
#include "tools/verify/layer_losses.h"

namespace tensmith::tools {

struct Findings {
  struct Tensor {
    std::string name;
    int32_t dtype = 0;
    std::vector<int64_t> sizes;
  };
  struct Input : Tensor {
    bool is_given = false;
  };
  struct Compared : Tensor {
    Result::Role role = Result::Role::output;
    Difference difference;

    std::string describe() const;  // such as "state 'cache'"
  };

  bool is_of_library = true;  // or of a model, whose reference is the interpreter
  std::vector<Input> inputs;
  std::vector<Compared> results;
  std::optional<LayerLosses> layers;
  std::string why_no_layers;
  std::optional<Examination> examination;
  std::string why_not_examined;  // empty for a lossy library, which never is
  std::vector<std::string> warnings;

  void add_inputs(const Session& session, const std::vector<std::string>& assignments,
                  const Calls& calls);
  void add_results(const Results& got, const Results& expected);
  const Compared* worst() const;  // null if there are no results
};

// Both put the warnings on the standard error. The text shows the `top` worst layers.
void print_text(const Findings& findings, size_t top);
void print_json(const Findings& findings);

std::string describe_error(double error);
}  // namespace tensmith::tools
