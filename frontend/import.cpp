#include "frontend/import.h"

#include <absl/strings/str_replace.h>

#include <algorithm>
#include <string_view>

#include "frontend/aten/lower.h"
#include "frontend/onnx/import.h"
#include "frontend/pt2/reader.h"
#include "ir/error.h"
#include "ir/lists.h"
#include "ir/system/mapped_file.h"

namespace tensmith {
namespace {

constexpr size_t kInspectedBytes = 512;

// An ONNX model begins with a field number, which is a control character.
bool is_text(std::string_view head) {
  return std::ranges::all_of(
      head, [](unsigned char c) { return c >= ' ' || c == '\n' || c == '\r' || c == '\t'; });
}

// Formats that are often taken for a model that can be compiled.
std::optional<std::string_view> foreign_format(std::string_view head) {
  if (head.starts_with("version https://git-lfs")) return "a Git LFS pointer (run `git lfs pull`)";
  if (head.size() > 9 && head.substr(4, 5) == std::string_view("\0\0\0\0{", 5)) {
    return "a safetensors file, which holds weights but no graph";
  }
  if (head.size() > 1 && head[0] == '\x80' && head[1] >= 2 && head[1] <= 5) {
    return "a Python pickle, which tensmith never loads";
  }
  if (head.starts_with("GGUF")) return "a GGUF file";
  if (head.starts_with("\x93NUMPY")) return "a NumPy array";
  if (head.starts_with("\177ELF")) return "a compiled library or program";
  if (head.starts_with("\x1f\x8b")) return "a gzip archive";
  if (is_text(head)) return "a text file";
  return std::nullopt;
}

// Otherwise it can only be ONNX. Refuses the foreign formats.
bool is_pt2(const captured::Source& source) {
  if (source.size == 0) fail("cannot read ", source.name, ": it is empty");
  const std::string_view head(reinterpret_cast<const char*>(source.bytes.get()),
                              std::min(source.size, kInspectedBytes));
  if (head.starts_with("PK\3\4") || head.starts_with("PK\5\6")) return true;
  if (const auto format = foreign_format(head)) {
    fail("cannot read ", source.name, ": it is ", *format, "; expected an ONNX or .pt2 model");
  }
  return false;
}

}  // namespace

captured::Source open_model(const std::filesystem::path& path) {
  const MappedFile file = MappedFile::open(path);
  return {.bytes = file.share(0),
          .size = file.bytes().size(),
          .name = path.string(),
          .folder = std::filesystem::absolute(path).parent_path()};
}

captured::Model read_model(const std::filesystem::path& path) {
  return read_model(open_model(path));
}

captured::Model read_model(const captured::Source& source) {
  return is_pt2(source) ? pt2::read_model(source) : onnx::read_model(source);
}

std::string describe_onnx(const captured::Source& source) {
  if (is_pt2(source)) fail("cannot read ", source.name, ": it is an archive, not an ONNX model");
  return onnx::describe_model(source);
}

void choose_user_functions(captured::Model& model, const std::vector<std::string>& operators) {
  for (const std::string& option : operators) {
    const size_t equals = option.find('=');
    const size_t colon = option.rfind(':');
    if (equals == std::string::npos || colon == std::string::npos || colon <= equals + 1 ||
        colon + 1 == option.size()) {
      fail("expected OPERATOR=LIBRARY:FUNCTION, got '", option, "'");
    }
    std::string target = absl::StrReplaceAll(option.substr(0, equals), {{"::", "."}});
    if (std::ranges::count(target, '.') == 1) target += ".default";
    bool is_used = false;
    captured::for_each_call(model.body,
                            [&](const captured::Call& call) { is_used |= call.target == target; });
    if (!is_used || model.dialect != captured::Dialect::aten)
      fail(model.file_name, " does not call the PyTorch operator ", target);
    model.user_functions[target] = {option.substr(equals + 1, colon - equals - 1),
                                    option.substr(colon + 1)};
  }
}

std::vector<std::string> supported_operators() {
  std::vector<std::string> targets = joined(aten::supported_targets(), onnx::supported_targets());
  std::ranges::sort(targets);
  return targets;
}

Graph lower(const captured::Model& model) {
  return model.dialect == captured::Dialect::onnx ? onnx::lower(model) : aten::lower(model);
}

}  // namespace tensmith
