#include "tools/made_up_inputs.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <map>
#include <random>

#include "ir/error.h"
#include "runtime/dtypes.h"

namespace tensmith::tools {
namespace {

int64_t parse_size(const std::string& text, const std::string& flag) {
  int64_t size = 0;
  if (!absl::SimpleAtoi(text, &size) || size < 0) fail(flag, ": '", text, "' is not a size");
  return size;
}

std::pair<std::string, std::string> split_assignment(const std::string& assignment) {
  const size_t equals = assignment.rfind('=');
  return {assignment.substr(0, equals), assignment.substr(equals + 1)};
}

// The values of the model's sizes, by their text.
class Sizes {
 public:
  explicit Sizes(const Session& session) : session_(session) {}

  void choose_dim(const std::string& assignment) {
    const std::string flag = "--dim " + assignment;
    const auto [name, value] = split_assignment(assignment);
    for (const TensmithTensorInfo* input : session_.inputs()) {
      for (int64_t axis = 0; axis < input->rank; ++axis) {
        if (name != input->size_texts[axis] && name != concat(input->name, ".", axis)) continue;
        choose(*input, axis, parse_size(value, flag), flag);
        return;
      }
    }
    fail(flag, ": no size is named '", name, "'; the model takes ", session_.describe_inputs());
  }

  void choose_shape(const std::string& assignment) {
    const std::string flag = "--shape " + assignment;
    const auto [name, value] = split_assignment(assignment);
    const auto input = std::ranges::find(session_.inputs(), name, &TensmithTensorInfo::name);
    if (input == session_.inputs().end()) {
      fail(flag, ": no input is named '", name, "'; the model takes ", session_.describe_inputs());
    }
    std::vector<std::string> texts;
    if (!value.empty()) texts = absl::StrSplit(value, 'x');
    std::vector<int64_t> sizes(texts.size());
    for (size_t axis = 0; axis < texts.size(); ++axis) sizes[axis] = parse_size(texts[axis], flag);
    choose_all(**input, sizes, flag);
  }

  void choose_all(const TensmithTensorInfo& input, std::span<const int64_t> sizes,
                  const std::string& source) {
    if (std::ssize(sizes) != input.rank) {
      fail(source, ": input '", input.name, "' must have rank ", input.rank, ", not ",
           sizes.size());
    }
    for (int64_t axis = 0; axis < input.rank; ++axis) choose(input, axis, sizes[axis], source);
  }

  std::vector<int64_t> of(const TensmithTensorInfo& input) const {
    std::vector<int64_t> sizes(input.sizes, input.sizes + input.rank);
    for (int64_t axis = 0; axis < input.rank; ++axis) {
      if (sizes[axis] >= 0) continue;
      const auto found = values_.find(input.size_texts[axis]);
      if (found == values_.end()) {
        fail("the size '", input.size_texts[axis], "' is dynamic: choose it with --dim ",
             input.name, ".", axis, "=N, --shape or --input; the model takes ",
             session_.describe_inputs());
      }
      sizes[axis] = found->second;
    }
    return sizes;
  }

 private:
  void choose(const TensmithTensorInfo& input, int64_t axis, int64_t size,
              const std::string& source) {
    const int64_t fixed = input.sizes[axis];
    const int64_t known =
        fixed >= 0 ? fixed : values_.try_emplace(input.size_texts[axis], size).first->second;
    if (known == size) return;
    fail(source, ": axis ", axis, " of input '", input.name, "' must be ", known,
         fixed >= 0 ? "" : ", given the other flags", ", not ", size);
  }

  const Session& session_;
  std::map<std::string, int64_t> values_;
};

// The low bits of a random float in [-1, 1], or of the integer 1: indices, masks and divisors can
// nearly always be that. Floats stay clear of the denormal numbers, which are slow.
uint64_t make_element(int64_t dtype, std::mt19937& random) {
  if (runtime::facts_of(dtype).kind != 'f' && dtype != TENSMITH_BF16) return 1;
  constexpr int kSteps = 1024;
  const int step = std::uniform_int_distribution(-kSteps, kSteps)(random);
  const float value = static_cast<float>(step) / kSteps;
  const auto bits = std::bit_cast<uint32_t>(value);
  if (dtype == TENSMITH_F64) return std::bit_cast<uint64_t>(double{value});
  if (dtype == TENSMITH_F32) return bits;
  if (dtype == TENSMITH_BF16) return bits >> 16;
  // Scaling moves the exponent to the bias of f16, and the shift drops the extra fraction bits.
  const auto scaled = std::bit_cast<uint32_t>(std::abs(value) * 0x1p-112F);
  return (bits >> 31 << 15) | (scaled >> 13);
}

Array make_array(const TensmithTensorInfo& input, const Sizes& sizes, std::mt19937& random) {
  Array array(static_cast<int32_t>(input.dtype), sizes.of(input));
  const size_t width = runtime::part_bytes(input.dtype);
  const bool is_complex = runtime::facts_of(input.dtype).kind == 'c';
  const int64_t dtype =
      is_complex ? runtime::find_dtype('f', static_cast<int64_t>(width)) : input.dtype;
  for (size_t at = 0; at < array.bytes().size(); at += width) {
    const uint64_t element = make_element(dtype, random);
    std::memcpy(&array.bytes()[at], &element, width);
  }
  return array;
}

}  // namespace

std::vector<Array> complete_inputs(const Session& session, const MeasureOptions& options) {
  std::vector<std::optional<Array>> given = session.read_inputs(options.inputs);
  Sizes sizes(session);
  for (const std::string& dim : options.dims) sizes.choose_dim(dim);
  for (const std::string& shape : options.shapes) sizes.choose_shape(shape);
  for (size_t i = 0; i < given.size(); ++i) {
    if (const std::optional<Array>& array = given[i]) {
      sizes.choose_all(*session.inputs()[i], sizes_of(array->view()), "--input");
    }
  }

  std::mt19937 random;  // NOLINT(bugprone-random-generator-seed): measurements should repeat
  std::vector<Array> arrays;
  for (size_t i = 0; i < given.size(); ++i) {
    std::optional<Array>& array = given[i];
    arrays.push_back(array ? std::move(*array) : make_array(*session.inputs()[i], sizes, random));
  }
  return arrays;
}

}  // namespace tensmith::tools
