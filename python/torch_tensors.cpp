#include "python/torch_tensors.h"

#include <absl/hash/hash.h>
#include <nanobind/ndarray.h>

#include <algorithm>
#include <bit>

#include "ir/error.h"
#include "python/dlpack.h"
#include "runtime/dtypes.h"
#include "runtime/tensor.h"

namespace nb = nanobind;

namespace tensmith::python {
namespace {

using nb::dlpack::dltensor;

// The start of DLPack's DLPackExchangeAPI, in major version 1.
struct Exchange {
  uint32_t major_version, minor_version;
  const Exchange* older;
  void* unused[3];
  int (*view)(void* object, dltensor* view);
};

const Exchange* exchange = nullptr;
PyTypeObject* tensor_class = nullptr;  // never released

bool is_tensor(nb::handle value) { return PyObject_TypeCheck(value.ptr(), tensor_class) != 0; }

// It points to the tensor's own sizes and strides. False, with a Python error, if it has no view.
bool view_tensor(nb::handle tensor, TensmithTensor& result) {
  dltensor view;
  if (exchange->view(tensor.ptr(), &view) != 0) return false;
  result = {.data = static_cast<char*>(view.data) + view.byte_offset,
            .dtype = dtype_of(view.dtype),
            .rank = view.ndim,
            .sizes = view.shape,
            .strides = view.strides,
            .device = view.device.device_type - nb::device::cpu::value};
  if (result.device != TENSMITH_DEVICE_CPU) result.device_index = view.device.device_id;
  return true;
}

}  // namespace

void load_tensor_exchange(nb::handle tensor_type) {
  const nb::object capsule = nb::getattr(tensor_type, "__dlpack_c_exchange_api__", nb::none());
  if (capsule.is_none()) fail("this PyTorch is too old for tensmith: install 2.10 or later");
  exchange = static_cast<const Exchange*>(nb::cast<nb::capsule>(capsule).data());
  while (exchange != nullptr && exchange->major_version != 1) exchange = exchange->older;
  if (exchange == nullptr || exchange->view == nullptr) {
    fail("this PyTorch does not offer version 1 of DLPack");
  }
  tensor_class = reinterpret_cast<PyTypeObject*>(tensor_type.inc_ref().ptr());
}

void TorchViews::append(nb::handle value, const TensmithTensorInfo& info, const AxisOrder& order) {
  TensmithTensor& tensor = tensors_[count_++] = {};
  if (value.is_none()) return;
  if (!is_tensor(value)) {
    int64_t* words = take_numbers(info.rank + 1);
    words[0] = 0;
    words[info.rank / 2] = info.dtype == TENSMITH_F64
                               ? std::bit_cast<int64_t>(nb::cast<double>(value))
                               : nb::cast<int64_t>(nb::int_(value));
    tensor = {words, static_cast<int32_t>(info.dtype), static_cast<int32_t>(info.rank), words};
    return;
  }
  if (!view_tensor(value, tensor)) throw nb::python_error();
  if (tensor.rank != info.rank) {
    fail("'", info.name, "' was traced with ", info.rank, " axes, but has ", tensor.rank);
  }
  if (tensor.rank == 0) return;
  // Copies, since another thread may resize the tensor while the GIL is released.
  int64_t* sizes = take_numbers(tensor.rank);
  int64_t* strides = take_numbers(tensor.rank);
  for (int32_t axis = 0; axis < tensor.rank; ++axis) {
    const int32_t own = order.empty() ? axis : order[axis];
    sizes[axis] = tensor.sizes[own];
    strides[axis] = tensor.strides[own];
  }
  tensor.sizes = sizes;
  tensor.strides = strides;
}

bool any_overlap(const nb::tuple& values, const std::vector<size_t>& positions) {
  struct Entry {
    runtime::Span span;
    bool is_marked = false;
  };
  absl::FixedArray<Entry, 32> entries(values.size());
  for (size_t i = 0; i < values.size(); ++i) {
    TensmithTensor tensor;
    entries[i] = {};
    if (!is_tensor(values[i])) continue;
    if (!view_tensor(values[i], tensor)) {
      PyErr_Clear();  // it is sparse, or wraps other tensors
    } else if (tensor.dtype != 0 && tensor.data != nullptr) {
      entries[i].span = runtime::span_of(tensor);
    }
  }
  for (const size_t position : positions) entries.at(position).is_marked = true;
  std::ranges::sort(entries, {}, [](const Entry& entry) { return entry.span.begin; });
  decltype(runtime::Span::end) end{}, marked_end{};
  for (const auto& [span, is_marked] : entries) {
    if (span.begin == span.end) continue;
    if (span.begin < (is_marked ? end : marked_end)) return true;
    end = std::max(end, span.end);
    if (is_marked) marked_end = span.end;
  }
  return false;
}

size_t fingerprint(const nb::tuple& tensors) {
  constexpr int64_t kSamples = 4;
  size_t hash = 0;
  for (const nb::handle item : tensors) {
    TensmithTensor tensor;
    if (!view_tensor(item, tensor)) throw nb::python_error();
    hash = absl::HashOf(hash, tensor.data);
    if (tensor.device != TENSMITH_DEVICE_CPU) continue;
    if (tensor.data == nullptr || runtime::dense_bytes(tensor) <= 0) continue;
    const int64_t bytes = runtime::element_bytes(tensor.dtype);
    for (int64_t sample = 0; sample < kSamples; ++sample) {
      const char* element = static_cast<const char*>(tensor.data);
      for (int32_t axis = 0; axis < tensor.rank; ++axis) {
        element += tensor.sizes[axis] * sample / kSamples * tensor.strides[axis] * bytes;
      }
      hash = absl::HashOf(hash, std::string_view(element, bytes));
    }
  }
  return hash;
}

}  // namespace tensmith::python
