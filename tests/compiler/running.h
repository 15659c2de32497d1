// Loads an artifact and calls it through the C ABI, for the tests of this folder.
#pragma once

#include <cstring>
#include <string>
#include <vector>

#include "compiler/compile.h"
#include "ir/error.h"
#include "ir/text.h"
#include "runtime/tensmith_model.h"

namespace tensmith {

inline Artifact compile_text(std::string_view text, const CompileOptions& options = {}) {
  return compile(parse_graph(text), options);
}

inline std::string bytes_of(const Artifact& artifact) {
  std::string copy;
  artifact.with_bytes([&](std::string_view bytes) { copy = bytes; });
  return copy;
}

// The message of the user's Error that `action` throws, or "".
std::string refusal_of(const auto& action) {
  try {
    action();
  } catch (const Error& error) {
    if (error.kind() == Error::Kind::user) return error.what();
    throw;
  }
  return "";
}

inline TensorData floats(Ints sizes, const std::vector<double>& values) {
  return TensorData::of(DType::f32, std::move(sizes),
                        std::vector<Element>(values.begin(), values.end()));
}

inline TensorData integers(Ints sizes, const Ints& values) {
  return TensorData::of(DType::i64, std::move(sizes),
                        std::vector<Element>(values.begin(), values.end()));
}

inline TensmithTensor view_of(const TensorData& data) {
  return {.data = const_cast<std::byte*>(data.bytes.get()),
          .dtype = static_cast<int32_t>(data.dtype) + 1,
          .rank = static_cast<int32_t>(data.sizes.size()),
          .sizes = data.sizes.data()};
}

struct Outcome {
  TensmithStatus status = TENSMITH_OK;
  std::string message;
  std::vector<TensorData> outputs;
};

class Running {
 public:
  explicit Running(const Artifact& artifact) : compiled_(artifact.load().model) {
    start(compiled_.get());
  }
  Running(const Running&) = delete;
  Running& operator=(const Running&) = delete;
  ~Running() { stop(); }

  Outcome call(const std::vector<TensorData>& inputs) {
    std::vector<TensmithTensor> views;
    views.reserve(inputs.size());
    for (const TensorData& input : inputs) views.push_back(view_of(input));
    std::vector<TensmithTensor> results(tensmith_entry(model_, 0)->output_count);
    TensmithError error;
    const TensmithStatus status =
        tensmith_call(instance_, 0, views.data(), std::ssize(views), results.data(),
                      std::ssize(results), nullptr, &error);
    if (status != TENSMITH_OK) return {status, error.message};
    Outcome outcome;
    for (const TensmithTensor& result : results) {
      const TensorData& copy = outcome.outputs.emplace_back(TensorData::zeros(
          static_cast<DType>(result.dtype - 1), {result.sizes, result.sizes + result.rank}));
      if (copy.byte_size() > 0) std::memcpy(view_of(copy).data, result.data, copy.byte_size());
    }
    return outcome;
  }

  // Of a model with one output.
  TensorData operator()(const std::vector<TensorData>& inputs) {
    const Outcome outcome = call(inputs);
    if (outcome.status != TENSMITH_OK) fail(outcome.message);
    return outcome.outputs.at(0);
  }

  // Goes on with the derived model.
  Outcome replace(const std::vector<const char*>& names, const std::vector<TensorData>& values) {
    std::vector<TensmithTensor> views;
    views.reserve(values.size());
    for (const TensorData& value : values) views.push_back(view_of(value));
    const TensmithModel* derived = nullptr;
    TensmithError error;
    const TensmithStatus status = tensmith_model_derive(
        model_, names.data(), views.data(), std::ssize(views), nullptr, &derived, &error);
    if (status != TENSMITH_OK) return {status, error.message};
    stop();
    start(derived);
    return {};
  }

 private:
  void start(const TensmithModel* model) {
    model_ = model;
    TensmithError error;
    if (tensmith_instance_create(model, &instance_, &error) != TENSMITH_OK) bug(error.message);
  }

  void stop() {
    tensmith_instance_destroy(instance_);
    tensmith_model_release(model_);
  }

  std::shared_ptr<const TensmithModel> compiled_;
  const TensmithModel* model_ = nullptr;
  TensmithInstance* instance_ = nullptr;
};

}  // namespace tensmith
