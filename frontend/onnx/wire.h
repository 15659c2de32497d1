// Takes the weights out of an encoded model before protobuf sees it. Protobuf would copy them, and
// refuses messages over 2 GB.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace tensmith::onnx {

// The same ModelProto, with each `raw_data` of its graphs replaced by a short record of where those
// bytes lie. Nothing if the bytes are no well-formed message.
std::optional<std::string> without_raw_data(std::string_view model);

// The bytes of `model` that such a record stands for.
std::string_view find_raw_data(std::string_view model, std::string_view record);

}  // namespace tensmith::onnx
