#include "tools/progress_line.h"

#include <absl/strings/str_format.h>
#include <unistd.h>

#include <chrono>
#include <cstdlib>
#include <iostream>

#include "ir/error.h"

namespace tensmith::tools {
namespace {

// A compilation that takes less shows nothing.
constexpr std::chrono::milliseconds kInterval(200);
constexpr const char* kErase = "\r\x1b[K";

bool is_terminal() {
  const char* kind = std::getenv("TERM");
  return isatty(STDERR_FILENO) != 0 && (kind == nullptr || std::string_view(kind) != "dumb");
}

}  // namespace

ProgressLine::ProgressLine(CompileOptions options) : options_(std::move(options)) {
  if (!is_terminal()) return;
  options_.progress = [this](const Progress& progress) {
    const std::scoped_lock lock(mutex_);
    stage_ = progress.stage;
    if (progress.total > 0) stage_ += concat(" ", progress.done, "/", progress.total);
  };
  drawer_ = std::jthread([this](const std::stop_token& stop) { draw_until(stop); });
}

void ProgressLine::draw_until(const std::stop_token& stop) {
  const auto start = std::chrono::steady_clock::now();
  bool drawn = false;
  std::unique_lock lock(mutex_);
  while (!never_notified_.wait_for(lock, stop, kInterval, [&] { return stop.stop_requested(); })) {
    const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
    std::cerr << absl::StrFormat("%s%5.1f s  %s", kErase, time.count(), stage_);
    drawn = true;
  }
  if (drawn) std::cerr << kErase;
}

}  // namespace tensmith::tools
