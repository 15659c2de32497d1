#include "compiler/verification/failure.h"

#include <absl/strings/ascii.h>

#include <algorithm>

#include "compiler/verification/comparison.h"
#include "compiler/verification/nan_trace.h"
#include "compiler/verification/pieces.h"

namespace tensmith::verification {
namespace {

using Kind = Failure::Kind;

// Sizes and the numbers of values change as a case shrinks, and later lines name nodes.
std::string gist_of(const std::string& message) {
  std::string gist = message.substr(0, message.find('\n'));
  std::erase_if(gist, [](unsigned char c) { return absl::ascii_isdigit(c); });
  return gist;
}

// The results of compiled code, or else how it failed.
std::variant<Tensors, Failure> attempt(const Case& subject, const Compile& compile) {
  try {
    return compile(*subject.graph)(subject.inputs);
  } catch (const Death& death) {
    return Failure{death.is_hang ? Kind::hang : Kind::crash, death.what()};
  } catch (const Error& error) {
    return Failure{error.kind() == Error::Kind::user ? Kind::refusal : Kind::bug, error.what()};
  }
}

bool can_interpret(const Case& subject, const Compile& compile) {
  try {
    CaseWatcher(subject, compile).run();
    return true;
  } catch (const Error&) {
    return false;
  }
}

}  // namespace

std::optional<FailingCase> find_failure(const Case& subject, const Compile& compile) {
  std::variant<Tensors, Failure> outcome = attempt(subject, compile);
  if (Failure* failure = std::get_if<Failure>(&outcome)) {
    failure->is_interpreted = can_interpret(subject, compile);
    if (failure->kind == Kind::refusal && !failure->is_interpreted) fail(failure->message);
    return {{subject, *failure}};
  }
  const Comparison comparison = compare(std::get<Tensors>(outcome), expect(subject, compile));
  if (comparison.mismatch) return {{subject, {Kind::mismatch}}};
  if (!comparison.is_conclusive()) {
    const std::optional<Case> piece = compare_in_pieces(subject, compile).failing;
    if (piece) return {{*piece, {Kind::mismatch}}};
  }
  if (comparison.has_shared_nans) {
    return {{subject, {Kind::nan, trace_nans(subject, compile).front().describe()}}};
  }
  if (comparison.own_nans) return {{subject, {Kind::own_nan}}};
  return std::nullopt;
}

bool fails_alike(const Case& subject, const Failure& failure, const Compile& compile) {
  if (failure.kind == Kind::nan) {
    return std::ranges::count(trace_nans(subject, compile), failure.message, &NanSource::describe) >
           0;
  }
  const std::variant<Tensors, Failure> outcome = attempt(subject, compile);
  if (const Failure* found = std::get_if<Failure>(&outcome)) {
    // A case that the interpreter refuses may read out of bounds, and so fail for a new reason.
    return found->kind == failure.kind && gist_of(found->message) == gist_of(failure.message) &&
           (!failure.is_interpreted || can_interpret(subject, compile));
  }
  if (failure.kind != Kind::mismatch && failure.kind != Kind::own_nan) return false;
  const Comparison comparison = compare(std::get<Tensors>(outcome), expect(subject, compile));
  return (failure.kind == Kind::mismatch ? comparison.mismatch : comparison.own_nans).has_value();
}

}  // namespace tensmith::verification
