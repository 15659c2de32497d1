// Shows the stage of a long compilation on a terminal, in one line that it finally erases.
#pragma once

#include <condition_variable>
#include <mutex>
#include <string>
#include <thread>

#include "compiler/compile.h"

namespace tensmith::tools {

class ProgressLine {
 public:
  // Does nothing unless the standard error is a terminal.
  explicit ProgressLine(CompileOptions options);

  // Those given, but reporting to this line.
  const CompileOptions& options() const { return options_; }

 private:
  void draw_until(const std::stop_token& stop);

  CompileOptions options_;
  std::mutex mutex_;
  std::condition_variable_any never_notified_;
  std::string stage_;
  std::jthread drawer_;  // last, so that it stops first
};

}  // namespace tensmith::tools
