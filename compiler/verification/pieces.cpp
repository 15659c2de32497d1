#include "compiler/verification/pieces.h"

#include <algorithm>

#include "compiler/verification/comparison.h"
#include "compiler/verification/cutting.h"
#include "ir/error.h"

namespace tensmith::verification {
namespace {

constexpr int kMostPieces = 400;  // each takes a compilation

void compare_all(Case rest, const Compile& compile, bool is_strict, Pieces& pieces);

void compare_one(const Case& piece, const Compile& compile, bool is_strict, Pieces& pieces) {
  const Comparison comparison =
      compare(compile(*piece.graph)(piece.inputs), expect(piece, compile));
  if (comparison.mismatch) {
    pieces.failing = piece;
  } else if (!comparison.is_conclusive() && pieces.count < kMostPieces) {
    if (comparison.has_excuses && !is_strict) return compare_all(piece, compile, true, pieces);
    const std::vector<std::function<Case()>> openings = openings_of(piece, compile);
    if (!openings.empty()) return compare_all(openings.front()(), compile, is_strict, pieces);
  }
  ++pieces.count;
  pieces.vague += comparison.is_conclusive() ? 0 : 1;
}

// What comes before the node, and the rest.
std::optional<std::pair<Case, Case>> split(const Case& subject, const Node& node,
                                           const Compile& compile) {
  const Nodes nodes = working_nodes(*subject.graph, Views::follow);
  const auto middle = std::ranges::find(nodes, &node);
  try {
    return std::pair(without_nodes(subject, {middle, nodes.end()}, Views::follow, compile),
                     without_nodes(subject, {nodes.begin(), middle}, Views::follow, compile));
  } catch (const Error&) {
    return std::nullopt;
  }
}

void compare_all(Case rest, const Compile& compile, bool is_strict, Pieces& pieces) {
  while (pieces.count < kMostPieces) {
    const Node* node = find_vague_node(rest, compile, is_strict);
    if (node == nullptr) break;
    if (!pieces.first_vague) pieces.first_vague.emplace(*node, "");
    std::optional<std::pair<Case, Case>> parts = split(rest, *node, compile);
    if (!parts) break;
    compare_one(parts->first, compile, is_strict, pieces);
    if (pieces.failing) return;
    rest = std::move(parts->second);
  }
  compare_one(rest, compile, is_strict, pieces);
}

}  // namespace

Pieces compare_in_pieces(const Case& subject, const Compile& compile) {
  Pieces pieces;
  compare_all(subject, compile, /*is_strict=*/false, pieces);
  return pieces;
}

}  // namespace tensmith::verification
