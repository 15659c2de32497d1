// Times calls of a model, for the commands that measure one.
#pragma once

#include <absl/functional/function_ref.h>

#include <chrono>
#include <optional>
#include <span>
#include <vector>

#include "tools/commands.h"
#include "tools/gpu.h"
#include "tools/printing.h"
#include "tools/session.h"

namespace tensmith::tools {

using Clock = std::chrono::steady_clock;

struct Interval {
  Clock::time_point start;
  Clock::time_point end;

  double milliseconds() const {
    return std::chrono::duration<double, std::milli>(end - start).count();
  }
};

inline double seconds_since(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

// The last `capacity` values of a series.
class Samples {
 public:
  explicit Samples(size_t capacity) : capacity_(capacity) {}

  void add(double value);
  double percentile(size_t percent) const;  // of at least one value

 private:
  size_t capacity_;
  size_t added_ = 0;
  std::vector<double> values_;
};

// A row for the threads or the GPU.
Table::value_type describe_machine(const Session& session);

// All calls start from the same inputs and state. For a model on a GPU, inputs and outputs stay
// there, and a call lasts until the GPU is done.
class Timer {
 public:
  // Reads or makes up the inputs.
  Timer(Session& session, const MeasureOptions& options);

  Interval call(const TensmithContext* context = nullptr);

  // Warms up, and then calls for as long as the options say, with `record` after each of those
  // calls. Gives their number.
  int64_t measure(const TensmithContext* context, absl::FunctionRef<void(Interval)> record);

  Json inputs_as_json() const;
  Table inputs_as_rows() const;

 private:
  struct Mutated {
    std::byte* place;
    std::vector<std::byte> original;
  };

  void note_mutated(void* place, std::span<const std::byte> original);
  void note_host_state();
  void keep_changed_parts();

  Session& session_;
  const MeasureOptions& options_;
  std::optional<Gpu> gpu_;
  std::vector<Array> inputs_;
  std::vector<TensmithTensor> views_;
  std::vector<Mutated> mutated_;
  bool has_called_ = false;
};

}  // namespace tensmith::tools
