#include "compiler/arrays/npz.h"

#include <absl/strings/str_join.h>
#include <zip.h>

#include <algorithm>

#include "compiler/arrays/npy.h"
#include "ir/error.h"
#include "ir/limits.h"

namespace tensmith {
namespace {

constexpr std::string_view kSuffix = ".npy";

std::string positional_name(size_t position) { return concat("arr_", position); }

}  // namespace

NpzFile::NpzFile(std::string_view contents, std::string name)
    : name_(std::move(name)), zip_(nullptr, zip_discard) {
  zip_source_t* source = zip_source_buffer_create(contents.data(), contents.size(), 0, nullptr);
  if (source != nullptr) zip_.reset(zip_open_from_source(source, ZIP_RDONLY, nullptr));
  if (!zip_) {
    zip_source_free(source);
    fail("'", name_, "' is a truncated or damaged .npz file");
  }
  const uint64_t most = limits::inflated_input_bytes(std::ssize(contents));
  uint64_t total = 0;
  for (zip_int64_t i = 0; i < zip_get_num_entries(zip_.get(), 0); ++i) {
    zip_stat_t stat;
    if (zip_stat_index(zip_.get(), i, 0, &stat) != 0) continue;
    const std::string_view entry = stat.name;
    if (!entry.ends_with(kSuffix)) continue;
    if (stat.size > most - total) {
      fail("'", name_, "' would inflate to more than ", most,
           " bytes; save it without compression, with numpy.savez");
    }
    total += stat.size;
    names_.emplace_back(entry.substr(0, entry.size() - kSuffix.size()));
  }
}

std::optional<std::string> NpzFile::find(const std::string& input, size_t position) const {
  for (const std::string& name : {input, positional_name(position)}) {
    if (std::ranges::count(names_, name) > 0) return name;
  }
  return std::nullopt;
}

std::string NpzFile::describe_names() const {
  return concat("the arrays there are ", names_.empty() ? "none" : absl::StrJoin(names_, ", "));
}

void NpzFile::require_at_most(size_t input_count) const {
  if (std::ranges::count(names_, positional_name(input_count)) > 0) {
    fail("'", name_, "' has more arrays than the model has inputs, which is ", input_count);
  }
}

Array NpzFile::read(const std::string& array, int64_t expected) const {
  const std::string entry = concat(array, kSuffix);
  const std::string name = concat(name_, "/", entry);
  zip_stat_t stat;
  const std::unique_ptr<zip_file_t, int (*)(zip_file_t*)> file(
      zip_stat(zip_.get(), entry.c_str(), 0, &stat) == 0 ? zip_fopen(zip_.get(), entry.c_str(), 0)
                                                         : nullptr,
      zip_fclose);
  if (!file) fail("cannot read '", name, "': ", zip_strerror(zip_.get()));
  const auto take = [&](std::span<std::byte> bytes) {
    const zip_int64_t count = zip_fread(file.get(), bytes.data(), bytes.size());
    if (count < 0) fail("cannot read '", name, "': ", zip_file_strerror(file.get()));
    return static_cast<size_t>(count);
  };
  Array result = read_npy(stat.size, name, expected, [&](std::span<std::byte> bytes) {
    while (!bytes.empty()) {
      const size_t count = take(bytes);
      if (count == 0) fail("'", name, "' is truncated");
      bytes = bytes.subspan(count);
    }
  });
  std::byte more{};  // libzip verifies the checksum when it meets the end
  if (take({&more, 1}) != 0) fail("'", name, "' is longer than its archive says");
  return result;
}

}  // namespace tensmith
