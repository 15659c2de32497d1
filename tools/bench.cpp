// `tensmith bench`.
#include <absl/strings/str_format.h>

#include <algorithm>
#include <chrono>
#include <nlohmann/json.hpp>

#include "ir/error.h"
#include "runtime/dtypes.h"
#include "tools/commands.h"
#include "tools/made_up_inputs.h"
#include "tools/printing.h"
#include "tools/session.h"

namespace tensmith::tools {
namespace {

using Clock = std::chrono::steady_clock;

constexpr int64_t kFewestRuns = 5;
// The statistics of a longer measurement are those of its last calls.
constexpr size_t kMostSamples = 1 << 20;
// Lets caches, workers and the processor's clock settle.
constexpr double kWarmUpSeconds = 0.1;

double seconds_since(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

// Times calls that all start from the same inputs and state.
class Timer {
 public:
  Timer(Session& session, const std::vector<Array>& inputs) : session_(session) {
    for (size_t i = 0; i < inputs.size(); ++i) {
      views_.push_back(inputs[i].view());
      if (session.inputs()[i]->mutated == 0) continue;
      const std::span<std::byte> bytes = inputs[i].bytes();
      mutated_.push_back({bytes, {bytes.begin(), bytes.end()}});
    }
  }

  double milliseconds_of_call() {
    for (const auto& [place, original] : mutated_) std::ranges::copy(original, place.begin());
    tensmith_state_reset(session_.instance());
    const Clock::time_point start = Clock::now();
    session_.call(views_);
    return 1e3 * seconds_since(start);
  }

 private:
  struct Mutated {
    std::span<std::byte> place;
    std::vector<std::byte> original;
  };

  Session& session_;
  std::vector<TensmithTensor> views_;
  std::vector<Mutated> mutated_;
};

// In milliseconds.
struct Times {
  double first_call = 0;
  int64_t runs = 0;
  std::vector<double> sorted;

  double percentile(size_t percent) const { return sorted[sorted.size() * percent / 100]; }
};

Times measure(Timer& timer, const BenchCommand& command) {
  Times times{.first_call = timer.milliseconds_of_call()};
  const double warm_up = std::min(kWarmUpSeconds, command.seconds);
  for (const auto start = Clock::now(); seconds_since(start) < warm_up;) {
    timer.milliseconds_of_call();
  }
  const auto goes_on = [&, start = Clock::now()] {
    if (command.runs > 0) return times.runs < command.runs;
    return times.runs < kFewestRuns || seconds_since(start) < command.seconds;
  };
  for (; goes_on(); ++times.runs) {
    if (times.sorted.size() < kMostSamples) times.sorted.emplace_back();
    times.sorted[times.runs % kMostSamples] = timer.milliseconds_of_call();
  }
  std::ranges::sort(times.sorted);
  return times;
}

std::string describe_time(double milliseconds) {
  return milliseconds < 1 ? absl::StrFormat("%.2f us", 1e3 * milliseconds)
                          : absl::StrFormat("%.3f ms", milliseconds);
}

}  // namespace

void BenchCommand::run() const {
  Session session(library);
  const std::vector<Array> arrays = complete_inputs(session, *this);
  Timer timer(session, arrays);
  const Times times = measure(timer, *this);
  const int64_t workspace = tensmith_workspace_needed(session.instance());

  Json described = Json::array();
  Table rows;
  for (size_t i = 0; i < arrays.size(); ++i) {
    const TensmithTensor tensor = arrays[i].view();
    const char* name = session.inputs()[i]->name;
    described.push_back({{"name", name},
                         {"dtype", runtime::dtype_name(tensor.dtype)},
                         {"shape", std::vector(tensor.sizes, tensor.sizes + tensor.rank)}});
    rows.push_back({"input", concat(name, ": ", describe_type(tensor.dtype, sizes_of(tensor)))});
  }
  if (json) {
    print(Json{{"inputs", described},
               {"threads", session.threads()},
               {"workspace_bytes", workspace},
               {"runs", times.runs},
               {"first_call_ms", times.first_call},
               {"min_ms", times.percentile(0)},
               {"median_ms", times.percentile(50)},
               {"p90_ms", times.percentile(90)}});
    return;
  }
  rows.insert(rows.end(), {{"threads", concat(session.threads())},
                           {"workspace", describe_bytes(workspace)},
                           {"runs", concat(times.runs)},
                           {"first call", describe_time(times.first_call)},
                           {"min", describe_time(times.percentile(0))},
                           {"median", describe_time(times.percentile(50))},
                           {"p90", describe_time(times.percentile(90))}});
  print(rows);
}

}  // namespace tensmith::tools
