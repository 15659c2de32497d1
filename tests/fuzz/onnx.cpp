// ONNX files.
#include "fuzz/models.h"
#include "fuzz/target.h"

namespace tensmith::fuzz {

const Syntax kSyntax = Syntax::protobuf;

void read(std::string_view bytes) { import_model(bytes); }

}  // namespace tensmith::fuzz
