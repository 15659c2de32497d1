/* crowd CALLS [fork]: eight threads call one model with changing sizes, while the main thread keeps
 * switching their weights, and perhaps forks. Prints the process's usage after each fifth of the
 * calls, and then how many switches there were, and how many calls met one. */
#define _DEFAULT_SOURCE
#include <pthread.h>
#include <sys/wait.h>

#include "answers.h"

enum { THREADS = 8, PHASES = 5, CALLS_PER_SWITCH = 100, WORKSPACE_BYTES = 8 << 20 };

typedef struct Caller {
  TensmithInstance* instance;
  TensmithContext context;
  uint64_t seed;
  int64_t calls;
} Caller;

static Caller callers[THREADS];
static int forks;
/* They are relaxed, so that they order nothing that the runtime must order itself. */
static int64_t last_call, calls_begun, switches_begun, switches_done, calls_during_switches;
static int64_t calls_in_flight, forks_during_calls;

static int64_t load(const int64_t* number) { return __atomic_load_n(number, __ATOMIC_RELAXED); }
#define ADD(number, amount) __atomic_add_fetch(&(number), amount, __ATOMIC_RELAXED)
/* A fence keeps the processor from reordering, and ThreadSanitizer ignores it. */
#define FENCE() __atomic_thread_fence(__ATOMIC_SEQ_CST)

static void* allocate(void* self, size_t bytes, size_t alignment) {
  void* data = NULL;
  (void)self;
  return posix_memalign(&data, alignment, bytes) == 0 ? data : NULL;
}

static void release(void* self, void* data) {
  (void)self;
  free(data);
}

/* A host's pool may take the tasks in any order, and on any of its threads. */
static void run_backwards(void* self, TensmithWork work, void* job, int64_t tasks, int64_t cycles) {
  (void)self;
  (void)cycles;
  while (tasks-- > 0) work(job, tasks, tasks + 1, (int32_t)(tasks % 3));
}

static void call_and_check(Caller* caller, Call* call) {
  int64_t version = load(&switches_done);
  FENCE();
  ADD(calls_in_flight, 1);
  REQUIRE(make_call(caller->instance, call, &caller->context) == TENSMITH_OK);
  ADD(calls_in_flight, -1);
  FENCE();
  const int64_t newest = load(&switches_begun);
  if (newest > version) ADD(calls_during_switches, 1);
  while (version <= newest && !is_right(call, (int)(version % VERSIONS))) ++version;
  REQUIRE(version <= newest);
  REQUIRE(calls_so_far(call) == ++caller->calls);
  for (int i = 0; caller->context.allocator && i < OUTPUTS; ++i) free(call->outputs[i].data);
}

/* The calls and the switches keep pace with each other, however the threads are scheduled. */
static void* keep_calling(void* self) {
  Caller* caller = self;
  Call call;
  for (int64_t number = 0; (number = ADD(calls_begun, 1)) <= last_call;) {
    choose_rows(&call, &caller->seed);
    while (number > (load(&switches_begun) + 2) * CALLS_PER_SWITCH) {
      if (forks) { /* a fork should find the threads busy */
        call_and_check(caller, &call);
      } else {
        usleep(50);
      }
    }
    call_and_check(caller, &call);
  }
  return NULL;
}

static void switch_weights(void) {
  const TensmithModel* derived = NULL;
  const int version = (int)((load(&switches_done) + 1) % VERSIONS);
  REQUIRE(derive_version(tensmith_model(), version, &derived, NULL) == TENSMITH_OK);
  ADD(switches_begun, 1);
  FENCE();
  for (int i = 0; i < THREADS; ++i) {
    REQUIRE(tensmith_instance_switch(callers[i].instance, derived, NULL) == TENSMITH_OK);
  }
  FENCE();
  ADD(switches_done, 1);
  tensmith_model_release(derived);
}

/* The child has none of the threads, which were anywhere in their calls. */
static void fork_and_call(void) {
  int status = -1;
  const pid_t child = fork();
  if (child == 0) {
    const TensmithModel* derived = NULL;
    TensmithInstance* instance = NULL;
    Call call = {.count = ROWS};
    alarm(60);
    REQUIRE(derive_version(tensmith_model(), 2, &derived, NULL) == TENSMITH_OK);
    REQUIRE(tensmith_instance_create(derived, &instance, NULL) == TENSMITH_OK);
    REQUIRE(make_call(instance, &call, NULL) == TENSMITH_OK && is_right(&call, 2));
    REQUIRE(count_entries("/proc/self/task") == tensmith_pool(derived)->threads);
    exit(calls_in_flight > 0 ? 2 : 0);
  }
  REQUIRE(waitpid(child, &status, 0) == child && WIFEXITED(status) && WEXITSTATUS(status) != 1);
  forks_during_calls += WEXITSTATUS(status) == 2;
}

static void run_phase(int64_t calls) {
  pthread_t threads[THREADS];
  calls_begun = last_call;
  last_call += calls;
  for (int i = 0; i < THREADS; ++i) {
    REQUIRE(pthread_create(threads + i, NULL, keep_calling, callers + i) == 0);
  }
  while (switches_done * CALLS_PER_SWITCH < last_call) {
    while (load(&calls_begun) <= switches_done * CALLS_PER_SWITCH) usleep(50);
    switch_weights();
    if (forks) fork_and_call();
  }
  for (int i = 0; i < THREADS; ++i) pthread_join(threads[i], NULL);
}

int main(int count, char** arguments) {
  static const TensmithAllocator allocator = {sizeof allocator, NULL, allocate, release};
  static const TensmithPool pool = {sizeof pool, NULL, 3, run_backwards};
  const int64_t calls = strtol(arguments[1], NULL, 10);
  forks = count > 2;
  read_answers();
  for (int i = 0; i < THREADS; ++i) {
    callers[i] = (Caller){.context = {.size = sizeof(TensmithContext)}, .seed = i};
    REQUIRE(tensmith_instance_create(tensmith_model(), &callers[i].instance, NULL) == TENSMITH_OK);
  }
  callers[0].context.allocator = &allocator;
  callers[1].context.pool = &pool;
  callers[2].context.workspace = allocate(NULL, WORKSPACE_BYTES, 64);
  callers[2].context.workspace_bytes = WORKSPACE_BYTES;
  for (int phase = 0; phase < PHASES; ++phase) {
    run_phase(calls / PHASES);
    /* From here on, no instance has a reason to grow. */
    for (int i = 0; phase == 0 && i < THREADS; ++i) {
      Call largest = {.count = 2 * MOST_ROWS};
      call_and_check(callers + i, &largest);
    }
    print_usage();
    fflush(stdout);
  }
  int64_t made = 0;
  for (int i = 0; i < THREADS; ++i) {
    made += callers[i].calls;
    tensmith_instance_destroy(callers[i].instance);
  }
  REQUIRE(forks || made == calls + THREADS);
  printf("{\"switches\": %ld, \"calls_during_switches\": %ld, \"forks_during_calls\": %ld}\n",
         (long)switches_done, (long)calls_during_switches, (long)forks_during_calls);
  return 0;
}
