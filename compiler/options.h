// What a user can ask of the compiler.
#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace tensmith {

inline constexpr std::string_view kPrecisions[] = {"fp32", "tf32", "bf16", "fp16"};
inline constexpr std::string_view kQuantizations[] = {"int8", "int8-weights", "int4-weights"};
inline constexpr std::string_view kObservers[] = {"minmax", "histogram"};

struct Progress {
  std::string_view stage;  // such as "import" or "kernels"
  size_t done = 0;
  size_t total = 0;  // 0 for a stage that does not count its work
};

// A file or folder of sample inputs, or the contents of an .npz file and a name for messages.
struct CalibrationData {
  std::string name;
  std::optional<std::string> contents;
};

struct CompileOptions {
  std::string target = "native";  // or for a package several, between commas
  // As the command line spells them. They apply to a model file, not to a core graph.
  std::vector<std::string> dims;    // "NAME=N" or "NAME=MIN..MAX"
  std::vector<std::string> shapes;  // "INPUT=1x3x224x224"
  // If not empty, a folder that receives each stage's IR, and the stages' times in times.txt.
  std::filesystem::path dump;
  // Calls do not overlap, but may come from any thread. An exception cancels the compilation.
  std::function<void(const Progress&)> progress;
  // Inputs or parameters whose gradients the model also gives, after its outputs. It then takes a
  // cotangent for each floating-point output, after its inputs.
  std::vector<std::string> vjp;
  // If not empty, the optimizer with which a model file becomes a training step.
  std::string train;
  std::vector<std::string> hyper;   // "NAME=VALUE": options of the optimizer, and gradient clipping
  std::vector<std::string> freeze;  // names of parameters that are not trained, with * and ?
  // "OPERATOR=LIBRARY:FUNCTION": the C functions that compute a .pt2 model's custom operators.
  std::vector<std::string> operators;
  // Makes constants of an ONNX model's optional inputs, which spares their code and copies.
  bool constant_defaults = false;
  // "fp32", or what the float32 operands of products may be rounded to: "bf16", "fp16", or on a GPU
  // "tf32".
  std::string precision = "fp32";
  // If not empty: "int8", "int8-weights" or "int4-weights".
  std::string quantize;
  std::vector<CalibrationData> calibration;  // with any, int8 activations get fixed scales
  std::string observer;                      // "minmax" or "histogram"; empty for the default
  std::vector<std::string> keep_float;       // layers that are not quantized, with * and ?
  // "INPUT=OUTPUT": the input becomes state, which starts as zeros and which the output replaces.
  std::vector<std::string> state;
  // If not empty, the library has the function `tensmith_NAME_model`, so that several can be
  // linked.
  std::string name;
};

}  // namespace tensmith
