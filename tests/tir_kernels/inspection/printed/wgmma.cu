// Problem
//   A: float16[M, K], B: float16[N, K], C: float16[M, N]
//   Sum[vi, vj] = float32(0)
//   Sum[vi, vj] = Sum[vi, vj] + float32(A[vi, vk]) * float32(B[vj, vk])
//   C[vi, vj] = float16(Sum[vi, vj])
//
// Schedule of main_kernel, for sm_90a
//   A CTA has 384 threads, and each step takes 128 of M, 256 of N and 64 of K.
//   It multiplies with wgmma.mma_async.sync.aligned.m64n256k16.f32.f16.f16.
//   The pipeline of A_tile and B_tile has 4 stages, filled by TMA.
//   Its roles are Consumers (threads 0 to 255) and Producer (one thread of warp 8).
//   2 neighbouring CTAs of a cluster share the tiles that they both need.
//   Tiles are taken in bands of 8, so that they share their operands in L2.
//   CTAs are persistent: each takes tile after tile.
//
// Shared memory, 229,440 bytes
//    offset    bytes  buffer
//         0    65536  A_tile     float16 4 x 128 x 64, 128-byte swizzle
//     65536   131072  B_tile     float16 4 x 256 x 64, 128-byte swizzle
//    196608    32768  C_staging  float16 8 x 2 x 16 x 64, 128-byte swizzle
//    229376       32  full       mbarriers: TMA has filled this stage of A_tile and B_tile
//    229408       32  empty      mbarriers: the consumers of the cluster have read this stage of A_tile and B_tile

#include "ptx.cuh"

enum : int {
  TILE_M = 128,
  TILE_N = 256,
  TILE_K = 64,
  STAGES = 4,
  CLUSTER_TILE_M = 2 * TILE_M,
  A_TILE_OFFSET = 0,
  B_TILE_OFFSET = 65536,
  C_STAGING_OFFSET = 196608,
  FULL_OFFSET = 229376,
  EMPTY_OFFSET = 229408,
  A_TILE_STAGE_BYTES = 16384,
  A_TILE_WORKER_BYTES = 8192,
  B_TILE_STAGE_BYTES = 32768,
  C_STAGING_WARP_BYTES = 4096,
  C_STAGING_PIECE_BYTES = 2048,
  B_TILE_RANK_BYTES = 16384,
  STAGE_BYTES = 49152,
};

enum : uint64_t {
  A_TILE_LAYOUT = matrix_layout(/*leading_bytes=*/16, /*stride_bytes=*/1024, /*swizzle_bytes=*/128),
  B_TILE_LAYOUT = matrix_layout(/*leading_bytes=*/16, /*stride_bytes=*/1024, /*swizzle_bytes=*/128),
};

static __forceinline__ __device__ int wave_count(int sm_count, int M, int N, int block_index) {
  return (max(sm_count / 2, 1) + ceil_div<CLUSTER_TILE_M>(M) * ceil_div<TILE_N>(N) - block_index / 2 - 1) /
      max(sm_count / 2, 1);
}

// Stage C_results in C_staging by stmatrix, then store C_staging to C by TMA.
static __forceinline__ __device__ void store_C(SharedRegion C_staging, uint32_t* C_results, const CUtensorMap& C_map,
    int thread, int piece, int stored_j_tile, int stored_i_tile, int worker) {
  // Wait until the TMA stores have read C_staging, but for the latest group.
  if (thread % 32 == 0) tma_store_wait_read_1();
  warp_sync();  // Wait for the warp's other lanes.
  #pragma unroll
  for (int group = 0; group < 4; ++group) {
    const int swizzled = (group * 2 + ((thread & 31) >> 4)) ^ (thread & 7);
    const int C_staging_address = C_staging.at((thread >> 5) * C_STAGING_WARP_BYTES +
        (piece & 1) * C_STAGING_PIECE_BYTES + ((thread & 15) >> 3) * 1024 + (thread & 7) * 128 + swizzled * 16);
    stmatrix_x4(C_staging_address, &C_results[piece * 16 + group * 4]);
  }
  proxy_fence();
  warp_sync();  // Wait for the warp's other lanes.
  if (thread % 32 == 0) {
    const int C_column = stored_j_tile * TILE_N + piece * 64;
    const int C_row = stored_i_tile * CLUSTER_TILE_M + cluster_rank() * 128 + worker * 64 + ((thread & 127) >> 5) * 16;
    const int C_staging_address =
        C_staging.at((thread >> 5) * C_STAGING_WARP_BYTES + (piece & 1) * C_STAGING_PIECE_BYTES);
    tma_store_2d(&C_map, C_column, C_row, C_staging_address);
    tma_store_commit();
  }
}

// Work out i_tile and j_tile from a tile's number.
static __forceinline__ __device__ void locate_tile(int block_index, int wave, int sm_count, int M, int N, int& i_tile,
    int& j_tile) {
  const int tile = block_index / 2 + wave * max(sm_count / 2, 1);
  const int i_tiles = ceil_div<CLUSTER_TILE_M>(M);
  const int j_tiles = ceil_div<TILE_N>(N);
  const int band = tile / (j_tiles * 8);
  const int in_band = tile - band * j_tiles * 8;
  const int band_rows = min(8, i_tiles - band * 8);
  const int band_column = in_band / band_rows;
  i_tile = band * 8 + in_band % band_rows;
  j_tile = band % 2 == 0 ? band_column : j_tiles - band_column - 1;
}

// Go on to a pipeline's next stage. The phase flips with each lap.
static __forceinline__ __device__ void next_stage(int& slot, int& phase) {
  slot += 1;
  if (slot == STAGES) {
    slot = 0;
    phase ^= 1;
  }
}

extern "C" __global__ void __launch_bounds__(384, 1) main_kernel(const __grid_constant__ CUtensorMap A_map,
    const __grid_constant__ CUtensorMap B_map, const __grid_constant__ CUtensorMap C_map, int K, int M, int N,
    int sm_count) {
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
  if (thread == 0) tma_prefetch(&A_map);
  if (thread == 0) tma_prefetch(&B_map);
  const int worker = warp_uniform(thread >> 7);
  int write_slot = 0;
  int write_phase = 1;
  int read_slot = 0;
  int read_phase = 0;

  // Set up the mbarriers full and empty.
  if (thread == 0) {
    #pragma unroll
    for (int slot = 0; slot < STAGES; ++slot) {
      mbarrier_init(full[slot], 1);
      mbarrier_init(empty[slot], 4);
    }
    mbarrier_init_fence();
  }
  cluster_arrive_relaxed();
  cluster_wait();  // Wait until all CTAs of the cluster can see that the mbarriers are set up.
  uint32_t C_results[64];
  int pieces_sent = 4;
  int stored_i_tile = 0;
  int stored_j_tile = 0;

  // From here on, each role runs its own code.
  if (warp_uniform(thread) < 256) {
    // Consumers (threads 0 to 255): multiply A_tile and B_tile into Sum_local by wgmma, then compute C_results from
    // Sum_local, then stage C_results in C_staging by stmatrix, then store C_staging to C by TMA.
    raise_registers_to_232();
    // A persistent CTA takes one tile in each wave.
    for (int wave = 0; wave < wave_count(sm_count, M, N, block_index); ++wave) {
      int i_tile;
      int j_tile;
      locate_tile(block_index, wave, sm_count, M, N, i_tile, j_tile);
      float Sum_local[128];

      // Mainloop: in each step, multiply A_tile and B_tile into Sum_local by wgmma.
      for (int k_step = 0; k_step < ceil_div<TILE_K>(K); ++k_step) {
        mbarrier_wait(full[read_slot], read_phase);  // Wait until TMA has filled this stage of A_tile and B_tile.
        wgmma_fence();
        #pragma unroll
        for (int k_mma = 0; k_mma < 4; ++k_mma) {
          const uint64_t a_descriptor = descriptor(A_tile, A_TILE_LAYOUT,
              read_slot * (A_TILE_STAGE_BYTES / 16) + worker * (A_TILE_WORKER_BYTES / 16) + k_mma * 2);
          const uint64_t b_descriptor =
              descriptor(B_tile, B_TILE_LAYOUT, read_slot * (B_TILE_STAGE_BYTES / 16) + k_mma * 2);
          wgmma_m64n256k16_f32_f16_f16_smem(Sum_local, a_descriptor, b_descriptor, k_step > 0 || k_mma > 0);
        }
        wgmma_commit();
        wgmma_wait_1();  // Wait until the wgmmas into Sum_local have finished, but for the latest group.
        if (k_step >= 1) {
          if ((thread & 127) < 2) {
            // Signal that the consumers of the cluster have read this stage of A_tile and B_tile.
            mbarrier_arrive_at(empty.at(read_slot * 8 + (read_slot < 1 ? 3 : -1) * 8), thread & 127);
          }
        }
        next_stage(read_slot, read_phase);

        // Deferred epilogue, for a piece of the previous tile: stage C_results in C_staging by stmatrix, then store
        // C_staging to C by TMA.
        if (pieces_sent < 4) {
          #pragma unroll
          for (int piece = 0; piece < 4; ++piece) {
            if (piece == pieces_sent) {
              store_C(C_staging, C_results, C_map, thread, piece, stored_j_tile, stored_i_tile, worker);
            }
          }
          pieces_sent += 1;
        }
      }
      wgmma_wait_0();  // Wait until the wgmmas into Sum_local have finished.
      // Keep the compiler from moving uses of Sum_local across this point.
      #pragma unroll
      for (int sum = 0; sum < 128; ++sum) pin_float32(Sum_local[sum]);
      if (K >= 1) {
        if ((thread & 127) < 2) {
          // Signal that the consumers of the cluster have read this stage of A_tile and B_tile.
          mbarrier_arrive_at(empty.at(read_slot * 8 + (read_slot < 1 ? 3 : -1) * 8), thread & 127);
        }
      }

      // Deferred epilogue, for the pieces that are left: stage C_results in C_staging by stmatrix, then store C_staging
      // to C by TMA.
      #pragma unroll
      for (int piece = 0; piece < 4; ++piece) {
        if (pieces_sent <= piece) {
          store_C(C_staging, C_results, C_map, thread, piece, stored_j_tile, stored_i_tile, worker);
        }
      }

      // Epilogue: compute C_results from Sum_local.
      #pragma unroll
      for (int result = 0; result < 64; ++result) {
        C_results[result] = pack_f16x2(Sum_local[result * 2], Sum_local[result * 2 + 1]);
      }
      pieces_sent = 0;
      stored_i_tile = i_tile;
      stored_j_tile = j_tile;
    }

    // Deferred epilogue, for the pieces that are left: stage C_results in C_staging by stmatrix, then store C_staging
    // to C by TMA.
    #pragma unroll
    for (int piece = 0; piece < 4; ++piece) {
      if (pieces_sent <= piece) {
        store_C(C_staging, C_results, C_map, thread, piece, stored_j_tile, stored_i_tile, worker);
      }
    }
    if (thread % 32 == 0) tma_store_wait_read_0();  // Wait until the TMA stores have read C_staging.
  } else {
    lower_registers_to_40();

    // Producer (one thread of warp 8): load A and B into A_tile and B_tile by TMA.
    if (thread >> 5 == 8) {
      if (elect_one() != 0) {
        // A persistent CTA takes one tile in each wave.
        for (int wave = 0; wave < wave_count(sm_count, M, N, block_index); ++wave) {
          int i_tile;
          int j_tile;
          locate_tile(block_index, wave, sm_count, M, N, i_tile, j_tile);

          // Mainloop: in each step, load A and B into A_tile and B_tile by TMA.
          for (int k_step = 0; k_step < ceil_div<TILE_K>(K); ++k_step) {
            // Wait until the consumers of the cluster have read this stage of A_tile and B_tile.
            mbarrier_wait(empty[write_slot], write_phase);
            mbarrier_expect(full[write_slot], STAGE_BYTES);
            const int A_tile_address = A_tile.at(write_slot * A_TILE_STAGE_BYTES);
            const int A_row = i_tile * CLUSTER_TILE_M + cluster_rank() * 128;
            tma_load_2d(A_tile_address, &A_map, k_step * TILE_K, A_row, full[write_slot]);
            const int B_tile_address = B_tile.at(write_slot * B_TILE_STAGE_BYTES + cluster_rank() * B_TILE_RANK_BYTES);
            const int B_row = j_tile * TILE_N + cluster_rank() * 128;
            tma_load_2d_multicast(B_tile_address, &B_map, k_step * TILE_K, B_row, full[write_slot], 3);
            next_stage(write_slot, write_phase);
          }
        }
        #pragma unroll
        for (int slot = 0; slot < STAGES; ++slot) {
          // Wait until the consumers of the cluster have read this stage of A_tile and B_tile.
          mbarrier_wait(empty[write_slot], write_phase);
          next_stage(write_slot, write_phase);
        }
      }
    }
  }
}
