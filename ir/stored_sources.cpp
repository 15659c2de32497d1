#include "ir/stored_sources.h"

#include <algorithm>
#include <set>

namespace tensmith {

Ints stored_sources(const Function& function) {
  std::set<int64_t> sources;
  const auto read = [&](int position) {
    const Buffer& buffer = function.buffers[position];
    if (buffer.home == Buffer::Home::stored) sources.insert(buffer.slot);
  };
  for_each_step(function.steps, [&](const Step& step) {
    if (const auto* launch = std::get_if<Launch>(&step.action)) {
      std::ranges::for_each(launch->buffers, read);
    }
    if (const auto* copy = std::get_if<Copy>(&step.action)) read(copy->from);
    if (const auto* hold = std::get_if<Hold>(&step.action)) {
      read(hold->from);
      if (hold->earlier) read(*hold->earlier);
    }
    if (const auto* fetch = std::get_if<Fetch>(&step.action)) read(fetch->handle);
    if (const auto* bind = std::get_if<Bind>(&step.action)) read(bind->buffer);
    if (const auto* branch = std::get_if<Branch>(&step.action)) read(branch->predicate);
    const auto* loop = std::get_if<Loop>(&step.action);
    if (loop != nullptr && !loop->turns) read(loop->predicate);
  });
  return {sources.begin(), sources.end()};
}

}  // namespace tensmith
