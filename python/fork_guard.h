// Makes `os.fork` wait until other threads leave nothing half done that the child would need.
//
// The child has only the forking thread. A compiler holds locks of its own, of LLVM and of static
// variables, which nobody would release there, and a call may be writing a model's state.
#pragma once

namespace tensmith::python {

// Marks such work. Create, use and destroy it without the GIL.
class ForkGuard {
 public:
  ForkGuard();
  ForkGuard(const ForkGuard&) = delete;
  ForkGuard& operator=(const ForkGuard&) = delete;
  ~ForkGuard();

  // Lets a waiting fork happen. Call it where the work could be abandoned.
  void allow_fork() const;

 private:
  bool is_outermost_;  // a signal handler can start work within other work
};

// Call it once, with the GIL.
void register_fork_hooks();

// How many forks lie between this process and the one that loaded the module. Needs the GIL.
int fork_generation();

}  // namespace tensmith::python
