#include "compiler/stage_log.h"

#include <absl/strings/str_format.h>

#include <fstream>

#include "ir/error.h"

namespace tensmith {

StageLog::StageLog(const CompileOptions& options) : options_(options) {
  if (!is_dumping()) return;
  std::error_code error;
  std::filesystem::create_directories(options.dump, error);
  if (error) fail("cannot make the folder '", options.dump.string(), "': ", error.message());
}

void StageLog::start(std::string_view stage) {
  finish();
  stage_ = stage;
  ++number_;
  progress(0, 0);
  started_ = Clock::now();
}

void StageLog::progress(size_t done, size_t total) const {
  if (options_.progress) options_.progress({.stage = stage_, .done = done, .total = total});
}

void StageLog::finish() {
  if (stage_.empty() || !is_dumping()) return;
  const std::chrono::duration<double, std::milli> time = Clock::now() - started_;
  times_ += absl::StrFormat("%02d %-24s %9.1f ms\n", number_, stage_, time.count());
  dump_file("times.txt", times_);
  stage_.clear();
}

void StageLog::dump_result(std::string_view extension, absl::FunctionRef<std::string()> text) {
  if (!is_dumping()) return;
  const Clock::time_point paused = Clock::now();
  dump_file(concat(absl::Dec(number_, absl::kZeroPad2), "-", stage_, ".", extension), text());
  started_ += Clock::now() - paused;
}

void StageLog::dump_file(const std::string& name, const std::string& text) const {
  const std::filesystem::path path = options_.dump / name;
  std::ofstream file(path);
  file << text;
  file.close();
  if (!file) fail("cannot write '", path.string(), "'");
}

}  // namespace tensmith
