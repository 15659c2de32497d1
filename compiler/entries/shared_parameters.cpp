#include "compiler/entries/shared_parameters.h"

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>
#include <absl/hash/hash.h>

#include <algorithm>
#include <cstring>
#include <deque>

#include "frontend/import.h"
#include "ir/builder.h"
#include "ir/rewrite.h"
#include "passes/autodiff/whole_graph.h"

namespace tensmith {
namespace {

// Trained weights differ this early, so that equal ones are found without reading them all.
constexpr int64_t kSampleBytes = 256;

// Exporters number the tensors that they fold, as in "onnx::MatMul_12" and "val_3", or name them
// after an operator. In another file such a name means something else.
bool is_made_up(const std::string& name) {
  const size_t last = name.find_last_not_of("0123456789");
  if (last == std::string::npos || (name[last] == '_' && last + 1 < name.size())) return true;
  static const std::vector<std::string> operators = supported_operators();
  const std::string prefix = concat("aten.", name, ".");
  const auto next = std::ranges::lower_bound(operators, prefix);
  return next != operators.end() && next->starts_with(prefix);
}

// Unrelated layers start with the same zeros or ones.
bool repeats_one_element(const TensorData& data) {
  const int64_t width = bit_width(data.dtype) / 8;
  return data.element_count() <= 1 ||
         std::memcmp(data.bytes.get(), data.bytes.get() + width, data.byte_size() - width) == 0;
}

size_t sample_of(const TensorData& data) {
  return absl::HashOf(data.sizes, std::string_view(reinterpret_cast<const char*>(data.bytes.get()),
                                                   std::min(data.byte_size(), kSampleBytes)));
}

struct Parameter {
  std::string name;
  TensorData data;
  bool has_made_up_name = false;
  std::vector<std::pair<size_t, std::string>> uses;  // an entry point, and its name for this
  absl::flat_hash_set<size_t> holders;  // the entry points whose models have it, be it unused
};

class Parameters {
 public:
  explicit Parameters(std::vector<EntryGraph>& entries) : entries_(entries) {
    for_each_entry(entries, [&](const EntryGraph& entry, size_t position) {
      for (const Node* node : autodiff::parameters_of(entry.graph)) add(*node, position);
    });
    for (size_t i = 0; i < entries.size(); ++i) {
      for (const captured::Stored& stored : entries[i].model->body.stored) {
        for (Parameter* parameter : by_name_[stored.parameter_name]) {
          if (!parameter->has_made_up_name) parameter->holders.insert(i);
        }
      }
    }
  }

  // Two tensors of one model stay two, since either may be replaced alone.
  void join_equal_contents() {
    absl::flat_hash_map<size_t, std::vector<Parameter*>> by_sample;
    for (Parameter& parameter : all_) {
      if (repeats_one_element(parameter.data)) continue;
      std::vector<Parameter*>& similar = by_sample[sample_of(parameter.data)];
      const auto same = std::ranges::find_if(similar, [&](const Parameter* other) {
        const auto holds_other = [&](size_t entry) { return other->holders.contains(entry); };
        return std::ranges::none_of(parameter.holders, holds_other) &&
               other->data == parameter.data;
      });
      if (same == similar.end()) {
        similar.push_back(&parameter);
        continue;
      }
      std::ranges::move(std::exchange(parameter.uses, {}), std::back_inserter((*same)->uses));
      (*same)->holders.merge(parameter.holders);
    }
  }

  void choose_names() {
    absl::flat_hash_set<std::string> taken;
    for (const Parameter& parameter : all_) {
      if (parameter.uses.empty()) continue;
      std::string name = parameter.name;
      while (!taken.insert(name).second) name = concat(first_user(parameter), ":", name);
      for (const auto& [entry, own_name] : parameter.uses) {
        if (own_name != name) entries_[entry].provenance.renamed_parameters[own_name] = name;
      }
    }
  }

 private:
  const std::string& first_user(const Parameter& parameter) const {
    return entries_[parameter.uses.front().first].name;
  }

  void add(const Node& node, size_t entry) {
    const std::string& name = node.attributes.text("name");
    const TensorData& data = node.attributes.data("data");
    const bool made_up = entries_[entry].provenance.format == "onnx" && is_made_up(name);
    std::vector<Parameter*>& namesakes = by_name_[name];
    auto same = std::ranges::find_if(namesakes, [&](const Parameter* other) {
      if (made_up || other->has_made_up_name) return other->data == data;
      require_equal(concat("the parameter '", name, "'"), other->data, first_user(*other), data);
      return true;
    });
    if (same == namesakes.end()) {
      same = namesakes.insert(same, &all_.emplace_back(Parameter{name, data, made_up}));
    }
    (*same)->uses.emplace_back(entry, name);
    (*same)->holders.insert(entry);
  }

  std::vector<EntryGraph>& entries_;
  std::deque<Parameter> all_;
  absl::flat_hash_map<std::string, std::vector<Parameter*>> by_name_;
};

Graph renamed(const Graph& graph, const std::map<std::string, std::string>& names) {
  return rewrite(
      graph,
      [&](Graph& target, const Node& node, const Values&,
          const std::vector<Region>&) -> std::optional<Values> {
        if (node.prim != Prim::parameter) return std::nullopt;
        const auto name = names.find(node.attributes.text("name"));
        if (name == names.end()) return std::nullopt;
        return Values{prims::parameter(target, name->second, node.attributes.data("data"))};
      });
}

}  // namespace

void share_parameters(std::vector<EntryGraph>& entries) {
  Parameters parameters(entries);
  parameters.join_equal_contents();
  parameters.choose_names();
  for (EntryGraph& entry : entries) {
    const auto& names = entry.provenance.renamed_parameters;
    if (!names.empty()) entry.graph = renamed(entry.graph, names);
  }
}

void require_equal(const std::string& subject, const TensorData& first,
                   const std::string& its_entry, const TensorData& second) {
  if (first == second) return;
  const std::string difference = first.type() == second.type()
                                     ? concat("has other values than in '", its_entry, "'")
                                     : concat("is ", to_string(second.type()), ", but ",
                                              to_string(first.type()), " in '", its_entry, "'");
  fail(subject, " ", difference,
       "; entry points share what has one name, so export them from one model, or rename it");
}

}  // namespace tensmith
