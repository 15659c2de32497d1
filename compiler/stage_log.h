// Tells the user about the stages of a compilation: progress, times and dumps.
#pragma once

#include <absl/functional/function_ref.h>

#include <chrono>
#include <string>
#include <string_view>

#include "compiler/options.h"

namespace tensmith {

class StageLog {
 public:
  explicit StageLog(const CompileOptions& options);

  // Ends the current stage, if any, and starts the next.
  void start(std::string_view stage);
  void progress(size_t done, size_t total) const;
  void finish();

  const CompileOptions& options() const { return options_; }

  bool is_dumping() const { return !options_.dump.empty(); }
  // Writes what the current stage gave, to a file such as "03-simplify.ir". `text` is called only
  // for a dump, and its time does not count.
  void dump_result(std::string_view extension, absl::FunctionRef<std::string()> text);
  void dump_file(const std::string& name, const std::string& text) const;

 private:
  using Clock = std::chrono::steady_clock;

  const CompileOptions& options_;
  std::string stage_;
  int number_ = 0;
  Clock::time_point started_;
  std::string times_;
};

}  // namespace tensmith
