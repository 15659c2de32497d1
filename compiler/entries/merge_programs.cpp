#include "compiler/entries/merge_programs.h"

#include <absl/container/flat_hash_map.h>
#include <absl/hash/hash.h>
#include <absl/strings/str_join.h>

#include <span>
#include <string_view>
#include <utility>

#include "ir/error.h"
#include "passes/fusion/anonymous_kernel.h"

namespace tensmith {
namespace {

using Positions = std::vector<int>;  // in the merged program, by position in the other

// Finds the items of a list by a key that equal ones share.
template <class Item>
class Index {
 public:
  explicit Index(std::vector<Item>& items) : items_(&items) {}

  void note(const std::string& key, int position) { positions_[key].push_back(position); }

  int find_or_add(const std::string& key, Item item, const auto& are_equal) {
    for (const int position : positions_[key]) {
      if (are_equal((*items_)[position], item)) return position;
    }
    items_->push_back(std::move(item));
    return static_cast<int>(items_->size()) - 1;
  }

 private:
  std::vector<Item>* items_;
  absl::flat_hash_map<std::string, Positions> positions_;
};

// Where a kernel of the other program has gone. The one there may name its sizes differently.
struct MovedKernel {
  int position = 0;
  Exprs symbols, merged_symbols;
};

std::vector<MovedKernel> merge_kernels(Program& program, Program& other) {
  Index<Kernel> index(program.kernels);
  for (int i = 0; i < std::ssize(program.kernels); ++i) {
    index.note(to_string(fusion::anonymous(program.kernels[i])), i);
  }
  std::vector<MovedKernel> moved;
  for (Kernel& kernel : other.kernels) {
    const Kernel form = fusion::anonymous(kernel);
    Exprs symbols = kernel.symbols;
    const int position = index.find_or_add(
        to_string(form), std::move(kernel),
        [&](const Kernel& known, const Kernel&) { return fusion::anonymous(known) == form; });
    moved.push_back({position, std::move(symbols), program.kernels[position].symbols});
  }
  return moved;
}

void redirect(Launch& launch, const MovedKernel& kernel) {
  Substitution sizes;
  for (size_t i = 0; i < kernel.symbols.size(); ++i) {
    const Expr size = substitute(kernel.symbols[i], launch.sizes);
    if (size != kernel.merged_symbols[i]) sizes.emplace(kernel.merged_symbols[i], size);
  }
  launch.kernel = kernel.position;
  launch.sizes = std::move(sizes);
}

std::string key_of(const Stored& tensor) {
  if (tensor.kind == Stored::Kind::parameter) return "parameter " + tensor.name;
  const std::string_view bytes(reinterpret_cast<const char*>(tensor.data.bytes.get()),
                               tensor.data.byte_size());
  return concat(absl::HashOf(bytes));
}

// Leaves -1 for the prepared ones.
Positions merge_sources(Program& program, const Program& other) {
  Index<Stored> index(program.stored);
  for (int i = 0; i < std::ssize(program.stored); ++i) {
    if (program.stored[i].kind != Stored::Kind::prepared) index.note(key_of(program.stored[i]), i);
  }
  const auto are_equal = [](const Stored& a, const Stored& b) {
    if (a.kind != Stored::Kind::parameter) return a.data == b.data;
    if (a.data.type() != b.data.type()) bug("the parameter '", a.name, "' has two types");
    return true;
  };
  Positions positions;
  for (const Stored& tensor : other.stored) {
    const bool is_prepared = tensor.kind == Stored::Kind::prepared;
    positions.push_back(is_prepared ? -1 : index.find_or_add(key_of(tensor), tensor, are_equal));
  }
  return positions;
}

void renumber(Function& function, std::span<const MovedKernel> kernels, const Positions& stored) {
  edit_each_step(function.steps, [&](Step& step) {
    if (auto* launch = std::get_if<Launch>(&step.action))
      redirect(*launch, kernels[launch->kernel]);
  });
  for (Buffer& buffer : function.buffers) {
    if (buffer.home == Buffer::Home::stored) buffer.slot = stored[buffer.slot];
  }
}

// Text that two preparations share only if they compute the same; "" if that is hard to tell.
std::string recipe_of(const Function& function) {
  std::string recipe;
  for (const Buffer& buffer : function.buffers) {
    recipe += concat(to_string(buffer.type), static_cast<int>(buffer.home), " ", buffer.slot, ";");
  }
  for (const Step& step : function.steps) {
    if (const auto* launch = std::get_if<Launch>(&step.action)) {
      recipe += concat("launch ", launch->kernel, ":", absl::StrJoin(launch->buffers, ","), ";");
    } else if (const auto* copy = std::get_if<Copy>(&step.action)) {
      recipe += concat("copy ", copy->from, ",", copy->to, ";");
    } else if (!std::holds_alternative<Allocate>(step.action)) {
      return "";
    }
  }
  return recipe;
}

}  // namespace

void merge_program(Program& program, Program other) {
  const std::vector<MovedKernel> kernels = merge_kernels(program, other);
  Positions stored = merge_sources(program, other);

  absl::flat_hash_map<std::string, int> prepared;
  for (const Preparation& preparation : program.preparations) {
    prepared.emplace(recipe_of(preparation.function), preparation.stored);
  }
  prepared.erase("");
  for (auto& [slot, function] : other.preparations) {
    renumber(function, kernels, stored);
    if (const auto same = prepared.find(recipe_of(function)); same != prepared.end()) {
      stored[slot] = same->second;
      continue;
    }
    stored[slot] = static_cast<int>(program.stored.size());
    program.stored.push_back(other.stored[slot]);
    program.preparations.push_back({stored[slot], std::move(function)});
  }
  for (Function& entry : other.entries) {
    renumber(entry, kernels, stored);
    program.entries.push_back(std::move(entry));
  }
}

}  // namespace tensmith
