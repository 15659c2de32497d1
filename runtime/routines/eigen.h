// Eigen, as the routines that factorise matrices use it: in double precision, without exceptions
// and without libstdc++ at link time. Each task of such a routine is one matrix of a batch.
#pragma once

#include <pthread.h>
#include <sched.h>
#include <setjmp.h>
#include <stdlib.h>

#include <complex>
#include <utility>

#include "runtime/routines/routine.h"

namespace tensmith::runtime {

// What a task leaves in its entry of the last result, an i32 for each matrix. As in LAPACK, a
// positive number is the row at which the factorisation broke down. ops/matrices.cpp reads these.
enum Info : int32_t { succeeded = 0, out_of_memory = -1, not_finite = -2, not_converged = -3 };

// Where a thread resumes if Eigen cannot allocate. Thread-local storage would not do, since it
// allocates too, and aborts if it cannot.
class Recovery {
 public:
  Recovery() {
    const pthread_t self = pthread_self();
    for (int i = 0;; i = (i + 1) % slot_count) {
      // A slot that is this thread's already is one that a fork left behind.
      pthread_t owner = 0;
      if (__atomic_compare_exchange_n(&slots_[i].owner, &owner, self, false, __ATOMIC_ACQUIRE,
                                      __ATOMIC_RELAXED) ||
          owner == self) {
        slot_ = &slots_[i];
        slot_->point = &point;
        return;
      }
      if (i == slot_count - 1) sched_yield();
    }
  }
  ~Recovery() { __atomic_store_n(&slot_->owner, 0, __ATOMIC_RELEASE); }
  Recovery(const Recovery&) = delete;
  Recovery& operator=(const Recovery&) = delete;

  [[noreturn]] static void resume() {
    const Slot* slot = slots_;
    while (__atomic_load_n(&slot->owner, __ATOMIC_RELAXED) != pthread_self()) ++slot;
    longjmp(*slot->point, 1);
  }

  jmp_buf point;

 private:
  struct Slot {
    pthread_t owner;
    jmp_buf* point;
  };
  static constexpr int slot_count = 256;
  static inline Slot slots_[slot_count];
  Slot* slot_;
};

// `task(index)` gives the `Info` of one matrix. A failed allocation abandons what the task holds,
// so the `bytes` that it needs in all are tried first.
template <class Task>
void for_each_matrix(const RoutineArguments& call, int32_t* infos, int64_t bytes, Task task) {
  for (int64_t index = call.begin; index < call.end; ++index) infos[index] = out_of_memory;
  void* volatile trial = malloc(bytes + 1);
  if (trial == nullptr) return;
  free(trial);
  Recovery recovery;
  if (setjmp(recovery.point) != 0) return;
  for (int64_t index = call.begin; index < call.end; ++index) infos[index] = task(index);
}

}  // namespace tensmith::runtime

// Eigen has no hook for a failed allocation. The macro turns its calls into calls of this function,
// and its own definition into an overload that nothing calls.
namespace Eigen::internal {
struct NoMemory {};
[[noreturn]] inline void recover(NoMemory /*cause*/) { tensmith::runtime::Recovery::resume(); }
}  // namespace Eigen::internal
#define throw_std_bad_alloc() recover(NoMemory())

#define EIGEN_MPL2_ONLY
#define EIGEN_NO_DEBUG
#define EIGEN_NO_IO
// Block sizes decide the order of sums, so they must not depend on the machine.
#define EIGEN_NO_CPUID
#define EIGEN_DEFAULT_L1_CACHE_SIZE (32 << 10)
#define EIGEN_DEFAULT_L2_CACHE_SIZE (512 << 10)
#define EIGEN_DEFAULT_L3_CACHE_SIZE (2 << 20)
#include <eigen3/Eigen/Core>

namespace tensmith::runtime {

using Eigen::Index;
using Complex = std::complex<double>;
template <class T>
using Matrix = Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic>;
template <class T>
using Vector = Eigen::Matrix<T, Eigen::Dynamic, 1>;
template <class T>
using Stored = Eigen::Map<Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>>;

// Matrix number `index` of an operand or a result.
template <class T>
Stored<T> stored(const RoutineArguments& call, int position, int64_t index, Index rows,
                 Index columns) {
  return {call.buffer<T>(position) + index * rows * columns, rows, columns};
}

// The size by which LAPACK chooses pivots.
inline double magnitude(double x) { return std::abs(x); }
inline double magnitude(const Complex& x) { return std::abs(x.real()) + std::abs(x.imag()); }

// Divides by a power of two, and gives it, so that no square overflows. NaN if an entry is not
// finite.
template <class T>
double normalize(Matrix<T>& a) {
  Eigen::Map<Eigen::ArrayXd> parts(reinterpret_cast<double*>(a.data()),
                                   a.size() * (sizeof(T) / sizeof(double)));  // NOLINT(*-sizeof-*)
  if (parts.size() == 0) return 1;
  if ((parts * 0).sum() != 0) return NAN;
  int exponent = 0;
  frexp(parts.abs().maxCoeff(), &exponent);
  const double scale = ldexp(1, std::clamp(exponent, -1000, 1000));
  parts *= 1 / scale;
  return scale;
}

}  // namespace tensmith::runtime

// Defines the routines matrix_<name> and matrix_<name>_complex by the function template <name>.
#define TENSMITH_MATRIX_ROUTINE(name)                                        \
  TENSMITH_ROUTINE(matrix_##name) { tensmith::runtime::name<double>(call); } \
  TENSMITH_ROUTINE(matrix_##name##_complex) { tensmith::runtime::name<std::complex<double>>(call); }
