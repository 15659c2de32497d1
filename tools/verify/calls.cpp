#include "tools/verify/calls.h"

#include <algorithm>

#include "ir/error.h"
#include "runtime/dtypes.h"
#include "tools/verify/difference.h"

namespace tensmith::tools {
namespace {

Array array_like(const TensmithTensor& tensor) {
  return {tensor.dtype, {tensor.sizes, tensor.sizes + tensor.rank}};
}

// The first reading gives a view, which may be on a GPU.
Array read_state(const Session& session, const std::string& name) {
  const auto read = [&](TensmithTensor tensor) {
    TensmithError error;
    if (tensmith_state_read(session.instance(), name.c_str(), &tensor, &error) != TENSMITH_OK) {
      fail(error.message);
    }
    return tensor;
  };
  Array copy = array_like(read({}));
  read(copy.view());
  return copy;
}

}  // namespace

Array row_major_copy(const TensmithTensor& tensor) {
  Array copy = array_like(tensor);
  const std::span<std::byte> bytes = copy.bytes();
  const auto* source = static_cast<const std::byte*>(tensor.data);
  const int64_t run =
      tensor.strides == nullptr ? std::ssize(bytes) : runtime::element_bytes(tensor.dtype);
  for (int64_t at = 0; at < std::ssize(bytes); at += run) {
    int64_t offset = 0;
    for (int64_t axis = tensor.rank, rest = at / run; rest > 0; rest /= tensor.sizes[axis]) {
      --axis;
      offset += rest % tensor.sizes[axis] * tensor.strides[axis];
    }
    std::copy_n(source + (offset * run), run, &bytes[at]);
  }
  return copy;
}

bool has_nans(const Results& results) {
  return std::ranges::any_of(results, [](const Result& result) {
    return compare(result.value.view(), result.value.view()).shared_nans > 0;
  });
}

Results Calls::make_first(size_t count, Session& session, std::span<const std::string> states,
                          std::span<const TensmithTensor> more) const {
  tensmith_state_reset(session.instance());
  tensmith_seed(session.instance(), seed, 0);
  std::span<const TensmithTensor> outputs;
  Results updated;
  for (const std::vector<Array>& arrays : std::span(inputs).first(count)) {
    updated.clear();
    updated.reserve(arrays.size());
    std::vector<TensmithTensor> views;
    for (size_t i = 0; i < arrays.size(); ++i) {
      views.push_back(arrays[i].view());
      const TensmithTensorInfo& input = *session.inputs()[i];
      if (input.mutated == 0) continue;
      updated.push_back({input.name, Result::Role::input, row_major_copy(views.back())});
      views.back() = updated.back().value.view();
    }
    views.insert(views.end(), more.begin(), more.end());
    outputs = session.call(views);
  }

  Results results;
  for (const TensmithTensor& output : outputs) {
    results.push_back(
        {session.output(results.size()).name, Result::Role::output, row_major_copy(output)});
  }
  std::ranges::move(updated, std::back_inserter(results));
  for (const std::string& name : states) {
    results.push_back({name, Result::Role::state, read_state(session, name)});
  }
  return results;
}

}  // namespace tensmith::tools
