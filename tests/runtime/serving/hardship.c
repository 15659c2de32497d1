/* hardship CASE: uses a model in a process that lacks memory or threads, or that holds many. */
#define _DEFAULT_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <time.h>

#include "answers.h"

/* These take the place of libc's, for the model's library too. Only the main thread allocates. */

static long allocations_to_failure = -1, failures, live_blocks, live_mapped_bytes;
static int keeps_failing;

static int is_refused(void) {
  if (allocations_to_failure != 0) {
    allocations_to_failure -= allocations_to_failure > 0;
    return 0;
  }
  allocations_to_failure -= !keeps_failing;
  ++failures;
  errno = ENOMEM;
  return 1;
}

static void* counted(void* block) {
  live_blocks += block != NULL;
  return block;
}

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name) */
void* __libc_malloc(size_t bytes);
void* __libc_calloc(size_t count, size_t bytes);
void* __libc_realloc(void* block, size_t bytes);
void* __libc_memalign(size_t alignment, size_t bytes);
void __libc_free(void* block);

void* malloc(size_t bytes) { return is_refused() ? NULL : counted(__libc_malloc(bytes)); }

void* calloc(size_t count, size_t bytes) {
  return is_refused() ? NULL : counted(__libc_calloc(count, bytes));
}

void* realloc(void* block, size_t bytes) {
  if (!block) return malloc(bytes);
  return is_refused() ? NULL : __libc_realloc(block, bytes);
}

int posix_memalign(void** block, size_t alignment, size_t bytes) {
  void* made = is_refused() ? NULL : counted(__libc_memalign(alignment, bytes));
  if (made) *block = made;
  return made ? 0 : ENOMEM;
}

void free(void* block) {
  live_blocks -= block != NULL;
  __libc_free(block);
}

void* mmap(void* place, size_t bytes, int protection, int flags, int file, off_t offset) {
  if (is_refused()) return MAP_FAILED;
  void* mapping = (void*)syscall(SYS_mmap, place, bytes, protection, flags, file, offset);
  if (mapping != MAP_FAILED) live_mapped_bytes += (long)bytes;
  return mapping;
}

int munmap(void* place, size_t bytes) {
  live_mapped_bytes -= (long)bytes;
  return (int)syscall(SYS_munmap, place, bytes);
}

static long threads_allowed = 1000;

int pthread_create(pthread_t* thread, const pthread_attr_t* attributes, void* (*work)(void*),
                   void* argument) {
  int (*create)(pthread_t*, const pthread_attr_t*, void* (*)(void*), void*) = NULL;
  *(void**)&create = dlsym(dlopen("libc.so.6", RTLD_NOW), "pthread_create");
  return threads_allowed-- > 0 ? create(thread, attributes, work, argument) : EAGAIN;
}
/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */

static Call call;

static void check_call(TensmithInstance* instance, int64_t rows, int version,
                       const TensmithContext* context) {
  call.count = rows;
  REQUIRE(make_call(instance, &call, context) == TENSMITH_OK && is_right(&call, version));
}

/* After a failure, there is memory again. */
static int must_repeat(TensmithStatus status) {
  if (status == TENSMITH_OK) return 0;
  REQUIRE(failures > 0 && allocations_to_failure == (keeps_failing ? 0 : -1));
  REQUIRE(status == TENSMITH_OUT_OF_MEMORY || status == TENSMITH_FILE_ERROR);
  REQUIRE(strstr(call.error.message, "annot allocate"));
  allocations_to_failure = -1;
  return 1;
}

#define PERSIST(action) REQUIRE(!must_repeat(action) || (action) == TENSMITH_OK)

static void use_everything(void) {
  static const int64_t sizes[] = {3, 0, 700, ROWS};
  TensmithInstance* instance = NULL;
  const TensmithModel* from_file = NULL;
  const TensmithModel* derived = NULL;
  PERSIST(tensmith_instance_create(tensmith_model(), &instance, &call.error));
  PERSIST(derive_version(tensmith_model(), 1, &from_file, &call.error));
  PERSIST(tensmith_model_derive(from_file, NULL, NULL, 0, NULL, &derived, &call.error));
  tensmith_model_release(from_file);
  for (int i = 0; i < 4; ++i) {
    if (i == 2) PERSIST(tensmith_instance_switch(instance, derived, &call.error));
    call.count = sizes[i];
    PERSIST(make_call(instance, &call, NULL));
    REQUIRE(is_right(&call, i / 2) && calls_so_far(&call) == i + 1);
  }
  PERSIST(tensmith_state_save(instance, "state", &call.error));
  tensmith_state_reset(instance);
  PERSIST(tensmith_state_load(instance, "state", &call.error));
  PERSIST(make_call(instance, &call, NULL));
  REQUIRE(is_right(&call, 1) && calls_so_far(&call) == 5);
  tensmith_model_release(derived);
  tensmith_instance_destroy(instance);
}

/* Each allocation fails in turn: alone, and then with all later ones. */
static void lack_allocations(void) {
  use_everything();
  const long descriptors = count_entries("/proc/self/fd");
  const long blocks = live_blocks;
  long turn = 0;
  for (keeps_failing = 0; keeps_failing < 2; ++keeps_failing) {
    for (turn = 0, failures = 1; failures > 0; ++turn) {
      failures = 0;
      allocations_to_failure = turn;
      use_everything();
      allocations_to_failure = -1;
      REQUIRE(live_blocks == blocks && live_mapped_bytes == 0);
    }
  }
  REQUIRE(count_entries("/proc/self/fd") == descriptors);
  printf("%ld\n", turn - 1);
}

/* The limit rises until the call fits. The pool's stacks never do. */
static void lack_address_space(void) {
  TensmithInstance* instance = NULL;
  struct rlimit limit;
  long refusals = 0;
  REQUIRE(tensmith_instance_create(tensmith_model(), &instance, NULL) == TENSMITH_OK);
  REQUIRE(getrlimit(RLIMIT_AS, &limit) == 0);
  for (limit.rlim_cur = bytes_of_process(0) + (1 << 20);; limit.rlim_cur += 1 << 18, ++refusals) {
    REQUIRE(setrlimit(RLIMIT_AS, &limit) == 0);
    call.count = ROWS;
    const TensmithStatus status = make_call(instance, &call, NULL);
    if (status == TENSMITH_OK) break;
    REQUIRE(status == TENSMITH_OUT_OF_MEMORY);
    check_call(instance, 5, 0, NULL);
  }
  REQUIRE(is_right(&call, 0) && calls_so_far(&call) == refusals + 1);
  printf("%ld\n", refusals);
}

static void lack_threads(long allowed) {
  TensmithInstance* instance = NULL;
  threads_allowed = allowed;
  REQUIRE(tensmith_instance_create(tensmith_model(), &instance, NULL) == TENSMITH_OK);
  for (int i = 0; i < 20; ++i) check_call(instance, ROWS - i, 0, NULL);
  printf("%ld\n", count_entries("/proc/self/task"));
}

typedef struct Loaded {
  void* library;
  const TensmithModel* model;
  TensmithInstance* instance;
} Loaded;

/* Of one of the copies of the library, with its own version of the weights. */
static Loaded load(int copy) {
  char path[32];
  const TensmithModel* (*find)(void) = NULL;
  snprintf(path, sizeof path, "./%d.so", copy);
  Loaded loaded = {.library = dlopen(path, RTLD_NOW | RTLD_LOCAL)};
  REQUIRE(loaded.library);
  *(void**)&find = dlsym(loaded.library, "tensmith_model");
  REQUIRE(derive_version(find(), copy % VERSIONS, &loaded.model, NULL) == TENSMITH_OK);
  REQUIRE(tensmith_instance_create(loaded.model, &loaded.instance, NULL) == TENSMITH_OK);
  return loaded;
}

static void unload(Loaded loaded) {
  tensmith_instance_destroy(loaded.instance);
  tensmith_model_release(loaded.model);
  REQUIRE(dlclose(loaded.library) == 0);
}

static void load_and_unload(void) {
  for (int round = 1; round <= 120; ++round) {
    const Loaded first = load(0);
    const Loaded second = load(1);
    const TensmithContext context = {.size = sizeof context, .pool = tensmith_pool(first.model)};
    REQUIRE(tensmith_instance_switch(first.instance, second.model, &call.error) != TENSMITH_OK);
    REQUIRE(strstr(call.error.message, "its own library"));
    check_call(first.instance, 1000, 0, NULL);
    check_call(second.instance, 1000, 1, round % 2 ? &context : NULL);
    unload(second);
    check_call(first.instance, 999, 0, NULL);
    unload(first);
    if (round % 20 == 0) print_usage();
  }
}

static void idle(void) {
  const Loaded loaded = load(0);
  check_call(loaded.instance, ROWS, 0, NULL);
  usleep(200000);
  const clock_t before = clock();
  usleep(300000);
  printf("%ld %ld\n", count_entries("/proc/self/task"), (long)(clock() - before));
}

int main(int count, char** arguments) {
  REQUIRE(count > 1);
  read_answers();
  if (strcmp(arguments[1], "allocations") == 0) lack_allocations();
  if (strcmp(arguments[1], "address-space") == 0) lack_address_space();
  if (strcmp(arguments[1], "threads") == 0) lack_threads(strtol(arguments[2], NULL, 10));
  if (strcmp(arguments[1], "unload") == 0) load_and_unload();
  if (strcmp(arguments[1], "idle") == 0) idle();
  return 0;
}
