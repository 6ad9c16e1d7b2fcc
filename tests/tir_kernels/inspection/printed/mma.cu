// Problem
//   A: float16[M, K], B: float16[N, K], C: float16[M, N]
//   Sum[vi, vj] = float32(0)
//   Sum[vi, vj] = Sum[vi, vj] + float32(A[vi, vk]) * float32(B[vj, vk])
//   C[vi, vj] = float16(Sum[vi, vj])
//
// Schedule of main_kernel, for sm_90a
//   A CTA has 256 threads, and each step takes 128 of M, 256 of N and 64 of K.
//   It multiplies with mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32.
//   The pipeline of A_tile and B_tile has 3 stages, filled by cp.async.
//   Tiles are taken in bands of 8, so that they share their operands in L2.
//
// Shared memory, 147,456 bytes
//    offset    bytes  buffer
//         0    49152  A_tile  float16 3 x 128 x 64, 128-byte swizzle
//     49152    98304  B_tile  float16 3 x 256 x 64, 128-byte swizzle

#include "ptx.cuh"

enum : int {
  TILE_M = 128,
  TILE_N = 256,
  TILE_K = 64,
  STAGES = 3,
  A_TILE_OFFSET = 0,
  B_TILE_OFFSET = 49152,
  A_TILE_STAGE_BYTES = 16384,
  A_TILE_TURN_BYTES = 4096,
  B_TILE_STAGE_BYTES = 32768,
  B_TILE_TURN_BYTES = 4096,
  A_TILE_WORKER_BYTES = 8192,
  A_TILE_GROUP_BYTES = 2048,
  B_TILE_WORKER_BYTES = 8192,
  B_TILE_GROUP_BYTES = 2048,
};

extern "C" __global__ void __launch_bounds__(256, 1) main_kernel(half* __restrict__ A, half* __restrict__ B,
    half* __restrict__ C, int K, int M, int N) {
  const int block_index = blockIdx.x;
  const int thread = threadIdx.x;
  extern __shared__ __align__(1024) uint8_t shared[];
  const int shared_base = shared_address(&shared[0]);
  const SharedRegion A_tile{shared_base, A_TILE_OFFSET};
  const SharedRegion B_tile{shared_base, B_TILE_OFFSET};
  const int worker = warp_uniform(thread >> 5);
  const int i_tiles = ceil_div<TILE_M>(M);
  const int j_tiles = ceil_div<TILE_N>(N);
  const int band = block_index / (j_tiles * 8);
  const int in_band = block_index - band * j_tiles * 8;
  const int band_rows = min(8, i_tiles - band * 8);
  const int band_column = in_band / band_rows;
  const int i_tile = band * 8 + in_band % band_rows;
  const int j_tile = band % 2 == 0 ? band_column : j_tiles - band_column - 1;
  float Sum_local[128];

  // Initialise Sum_local.
  #pragma unroll
  for (int element = 0; element < 128; ++element) Sum_local[element] = 0.0f;

  // Fill the first stages: copy A and B into A_tile and B_tile by cp.async.
  for (int early = 0; early < 2; ++early) {
    #pragma unroll
    for (int turn = 0; turn < 4; ++turn) {
      const int m = i_tile * TILE_M + turn * 32 + (thread >> 3);
      const int k = early * TILE_K + (thread & 7) * 8;
      const int swizzled = (thread & 7) ^ ((thread & 63) >> 3);
      const int A_tile_address =
          A_tile.at(early * A_TILE_STAGE_BYTES + turn * A_TILE_TURN_BYTES + (thread >> 3) * 128 + swizzled * 16);
      cp_async_16(A_tile_address, &A[k + m * K], m < M && k < K ? 16 : 0);
    }
    #pragma unroll
    for (int turn = 0; turn < 8; ++turn) {
      const int n = j_tile * TILE_N + turn * 32 + (thread >> 3);
      const int k = early * TILE_K + (thread & 7) * 8;
      const int swizzled = (thread & 7) ^ ((thread & 63) >> 3);
      const int B_tile_address =
          B_tile.at(early * B_TILE_STAGE_BYTES + turn * B_TILE_TURN_BYTES + (thread >> 3) * 128 + swizzled * 16);
      cp_async_16(B_tile_address, &B[k + n * K], n < N && k < K ? 16 : 0);
    }
    cp_async_commit();
  }
  uint32_t A_fragment[16];
  uint32_t B_fragment[16];
  uint32_t A_fragment_odd[16];
  uint32_t B_fragment_odd[16];
  cp_async_wait_1();  // Wait until this thread's copies into A_tile and B_tile have landed, but for the latest group.
  block_sync();  // Wait until all threads have filled their part of A_tile and B_tile.

  // Load A_fragment from A_tile by ldmatrix.
  #pragma unroll
  for (int group = 0; group < 4; ++group) {
    const int swizzled = ((thread & 31) >> 4) ^ (thread & 7);
    const int part = (thread - (thread & 31)) & 3;
    const int A_tile_address = A_tile.at(worker % 8 / 4 * A_TILE_WORKER_BYTES + group * A_TILE_GROUP_BYTES +
        ((thread & 15) >> 3) * 1024 + (thread & 7) * 128 + swizzled * 16 + part * 4);
    ldmatrix_x4(&A_fragment[group * 4], A_tile_address);
  }

  // Load B_fragment from B_tile by ldmatrix.
  #pragma unroll
  for (int group = 0; group < 4; ++group) {
    const int swizzled = ((thread & 15) >> 3) ^ (thread & 7);
    const int part = (thread - (thread & 31)) & 3;
    const int B_tile_address = B_tile.at(worker % 4 * B_TILE_WORKER_BYTES + group * B_TILE_GROUP_BYTES +
        ((thread & 31) >> 4) * 1024 + (thread & 7) * 128 + swizzled * 16 + part * 4);
    ldmatrix_x4(&B_fragment[group * 4], B_tile_address);
  }

  // Mainloop: in each step, load A_fragment_odd, B_fragment_odd, A_fragment and B_fragment from A_tile and B_tile by
  // ldmatrix, then copy A and B into A_tile and B_tile by cp.async, then multiply A_fragment, B_fragment,
  // A_fragment_odd and B_fragment_odd into Sum_local by mma.
  for (int k_step = 0; k_step < ceil_div<TILE_K>(K); ++k_step) {
    #pragma unroll
    for (int pair = 0; pair < 2; ++pair) {
      // Load A_fragment_odd from A_tile by ldmatrix.
      #pragma unroll
      for (int group = 0; group < 4; ++group) {
        const int swizzled = (pair * 4 + ((thread & 31) >> 4) + 2) ^ (thread & 7);
        const int part = (thread - (thread & 31)) & 3;
        const int A_tile_address = A_tile.at(k_step % STAGES * A_TILE_STAGE_BYTES +
            worker % 8 / 4 * A_TILE_WORKER_BYTES + group * A_TILE_GROUP_BYTES + ((thread & 15) >> 3) * 1024 +
            (thread & 7) * 128 + swizzled * 16 + part * 4);
        ldmatrix_x4(&A_fragment_odd[group * 4], A_tile_address);
      }

      // Load B_fragment_odd from B_tile by ldmatrix.
      #pragma unroll
      for (int group = 0; group < 4; ++group) {
        const int swizzled = (pair * 4 + ((thread & 15) >> 3) + 2) ^ (thread & 7);
        const int part = (thread - (thread & 31)) & 3;
        const int B_tile_address = B_tile.at(k_step % STAGES * B_TILE_STAGE_BYTES + worker % 4 * B_TILE_WORKER_BYTES +
            group * B_TILE_GROUP_BYTES + ((thread & 31) >> 4) * 1024 + (thread & 7) * 128 + swizzled * 16 + part * 4);
        ldmatrix_x4(&B_fragment_odd[group * 4], B_tile_address);
      }

      // Copy A into A_tile by cp.async.
      if (pair == 0) {
        #pragma unroll
        for (int turn = 0; turn < 4; ++turn) {
          const int m = i_tile * TILE_M + turn * 32 + (thread >> 3);
          const int k = k_step * TILE_K + (thread & 7) * 8 + 128;
          const int swizzled = (thread & 7) ^ ((thread & 63) >> 3);
          const int A_tile_address = A_tile.at((k_step + 2) % STAGES * A_TILE_STAGE_BYTES + turn * A_TILE_TURN_BYTES +
              (thread >> 3) * 128 + swizzled * 16);
          const void* source = &A[k_step * TILE_K + (thread & 7) * 8 + m * K + 128];
          cp_async_16(A_tile_address, source, m < M && k < K ? 16 : 0);
        }
      }

      // Multiply A_fragment and B_fragment into Sum_local by mma.
      #pragma unroll
      for (int i_mma = 0; i_mma < 4; ++i_mma) {
        #pragma unroll
        for (int j_mma = 0; j_mma < 8; ++j_mma) {
          mma_m16n8k16_row_col_f32_f16_f16_f32(&Sum_local[i_mma * 32 + j_mma * 4], &A_fragment[i_mma * 4],
              &B_fragment[j_mma * 2], &Sum_local[i_mma * 32 + j_mma * 4]);
        }
      }
      if (pair == 1) {
        // Wait until this thread's copies into A_tile and B_tile have landed, but for the latest group.
        cp_async_wait_1();
        block_sync();  // Wait until all threads have finished with A_tile and B_tile.
      }

      // Load A_fragment from A_tile by ldmatrix.
      #pragma unroll
      for (int group = 0; group < 4; ++group) {
        const int swizzled = (((pair + 1) & 1) * 4 + ((thread & 31) >> 4)) ^ (thread & 7);
        const int part = (thread - (thread & 31)) & 3;
        const int part_2 = ((pair + 1) >> 1) + k_step;
        const int A_tile_address = A_tile.at(part_2 % 3 * A_TILE_STAGE_BYTES + worker % 8 / 4 * A_TILE_WORKER_BYTES +
            group * A_TILE_GROUP_BYTES + ((thread & 15) >> 3) * 1024 + (thread & 7) * 128 + swizzled * 16 + part * 4);
        ldmatrix_x4(&A_fragment[group * 4], A_tile_address);
      }

      // Load B_fragment from B_tile by ldmatrix.
      #pragma unroll
      for (int group = 0; group < 4; ++group) {
        const int swizzled = (((pair + 1) & 1) * 4 + ((thread & 15) >> 3)) ^ (thread & 7);
        const int part = (thread - (thread & 31)) & 3;
        const int part_2 = ((pair + 1) >> 1) + k_step;
        const int B_tile_address = B_tile.at(part_2 % 3 * B_TILE_STAGE_BYTES + worker % 4 * B_TILE_WORKER_BYTES +
            group * B_TILE_GROUP_BYTES + ((thread & 31) >> 4) * 1024 + (thread & 7) * 128 + swizzled * 16 + part * 4);
        ldmatrix_x4(&B_fragment[group * 4], B_tile_address);
      }

      // Copy B into B_tile by cp.async.
      if (pair == 0) {
        #pragma unroll
        for (int turn = 0; turn < 8; ++turn) {
          const int n = j_tile * TILE_N + turn * 32 + (thread >> 3);
          const int k = k_step * TILE_K + (thread & 7) * 8 + 128;
          const int swizzled = (thread & 7) ^ ((thread & 63) >> 3);
          const int B_tile_address = B_tile.at((k_step + 2) % STAGES * B_TILE_STAGE_BYTES + turn * B_TILE_TURN_BYTES +
              (thread >> 3) * 128 + swizzled * 16);
          const void* source = &B[k_step * TILE_K + (thread & 7) * 8 + n * K + 128];
          cp_async_16(B_tile_address, source, n < N && k < K ? 16 : 0);
        }
        cp_async_commit();
      }

      // Multiply A_fragment_odd and B_fragment_odd into Sum_local by mma.
      #pragma unroll
      for (int i_mma = 0; i_mma < 4; ++i_mma) {
        #pragma unroll
        for (int j_mma = 0; j_mma < 8; ++j_mma) {
          mma_m16n8k16_row_col_f32_f16_f16_f32(&Sum_local[i_mma * 32 + j_mma * 4], &A_fragment_odd[i_mma * 4],
              &B_fragment_odd[j_mma * 2], &Sum_local[i_mma * 32 + j_mma * 4]);
        }
      }
    }
  }
  cp_async_wait_0();  // Wait until this thread's copies into A_tile and B_tile have landed.
  block_sync();  // Wait until all threads have finished with A_tile and B_tile.

  // Epilogue: compute C from Sum_local.
  #pragma unroll
  for (int pair = 0; pair < 64; ++pair) {
    const int m = i_tile * TILE_M + worker % 8 / 4 * 64 + (pair >> 4) * 16 + (pair & 1) * 8 + ((thread & 31) >> 2);
    if (m < M) {
      const int n = j_tile * TILE_N + worker % 4 * 64 + ((pair & 15) >> 1) * 8 + (thread & 3) * 2;
      if (n < N) {
        vector_at<half2>(C[n + m * N]) = bit_cast<half2>(pack_f16x2(Sum_local[pair * 2], Sum_local[pair * 2 + 1]));
      }
    }
  }
}
