#include "compiler/verification/diagnosis.h"

#include <algorithm>
#include <cmath>

#include "compiler/verification/cutting.h"
#include "compiler/verification/reduction.h"
#include "compiler/verification/shadows.h"
#include "ir/graph_queries.h"

namespace tensmith::verification {
namespace {

using Verdict = Diagnosis::Verdict;

const std::optional<Mismatch>& finding(const Comparison& comparison, Failure::Kind kind) {
  return kind == Failure::Kind::mismatch ? comparison.mismatch : comparison.own_nans;
}

bool has_infinity(const TensorData& tensor) {
  const Numbers x(tensor);
  for (int64_t i = tensor.element_count(); i-- > 0;) {
    if (std::isinf(x[i])) return true;
  }
  return false;
}

Parting locate(const Case& subject, Failure::Kind kind, const Compile& compile) {
  Reduction reduction(subject, {kind}, compile);
  reduction.drop_nodes();
  const Case& small = reduction.subject();
  const Comparison comparison =
      compare(compile(*small.graph)(small.inputs), expect(small, compile));
  const std::optional<Mismatch>& mismatch = finding(comparison, kind);
  if (!mismatch) bug("compiled code gives other results from one call to the next");

  const Value wrong = small.graph->body().results[mismatch->output];
  Parting parting{.last = {wrong, mismatch->wanted}, .mismatch = *mismatch};
  for (const Node* node : working_nodes(*small.graph, Views::count)) {
    parting.nodes.emplace_back(*node, node->types.empty() ? "" : to_string(node->types[0]));
  }
  return parting;
}

}  // namespace

Diagnosis diagnose(const Case& subject, const Tensors& results, const Compile& compile) {
  const Expected expected = expect(subject, compile);
  const Comparison comparison = compare(results, expected);
  Diagnosis diagnosis{.expected = values_of(expected.outputs)};
  for_each_node(subject.graph->body(), [&](const Node& node) {
    if (node.prim == Prim::routine) diagnosis.routines.insert(node.attributes.text("name"));
  });
  if (comparison.has_shared_nans) {
    diagnosis.verdict = Verdict::nan;
    diagnosis.nan = trace_nans(subject, compile).front();
  }

  if (comparison.mismatch || (comparison.own_nans && !diagnosis.nan)) {
    const Failure::Kind kind =
        comparison.mismatch ? Failure::Kind::mismatch : Failure::Kind::own_nan;
    diagnosis.mismatch = finding(comparison, kind);
    diagnosis.verdict = Verdict::other_code;
    if (!finding(compare(compile(*subject.graph)(subject.inputs), expected), kind))
      return diagnosis;
    diagnosis.verdict = comparison.mismatch ? Verdict::fault : Verdict::own_nan;
    diagnosis.parting = locate(subject, kind, compile);
  }

  if (!comparison.mismatch && !comparison.is_conclusive()) {
    diagnosis.pieces = compare_in_pieces(subject, compile);
    if (const std::optional<Case>& failing = diagnosis.pieces.failing) {
      diagnosis.verdict = Verdict::fault;
      diagnosis.parting = locate(*failing, Failure::Kind::mismatch, compile);
    }
  }
  if (diagnosis.verdict == Verdict::agrees &&
      std::ranges::any_of(diagnosis.expected, has_infinity)) {
    diagnosis.infinity = trace_infinity(subject, compile);
  }
  return diagnosis;
}

}  // namespace tensmith::verification
