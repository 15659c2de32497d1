// The names in an ONNX file, which may be any bytes, in the captured graph and in messages.
#pragma once

#include <absl/container/flat_hash_set.h>

#include <string>
#include <string_view>

#include "ir/error.h"

namespace onnx {
class NodeProto;
}

namespace tensmith::onnx {

using Names = absl::flat_hash_set<std::string>;

// Puts U+FFFD for zero bytes and for what is not UTF-8, so that C, JSON and Python agree on a name.
std::string as_text(const std::string& name);

// Adds a suffix where that is needed, and the result to `used`.
std::string unused_name(std::string name, Names& used);

// A node without a name goes by that of its first output.
std::string name_of(const ::onnx::NodeProto& node);

// Runs `read`, and puts its subject in front of any Error.
template <class Read>
auto about(std::string_view kind, const std::string& name, const Read& read) {
  try {
    return read();
  } catch (const Error& error) {
    throw Error(error.kind(), concat(kind, " '", name, "': ", error.what()));
  }
}

}  // namespace tensmith::onnx
