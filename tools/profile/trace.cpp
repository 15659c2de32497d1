#include "tools/profile/trace.h"

#include <nlohmann/json.hpp>

#include "ir/error.h"

namespace tensmith::tools {
namespace {

constexpr int kProcess = 1;
constexpr int kLaunchTrack = 1;

// A kernel can serve many layers, so its launch is better known by its node.
const char* name_of(const TensmithLaunchInfo& launch) {
  return launch.node_count > 0 ? launch.nodes[0] : launch.kernel;
}

}  // namespace

std::string format_trace(const Recorder& recorder, Interval call, const std::string& title) {
  std::string events;
  const auto add = [&](int track, Json event) {
    event["pid"] = kProcess;
    event["tid"] = track;
    events += events.empty() ? "\n" : ",\n";
    events += event.dump(-1, ' ', false, Json::error_handler_t::replace);
  };
  const auto add_name = [&](int track, const char* kind, const std::string& name) {
    add(track, {{"ph", "M"}, {"name", kind}, {"args", {{"name", name}}}});
  };
  const auto add_slice = [&](int track, const char* category, const char* name, Interval time,
                             const Json& details) {
    using Microseconds = std::chrono::duration<double, std::micro>;
    add(track, {{"ph", "X"},
                {"cat", category},
                {"name", name},
                {"ts", Microseconds(time.start - call.start).count()},
                {"dur", Microseconds(time.end - time.start).count()},
                {"args", details}});
  };

  add_name(kLaunchTrack, "process_name", title);
  add_name(kLaunchTrack, "thread_name", "kernels");
  add_slice(kLaunchTrack, "call", "call", call, Json::object());
  for (const auto& [launch, time] : recorder.launches()) {
    add_slice(
        kLaunchTrack, "kernel", name_of(launch), time,
        {{"kernel", launch.kernel},
         {"flops", launch.flops},
         {"bytes", launch.bytes},
         {"nodes", std::vector<std::string>(launch.nodes, launch.nodes + launch.node_count)}});
  }
  for (int thread = 0; thread < std::ssize(recorder.threads()); ++thread) {
    const int track = kLaunchTrack + 1 + thread;
    add_name(track, "thread_name", concat("thread ", thread));
    for (const Recorder::Share& share : recorder.threads()[thread].shares) {
      const TensmithLaunchInfo& launch = recorder.launches()[share.launch].info;
      add_slice(track, "tasks", name_of(launch), share.time,
                {{"kernel", launch.kernel}, {"tasks", share.tasks}});
    }
  }
  return concat(R"({"displayTimeUnit":"ns","traceEvents":[)", events, "\n]}\n");
}

}  // namespace tensmith::tools
