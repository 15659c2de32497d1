#include "compiler/quantization/calibration_data.h"

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <optional>

#include "compiler/arrays/input_files.h"
#include "compiler/arrays/npy.h"
#include "compiler/arrays/npz.h"
#include "ir/error.h"
#include "ir/system/mapped_file.h"
#include "runtime/dtypes.h"

namespace tensmith {
namespace {

namespace fs = std::filesystem;

// The bits that are all set in a NaN or an infinity; 0 for a type without those.
uint64_t exponent_bits(int32_t dtype) {
  switch (dtype) {
    case TENSMITH_F16:
      return 0x7c00;
    case TENSMITH_BF16:
      return 0x7f80;
    case TENSMITH_F32:
    case TENSMITH_C64:
      return 0x7f80'0000;
    case TENSMITH_F64:
    case TENSMITH_C128:
      return 0x7ff0'0000'0000'0000;
    default:
      return 0;
  }
}

bool is_finite(const Array& array) {
  const int32_t dtype = array.view().dtype;
  const uint64_t exponent = exponent_bits(dtype);
  const size_t width = runtime::part_bytes(dtype);
  for (size_t at = 0; exponent != 0 && at < array.bytes().size(); at += width) {
    uint64_t bits = 0;
    std::memcpy(&bits, &array.bytes()[at], width);
    if ((bits & exponent) == exponent) return false;
  }
  return true;
}

Array checked(Array array, const TensmithTensorInfo& input) {
  require_dtype(array, input);
  if (!is_finite(array)) fail("input '", input.name, "' holds a NaN or an infinity");
  return array;
}

std::vector<Array> read_npz(const NpzFile& file,
                            std::span<const TensmithTensorInfo* const> inputs) {
  file.require_at_most(inputs.size());
  std::vector<Array> arrays;
  for (const TensmithTensorInfo* input : inputs) {
    const std::optional<std::string> name = file.find(input->name, arrays.size());
    if (!name) {
      fail("input '", input->name, "' is missing; ", file.describe_names());
    }
    arrays.push_back(checked(file.read(*name, input->dtype), *input));
  }
  return arrays;
}

std::vector<fs::path> samples_in(const fs::path& folder) {
  std::vector<fs::path> paths;
  std::error_code error;
  for (fs::directory_iterator at(folder, error), end; !error && at != end; at.increment(error)) {
    const fs::path& path = at->path();
    const bool is_hidden = path.filename().string().starts_with('.');
    if (!is_hidden && (path.extension() == ".npz" || path.extension() == ".npy")) {
      paths.push_back(path);
    }
  }
  if (error) fail("cannot list the calibration folder '", folder.string(), "': ", error.message());
  if (paths.empty())
    fail("the calibration folder '", folder.string(), "' has no .npz or .npy file");
  std::ranges::sort(paths);
  return paths;
}

}  // namespace

std::vector<Sample> list_samples(const std::vector<CalibrationData>& data) {
  std::vector<Sample> samples;
  for (const auto& [name, contents] : data) {
    if (contents) {
      samples.push_back({name, &*contents});
      continue;
    }
    std::error_code error;
    const fs::file_status status = fs::status(name, error);
    if (error) fail("cannot calibrate with '", name, "': ", error.message());
    for (const fs::path& path :
         fs::is_directory(status) ? samples_in(name) : std::vector<fs::path>{name}) {
      samples.push_back({path});
    }
  }
  return samples;
}

std::vector<Array> read_sample(const Sample& sample,
                               std::span<const TensmithTensorInfo* const> inputs) {
  if (sample.contents != nullptr) return read_npz({*sample.contents, sample.name}, inputs);
  const MappedFile file = MappedFile::open(sample.name);
  const std::string_view bytes = contents_of(file);
  if (is_npz(bytes)) return read_npz({bytes, sample.name}, inputs);
  if (!is_npy(bytes)) fail("it is no .npz or .npy file; numpy.savez writes one");
  if (inputs.size() > 1) {
    fail("input '", inputs[1]->name, "' is missing: a .npy file holds one array, so use an .npz");
  }
  std::vector<Array> arrays;
  for (const TensmithTensorInfo* input : inputs) {
    arrays.push_back(checked(parse_npy(bytes, input->name, input->dtype), *input));
  }
  return arrays;
}

}  // namespace tensmith
