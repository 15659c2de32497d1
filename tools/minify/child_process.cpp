#include "tools/minify/child_process.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cmath>
#include <csignal>
#include <cstring>

#include "compiler/file.h"
#include "compiler/verification/failure.h"
#include "ir/rewrite.h"

namespace tensmith::tools {
namespace {

using namespace verification;

// The first byte of the child's reply. The message or the tensors follow.
enum Stage : char { kCompiling = 'c', kRunning = 'r', kRefused = 'u', kBug = 'b', kDone = 'd' };

std::string encode(const Tensors& tensors) {
  std::string bytes;
  for (const TensorData& tensor : tensors) {
    bytes.append(reinterpret_cast<const char*>(tensor.sizes.data()),
                 tensor.sizes.size() * sizeof(int64_t));
    bytes.append(reinterpret_cast<const char*>(tensor.bytes.get()), tensor.byte_size());
  }
  return bytes;
}

Tensors decode(const std::shared_ptr<const std::string>& reply, const Graph& graph) {
  Tensors tensors;
  const auto* next = reinterpret_cast<const std::byte*>(reply->data()) + 1;
  for (const Value output : graph.body().results) {
    Ints sizes(output.rank());
    const size_t length = sizes.size() * sizeof(int64_t);
    std::copy_n(next, length, reinterpret_cast<std::byte*>(sizes.data()));
    tensors.push_back({output.dtype(), std::move(sizes), {reply, next + length}});
    next += length + tensors.back().byte_size();
  }
  return tensors;
}

// The child says nothing, leaves no core, and ends at the time limit or with its parent.
void confine(double seconds) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  const rlimit no_core = {};
  setrlimit(RLIMIT_CORE, &no_core);
  if (const int nowhere = open("/dev/null", O_WRONLY); nowhere >= 0) {
    dup2(nowhere, STDOUT_FILENO);
    dup2(nowhere, STDERR_FILENO);
  }
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, nullptr);
  std::signal(SIGALRM, SIG_DFL);
  constexpr int64_t kMicroseconds = 1'000'000;
  const auto limit = static_cast<int64_t>(std::ceil(seconds * kMicroseconds));
  const itimerval timer = {.it_value = {limit / kMicroseconds, limit % kMicroseconds}};
  setitimer(ITIMER_REAL, &timer, nullptr);
}

[[noreturn]] void be_child(const Compile& compile, const Graph& graph, const Tensors& inputs,
                           const File& reply) noexcept {
  const auto say = [&](char stage, std::string_view rest = {}) {
    reply.write(1, rest);
    reply.write(0, {&stage, 1});
  };
  try {
    const Run run = compile(graph);
    say(kRunning);
    say(kDone, encode(run(inputs)));
  } catch (const Error& error) {
    say(error.kind() == Error::Kind::user ? kRefused : kBug, error.what());
  } catch (const std::bad_alloc&) {
    say(kRefused, "out of memory");
  } catch (const std::exception& error) {
    say(kBug, error.what());
  }
  _exit(EXIT_SUCCESS);
}

[[noreturn]] void report_death(int status, char stage, double seconds) {
  const char* who = stage == kCompiling ? "the compiler" : "compiled code";
  if (!WIFSIGNALED(status)) {
    throw Death(false, concat(who, " ends the process with status ", WEXITSTATUS(status)));
  }
  if (WTERMSIG(status) == SIGALRM) {
    throw Death(true, concat(who, " does not finish in ", seconds, " s"));
  }
  throw Death(false, concat(who, " crashes: ", strsignal(WTERMSIG(status))));
}

Tensors run_in_child(const Compile& compile, const Graph& graph, const Tensors& inputs,
                     double seconds) {
  const File file = File::in_memory("a trial's results", std::string(1, kCompiling));
  std::signal(SIGCHLD, SIG_DFL);  // or there may be no status to wait for
  const pid_t child = fork();
  if (child < 0) throw std::system_error(errno, std::generic_category(), "cannot start a trial");
  if (child == 0) {
    confine(seconds);
    be_child(compile, graph, inputs, file);
  }
  int status = 0;
  while (waitpid(child, &status, 0) < 0 && errno == EINTR) {
  }
  const auto reply = std::make_shared<const std::string>(file.read(0, file.size()));
  const char stage = reply->front();
  if (status != 0 || stage == kCompiling || stage == kRunning) report_death(status, stage, seconds);
  if (stage == kDone) return decode(reply, graph);
  throw Error(stage == kBug ? Error::Kind::internal : Error::Kind::user, reply->substr(1));
}

}  // namespace

Compile in_child_process(const Compile& compile, double seconds) {
  return [=](const Graph& graph) -> Run {
    return [=, own = std::make_shared<Graph>(remove_dead_code(graph))](const Tensors& inputs) {
      return run_in_child(compile, *own, inputs, seconds);
    };
  };
}

}  // namespace tensmith::tools
