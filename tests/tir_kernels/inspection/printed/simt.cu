#include <cuda_fp16.h>
using uchar = unsigned char;

__forceinline__ __device__ void block_sync() {
  asm volatile("bar.sync 0;" :  :  : "memory");
}

extern "C" __global__ void __launch_bounds__(32, 1) main_kernel(half* __restrict__ A, half* __restrict__ B, half* __restrict__ C_ptr, int K, int M, int N) {
  int block_index = ((int)blockIdx.x);
  int thread = ((int)threadIdx.x);
  extern __shared__ __align__(1024) uchar shared[];
  int i_0_tiles = ((M + 31) >> 5);
  int j_0_tiles = ((N + 31) >> 5);
  int band = (block_index / j_0_tiles);
  int in_band = (block_index - (band * j_0_tiles));
  int band_rows = min(1, (i_0_tiles - band));
  int band_column = (in_band / band_rows);
  int i_0 = (band + (in_band % band_rows));
  int j_0 = (((band % 2) == 0) ? band_column : ((j_0_tiles - band_column) - 1));
  float Sum_local[32];
  #pragma unroll
  for (int i_2_init = 0; i_2_init < 4; ++i_2_init) {
    #pragma unroll
    for (int j_2_init = 0; j_2_init < 8; ++j_2_init) {
      Sum_local[((i_2_init * 8) + j_2_init)] = 0x0p+0f/*0.000000e+00*/;
    }
  }
  for (int k_0 = 0; k_0 < ((K + 7) >> 3); ++k_0) {
    block_sync();
    for (int batch = 0; batch < 1; ++batch) {
      #pragma unroll
      for (int turn = 0; turn < 8; ++turn) {
        half condval;
        if (((((i_0 * 32) + (turn * 4)) + (thread / 8)) < M) && (((k_0 * 8) + (thread % 8)) < K)) {
          condval = A[(((k_0 * 8) + ((((i_0 * 32) + (turn * 4)) + (thread / 8)) * K)) + (thread % 8))];
        } else {
          condval = __float2half_rn(0x0p+0f/*0.000000e+00*/);
        }
        ((half*)shared)[((turn * 40) + thread)] = condval;
      }
    }
    for (int batch_1 = 0; batch_1 < 1; ++batch_1) {
      #pragma unroll
      for (int turn_1 = 0; turn_1 < 8; ++turn_1) {
        half condval_1;
        if (((((j_0 * 32) + (turn_1 * 4)) + (thread / 8)) < N) && (((k_0 * 8) + (thread % 8)) < K)) {
          condval_1 = B[(((k_0 * 8) + ((((j_0 * 32) + (turn_1 * 4)) + (thread / 8)) * K)) + (thread % 8))];
        } else {
          condval_1 = __float2half_rn(0x0p+0f/*0.000000e+00*/);
        }
        ((half*)shared)[((((turn_1 * 32) + ((turn_1 >> 1) * 8)) + thread) + 384)] = condval_1;
      }
    }
    block_sync();
    #pragma unroll 1
    for (int k_1_0 = 0; k_1_0 < 1; ++k_1_0) {
      alignas(64) half A_fragment[32];
      alignas(64) half B_fragment[64];
      #pragma unroll
      for (int ax0 = 0; ax0 < 4; ++ax0) {
        *(uint4*)(A_fragment + (ax0 * 8)) = *(uint4*)(((half*)shared) + (((thread / 4) * 40) + (ax0 * 8)));
      }
      #pragma unroll
      for (int ax0_1 = 0; ax0_1 < 8; ++ax0_1) {
        *(uint4*)(B_fragment + (ax0_1 * 8)) = *(uint4*)(((half*)shared) + ((((thread % 4) * 72) + (ax0_1 * 8)) + 384));
      }
      #pragma unroll
      for (int k_1_1 = 0; k_1_1 < 8; ++k_1_1) {
        #pragma unroll
        for (int i_2 = 0; i_2 < 4; ++i_2) {
          #pragma unroll
          for (int j_2 = 0; j_2 < 8; ++j_2) {
            Sum_local[((i_2 * 8) + j_2)] = (Sum_local[((i_2 * 8) + j_2)] + (((float)A_fragment[((i_2 * 8) + k_1_1)]) * ((float)B_fragment[((j_2 * 8) + k_1_1)])));
          }
        }
      }
    }
  }
  #pragma unroll
  for (int ax0_2 = 0; ax0_2 < 4; ++ax0_2) {
    #pragma unroll
    for (int ax1 = 0; ax1 < 8; ++ax1) {
      if (((((i_0 * 32) + ((thread / 4) * 4)) + ax0_2) < M) && ((((j_0 * 32) + ((thread % 4) * 8)) + ax1) < N)) {
        C_ptr[((((j_0 * 32) + ((thread % 4) * 8)) + ((((i_0 * 32) + ((thread / 4) * 4)) + ax0_2) * N)) + ax1)] = ((half)Sum_local[((ax0_2 * 8) + ax1)]);
      }
    }
  }
}
