// `tensmith bench`.
#include <nlohmann/json.hpp>

#include "ir/error.h"
#include "tools/commands.h"
#include "tools/printing.h"
#include "tools/session.h"
#include "tools/timer.h"

namespace tensmith::tools {
namespace {

// The statistics of a longer measurement are those of its last calls.
constexpr size_t kMostSamples = 1 << 20;

}  // namespace

void BenchCommand::run() const {
  Session session(open(), inputs, entry);
  Timer timer(session, *this);
  const double first_call = timer.call().milliseconds();
  Samples times(kMostSamples);
  const int64_t calls =
      timer.measure(nullptr, [&](Interval call) { times.add(call.milliseconds()); });
  const int64_t workspace = tensmith_workspace_needed(session.instance());

  if (json) {
    print(Json{{"inputs", timer.inputs_as_json()},
               {"target", session.target()},
               {"threads", session.threads()},
               {"workspace_bytes", workspace},
               {"runs", calls},
               {"first_call_ms", first_call},
               {"min_ms", times.percentile(0)},
               {"median_ms", times.percentile(50)},
               {"p90_ms", times.percentile(90)}});
    return;
  }
  Table rows = timer.inputs_as_rows();
  rows.insert(rows.end(), {{"target", session.target()},
                           describe_machine(session),
                           {"workspace", describe_bytes(workspace)},
                           {"runs", concat(calls)},
                           {"first call", describe_time(first_call)},
                           {"min", describe_time(times.percentile(0))},
                           {"median", describe_time(times.percentile(50))},
                           {"p90", describe_time(times.percentile(90))}});
  print(rows);
}

}  // namespace tensmith::tools
