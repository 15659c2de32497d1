#include "compiler/arrays/input_files.h"

#include <absl/strings/str_join.h>

#include "compiler/arrays/npy.h"
#include "compiler/arrays/npz.h"
#include "ir/error.h"
#include "ir/suggestion.h"
#include "runtime/dtypes.h"

namespace tensmith {
namespace {

Array read_either(std::string_view contents, const std::string& name,
                  const TensmithTensorInfo& input, size_t position) {
  if (!is_npz(contents)) return parse_npy(contents, name, input.dtype);
  const NpzFile file(contents, name);
  if (const auto array = file.find(input.name, position)) return file.read(*array, input.dtype);
  if (file.names().size() == 1) return file.read(file.names().front(), input.dtype);
  fail("'", name, "' has no array named '", input.name, "'", did_you_mean(input.name, file.names()),
       "; ", file.describe_names());
}

}  // namespace

std::string_view contents_of(const MappedFile& file) {
  return {reinterpret_cast<const char*>(file.bytes().data()), file.bytes().size()};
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
      fail("'", path, "' has no array with an input's name; ", file.describe_names());
    }
  }
  return expanded;
}

}  // namespace tensmith
