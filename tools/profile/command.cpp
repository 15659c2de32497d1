#include "tools/profile/command.h"

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>
#include <absl/strings/str_format.h>

#include <algorithm>
#include <iostream>
#include <nlohmann/json.hpp>

#include "ir/error.h"
#include "tools/output_files.h"
#include "tools/profile/peaks.h"
#include "tools/profile/recorder.h"
#include "tools/profile/trace.h"

namespace tensmith::tools {
namespace {

// The medians of a longer measurement are those of its last calls.
constexpr size_t kMostCalls = 1 << 12;
constexpr size_t kMostLaunches = 1 << 23;

// The figures of one kernel, or of all, in one call.
struct Row {
  std::string name;
  int64_t launches = 0;
  int64_t flops = 0;
  int64_t bytes = 0;
  double milliseconds = 0;
  std::vector<std::string> nodes;

  double rate(int64_t amount) const {
    return milliseconds > 0 ? 1e-6 * static_cast<double>(amount) / milliseconds : 0;
  }
  double gflops() const { return rate(flops); }
  double gb_per_second() const { return rate(bytes); }
};

struct Profile {
  int64_t runs = 0;
  double call_milliseconds = 0;
  double outside_milliseconds = 0;
  std::vector<Row> kernels;  // the slowest first
  Row total;
  std::optional<Peaks> peaks;  // none for a GPU

  double share_of_time(double milliseconds) const {
    return milliseconds > 0 ? milliseconds / (total.milliseconds + outside_milliseconds) : 0;
  }
};

// Gives the kernels' rows, but for their times, and for each launch the position of its row.
std::vector<Row> list_kernels(const Recorder& recorder, std::vector<size_t>& row_of_launch) {
  std::vector<Row> rows;
  absl::flat_hash_map<std::string, size_t> positions;
  absl::flat_hash_set<std::pair<size_t, std::string>> listed_nodes;
  for (const auto& [launch, time] : recorder.launches()) {
    const size_t position = positions.try_emplace(launch.kernel, rows.size()).first->second;
    if (position == rows.size()) rows.push_back({.name = launch.kernel});
    row_of_launch.push_back(position);
    Row& row = rows[position];
    ++row.launches;
    row.flops += launch.flops;
    row.bytes += launch.bytes;
    for (const char* node : std::span(launch.nodes, launch.node_count)) {
      if (listed_nodes.emplace(position, node).second) row.nodes.emplace_back(node);
    }
  }
  return rows;
}

// Calls with equal inputs and state launch the same kernels, so the first gives the rows.
Profile measure_kernels(Timer& timer) {
  Recorder recorder;
  timer.call(recorder.context());
  std::vector<size_t> row_of_launch;
  Profile profile{.kernels = list_kernels(recorder, row_of_launch),
                  .total = {.name = "all kernels"}};
  recorder.clear();

  // A median for each launch leaves out more interruptions than one for each kernel would.
  const size_t kept = std::min(kMostCalls, 1 + kMostLaunches / (1 + row_of_launch.size()));
  Samples calls(kept);
  Samples outside(kept);
  std::vector launches(row_of_launch.size(), Samples(kept));
  profile.runs = timer.measure(recorder.context(), [&](Interval call) {
    if (recorder.launches().size() != row_of_launch.size()) {
      bug("two calls with the same inputs launched different kernels");
    }
    double rest = call.milliseconds();
    for (size_t i = 0; i < row_of_launch.size(); ++i) {
      const double milliseconds = recorder.launches()[i].time.milliseconds();
      launches[i].add(milliseconds);
      rest -= milliseconds;
    }
    calls.add(call.milliseconds());
    outside.add(rest);
    recorder.clear();
  });

  profile.call_milliseconds = calls.percentile(50);
  profile.outside_milliseconds = outside.percentile(50);
  for (size_t i = 0; i < launches.size(); ++i) {
    profile.kernels[row_of_launch[i]].milliseconds += launches[i].percentile(50);
  }
  for (const Row& row : profile.kernels) {
    profile.total.launches += row.launches;
    profile.total.flops += row.flops;
    profile.total.bytes += row.bytes;
    profile.total.milliseconds += row.milliseconds;
  }
  std::ranges::sort(profile.kernels, std::greater(), &Row::milliseconds);
  return profile;
}

std::string trace_call(Timer& timer, const TensmithPool& pool, const std::string& title) {
  Recorder recorder(&pool);
  timer.call(recorder.context());  // makes room for the records
  recorder.clear();
  const Interval call = timer.call(recorder.context());
  return format_trace(recorder, call, title);
}

void check_trace_spares_inputs(const ProfileCommand& command, const std::string& trace) {
  std::vector<std::string> files = {command.library};
  for (const std::string& input : command.inputs) {
    // Any '=' may be the one that ends the name.
    for (size_t at = input.find('='); at != std::string::npos; at = input.find('=', at + 1)) {
      files.push_back(input.substr(at + 1));
    }
  }
  for (const std::string& file : files) {
    std::error_code missing;
    if (std::filesystem::equivalent(trace, file, missing)) {
      fail("the trace would overwrite '", file, "'; choose another file for --trace");
    }
  }
}

Json as_json(const Row& row, const Profile& profile) {
  const auto share = [&](double rate, double Peaks::* peak) {
    return profile.peaks ? Json(rate / *profile.peaks.*peak) : Json();
  };
  return {{"launches", row.launches},
          {"ms", row.milliseconds},
          {"share_of_time", profile.share_of_time(row.milliseconds)},
          {"flops", row.flops},
          {"gflops", row.gflops()},
          {"share_of_peak_gflops", share(row.gflops(), &Peaks::gflops)},
          {"bytes", row.bytes},
          {"gb_per_s", row.gb_per_second()},
          {"share_of_peak_gb_per_s", share(row.gb_per_second(), &Peaks::gb_per_second)}};
}

void print_json(const Profile& profile, const Timer& timer, const Session& session) {
  Json kernels = Json::array();
  for (const Row& row : profile.kernels) {
    Json kernel = {{"name", row.name}};
    kernel.update(as_json(row, profile));
    kernel["nodes"] = row.nodes;
    kernels.push_back(kernel);
  }
  print(Json{{"inputs", timer.inputs_as_json()},
             {"target", session.target()},
             {"threads", session.threads()},
             {"peak_gflops", profile.peaks ? Json(profile.peaks->gflops) : Json()},
             {"peak_gb_per_s", profile.peaks ? Json(profile.peaks->gb_per_second) : Json()},
             {"runs", profile.runs},
             {"median_ms", profile.call_milliseconds},
             {"outside_kernels_ms", profile.outside_milliseconds},
             {"all_kernels", as_json(profile.total, profile)},
             {"kernels", kernels}});
}

void print_table(const Profile& profile, const Timer& timer, const Session& session) {
  const std::optional<Peaks>& peaks = profile.peaks;
  Table rows = timer.inputs_as_rows();
  rows.push_back(describe_machine(session));
  if (peaks) {
    rows.push_back({"peak", absl::StrFormat("%.1f GFLOP/s with %s, %.1f GB/s", peaks->gflops,
                                            session.target(), peaks->gb_per_second)});
  } else {
    rows.push_back({"note", "each kernel's time includes its launch and a wait for it"});
  }
  rows.insert(rows.end(), {{"runs", concat(profile.runs)},
                           {"median", describe_time(profile.call_milliseconds)}});
  print(rows);

  const auto time = [](double milliseconds) {
    return absl::StrFormat("%10s", describe_time(milliseconds));
  };
  const auto rate = [](double value) { return absl::StrFormat("%7.1f", value); };
  const auto percent = [](double share) { return absl::StrFormat("%6.1f%%", 100 * share); };
  const auto of_peak = [&](double value, double Peaks::* peak) {
    return peaks ? percent(value / *peaks.*peak) : "      -";
  };
  rows = {{"kernel", "launches", "      time", "  share", "GFLOP/s", "of peak", "   GB/s",
           "of peak", "nodes"}};
  const auto add = [&](const Row& row) {
    rows.push_back({row.name, absl::StrFormat("%8d", row.launches), time(row.milliseconds),
                    percent(profile.share_of_time(row.milliseconds)), rate(row.gflops()),
                    of_peak(row.gflops(), &Peaks::gflops), rate(row.gb_per_second()),
                    of_peak(row.gb_per_second(), &Peaks::gb_per_second),
                    describe_nodes(row.nodes)});
  };
  std::ranges::for_each(profile.kernels, add);
  add(profile.total);
  rows.push_back({"outside kernels", "", time(profile.outside_milliseconds),
                  percent(profile.share_of_time(profile.outside_milliseconds))});
  std::cout << '\n';
  print(rows);
}

}  // namespace

void ProfileCommand::run() const {
  Session session(open(), inputs, entry);
  Timer timer(session, *this);
  OutputFiles files;
  if (trace) check_trace_spares_inputs(*this, *trace);
  const File* trace_file = trace ? &files.add(*trace) : nullptr;

  Profile profile = measure_kernels(timer);
  if (trace_file != nullptr) trace_file->write(0, trace_call(timer, session.pool(), library));
  if (!session.is_on_gpu())
    profile.peaks = measure_peaks(find_target(session.target()), session.pool());
  files.commit();
  (json ? print_json : print_table)(profile, timer, session);
}

}  // namespace tensmith::tools
