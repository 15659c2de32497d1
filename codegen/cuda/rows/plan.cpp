#include "codegen/cuda/rows/plan.h"

#include "codegen/cuda/bodies/occupancy.h"
#include "codegen/cuda/bodies/scalar.h"
#include "codegen/cuda/loops/fold.h"

namespace tensmith::cuda {
namespace {

// Of a row, in each thread of a team that spans warps, or whose size is chosen at run time.
constexpr int64_t kUsualElements = 16;
constexpr int64_t kUsualPacks = 4;
// Then a warp's request has whole sectors both across the rows and, with packs, along them.
constexpr int64_t kInterleavedRows = 16;
// A team has no fewer members unless the row is shorter, so that its packs cover a cache line.
constexpr int64_t kLineMembers = 8;

Accesses passed_accesses(const Kernel& kernel, const Body& body, const Exprs& counters) {
  Accesses accesses = accesses_of(body, counters);
  std::erase_if(accesses, [&](const Access& access) {
    return kernel.buffers[access.op.buffer].local_size.has_value();
  });
  return accesses;
}

const Stage& longest_stage(const Kernel& kernel) {
  return *std::ranges::max_element(
      kernel.stages, {}, [](const Stage& stage) { return typical(count_of(counters_of(stage))); });
}

absl::flat_hash_map<Expr, int64_t> choose_lanes(const Kernel& kernel) {
  constexpr int64_t kMostLanes = 8;
  absl::flat_hash_map<Expr, std::optional<int64_t>> wanted;
  absl::flat_hash_map<Expr, int64_t> lanes;
  for (const Stage& stage : kernel.stages) {
    const Body& body = main_body(stage);
    const std::optional<Exprs> dealt = dealt_counters(stage, body);
    if (!dealt) continue;
    const Expr count = count_of(*dealt);
    int64_t& most = lanes.try_emplace(count, kMostLanes).first->second;
    most = dividing(count, affordable_lanes(most, body));
    if (const auto packed = pack_lanes(passed_accesses(kernel, body, *dealt), *dealt)) {
      wanted[count] = std::min(*packed, wanted[count].value_or(*packed));
    }
  }
  for (auto& [count, most] : lanes) most = std::min(most, wanted[count].value_or(1));
  return lanes;
}

// How many points of a stage a thread can take without a loop.
int64_t most_elements(Kernel kernel) {
  constexpr int64_t kVariableRegisters = 64;
  constexpr int64_t kMostElements = 32;
  int64_t cost = 0;
  for (const Stage& stage : kernel.stages) {
    if (!counters_of(stage).empty()) cost += cost_of(main_body(stage));
  }
  const auto variables = keep_in_variables(kernel, [](const Expr&) { return true; });
  int64_t most_words = 1;
  for (size_t stage = 0; stage < kernel.stages.size(); ++stage) {
    int64_t words = 0;
    for (const RowVariable& variable : variables) {
      if (variable.count == 1 || stage < variable.first_stage || stage >= variable.last_stage)
        continue;
      words += bytes_of(variable.dtype) > 4 ? 2 : 1;
    }
    most_words = std::max(most_words, words);
  }
  return affordable(affordable(kMostElements, most_words, kVariableRegisters), cost,
                    8 * kUnrolledCost);
}

Kernel with_sizes(Kernel kernel, Substitution sizes) {
  kernel.outer = cuda::with_sizes(kernel.outer, sizes);
  for (Stage& stage : kernel.stages) stage = cuda::with_sizes(stage, sizes);
  return kernel;
}

// Where rows follow each other in memory, their indices then need no division.
void join_outer(Kernel& kernel) {
  if (kernel.outer.size() < 2) return;
  const Expr row = Expr::counter("row", count_of(kernel.outer));
  const Substitution point = point_at(kernel.outer, row);
  for (Stage& stage : kernel.stages) substitute_in(stage, point);
  kernel.outer = {row};
}

class Planner {
 public:
  Planner(const Form& form, Kernel kernel) : plan_{form, std::move(kernel)} {
    plan_.lanes = choose_lanes(plan_.kernel);
    plan_.is_interleaved = interleaved_rows(plan_.kernel) > 1;
    length_ = count_of(counters_of(longest_stage(plan_.kernel)));
    lanes_ = plan_.lanes.contains(length_) ? plan_.lanes[length_] : 1;
    elements_ = std::max(most_elements(plan_.kernel), lanes_);
  }

  int64_t lanes() const { return lanes_; }

  void add_plans(std::vector<RowPlan>& plans) const {
    if (length_.is_constant()) return plans.push_back(with_team(plan_, members_for_known_length()));
    const int64_t elements = std::min(elements_, std::max(kUsualElements, kUsualPacks * lanes_));
    const int64_t capacity = elements * kBlockThreads;
    std::optional<RowPlan> brief = up_to(capacity).with_varying_team(elements);
    // Of a length that may be anything, a team of middle size wastes least.
    if (!brief)
      return plans.push_back(
          with_team(plan_, std::min<int64_t>(most_members(), power_of_two(typical(length_) / 4))));
    plans.push_back(*std::move(brief));
    if (provably_less_equal(length_, capacity)) return;
    plans.push_back(with_team(plan_, kMostBlockThreads));
    plans.back().form = plan_.form.where(is_less(capacity, length_));
  }

 private:
  int64_t most_members() const {
    return kMostBlockThreads / (plan_.is_interleaved ? kInterleavedRows : 1);
  }

  // A warp if it can hold the row, as it needs no barrier; more threads if the rows are few.
  int64_t members_for_known_length() const {
    const double length = typical(length_);
    const double packs = length / lanes_;
    const double to_hold = length <= kWarpThreads * elements_
                               ? length / elements_
                               : length / std::min(elements_, kUsualElements);
    // All of a held row is in flight at once, so half the usual threads will do.
    const double to_fill =
        busy_threads(plan_.form.target()) / (2 * typical(count_of(plan_.kernel.outer)));
    const double members =
        std::max({to_hold, std::min<double>(packs, kLineMembers),
                  std::min<double>(packs / 4, kWarpThreads), std::min(packs / 2, to_fill)});
    return std::min(power_of_two(members), most_members());
  }

  RowPlan with_team(RowPlan plan, int64_t members) const {
    plan.members = members;
    const int64_t least = members * (plan.is_interleaved ? kInterleavedRows : 1);
    plan.threads =
        static_cast<int>(least > kWarpThreads ? least
                                              : block_threads(count_of(plan.kernel.outer) * members,
                                                              plan.form.target()));
    for (const auto& [count, lanes] : plan.lanes) {
      const Expr packs = ceil_div(count, lanes * members);
      if (count.is_constant() && packs.constant() * lanes <= elements_)
        plan.held_packs[count] = packs.constant();
    }
    const auto holds = [&](const Expr& count) { return plan.held_packs.contains(count); };
    recompute_long_locals(plan.kernel, holds);
    plan.variables = keep_in_variables(plan.kernel, holds);
    return plan;
  }

  // A bound on the length lets positions in a row have 32 bits.
  Planner up_to(int64_t capacity) const {
    Form form = plan_.form.where(1 - is_less(capacity, length_));
    Substitution sizes;
    for (const Expr& size : symbols_of(length_)) {
      if (provably_less_equal(size, length_) && size.bounds().high > capacity) {
        sizes[size] = form.define(min(size, capacity), {});
      }
    }
    return {form, with_sizes(plan_.kernel, sizes)};
  }

  // The team grows with the row, so that each member holds the same number of packs.
  std::optional<RowPlan> with_varying_team(int64_t elements) const {
    const auto is_plain = [&](const Stage& stage) {
      const std::optional<Exprs> dealt = dealt_counters(stage, main_body(stage));
      return dealt && (dealt->empty() || count_of(*dealt) == length_);
    };
    if (plan_.is_interleaved || !std::ranges::all_of(plan_.kernel.stages, is_plain))
      return std::nullopt;
    RowPlan plan = plan_;
    plan.variables = keep_in_variables(plan.kernel, [](const Expr&) { return true; });
    for (int buffer = 0; buffer < std::ssize(plan.kernel.buffers); ++buffer) {
      if (plan.kernel.buffers[buffer].local_size && is_loaded(plan.kernel, buffer))
        return std::nullopt;
    }
    const int64_t packs = ceil_div(Expr(elements), lanes_).constant();
    const Expr all = floor_div(length_, lanes_);
    plan.members = plan.form.define_power_of_two(max(ceil_div(all, packs), min(all, kLineMembers)),
                                                 kBlockThreads);
    plan.threads = kBlockThreads;
    plan.held_packs[length_] = packs;
    return plan;
  }

  RowPlan plan_;
  Expr length_;  // the most points of a stage
  int64_t lanes_ = 1;
  int64_t elements_ = 1;
};

}  // namespace

std::vector<RowPlan> plan_rows(const Form& form, Kernel kernel) {
  join_outer(kernel);
  for (Stage& stage : kernel.stages) stage.serial = serial_order(stage);
  std::vector<RowPlan> plans;
  const Stage& longest = longest_stage(kernel);
  const Exprs counters = counters_of(longest);
  const Planner planner(form, kernel);
  if (!counters.empty() && planner.lanes() == 1) {
    const int64_t lanes = widest_pack(main_body(longest), counters.back());
    if (const auto forms = align(form, extent_of(counters.back()), lanes)) {
      const Kernel resized = with_sizes(kernel, forms->sizes);
      if (const Planner aligned(forms->aligned, resized); aligned.lanes() > 1) {
        aligned.add_plans(plans);
        Planner(forms->others, kernel).add_plans(plans);
        return plans;
      }
    }
  }
  planner.add_plans(plans);
  return plans;
}

int64_t interleaved_rows(const Kernel& kernel) {
  if (kernel.outer.empty() || typical(extent_of(kernel.outer.back())) < kInterleavedRows) return 1;
  const double longest = typical(count_of(counters_of(longest_stage(kernel))));
  for (const Stage& stage : kernel.stages) {
    const Exprs inner = counters_of(stage);
    if (inner.empty() || 2 * typical(count_of(inner)) < longest) continue;
    Exprs counters = inner;
    counters.push_back(kernel.outer.back());
    for (const Access& access : passed_accesses(kernel, main_body(stage), counters)) {
      const auto is_far = [&](const Expr& counter) {
        return access.step_bytes(counter) == kSectorBytes;
      };
      if (access.stride(counters.back()) == 1 && std::ranges::all_of(inner, is_far))
        return kInterleavedRows;
    }
  }
  return 1;
}

}  // namespace tensmith::cuda
