// Problem
//   A: bfloat16[M, K], B: bfloat16[groups, N, K], offsets: int32[groups], C: bfloat16[M, N]
//   Sum[vg, vi, vj] = float32(0)
//   Sum[vg, vi, vj] = Sum[vg, vi, vj] + float32(A[vi, vk]) * float32(B[vg, vj, vk])
//   C[vi, vj] = if_then_else(if_then_else(vg > 0, offsets[vg - 1], 0) <= vi and vi < if_then_else(vg < groups - 1,
//     offsets[vg], M), bfloat16(select(vi < offsets[vg], Sum[vg, vi, vj], float32(0))), C[vi, vj])
//
// Schedule of main_kernel, for sm_90a
//   A CTA has 256 threads, and each step takes 64 of M, 32 of N and 64 of K.
//   It multiplies with wgmma.mma_async.sync.aligned.m64n32k16.f32.bf16.bf16.
//   The pipeline of A_tile and B_tile has 4 stages, filled by TMA.
//   Its roles are Consumers (threads 0 to 127) and Producer (one thread of warp 4).
//   Tiles are taken in bands of 8, so that they share their operands in L2.
//   CTAs are persistent: each takes tile after tile.
//
// Shared memory, 53,312 bytes
//    offset    bytes  buffer
//         0    32768  A_tile     bfloat16 4 x 64 x 64, 128-byte swizzle
//     32768    16384  B_tile     bfloat16 4 x 32 x 64, 128-byte swizzle
//     49152     4096  C_staging  bfloat16 4 x 1 x 16 x 32, 64-byte swizzle
//     53248       32  full       mbarriers: TMA has filled this stage of A_tile and B_tile
//     53280       32  empty      mbarriers: the consumers have read this stage of A_tile and B_tile

#include "ptx.cuh"

enum : int {
  TILE_M = 64,
  TILE_N = 32,
  TILE_K = 64,
  STAGES = 4,
  A_TILE_OFFSET = 0,
  B_TILE_OFFSET = 32768,
  C_STAGING_OFFSET = 49152,
  FULL_OFFSET = 53248,
  EMPTY_OFFSET = 53280,
  A_TILE_STAGE_BYTES = 8192,
  B_TILE_STAGE_BYTES = 4096,
  C_STAGING_WARP_BYTES = 1024,
  STAGE_BYTES = 12288,
};

enum : uint64_t {
  A_TILE_LAYOUT = matrix_layout(/*leading_bytes=*/16, /*stride_bytes=*/1024, /*swizzle_bytes=*/128),
  B_TILE_LAYOUT = matrix_layout(/*leading_bytes=*/16, /*stride_bytes=*/1024, /*swizzle_bytes=*/128),
};

static __forceinline__ __device__ int wave_count(int sm_count, int M, int groups, int N, int block_index) {
  return (max(sm_count, 1) + ((M + 63) / 64 + groups) * ceil_div<TILE_N>(N) - block_index - 1) / max(sm_count, 1);
}

static __forceinline__ __device__ int k_step_count(int i_tile, int group_start, int group_used, int K) {
  return i_tile * TILE_M + group_start < group_used ? ceil_div<TILE_K>(K) : 1;
}

// Stage C_results in C_staging by stmatrix, then store C_staging to C by TMA, then copy C_results to C.
static __forceinline__ __device__ void copy_C(SharedRegion C_staging, uint32_t* C_results, const CUtensorMap& C_map,
    nv_bfloat16* C, int stored_i_tile, int thread, int stored_group_start, int stored_group_end, int stored_j_tile,
    int N, int64_t C_stride0) {
  if (stored_i_tile * TILE_M + ((thread & 127) >> 5) * 16 + stored_group_start < stored_group_end &&
      stored_i_tile * TILE_M + ((thread & 127) >> 5) * 16 + stored_group_start + 15 < stored_group_end) {
    if (thread % 32 == 0) tma_store_wait_read_0();  // Wait until the TMA stores have read C_staging.
    warp_sync();  // Wait for the warp's other lanes.
    #pragma unroll
    for (int group = 0; group < 2; ++group) {
      const int swizzled = (group * 2 + ((thread & 31) >> 4)) ^ ((thread & 7) >> 1);
      const int C_staging_address = C_staging.at(
          (thread >> 5) * C_STAGING_WARP_BYTES + ((thread & 15) >> 3) * 512 + (thread & 7) * 64 + swizzled * 16);
      stmatrix_x4(C_staging_address, &C_results[group * 4]);
    }
    proxy_fence();
    warp_sync();  // Wait for the warp's other lanes.
    if (thread % 32 == 0) {
      const int C_row = stored_i_tile * TILE_M + ((thread & 127) >> 5) * 16 + stored_group_start;
      const int C_staging_address = C_staging.at((thread >> 5) * C_STAGING_WARP_BYTES);
      tma_store_2d(&C_map, stored_j_tile * TILE_N, C_row, C_staging_address);
      tma_store_commit();
    }
  } else {
    #pragma unroll
    for (int pair = 0; pair < 8; ++pair) {
      if (stored_i_tile * TILE_M + ((thread & 127) >> 5) * 16 + (pair & 1) * 8 + ((thread & 31) >> 2) +
          stored_group_start < stored_group_end) {
        if (stored_j_tile * TILE_N + (pair >> 1) * 8 + (thread & 3) * 2 < N) {
          const int64_t part = (int64_t(thread) & 127) >> 5;
          const int64_t part_2 = (int64_t(thread) & 31) >> 2;
          const int64_t C_index = int64_t(stored_j_tile) * 32 + (int64_t(pair) >> 1) * 8 + (int64_t(thread) & 3) * 2 +
              (int64_t(stored_i_tile) * 64 + part * 16 + (int64_t(pair) & 1) * 8 + part_2 + stored_group_start) *
                  C_stride0;
          vector_at<nv_bfloat162>(C[C_index]) = bit_cast<nv_bfloat162>(C_results[pair]);
        }
      }
    }
    if (thread % 32 == 0) tma_store_commit();
  }
}

// Work out group, tiles_passed and tile.
static __forceinline__ __device__ void find_group(int* offsets, int wave, int sm_count, int block_index, int& group,
    int groups, int M, int N, int& tiles_passed, int& tile) {
  tile = wave * max(sm_count, 1) + block_index;
  int is_behind = 1;
  #pragma unroll 1
  while (is_behind != 0 && group < groups) {
    const int next_g = group;
    const int next_group_start = min(max(next_g > 0 ? offsets[int64_t(next_g) - 1] : 0, 0), M);
    const int next_group_end = min(max(next_g < groups - 1 ? offsets[next_g] : M, next_group_start), M);
    const int next_group_tiles = (next_group_end + 63 - next_group_start) / 64 * ceil_div<TILE_N>(N);
    if (tile - tiles_passed < next_group_tiles) {
      is_behind = 0;
    } else {
      tiles_passed += next_group_tiles;
      group += 1;
    }
  }
}

// Work out group_start, group_end, group_used, i_tile and j_tile from a tile's number.
static __forceinline__ __device__ void locate_tile(int* offsets, int g, int M, int groups, int tile, int tiles_passed,
    int N, int& group_start, int& group_end, int& group_used, int& i_tile, int& j_tile) {
  group_start = min(max(g > 0 ? offsets[int64_t(g) - 1] : 0, 0), M);
  group_end = min(max(g < groups - 1 ? offsets[g] : M, group_start), M);
  group_used = offsets[g];
  const int in_group = tile - tiles_passed;
  const int i_tiles = (group_end + 63 - group_start) / 64;
  const int j_tiles = ceil_div<TILE_N>(N);
  const int band = in_group / (j_tiles * 8);
  const int in_band = in_group - band * j_tiles * 8;
  const int band_rows = min(8, i_tiles - band * 8);
  const int band_column = in_band / band_rows;
  i_tile = band * 8 + in_band % band_rows;
  j_tile = band % 2 == 0 ? band_column : j_tiles - band_column - 1;
}

extern "C" __global__ void __launch_bounds__(256, 1) main_kernel(const __grid_constant__ CUtensorMap A_map,
    const __grid_constant__ CUtensorMap B_map, nv_bfloat16* __restrict__ C, const __grid_constant__ CUtensorMap C_map,
    int* __restrict__ offsets, int64_t C_stride0, int K, int M, int N, int groups, int sm_count) {
  const int block_index = blockIdx.x;
  const int thread = threadIdx.x;
  extern __shared__ __align__(1024) uint8_t shared[];
  const int shared_base = shared_address(&shared[0]);
  const SharedRegion A_tile{shared_base, A_TILE_OFFSET};
  const SharedRegion B_tile{shared_base, B_TILE_OFFSET};
  const SharedRegion C_staging{shared_base, C_STAGING_OFFSET};
  const SharedRegion full{shared_base, FULL_OFFSET};
  const SharedRegion empty{shared_base, EMPTY_OFFSET};
  if (thread == 0) tma_prefetch(&C_map);
  if (thread == 0) tma_prefetch(&B_map);
  if (thread == 0) tma_prefetch(&A_map);
  int group = 0;
  int tiles_passed = 0;
  int write_slot = 0;
  int write_phase = 1;
  int read_slot = 0;
  int read_phase = 0;

  // Set up the mbarriers full and empty.
  if (thread == 0) {
    #pragma unroll
    for (int slot = 0; slot < STAGES; ++slot) {
      mbarrier_init(full[slot], 1);
      mbarrier_init(empty[slot], 1);
    }
    mbarrier_init_fence();
  }
  block_sync();  // Wait until all threads can see that the mbarriers are set up.
  uint32_t C_results[8];
  int pieces_sent = 1;
  int stored_group_start = 0;
  int stored_group_end = 0;
  int stored_i_tile = 0;
  int stored_j_tile = 0;

  // From here on, each role runs its own code.
  if (warp_uniform(thread) < 128) {
    // Consumers (threads 0 to 127): multiply A_tile and B_tile into Sum_local by wgmma, then compute C_results from
    // Sum_local, then stage C_results in C_staging by stmatrix, then store C_staging to C by TMA, then copy C_results
    // to C.
    // A persistent CTA takes one tile in each wave.
    for (int wave = 0; wave < wave_count(sm_count, M, groups, N, block_index); ++wave) {
      int tile;
      find_group(offsets, wave, sm_count, block_index, group, groups, M, N, tiles_passed, tile);
      if (group < groups) {
        const int g = group;
        int group_start;
        int group_end;
        int group_used;
        int i_tile;
        int j_tile;
        locate_tile(offsets, g, M, groups, tile, tiles_passed, N, group_start, group_end, group_used, i_tile, j_tile);
        float Sum_local[16];

        // Mainloop: in each step, multiply A_tile and B_tile into Sum_local by wgmma.
        for (int k_step = 0; k_step < k_step_count(i_tile, group_start, group_used, K); ++k_step) {
          mbarrier_wait(full[read_slot], read_phase);  // Wait until TMA has filled this stage of A_tile and B_tile.
          wgmma_fence();
          #pragma unroll
          for (int k_mma = 0; k_mma < 4; ++k_mma) {
            const uint64_t a_descriptor =
                descriptor(A_tile, A_TILE_LAYOUT, read_slot * (A_TILE_STAGE_BYTES / 16) + k_mma * 2);
            const uint64_t b_descriptor =
                descriptor(B_tile, B_TILE_LAYOUT, read_slot * (B_TILE_STAGE_BYTES / 16) + k_mma * 2);
            wgmma_m64n32k16_f32_bf16_bf16_smem(Sum_local, a_descriptor, b_descriptor, k_step > 0 || k_mma > 0);
          }
          wgmma_commit();
          wgmma_wait_1();  // Wait until the wgmmas into Sum_local have finished, but for the latest group.
          if (k_step >= 1) {
            // Signal that the consumers have read this stage of A_tile and B_tile.
            if (thread % 128 == 0) mbarrier_arrive(empty.at(read_slot * 8 + (read_slot < 1 ? 3 : -1) * 8));
          }
          read_slot += 1;
          if (read_slot == STAGES) {
            read_slot = 0;
            read_phase ^= 1;
          }

          // Deferred epilogue, for a piece of the previous tile: stage C_results in C_staging by stmatrix, then store
          // C_staging to C by TMA, then copy C_results to C.
          if (pieces_sent < 1) {
            if (pieces_sent == 0) {
              copy_C(C_staging, C_results, C_map, C, stored_i_tile, thread, stored_group_start, stored_group_end,
                  stored_j_tile, N, C_stride0);
            }
            pieces_sent += 1;
          }
        }
        wgmma_wait_0();  // Wait until the wgmmas into Sum_local have finished.
        // Keep the compiler from moving uses of Sum_local across this point.
        #pragma unroll
        for (int sum = 0; sum < 16; ++sum) pin_float32(Sum_local[sum]);
        if ((i_tile * TILE_M + group_start < group_used ? ceil_div<TILE_K>(K) : 1) >= 1) {
          // Signal that the consumers have read this stage of A_tile and B_tile.
          if (thread % 128 == 0) mbarrier_arrive(empty.at(read_slot * 8 + (read_slot < 1 ? 3 : -1) * 8));
        }

        // Deferred epilogue, for the pieces that are left: stage C_results in C_staging by stmatrix, then store
        // C_staging to C by TMA, then copy C_results to C.
        if (pieces_sent <= 0) {
          copy_C(C_staging, C_results, C_map, C, stored_i_tile, thread, stored_group_start, stored_group_end,
              stored_j_tile, N, C_stride0);
        }

        // Epilogue: compute C_results from Sum_local.
        #pragma unroll
        for (int result = 0; result < 8; ++result) {
          C_results[result] = pack_bf16x2(i_tile * TILE_M + ((thread & 127) >> 5) * 16 + (result & 1) * 8 +
              ((thread & 31) >> 2) + group_start < group_used ? Sum_local[result * 2] : 0.0f,
              i_tile * TILE_M + ((thread & 127) >> 5) * 16 + (result & 1) * 8 + ((thread & 31) >> 2) + group_start <
                  group_used ? Sum_local[result * 2 + 1] : 0.0f);
        }
        pieces_sent = 0;
        stored_group_start = group_start;
        stored_group_end = group_end;
        stored_i_tile = i_tile;
        stored_j_tile = j_tile;
      }
    }

    // Deferred epilogue, for the pieces that are left: stage C_results in C_staging by stmatrix, then store C_staging
    // to C by TMA, then copy C_results to C.
    if (pieces_sent <= 0) {
      copy_C(C_staging, C_results, C_map, C, stored_i_tile, thread, stored_group_start, stored_group_end, stored_j_tile,
          N, C_stride0);
    }
    if (thread % 32 == 0) tma_store_wait_read_0();  // Wait until the TMA stores have read C_staging.
  } else {
    // Producer (one thread of warp 4): load A and B into A_tile and B_tile by TMA.
    if (thread >> 5 == 4) {
      if (elect_one() != 0) {
        // A persistent CTA takes one tile in each wave.
        for (int wave = 0; wave < wave_count(sm_count, M, groups, N, block_index); ++wave) {
          int tile;
          find_group(offsets, wave, sm_count, block_index, group, groups, M, N, tiles_passed, tile);
          if (group < groups) {
            const int g = group;
            int group_start;
            int group_end;
            int group_used;
            int i_tile;
            int j_tile;
            locate_tile(offsets, g, M, groups, tile, tiles_passed, N, group_start, group_end, group_used, i_tile,
                j_tile);

            // Mainloop: in each step, load A and B into A_tile and B_tile by TMA.
            for (int k_step = 0; k_step < k_step_count(i_tile, group_start, group_used, K); ++k_step) {
              // Wait until the consumers have read this stage of A_tile and B_tile.
              mbarrier_wait(empty[write_slot], write_phase);
              mbarrier_expect(full[write_slot], STAGE_BYTES);
              const int A_tile_address = A_tile.at(write_slot * A_TILE_STAGE_BYTES);
              const int A_row = i_tile * TILE_M + group_start;
              tma_load_2d(A_tile_address, &A_map, k_step * TILE_K, A_row, full[write_slot]);
              const int B_tile_address = B_tile.at(write_slot * B_TILE_STAGE_BYTES);
              tma_load_3d(B_tile_address, &B_map, k_step * TILE_K, j_tile * TILE_N, g, full[write_slot]);
              write_slot += 1;
              if (write_slot == STAGES) {
                write_slot = 0;
                write_phase ^= 1;
              }
            }
          }
        }
      }
    }
  }
}
