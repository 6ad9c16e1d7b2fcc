#ifdef __CUDACC_RTC__
using uint32_t = unsigned int;
#else
#include <cstdint>
#endif
#include <cuda_fp16.h>
using uchar = unsigned char;
using uint = unsigned int;

__forceinline__ __device__ uint32_t pack_f16x2(float low, float high) {
  uint32_t pair; asm volatile("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(low), "f"(high)); return pair;
}
__forceinline__ __device__ void cp_async_wait_0() {
  asm volatile("cp.async.wait_group 0;" :  :  : "memory");
}
__forceinline__ __device__ void mma_m16n8k16_row_col_f32_f16_f16_f32(float& d0, float& d1, float& d2, float& d3, uint32_t a0, uint32_t a1, uint32_t a2, uint32_t a3, uint32_t b0, uint32_t b1, float c0, float c1, float c2, float c3) {
  asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%10, %11, %12, %13};" : "=f"(d0), "=f"(d1), "=f"(d2), "=f"(d3) : "r"(a0), "r"(a1), "r"(a2), "r"(a3), "r"(b0), "r"(b1), "f"(c0), "f"(c1), "f"(c2), "f"(c3));
}
__forceinline__ __device__ void block_sync() {
  asm volatile("bar.sync 0;" :  :  : "memory");
}
__forceinline__ __device__ void cp_async_commit() {
  asm volatile("cp.async.commit_group;" :  :  : "memory");
}
__forceinline__ __device__ void cp_async_16(uint32_t address, const void* source, uint32_t valid) {
  asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;" :  : "r"(address), "l"(source), "r"(valid) : "memory");
}
__forceinline__ __device__ void cp_async_wait_1() {
  asm volatile("cp.async.wait_group 1;" :  :  : "memory");
}
__forceinline__ __device__ int warp_uniform(int value) {
  int first; asm volatile("shfl.sync.idx.b32 %0, %1, 0, 31, 0xffffffff;" : "=r"(first) : "r"(value)); return first;
}
__forceinline__ __device__ void ldmatrix_x4(uint32_t& r0, uint32_t& r1, uint32_t& r2, uint32_t& r3, uint32_t address) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];" : "=r"(r0), "=r"(r1), "=r"(r2), "=r"(r3) : "r"(address) : "memory");
}
__forceinline__ __device__ uint32_t shared_address(const void* pointer) {
  uint32_t address; asm volatile("{ .reg .u64 wide; cvta.to.shared.u64 wide, %1; cvt.u32.u64 %0, wide; }" : "=r"(address) : "l"(pointer)); return address;
}

extern "C" __global__ void __launch_bounds__(128, 1) main_kernel(half* __restrict__ A, half* __restrict__ B, half* __restrict__ C_ptr, int K, int M, int N) {
  int block_index = ((int)blockIdx.x);
  int thread = ((int)threadIdx.x);
  extern __shared__ __align__(1024) uchar shared[];
  int shared_base = ((int)shared_address((&(shared[0]))));
  int worker = warp_uniform((thread >> 5));
  int i_0_tiles = ((M + 127) >> 7);
  int j_0_tiles = ((N + 127) >> 7);
  int band = (block_index / (j_0_tiles * 8));
  int in_band = (block_index - ((band * j_0_tiles) * 8));
  int band_rows = min(8, (i_0_tiles - (band * 8)));
  int band_column = (in_band / band_rows);
  int i_0 = ((band * 8) + (in_band % band_rows));
  int j_0 = (((band % 2) == 0) ? band_column : ((j_0_tiles - band_column) - 1));
  float Sum_local[128];
  #pragma unroll
  for (int element = 0; element < 128; ++element) {
    Sum_local[element] = 0x0p+0f/*0.000000e+00*/;
  }
  for (int early = 0; early < 2; ++early) {
    #pragma unroll
    for (int turn = 0; turn < 8; ++turn) {
      cp_async_16(((uint)(((((early * 16384) + (turn * 2048)) + ((thread >> 3) * 128)) + (((thread & 7) ^ ((thread & 63) >> 3)) * 16)) + shared_base)), (&(A[(((early * 64) + ((thread & 7) * 8)) + ((((i_0 * 128) + (turn * 16)) + (thread >> 3)) * K))])), ((uint)((((((i_0 * 128) + (turn * 16)) + (thread >> 3)) < M) && (((early * 64) + ((thread & 7) * 8)) < K)) ? 16 : 0)));
    }
    #pragma unroll
    for (int turn_1 = 0; turn_1 < 8; ++turn_1) {
      cp_async_16(((uint)((((((early * 16384) + (turn_1 * 2048)) + ((thread >> 3) * 128)) + (((thread & 7) ^ ((thread & 63) >> 3)) * 16)) + shared_base) + 49152)), (&(B[(((early * 64) + ((thread & 7) * 8)) + ((((j_0 * 128) + (turn_1 * 16)) + (thread >> 3)) * K))])), ((uint)((((((j_0 * 128) + (turn_1 * 16)) + (thread >> 3)) < N) && (((early * 64) + ((thread & 7) * 8)) < K)) ? 16 : 0)));
    }
    cp_async_commit();
  }
  for (int k_0 = 0; k_0 < ((K + 63) >> 6); ++k_0) {
    cp_async_wait_1();
    block_sync();
    #pragma unroll
    for (int turn_2 = 0; turn_2 < 8; ++turn_2) {
      cp_async_16(((uint)(((((((k_0 + 2) % 3) * 16384) + (turn_2 * 2048)) + ((thread >> 3) * 128)) + (((thread & 7) ^ ((thread & 63) >> 3)) * 16)) + shared_base)), (&(A[((((k_0 * 64) + ((thread & 7) * 8)) + ((((i_0 * 128) + (turn_2 * 16)) + (thread >> 3)) * K)) + 128)])), ((uint)((((((i_0 * 128) + (turn_2 * 16)) + (thread >> 3)) < M) && ((((k_0 * 64) + ((thread & 7) * 8)) + 128) < K)) ? 16 : 0)));
    }
    #pragma unroll
    for (int turn_3 = 0; turn_3 < 8; ++turn_3) {
      cp_async_16(((uint)((((((((k_0 + 2) % 3) * 16384) + (turn_3 * 2048)) + ((thread >> 3) * 128)) + (((thread & 7) ^ ((thread & 63) >> 3)) * 16)) + shared_base) + 49152)), (&(B[((((k_0 * 64) + ((thread & 7) * 8)) + ((((j_0 * 128) + (turn_3 * 16)) + (thread >> 3)) * K)) + 128)])), ((uint)((((((j_0 * 128) + (turn_3 * 16)) + (thread >> 3)) < N) && ((((k_0 * 64) + ((thread & 7) * 8)) + 128) < K)) ? 16 : 0)));
    }
    cp_async_commit();
    #pragma unroll
    for (int k_1_0 = 0; k_1_0 < 4; ++k_1_0) {
      uint A_fragment[16];
      uint B_fragment[16];
      #pragma unroll
      for (int group = 0; group < 4; ++group) {
        ldmatrix_x4(A_fragment[(group * 4)], A_fragment[((group * 4) + 1)], A_fragment[((group * 4) + 2)], A_fragment[((group * 4) + 3)], ((uint)(((((((((k_0 % 3) * 16384) + (((worker % 4) / 2) * 8192)) + (group * 2048)) + (((thread & 15) >> 3) * 1024)) + ((thread & 7) * 128)) + ((((k_1_0 * 2) + ((thread & 31) >> 4)) ^ (thread & 7)) * 16)) + (((thread - (thread & 31)) & 3) * 4)) + shared_base)));
      }
      #pragma unroll
      for (int group_1 = 0; group_1 < 4; ++group_1) {
        ldmatrix_x4(B_fragment[(group_1 * 4)], B_fragment[((group_1 * 4) + 1)], B_fragment[((group_1 * 4) + 2)], B_fragment[((group_1 * 4) + 3)], ((uint)((((((((((k_0 % 3) * 16384) + ((worker % 2) * 8192)) + (group_1 * 2048)) + (((thread & 31) >> 4) * 1024)) + ((thread & 7) * 128)) + ((((k_1_0 * 2) + ((thread & 15) >> 3)) ^ (thread & 7)) * 16)) + (((thread - (thread & 31)) & 3) * 4)) + shared_base) + 49152)));
      }
      #pragma unroll
      for (int i_2_0 = 0; i_2_0 < 4; ++i_2_0) {
        #pragma unroll
        for (int j_2_0 = 0; j_2_0 < 8; ++j_2_0) {
          mma_m16n8k16_row_col_f32_f16_f16_f32(Sum_local[((i_2_0 * 32) + (j_2_0 * 4))], Sum_local[(((i_2_0 * 32) + (j_2_0 * 4)) + 1)], Sum_local[(((i_2_0 * 32) + (j_2_0 * 4)) + 2)], Sum_local[(((i_2_0 * 32) + (j_2_0 * 4)) + 3)], A_fragment[(i_2_0 * 4)], A_fragment[((i_2_0 * 4) + 1)], A_fragment[((i_2_0 * 4) + 2)], A_fragment[((i_2_0 * 4) + 3)], B_fragment[(j_2_0 * 2)], B_fragment[((j_2_0 * 2) + 1)], Sum_local[((i_2_0 * 32) + (j_2_0 * 4))], Sum_local[(((i_2_0 * 32) + (j_2_0 * 4)) + 1)], Sum_local[(((i_2_0 * 32) + (j_2_0 * 4)) + 2)], Sum_local[(((i_2_0 * 32) + (j_2_0 * 4)) + 3)]);
        }
      }
    }
  }
  cp_async_wait_0();
  block_sync();
  #pragma unroll
  for (int pair = 0; pair < 64; ++pair) {
    if (((((((i_0 * 128) + (((worker % 4) / 2) * 64)) + ((pair >> 4) * 16)) + ((pair & 1) * 8)) + ((thread & 31) >> 2)) < M) && (((((j_0 * 128) + ((worker % 2) * 64)) + (((pair & 15) >> 1) * 8)) + ((thread & 3) * 2)) < N)) {
        uint v_ = pack_f16x2(Sum_local[(pair * 2)], Sum_local[((pair * 2) + 1)]);
      *(half2*)(C_ptr + (((((j_0 * 128) + ((worker % 2) * 64)) + (((pair & 15) >> 1) * 8)) + ((thread & 3) * 2)) + ((((((i_0 * 128) + (((worker % 4) / 2) * 64)) + ((pair >> 4) * 16)) + ((pair & 1) * 8)) + ((thread & 31) >> 2)) * N))) = (*(half2 *)(&(v_)));
    }
  }
}
