#include "compiler/npz.h"

#include <absl/strings/str_join.h>
#include <zip.h>

#include <algorithm>

#include "compiler/npy.h"
#include "ir/error.h"
#include "ir/limits.h"
#include "ir/mapped_file.h"
#include "ir/suggestion.h"
#include "runtime/dtypes.h"

namespace tensmith {
namespace {

constexpr std::string_view kSuffix = ".npy";

std::string positional_name(size_t position) { return concat("arr_", position); }

std::string_view contents_of(const MappedFile& file) {
  return {reinterpret_cast<const char*>(file.bytes().data()), file.bytes().size()};
}

std::string listed(const std::vector<std::string>& names) {
  return names.empty() ? "none" : absl::StrJoin(names, ", ");
}

Array read_either(std::string_view contents, const std::string& name,
                  const TensmithTensorInfo& input, size_t position) {
  if (!is_npz(contents)) return parse_npy(contents, name, input.dtype);
  const NpzFile file(contents, name);
  if (const auto array = file.find(input.name, position)) return file.read(*array, input.dtype);
  if (file.names().size() == 1) return file.read(file.names().front(), input.dtype);
  fail("'", name, "' has no array named '", input.name, "'", did_you_mean(input.name, file.names()),
       "; the arrays there are ", listed(file.names()));
}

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

void require_dtype(const Array& array, const TensmithTensorInfo& input) {
  const TensmithTensor given = array.view();
  if (given.dtype == input.dtype) return;
  const runtime::DTypeFacts& wanted = runtime::facts_of(input.dtype);
  fail("input '", input.name, "' has the wrong dtype: expected ", wanted.name, "[",
       absl::StrJoin(input.size_texts, input.size_texts + input.rank, ", ",
                     absl::AlphaNumFormatter()),
       "], got ", describe_type(given.dtype, sizes_of(given)), "; save array.astype(",
       wanted.kind == 'V' ? "ml_dtypes." : "numpy.", wanted.numpy_name, ") instead");
}

Array read_input(const std::filesystem::path& path, const TensmithTensorInfo& input,
                 size_t position) {
  const MappedFile file = MappedFile::open(path);
  Array array = read_either(contents_of(file), path.string(), input, position);
  require_dtype(array, input);
  return array;
}

std::vector<std::string> expand_archives(const std::vector<std::string>& assignments,
                                         std::span<const TensmithTensorInfo* const> inputs) {
  std::vector<std::string> expanded;
  for (const std::string& path : assignments) {
    if (path.find('=') != std::string::npos) {
      expanded.push_back(path);
      continue;
    }
    const MappedFile mapped = MappedFile::open(path);
    const NpzFile file(contents_of(mapped), path);
    file.require_at_most(inputs.size());
    const size_t before = expanded.size();
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (file.find(inputs[i]->name, i)) expanded.push_back(concat(inputs[i]->name, "=", path));
    }
    if (expanded.size() == before) {
      fail("'", path, "' has no array with an input's name; the arrays there are ",
           listed(file.names()));
    }
  }
  return expanded;
}

}  // namespace tensmith
