#include "tools/profile/command.h"

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>
#include <absl/strings/str_format.h>

#include <algorithm>
#include <iostream>
#include <nlohmann/json.hpp>

#include "ir/error.h"
#include "tools/inspect/page.h"
#include "tools/output_files.h"
#include "tools/profile/peaks.h"
#include "tools/profile/recorder.h"
#include "tools/profile/saved_profile.h"
#include "tools/profile/trace.h"
#include "tools/spared_files.h"

namespace tensmith::tools {
namespace {

// The medians of a longer measurement are those of its last calls.
constexpr size_t kMostCalls = 1 << 12;
constexpr size_t kMostLaunches = 1 << 23;

// The figures of one kernel, of its launches for the same nodes, or of all kernels, in one call.
struct Row {
  std::string name;
  int64_t launches = 0;
  int64_t flops = 0;
  int64_t bytes = 0;
  double milliseconds = 0;
  std::vector<std::string> nodes;
  std::vector<Row> places;  // of a kernel, in the order of their first launches

  void add(const Row& part) {
    launches += part.launches;
    flops += part.flops;
    bytes += part.bytes;
    milliseconds += part.milliseconds;
  }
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

// Gives a row for each kernel, in the order of their first launches.
std::vector<Row> list_kernels(std::span<const Recorder::Launch> launches,
                              std::span<const Samples> times) {
  using Nodes = std::vector<std::string>;
  std::vector<Row> kernels;
  absl::flat_hash_map<std::string, size_t> kernel_positions;
  absl::flat_hash_map<std::pair<size_t, Nodes>, size_t> place_positions;
  absl::flat_hash_set<std::pair<size_t, std::string>> listed_nodes;
  for (size_t i = 0; i < launches.size(); ++i) {
    const TensmithLaunchInfo& launch = launches[i].info;
    const size_t position =
        kernel_positions.try_emplace(launch.kernel, kernels.size()).first->second;
    if (position == kernels.size()) kernels.push_back({.name = launch.kernel});
    Row& kernel = kernels[position];
    const Nodes nodes(launch.nodes, launch.nodes + launch.node_count);
    const size_t place =
        place_positions.try_emplace(std::pair(position, nodes), kernel.places.size()).first->second;
    if (place == kernel.places.size()) kernel.places.push_back({.nodes = nodes});
    for (const std::string& node : nodes) {
      if (listed_nodes.emplace(position, node).second) kernel.nodes.push_back(node);
    }
    const Row own{.launches = 1,
                  .flops = launch.flops,
                  .bytes = launch.bytes,
                  .milliseconds = times[i].percentile(50)};
    kernel.add(own);
    kernel.places[place].add(own);
  }
  return kernels;
}

// Calls with equal inputs and state launch the same kernels, so the first gives the rows.
Profile measure_kernels(Timer& timer) {
  Recorder recorder;
  timer.call(recorder.context());
  const std::vector<Recorder::Launch> first = recorder.launches();
  Profile profile{.total = {.name = "all kernels"}};
  recorder.clear();

  // A median for each launch leaves out more interruptions than one for each kernel would.
  const size_t kept = std::min(kMostCalls, 1 + kMostLaunches / (1 + first.size()));
  Samples calls(kept);
  Samples outside(kept);
  std::vector launches(first.size(), Samples(kept));
  profile.runs = timer.measure(recorder.context(), [&](Interval call) {
    if (recorder.launches().size() != first.size()) {
      bug("two calls with the same inputs launched different kernels");
    }
    double rest = call.milliseconds();
    for (size_t i = 0; i < first.size(); ++i) {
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
  profile.kernels = list_kernels(first, launches);
  for (const Row& row : profile.kernels) profile.total.add(row);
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

void check_outputs_spare_inputs(const ProfileCommand& command) {
  std::vector<std::string> files = files_read(command.library, command.inputs);
  if (command.trace) {
    check_spares(files, *command.trace, "the trace", "--trace");
    files.push_back(*command.trace);
  }
  if (command.html) check_spares(files, *command.html, "the page", "--html");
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

Json as_json(const Profile& profile, const Timer& timer, const Session& session,
             const Artifact& artifact) {
  Json kernels = Json::array();
  for (const Row& row : profile.kernels) {
    Json kernel = {{"name", row.name}};
    kernel.update(as_json(row, profile));
    kernel["nodes"] = row.nodes;
    for (const Row& place : row.places) {
      kernel["places"].push_back({{"nodes", place.nodes},
                                  {"launches", place.launches},
                                  {"ms", place.milliseconds},
                                  {"flops", place.flops},
                                  {"bytes", place.bytes}});
    }
    kernels.push_back(std::move(kernel));
  }
  return {{"inputs", timer.inputs_as_json()},
          {"target", session.target()},
          {"entry", session.entry()},
          {"report_checksum", report_checksum(artifact)},
          {"threads", session.threads()},
          {"peak_gflops", profile.peaks ? Json(profile.peaks->gflops) : Json()},
          {"peak_gb_per_s", profile.peaks ? Json(profile.peaks->gb_per_second) : Json()},
          {"runs", profile.runs},
          {"median_ms", profile.call_milliseconds},
          {"outside_kernels_ms", profile.outside_milliseconds},
          {"all_kernels", as_json(profile.total, profile)},
          {"kernels", kernels}};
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
  Artifact artifact = open();
  Session session(artifact, inputs, entry);
  if (artifact.package() != nullptr) artifact = artifact.with_target(session.target());
  Timer timer(session, *this);
  OutputFiles files;
  check_outputs_spare_inputs(*this);
  const File* trace_file = trace ? &files.add(*trace) : nullptr;
  const File* page_file = html ? &files.add(*html) : nullptr;

  Profile profile = measure_kernels(timer);
  if (trace_file != nullptr) trace_file->write(0, trace_call(timer, session.pool(), library));
  if (!session.is_on_gpu())
    profile.peaks = measure_peaks(find_target(session.target()), session.pool());
  const Json report = as_json(profile, timer, session, artifact);
  if (page_file != nullptr) page_file->write(0, make_page(artifact, library, report));
  files.commit();
  if (json) return print(report);
  print_table(profile, timer, session);
}

}  // namespace tensmith::tools
