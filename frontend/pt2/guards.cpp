#include "frontend/pt2/guards.h"

#include <absl/container/flat_hash_set.h>
#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_replace.h>

#include <algorithm>
#include <span>

#include "frontend/pt2/size_text.h"
#include "ir/error.h"

namespace tensmith::pt2 {
namespace {

using Inputs = std::vector<UserInput>;

// PyTorch names an input after its path. It may leave out the name of `**kwargs`, and it adds a
// suffix to a name that Python reserves.
const UserInput* find_input(const Inputs& inputs, const std::vector<std::string>& path) {
  if (path.empty()) return nullptr;
  size_t index = 0;
  if (path.size() == 2 && path[0] == "flat_args" && absl::SimpleAtoi(path[1], &index)) {
    return index < inputs.size() ? &inputs[index] : nullptr;
  }
  const std::string whole = absl::StrJoin(path, "_");
  for (const std::string& name :
       {whole, absl::StrJoin(std::span(path).subspan(1), "_"), whole + "_1"}) {
    const auto input = std::ranges::find(inputs, absl::AsciiStrToLower(name), &UserInput::name);
    if (input != inputs.end()) return &*input;
  }
  return nullptr;
}

std::optional<Expr> find_size(const Inputs& inputs, const InputSize& size) {
  const UserInput* input = find_input(inputs, size.path);
  if (input == nullptr) return std::nullopt;
  if (!size.axis) return input->integer;
  if (*size.axis >= std::ssize(input->sizes)) return std::nullopt;
  return input->sizes[*size.axis];
}

// Every size that the guard names, or all sizes if one of the names is not understood.
Exprs named_sizes(std::string_view guard, const Inputs& inputs) {
  Exprs sizes;
  for (size_t at = guard.find("L["); at != std::string::npos; at = guard.find("L[", at + 1)) {
    std::optional<Expr> found;
    parse_guard(guard.substr(at), [&](const InputSize& size) {
      found = find_size(inputs, size);
      return std::optional<Expr>();
    });
    if (found) {
      sizes.push_back(*found);
      continue;
    }
    for (const UserInput& input : inputs) {
      sizes.insert(sizes.end(), input.sizes.begin(), input.sizes.end());
      if (input.integer) sizes.push_back(*input.integer);
    }
    break;
  }
  return sizes;
}

}  // namespace

std::vector<captured::Guard> read_guards(const std::vector<std::string>& guards,
                                         const Inputs& inputs, const Substitution& example) {
  std::vector<captured::Guard> checks;
  absl::flat_hash_set<Expr> seen = {1};
  for (const std::string& guard : guards) {
    // A compiled model takes its inputs' values, however they are laid out.
    if (guard.find(".stride()") != std::string::npos ||
        guard.find(".storage_offset()") != std::string::npos) {
      continue;
    }
    const std::string text =
        absl::StrReplaceAll(guard, {{"L['", ""}, {"['", "."}, {"']", ""}, {".size()", ".shape"}});
    std::string message = "the model was exported for sizes with " + text;
    std::optional<Expr> condition =
        parse_guard(guard, [&](const InputSize& size) { return find_size(inputs, size); });
    if (!condition) {
      message += ", which tensmith can confirm only for the sizes of the example inputs";
      condition = 1;
      for (const Expr& size : named_sizes(guard, inputs)) {
        condition = min(*condition, is_equal(size, substitute(size, example)));
      }
    }
    if (seen.insert(*condition).second) checks.push_back({*condition, std::move(message)});
  }
  return checks;
}

}  // namespace tensmith::pt2
