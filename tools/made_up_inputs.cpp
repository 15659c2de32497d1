#include "tools/made_up_inputs.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <functional>
#include <map>
#include <random>

#include "ir/error.h"
#include "ir/suggestion.h"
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
    std::vector<std::string> names;
    for (const TensmithTensorInfo* input : session_.inputs()) {
      for (int64_t axis = 0; axis < input->rank; ++axis) {
        if (input->sizes[axis] < 0) names.emplace_back(input->size_texts[axis]);
        names.push_back(concat(input->name, ".", axis));
        if (name != input->size_texts[axis] && name != names.back()) continue;
        choose(*input, axis, parse_size(value, flag), flag);
        return;
      }
    }
    fail(flag, ": no size is named '", name, "'", did_you_mean(name, names), "; the model takes ",
         session_.describe_inputs());
  }

  void choose_shape(const std::string& assignment) {
    const std::string flag = "--shape " + assignment;
    const auto [name, value] = split_assignment(assignment);
    const auto input = std::ranges::find(session_.inputs(), name, &TensmithTensorInfo::name);
    if (input == session_.inputs().end()) {
      fail(flag, ": ", session_.describe_unknown_input(name));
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

  void choose_rest(const std::map<std::string, int64_t>& sizes) {
    values_.insert(sizes.begin(), sizes.end());
  }

  // A size that no input has as its own counts as the least that it can be.
  int64_t of(const Expr& size) const {
    return evaluate(size, [&](const Expr& symbol) {
      const auto found = values_.find(to_string(symbol));
      return found == values_.end() ? std::max<int64_t>(symbol.bounds().low, 0) : found->second;
    });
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

using Random = std::mt19937_64;
using MakeElement = std::function<uint64_t(int64_t position)>;  // gives its bits

// In [-1, 1], and clear of the denormal numbers, which are slow.
uint64_t make_float(int64_t dtype, Random& random) {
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

// Positions count on from call to call, other indices cover their table, and a mask hides the last
// quarter of each row, as padding does.
MakeElement integers_for(const TensmithTensorInfo& input, const IntegerUse& use, const Sizes& sizes,
                         int call, Random& random) {
  const auto between = [&](int64_t low, int64_t high) {
    return [=, &random](int64_t) { return std::uniform_int_distribution(low, high)(random); };
  };
  const runtime::DTypeFacts& type = runtime::facts_of(input.dtype);
  const int64_t row = input.rank == 0 ? 1 : sizes.of(input).back();
  int64_t greatest = INT64_MAX >> std::max(0, 64 - (8 * type.bytes) - (type.kind == 'i' ? 0 : 1));
  for (const Expr& limit : use.limits) {
    greatest = std::clamp<int64_t>(sizes.of(limit) - 1, 0, greatest);
  }
  const std::string_view name = input.name;
  if (type.kind != 'b' && (name.find("position") != std::string_view::npos || name == "pos")) {
    return [=](int64_t at) { return std::min((call * row) + (at % row), greatest); };
  }
  if (!use.limits.empty()) return between(0, greatest);
  if (use.is_mask || type.kind == 'b') {
    return [=](int64_t at) { return static_cast<uint64_t>(at % row < row - (row / 4)); };
  }
  constexpr int64_t kFiniteInNarrowFloats = 0x3f;
  if (type.kind == 'V') return between(0, kFiniteInNarrowFloats);
  if (type.bytes == 1) return between(0, UINT8_MAX);  // pixels, or codes
  constexpr int64_t kSmallCount = 9;
  return between(1, kSmallCount);
}

MakeElement elements_for(const TensmithTensorInfo& input, size_t position, const Sizes& sizes,
                         const InputRecipe& recipe, Random& random) {
  const char kind = runtime::facts_of(input.dtype).kind;
  if (kind == 'f' || kind == 'c' || input.dtype == TENSMITH_BF16) {
    const int64_t dtype =
        kind == 'c' ? runtime::find_dtype('f', runtime::part_bytes(input.dtype)) : input.dtype;
    return [=, &random](int64_t) { return make_float(dtype, random); };
  }
  // Indices, masks and divisors can nearly always be 1.
  if (recipe.integers.empty()) return [](int64_t) { return 1; };
  return integers_for(input, recipe.integers[position], sizes, recipe.call, random);
}

Array make_array(const TensmithTensorInfo& input, const Sizes& sizes, const MakeElement& make) {
  Array array(static_cast<int32_t>(input.dtype), sizes.of(input));
  const int64_t width = runtime::part_bytes(input.dtype);
  for (int64_t at = 0; at * width < std::ssize(array.bytes()); ++at) {
    const uint64_t element = make(at);
    std::memcpy(&array.bytes()[at * width], &element, width);
  }
  return array;
}

}  // namespace

std::vector<Array> complete_inputs(const Session& session, const CallOptions& options,
                                   const InputRecipe& recipe) {
  std::vector<std::optional<Array>> given = session.read_inputs(options.inputs);
  Sizes sizes(session);
  for (const std::string& dim : options.dims) sizes.choose_dim(dim);
  for (const std::string& shape : options.shapes) sizes.choose_shape(shape);
  for (size_t i = 0; i < given.size(); ++i) {
    if (const std::optional<Array>& array = given[i]) {
      sizes.choose_all(*session.inputs()[i], sizes_of(array->view()), "--input");
    }
  }
  sizes.choose_rest(recipe.default_sizes);

  std::seed_seq seeds{recipe.seed, recipe.seed >> 32, static_cast<uint64_t>(recipe.call)};
  Random random(seeds);
  std::vector<Array> arrays;
  for (size_t i = 0; i < given.size(); ++i) {
    const TensmithTensorInfo& input = *session.inputs()[i];
    std::optional<Array>& array = given[i];
    arrays.push_back(array
                         ? std::move(*array)
                         : make_array(input, sizes, elements_for(input, i, sizes, recipe, random)));
  }
  return arrays;
}

}  // namespace tensmith::tools
