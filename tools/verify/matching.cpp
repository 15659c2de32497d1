#include "tools/verify/matching.h"

#include <absl/strings/str_join.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "ir/error.h"
#include "ir/type.h"

namespace tensmith::tools {
namespace {

std::string describe(const Json& tensor) {
  const auto add_size = [](std::string* text, const Json& size) {
    *text += size.is_string() ? size.get<std::string>() : size.dump();
  };
  return concat(tensor.at("name").get<std::string>(), ": ", tensor.at("dtype").get<std::string>(),
                "[", absl::StrJoin(tensor.at("shape"), ", ", add_size), "]",
                tensor.value("mutated", false) ? " (updated)" : "");
}

std::string describe_all(const Json& tensors) {
  std::vector<std::string> texts;
  for (const Json& tensor : tensors) texts.push_back(describe(tensor));
  return texts.empty() ? "none" : describe_nodes(texts);
}

// A dynamic size agrees with any other.
bool have_same_type(const Json& a, const Json& b) {
  const auto agree = [](const Json& x, const Json& y) {
    return x == y || x.is_string() || y.is_string();
  };
  return a.at("dtype") == b.at("dtype") && a.value("mutated", false) == b.value("mutated", false) &&
         std::ranges::equal(a.at("shape"), b.at("shape"), agree);
}

const Json* find_named(const Json& tensors, const Json& tensor) {
  const auto found = std::ranges::find_if(
      tensors, [&](const Json& other) { return other.at("name") == tensor.at("name"); });
  return found == tensors.end() ? nullptr : &*found;
}

template <class... Parts>
[[noreturn]] void refuse(const Parts&... parts) {
  fail("the model does not match the library: ", parts...);
}

// Tensors correspond by position. Two exports of one model may well name them differently.
void match_lists(const std::string& kind, const Json& own, const Json& other,
                 std::vector<std::string>& warnings) {
  if (own.size() != other.size()) {
    refuse("the library's ", kind, "s are ", describe_all(own), ", and the model's are ",
           describe_all(other));
  }
  bool is_renamed = false;
  for (size_t i = 0; i < own.size(); ++i) {
    const Json* namesake = find_named(other, own[i]);
    is_renamed |= namesake == nullptr;
    if (have_same_type(own[i], other[i]) && (namesake == nullptr || *namesake == other[i]))
      continue;
    refuse(kind, " ", i, " is ", describe(own[i]), " in the library, and ", describe(other[i]),
           " in the model");
  }
  if (!is_renamed) return;
  warnings.push_back(
      concat("the model names its ", kind,
             "s differently, so they are matched by position: ", describe_all(other)));
}

bool has_codes(const Json& report) {
  return std::ranges::any_of(report.at("parameters"), [](const Json& tensor) {
    const std::optional<DType> dtype = parse_dtype(tensor.at("dtype").get<std::string>());
    return dtype && *dtype != DType::boolean && bit_width(*dtype) == 8 &&
           tensor.at("shape").size() > 1;
  });
}

}  // namespace

std::vector<std::string> match_reports(const Json& library, int64_t entry, const Json& reference) {
  std::vector<std::string> warnings;
  for (const std::string kind : {"input", "output"}) {
    match_lists(kind, library.at("entries").at(entry).at(kind + "s"),
                reference.at("entries").at(0).at(kind + "s"), warnings);
  }
  for (const Json& state : reference.at("state")) {
    const Json* own = find_named(library.at("state"), state);
    if (own == nullptr || !have_same_type(*own, state)) {
      refuse("the model has the state ", describe(state), ", and the library has ",
             own == nullptr ? "none of that name" : describe(*own));
    }
  }
  for (const Json& parameter : reference.at("parameters")) {
    const Json* own = find_named(library.at("parameters"), parameter);
    const bool is_alone = !library.at("entries").at(entry).contains("renamed_parameters");
    if (own == nullptr || !is_alone || own->at("shape") == parameter.at("shape")) continue;
    warnings.push_back(concat("the model has other weights, such as ", describe(parameter),
                              " where the library has ", describe(*own)));
    break;
  }
  return warnings;
}

bool comes_from_codes(const Json& library, const Json& reference) {
  return has_codes(library) && !has_codes(reference);
}

bool has_short_floats(const Json& report) {
  return std::ranges::any_of(report.at("parameters"), [](const Json& tensor) {
    return tensor.at("dtype") == "f16" || tensor.at("dtype") == "bf16";
  });
}

}  // namespace tensmith::tools
