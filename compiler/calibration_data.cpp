#include "compiler/calibration_data.h"

#include <absl/strings/str_join.h>
#include <zip.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <filesystem>
#include <optional>

#include "compiler/npy.h"
#include "ir/error.h"
#include "ir/mapped_file.h"
#include "runtime/dtypes.h"

namespace tensmith {
namespace {

namespace fs = std::filesystem;

// What numpy.savez and numpy.savez_compressed write: a zip archive of .npy files.
class NpzFile {
 public:
  explicit NpzFile(std::string_view bytes) {
    zip_source_t* source = zip_source_buffer_create(bytes.data(), bytes.size(), 0, nullptr);
    if (source != nullptr) zip_.reset(zip_open_from_source(source, ZIP_RDONLY, nullptr));
    if (zip_) return;
    zip_source_free(source);
    fail("it is a truncated or damaged .npz file");
  }

  std::vector<std::string> names() const {
    std::vector<std::string> names;
    for (zip_int64_t i = 0; i < zip_get_num_entries(zip_.get(), 0); ++i) {
      const char* name = zip_get_name(zip_.get(), i, 0);
      const std::string_view entry = name != nullptr ? name : "";
      if (entry.ends_with(kSuffix))
        names.emplace_back(entry.substr(0, entry.size() - kSuffix.size()));
    }
    return names;
  }

  std::string read(const std::string& name) const {
    const std::unique_ptr<zip_file_t, int (*)(zip_file_t*)> file(
        zip_fopen(zip_.get(), concat(name, kSuffix).c_str(), 0), zip_fclose);
    if (!file) fail("cannot read '", name, "': ", zip_strerror(zip_.get()));
    std::string contents;
    std::array<char, size_t{1} << 16> block;
    while (const zip_int64_t count = zip_fread(file.get(), block.data(), block.size())) {
      if (count < 0) fail("cannot read '", name, "': ", zip_file_strerror(file.get()));
      contents.append(block.data(), count);
    }
    return contents;
  }

 private:
  static constexpr std::string_view kSuffix = ".npy";

  std::unique_ptr<zip_t, void (*)(zip_t*)> zip_{nullptr, zip_discard};
};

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

Array read_input(std::string_view npy, const TensmithTensorInfo& input) {
  Array array = parse_npy(npy, input.name, input.dtype);
  if (array.view().dtype != input.dtype) {
    fail("input '", input.name, "' must be ", runtime::dtype_name(input.dtype), ", but is ",
         runtime::dtype_name(array.view().dtype));
  }
  if (!is_finite(array)) fail("input '", input.name, "' holds a NaN or an infinity");
  return array;
}

// numpy.savez names the arrays that it gets without a keyword so.
std::string positional_name(size_t position) { return concat("arr_", position); }

std::vector<Array> read_npz(std::string_view bytes,
                            std::span<const TensmithTensorInfo* const> inputs) {
  const NpzFile file(bytes);
  const std::vector<std::string> names = file.names();
  const auto holds = [&](const std::string& name) { return std::ranges::count(names, name) != 0; };
  if (holds(positional_name(inputs.size()))) {
    fail("it has more arrays than the model has inputs, which is ", inputs.size());
  }
  std::vector<Array> arrays;
  for (const TensmithTensorInfo* input : inputs) {
    const std::string name = holds(input->name) ? input->name : positional_name(arrays.size());
    if (!holds(name)) {
      fail("input '", input->name, "' is missing; the arrays there are ",
           names.empty() ? "none" : absl::StrJoin(names, ", "));
    }
    arrays.push_back(read_input(file.read(name), *input));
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
  if (sample.contents != nullptr) return read_npz(*sample.contents, inputs);
  const MappedFile file = MappedFile::open(sample.name);
  const std::string_view bytes(reinterpret_cast<const char*>(file.bytes().data()),
                               file.bytes().size());
  if (bytes.starts_with("PK")) return read_npz(bytes, inputs);
  if (!is_npy(bytes)) fail("it is no .npz or .npy file; numpy.savez writes one");
  if (inputs.size() > 1) {
    fail("input '", inputs[1]->name, "' is missing: a .npy file holds one array, so use an .npz");
  }
  std::vector<Array> arrays;
  if (!inputs.empty()) arrays.push_back(read_input(bytes, *inputs[0]));
  return arrays;
}

}  // namespace tensmith
