#include "tools/verify/verdict.h"

#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>

#include <array>
#include <cmath>
#include <iostream>
#include <nlohmann/json.hpp>

#include "compiler/verification/shadows.h"
#include "ir/error.h"

namespace tensmith::tools {
namespace {

using namespace verification;
using Verdict = Diagnosis::Verdict;

constexpr size_t kMostNodesShown = 12;

std::string describe_number(double number) {
  return std::isnan(number) ? "NaN" : absl::StrFormat("%.9g", number);
}

std::string describe_index(const Ints& index) {
  return concat("[", absl::StrJoin(index, ", "), "]");
}

struct Sample {
  explicit Sample(const Mismatch& mismatch)
      : index(index_of(mismatch.position, mismatch.wanted.sizes)),
        got(Numbers(mismatch.got)[mismatch.position]),
        wanted(Numbers(mismatch.wanted)[mismatch.position]) {}

  Ints index;
  double got, wanted;
};

void print_mismatch(const Mismatch& mismatch) {
  if (mismatch.count == 0) {
    std::cout << "  compiled code gives " << to_string(mismatch.got.type())
              << ", and the interpreter " << to_string(mismatch.wanted.type()) << '\n';
    return;
  }
  const Sample sample(mismatch);
  std::cout << "  " << mismatch.count << " of the " << mismatch.wanted.element_count()
            << " elements of " << to_string(mismatch.wanted.type()) << " differ\n  at "
            << describe_index(sample.index) << ", compiled code gives "
            << describe_number(sample.got) << " and the interpreter "
            << describe_number(sample.wanted);
  if (std::isfinite(sample.got - sample.wanted)) {
    std::cout << absl::StrFormat(": off by %.2g, where rounding explains %.2g",
                                 std::abs(sample.got - sample.wanted), mismatch.allowed);
  }
  std::cout << '\n';
}

void print_parting(const Parting& parting) {
  print_mismatch(parting.mismatch);
  if (parting.nodes.size() <= 1) return;
  std::cout << "It shows only when these " << parting.nodes.size()
            << " nodes are compiled together:\n";
  for (size_t i = 0; i < std::min(parting.nodes.size(), kMostNodesShown); ++i) {
    std::cout << "  " << parting.nodes[i].describe() << ": " << parting.nodes[i].type << '\n';
  }
  if (parting.nodes.size() > kMostNodesShown) std::cout << "  ...\n";
}

void print_appearance(const Appearance& appearance) {
  std::cout << "  at " << describe_index(appearance.index) << " of " << appearance.node.type << ", "
            << (appearance.operands.empty() ? "it" : appearance.node.operation);
  const auto add = [](std::string* text, double x) { *text += describe_number(x); };
  if (!appearance.operands.empty()) {
    std::cout << '(' << absl::StrJoin(appearance.operands, ", ", add) << ')';
  }
  std::cout << " is " << describe_number(appearance.value) << '\n';
}

void print_nan(const NanSource& source) {
  std::cout << "A NaN first appears in " << source.nan.node.describe() << ":\n";
  print_appearance(source.nan);
  if (source.infinity) {
    std::cout << "The infinity that leads to it first appears in "
              << source.infinity->node.describe() << ":\n";
    print_appearance(*source.infinity);
  }
  std::cout << "The interpreter has it too, so it comes from the model or its inputs, not from the "
               "compiler.\n";
}

void print_limits(const Diagnosis& diagnosis) {
  const Pieces& pieces = diagnosis.pieces;
  if (pieces.count > 1 && pieces.first_vague) {
    std::cout << "Rounding can change the results greatly, from " << pieces.first_vague->describe()
              << " on. So the model was also compared in " << pieces.count
              << " pieces, each on the interpreter's values.\n";
  }
  if (pieces.vague > 0) {
    std::cout << "In " << (pieces.count > 1 ? concat(pieces.vague, " of them") : "this model")
              << ", rounding explains so much that a fault could go unseen.\n";
  }
  if (diagnosis.routines.empty()) return;
  std::cout << "Not checked, since the interpreter takes their results from compiled code: the "
               "routines "
            << absl::StrJoin(diagnosis.routines, ", ") << ".\n";
}

// JSON has no number for NaN or an infinity.
Json number_json(double number) {
  return std::isfinite(number) ? Json(number) : Json(describe_number(number));
}

Json node_json(const NodeSummary& node) {
  return {{"name", node.origin ? Json(node.origin->node) : Json()},
          {"source", node.origin ? node.origin->detail : ""},
          {"operator", node.operation},
          {"type", node.type}};
}

Json mismatch_json(const Mismatch& mismatch) {
  Json json = {{"same_shape", mismatch.count > 0},
               {"elements", mismatch.wanted.element_count()},
               {"mismatches", mismatch.count}};
  if (mismatch.count == 0) return json;
  const Sample sample(mismatch);
  json.update({{"index", sample.index},
               {"compiled", number_json(sample.got)},
               {"interpreted", number_json(sample.wanted)},
               {"allowed", number_json(mismatch.allowed)}});
  return json;
}

Json appearance_json(const Appearance& appearance) {
  Json json = {{"node", node_json(appearance.node)},
               {"index", appearance.index},
               {"value", number_json(appearance.value)},
               {"operands", Json::array()}};
  for (const double operand : appearance.operands) json["operands"].push_back(number_json(operand));
  return json;
}

}  // namespace

void print_verdict(const Examination& examination, bool is_of_library) {
  const Diagnosis& diagnosis = examination.diagnosis;
  std::cout << '\n';
  if (examination.call > 1) std::cout << "In call " << examination.call << ":\n";
  switch (diagnosis.verdict) {
    case Verdict::agrees:
      std::cout << "Compiled code agrees with the interpreter, up to rounding.\n";
      break;
    case Verdict::fault:
      std::cout << "Compiled code and the interpreter first part at "
                << diagnosis.parting->last.describe() << ":\n";
      print_parting(*diagnosis.parting);
      std::cout
          << "This is a bug in tensmith. `tensmith minify` makes a small model that shows it.\n";
      break;
    case Verdict::other_code:
      std::cout << "Compiled code differs from the interpreter in '"
                << examination.results[diagnosis.mismatch->output].name << "':\n";
      print_mismatch(*diagnosis.mismatch);
      std::cout << (is_of_library
                        ? "A fresh compilation of the model agrees with the interpreter. So the "
                          "library has other weights, or comes from another model or version.\n"
                        : "Another compilation, with inputs in place of state and of complex or "
                          "narrow types, does not. This is a bug in tensmith.\n");
      break;
    case Verdict::own_nan:
      std::cout << "A NaN first appears in " << diagnosis.parting->last.describe() << ":\n";
      print_parting(*diagnosis.parting);
      std::cout
          << "The interpreter lacks it, but rounding or an infinite operand can explain it.\n";
      break;
    case Verdict::nan:
      break;
  }
  if (diagnosis.nan) print_nan(*diagnosis.nan);
  if (const std::optional<Appearance>& infinity = diagnosis.infinity) {
    std::cout << "An infinity reaches an output. It first appears in " << infinity->node.describe()
              << ":\n";
    print_appearance(*infinity);
  }
  print_limits(diagnosis);
}

Json to_json(const Examination& examination) {
  const Diagnosis& diagnosis = examination.diagnosis;
  constexpr std::array kVerdicts = {"agrees", "fault", "other_code", "nan", "own_nan"};
  Json json = {{"verdict", kVerdicts.at(static_cast<size_t>(diagnosis.verdict))},
               {"call", examination.call},
               {"node", nullptr},
               {"nodes", Json::array()},
               {"mismatch", nullptr},
               {"nan", nullptr},
               {"infinity", nullptr},
               {"pieces", diagnosis.pieces.count},
               {"vague_pieces", diagnosis.pieces.vague},
               {"routines", diagnosis.routines}};
  if (diagnosis.mismatch) json["mismatch"] = mismatch_json(*diagnosis.mismatch);
  if (diagnosis.infinity) json["infinity"] = appearance_json(*diagnosis.infinity);
  if (const std::optional<NanSource>& source = diagnosis.nan) {
    json["node"] = node_json(source->nan.node);
    json["nan"] = appearance_json(source->nan);
    if (source->infinity) json["infinity"] = appearance_json(*source->infinity);
  }
  if (const std::optional<Parting>& parting = diagnosis.parting) {
    json["node"] = node_json(parting->last);
    json["mismatch"] = mismatch_json(parting->mismatch);
    for (const NodeSummary& node : parting->nodes) json["nodes"].push_back(node_json(node));
  }
  return json;
}

std::string summarize(const Diagnosis& diagnosis) {
  switch (diagnosis.verdict) {
    case Verdict::fault:
      return "compiled code is wrong at " + diagnosis.parting->last.describe();
    case Verdict::other_code:
      return "compiled code differs from the interpreter";
    case Verdict::nan:
      return "the model gives " + diagnosis.nan->describe();
    case Verdict::own_nan:
      return "compiled code gives a NaN from " + diagnosis.parting->last.describe();
    default:
      return "";
  }
}

}  // namespace tensmith::tools
