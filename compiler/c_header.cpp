#include "compiler/c_header.h"

#include <absl/container/flat_hash_set.h>
#include <absl/strings/str_format.h>

#include <nlohmann/json.hpp>

#include "compiler/identifier.h"
#include "compiler/linking/embedded.h"
#include "compiler/model_function.h"
#include "ir/error.h"

namespace tensmith {
namespace {

using Json = nlohmann::json;

// Escapes whatever could end or open a comment, splice a line, or form a trigraph.
std::string to_comment(const std::string& text) {
  std::string comment;
  char previous = ' ';
  for (const char c : text) {
    const bool pairs_up = (previous == '*' && c == '/') || (previous == '/' && c == '*') ||
                          (previous == '?' && c == '?');
    const bool is_plain = absl::ascii_isprint(c) && c != '\\' && !pairs_up;
    comment += is_plain ? std::string(1, c) : absl::StrFormat("\\x%02x", static_cast<uint8_t>(c));
    previous = c;
  }
  return "/* " + comment + " */";
}

std::string describe(const Json& tensor) {
  std::string sizes;
  for (const Json& size : tensor.at("shape")) {
    if (!sizes.empty()) sizes += ", ";
    sizes += size.is_string() ? size.get<std::string>() : size.dump();
  }
  return concat(tensor.at("name").get<std::string>(), ": ", tensor.at("dtype").get<std::string>(),
                "[", sizes, "]", tensor.value("mutated", false) ? ", updated in place" : "");
}

std::string to_constant(std::string_view text) {
  return absl::AsciiStrToUpper(to_identifier(text));
}

std::string describe_sizes(const Json& entry) {
  std::string text;
  for (const Json& symbol : entry.at("symbols")) {
    const Json& high = symbol.at("max");
    text += to_comment(concat("Size ", symbol.at("name").get<std::string>(), ": ",
                              symbol.at("min").dump(),
                              high.is_null() ? " or more" : " to " + high.dump()));
    text += "\n";
  }
  return text;
}

std::string declare_function(const Json& report) {
  const std::string function = report.value("function", std::string(kModelFunction));
  if (function == kModelFunction) return "";
  return concat("/* Gives this model, in place of `tensmith_model`. */\n",
                "#ifdef __cplusplus\nextern \"C\"\n#endif\n", "const TensmithModel* ", function,
                "(void);\n\n");
}

// Writes the model's part of the header, in which no two constants have one name.
class ModelConstants {
 public:
  explicit ModelConstants(std::string prefix) : prefix_(std::move(prefix)) {}

  std::string describe_model(const Json& report) {
    const Json& entries = report.at("entries");
    const Json optional = report.value("optional_inputs", Json::array());
    std::string text = declare_function(report);
    text += "/* Positions in the arrays that `tensmith_call` takes. */\n";
    text += describe_arrays(entries.at(0), prefix_);
    if (!optional.empty()) {
      text += "/* These may follow the inputs. One whose dtype is 0 has its default. */\n";
      text += enumerate(optional, prefix_ + "_OPTIONAL_INPUT", entries.at(0).at("inputs").size());
      text += "\n";
    }
    text += describe_sizes(entries.at(0));
    if (entries.size() > 1 && optional.empty()) text += describe_entries(entries);
    for (const Json& state : report.at("state")) {
      text += to_comment("State " + describe(state)) + "\n";
    }
    return text + to_comment("Target " + report.at("target").get<std::string>()) + "\n";
  }

 private:
  std::string describe_entries(const Json& entries) {
    std::string text = "\n/* Entry points. The constants above are those of the first. */\n";
    text += enumerate(entries, prefix_ + "_ENTRY");
    for (const Json& entry : entries) {
      const std::string name = entry.at("name");
      text += concat("\n", to_comment("Entry point " + name), "\n",
                     describe_arrays(entry, prefix_ + "_" + name), describe_sizes(entry));
    }
    return text + "\n";
  }

  std::string describe_arrays(const Json& entry, const std::string& prefix) {
    const std::string inputs = enumerate(entry.at("inputs"), prefix + "_INPUT");
    return inputs + enumerate(entry.at("outputs"), prefix + "_OUTPUT") + "\n";
  }

  std::string enumerate(const Json& items, const std::string& prefix, size_t first = 0) {
    taken_.insert(to_constant(prefix));
    const std::string count = new_constant(prefix + "_COUNT", items.size());
    std::string text = "enum {\n";
    for (size_t i = 0; i < items.size(); ++i) {
      const Json& item = items[i];
      text += concat("  ", new_constant(prefix + "_" + item.at("name").get<std::string>(), i),
                     " = ", first + i, ",",
                     item.contains("shape") ? " " + to_comment(describe(item)) : "", "\n");
    }
    return concat(text, "  ", count, " = ", items.size(), "\n};\n");
  }

  std::string new_constant(const std::string& name, size_t value) {
    std::string constant = to_constant(name);
    while (!taken_.insert(constant).second) constant += concat("_", value);
    return constant;
  }

  std::string prefix_;
  absl::flat_hash_set<std::string> taken_;
};

}  // namespace

std::string make_c_header(const std::string& report, std::string_view stem) {
  std::string prefix = to_constant(stem);
  if (prefix.empty() || absl::ascii_isdigit(prefix.front()) || prefix.starts_with("TENSMITH")) {
    prefix = to_constant("MODEL_" + prefix);
  }
  try {
    const std::string guard = concat("TENSMITH_HEADER_OF_", prefix);
    return concat("/* Generated by tensmith. The model's inputs and outputs are at the end. */\n\n",
                  embedded_abi_header(), "\n#ifndef ", guard, "\n#define ", guard, "\n\n",
                  ModelConstants(prefix).describe_model(Json::parse(report)), "\n#endif\n");
  } catch (const Json::exception& error) {
    fail("the library's report is damaged: ", error.what());
  }
}

}  // namespace tensmith
