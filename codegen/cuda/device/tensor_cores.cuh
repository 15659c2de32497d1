// Tensor-core products of one warp, and the copies that feed them. The fragments are those that the
// PTX manual gives for mma.m16n8k16 (16-bit floats) and mma.m16n8k8 (tf32).

__device__ inline u32 shared_address(const void* place) {
  return u32(__cvta_generic_to_shared(place));
}

// Starts a copy to shared memory, of zeros unless `valid`. Then `from` is not read.
template <int kBytes>
__device__ void copy_async(void* to, const void* from, bool valid) {
  const u32 size = valid ? kBytes : 0;
  const u64 source = __cvta_generic_to_global(from);
  if constexpr (kBytes == 16) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(to)),
                 "l"(source), "r"(size)
                 : "memory");
  } else {
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;" ::"r"(shared_address(to)),
                 "l"(source), "n"(kBytes), "r"(size)
                 : "memory");
  }
}
__device__ inline void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }
// Until no more than this many of the thread's committed groups are under way.
template <int kPending>
__device__ void await_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
}

// Four matrices of 8 rows of 16 bytes. Lane `8 * m + r` names row r of matrix m.
template <bool kTransposed>
__device__ void load_matrices(u32 (&to)[4], const void* row) {
  if constexpr (kTransposed) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "r"(shared_address(row))
                 : "memory");
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "r"(shared_address(row))
                 : "memory");
  }
}

// Adds to a 16 by 8 tile the product of 32 bytes of depth. For f32, the operands are tf32.
template <class T>
__device__ void multiply_tile(f32 (&sums)[4], const u32 (&a)[4], u32 b0, u32 b1);
#define MULTIPLY_TILE(T, instruction)                                                           \
  template <>                                                                                   \
  __device__ inline void multiply_tile<T>(f32(&sums)[4], const u32(&a)[4], u32 b0, u32 b1) {    \
    asm volatile(instruction " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
                 : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])                   \
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));               \
  }
MULTIPLY_TILE(f16, "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32")
MULTIPLY_TILE(bf16, "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32")
MULTIPLY_TILE(f32, "mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32")
#undef MULTIPLY_TILE

__device__ inline u32 to_tf32(f32 x) {
  u32 bits;
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(x));
  return bits;
}
