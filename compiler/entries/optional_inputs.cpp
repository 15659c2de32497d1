#include "compiler/entries/optional_inputs.h"

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>

#include <algorithm>
#include <span>
#include <utility>

#include "compiler/entries/merge_programs.h"
#include "ir/error.h"

namespace tensmith {
namespace {

// In the order of how much the lowering may need to know the value.
enum class Role : uint8_t { weight, number, shape };

struct Candidate {
  const captured::OptionalInput* input;
  const captured::Stored* stored;
  Role role;
};

Role role_of(const captured::Stored& stored) {
  if (!stored.parameter_name.empty()) return Role::weight;
  return is_float(stored.data.dtype) && stored.data.element_count() <= 1 ? Role::number
                                                                         : Role::shape;
}

std::vector<Candidate> candidates_by_role(const captured::Model& model) {
  absl::flat_hash_map<std::string, const captured::Stored*> by_name;
  for (const captured::Stored& stored : model.body.stored) by_name[stored.name] = &stored;
  std::vector<Candidate> candidates;
  for (const captured::OptionalInput& input : model.optional_inputs) {
    const captured::Stored* stored = by_name.at(input.name);
    candidates.push_back({&input, stored, role_of(*stored)});
  }
  std::ranges::sort(candidates, {}, [](const Candidate& c) { return std::pair(c.role, c.input); });
  return candidates;
}

captured::Model with_arguments(captured::Model model, std::span<const Candidate> fed) {
  model.file_name = "the model";  // an error is kept in the library, which holds no path
  absl::flat_hash_set<std::string> names;
  for (const Candidate& candidate : fed) {
    names.insert(candidate.input->name);
    model.body.arguments.push_back(candidate.input->name);
    model.input_types.push_back(candidate.input->type);
  }
  std::erase_if(model.body.stored,
                [&](const captured::Stored& stored) { return names.contains(stored.name); });
  return model;
}

// A parameter is its own input's default, so that replacing it reaches every entry point. Any other
// default is a literal, since the main entry point may have its value in its code.
void add_defaults(Program& program, std::span<const Candidate> fed) {
  absl::flat_hash_map<std::string, Ints> parameters;
  for (const Stored& tensor : program.stored) parameters[tensor.name] = tensor.data.sizes;
  for (const Candidate& candidate : fed) {
    const captured::Stored& stored = *candidate.stored;
    const auto parameter = parameters.find(stored.name);
    if (parameter == parameters.end()) {
      program.stored.push_back({Stored::Kind::literal, stored.name, stored.data});
    } else if (parameter->second != stored.data.sizes) {
      bug("the parameter '", stored.name, "' has lost the sizes of its input");
    }
  }
}

}  // namespace

ConstantInputs add_optional_inputs(Program& program, const captured::Model& model,
                                   absl::FunctionRef<Program(const captured::Model&)> compile) {
  const std::vector<Candidate> candidates = candidates_by_role(model);
  size_t taken = 0;
  size_t refused = candidates.size() + 1;
  std::string reason;
  const auto take_up_to = [&](Role role) {
    const size_t count =
        std::ranges::upper_bound(candidates, role, {}, &Candidate::role) - candidates.begin();
    if (count <= taken || count >= refused) return;
    Program form;
    try {
      form = compile(with_arguments(model, std::span(candidates).first(count)));
      for (Input& input : std::span(form.entries.front().signature.inputs)
                              .subspan(model.input_types.size(), count)) {
        if (input.initial_state)
          fail("--state would make state of the optional input '", input.name, "'");
        input.is_optional = true;
      }
    } catch (const Error& error) {
      refused = count;
      reason = error.what();
      return;
    }
    form.entries.front().name = concat(program.entries.front().name, "_and_", count, "_optional");
    merge_program(program, std::move(form));
    taken = count;
  };
  take_up_to(Role::number);
  take_up_to(Role::weight);
  take_up_to(Role::shape);

  add_defaults(program, std::span(candidates).first(taken));
  ConstantInputs constants;
  for (const Candidate& left : std::span(candidates).subspan(taken)) {
    constants[left.input->name] = reason;
  }
  return constants;
}

bool takes_optional_inputs(const Function& entry) {
  return std::ranges::any_of(entry.signature.inputs, &Input::is_optional);
}

}  // namespace tensmith
