// Reduces a failing case to a small one that fails alike. A step counts only if the failure
// survives it, so one that needs several nodes to be fused keeps them all.
#pragma once

#include "compiler/verification/cutting.h"
#include "compiler/verification/failure.h"

namespace tensmith::verification {

class Reduction {
 public:
  Reduction(Case subject, Failure failure, const Compile& compile)
      : subject_(std::move(subject)), failure_(std::move(failure)), compile_(compile) {}

  const Case& subject() const { return subject_; }
  int trials() const { return trials_; }

  // Also from within regions. Of several places that fail, it keeps the earliest.
  void drop_nodes();
  // Makes the sizes constant, and smaller.
  void shrink_sizes();
  // Makes up the contents of the inputs and weights, where any will do. Gives how many of their
  // elements remain.
  int64_t replace_contents();

 private:
  bool adopt(const std::function<Case()>& make);
  bool drop_runs(Views views);
  void drop_outputs();
  bool shrink_once();

  Case subject_;
  Failure failure_;
  const Compile& compile_;
  int trials_ = 0;
};

}  // namespace tensmith::verification
