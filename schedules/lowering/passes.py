"""The built-in passes, in their order."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from tvm import tirx

from intrinsics.archs import Arch

from .. import marks
from ..extension import Pass
from ..ir.launches import Transform
from . import abi, tropical
from .engines.doubles import reorder_doubles
from .engines.lanes import reduce_across_lanes
from .engines.own_thread import open_loops
from .engines.registers import assign_registers
from .engines.sigmoid import lower_sigmoids
from .engines.stores import store_vectors
from .engines.support import check_instructions
from .engines.tcgen05 import lower_tensor_memory
from .engines.thread_copies import copy_by_threads
from .engines.tma import load_by_tma
from .engines.tma_store import store_by_tma
from .engines.views import choose_engines, follow_views
from .front import buffers
from .front.computed import compute_tiles
from .front.epilogues import form_epilogues
from .front.interior import split_interior
from .front.operations import form_ops, merge_copies
from .front.pairing import pair_mmas
from .front.scales import stage_scale_blocks
from .front.sparse import stage_sparse
from .memory.allocator import place_shared_memory
from .memory.budget import check_registers
from .memory.layouts import infer_layouts
from .memory.swizzle import swizzle_tiles
from .pipeline.accumulators import pipeline_accumulators
from .pipeline.defer import defer_stores
from .pipeline.load_ahead import load_ahead
from .pipeline.prefetch import prefetch
from .pipeline.roles import split_roles
from .pipeline.stages import build_pipelines
from .pipeline.stagger import stagger_consumers
from .pipeline.waits import place_waits
from .pipeline.zeroing import fold_zeroing
from .work import grid, groups
from .work.cluster_split import split_in_cluster
from .work.clusters import form_clusters
from .work.eviction import mark_single_reads
from .work.masks import skip_masked_steps
from .work.overlap import overlap_launches
from .work.reductions import split_reductions
from .work.sharing import share_blocks
from .work.split_k import split_k
from .work.stream_k import stream_k
from .work.workers import bind_workers


def passes(arch: Arch) -> list[Pass]:
    """Each leaves alone a function that has nothing for it to do."""
    tiles, layouts, work, pipelines, instructions, memory = (
        partial(_named, phase)
        for phase in ("tiles", "layouts", "work", "pipelines", "instructions", "memory")
    )

    def for_arch(function: Callable[..., tirx.PrimFunc]) -> Transform:
        return partial(function, arch=arch)

    return [
        tiles(buffers.size_buffers),
        tiles(buffers.drop_blocks, needs="size_buffers"),
        tiles(buffers.mark_launches, needs="drop_blocks"),
        tiles(buffers.tidy_tiles, needs="mark_launches"),
        tiles(form_ops, needs="tidy_tiles"),
        tiles(form_epilogues),
        tiles(stage_scale_blocks),
        tiles(stage_sparse),
        tiles(compute_tiles, marks.COMPUTED),
        tiles(merge_copies),
        tiles(pair_mmas),
        layouts(infer_layouts, marks.SWIZZLE, marks.SKEW, needs=("form_ops", "stage_scale_blocks")),
        work(split_reductions, needs=("form_epilogues", "infer_layouts")),
        work(split_k, marks.SPLIT, needs="split_reductions"),
        work(skip_masked_steps),
        work(abi.declare_workspace),
        work(split_interior, marks.INTERIOR, needs="declare_workspace"),
        work(bind_workers, marks.WORKER),
        work(groups.clip_to_groups, marks.GROUPS, needs="bind_workers"),
        work(choose_engines, needs="bind_workers"),
        work(form_clusters, marks.CLUSTER, marks.PAIR),
        work(mark_single_reads, marks.EVICT_FIRST),
        work(split_in_cluster, marks.CLUSTER_SPLIT),
        work(groups.number_group_tiles, marks.MOST_ROWS),
        work(grid.number_tiles, marks.RASTER, marks.ORDER, needs="number_group_tiles"),
        work(stream_k, marks.STREAM, needs="number_tiles"),
        work(grid.persist_blocks, marks.PERSIST, needs="number_tiles"),
        work(grid.bind_blocks, marks.GRID, marks.RANK, needs="persist_blocks"),
        pipelines(pipeline_accumulators, marks.ACCUMULATORS, needs="bind_blocks"),
        pipelines(build_pipelines, needs="pipeline_accumulators"),
        pipelines(stagger_consumers, marks.STAGGER, needs="build_pipelines"),
        pipelines(prefetch, marks.STAGES, marks.SPECIALIZE, needs="build_pipelines"),
        pipelines(load_ahead, marks.LOAD_AHEAD),
        pipelines(copy_by_threads, needs="prefetch"),
        pipelines(reduce_across_lanes, marks.ACROSS),
        pipelines(open_loops),
        *tropical.PASSES,
        instructions(lower_sigmoids),
        instructions(share_blocks, marks.SHARE),
        instructions(for_arch(load_by_tma), marks.FIRST_ROW, marks.READ_ONCE),
        instructions(for_arch(store_by_tma), marks.STORE, marks.BY_WARPGROUP, marks.WARPS_APART),
        instructions(store_vectors, marks.STEP),
        instructions(reorder_doubles),
        instructions(fold_zeroing, marks.MAY_BE_EMPTY),
        instructions(place_waits, marks.IN_FLIGHT),
        instructions(lower_tensor_memory, marks.CLUSTER_SHAPE),
        instructions(assign_registers, marks.OP, marks.FETCHES, needs="lower_tensor_memory"),
        instructions(defer_stores, marks.DEFER, marks.PIECES, needs="assign_registers"),
        instructions(overlap_launches, marks.OVERLAP, marks.LATE_RELEASE),
        instructions(split_roles, marks.PING_PONG, marks.TILES, marks.COPIERS),
        memory(follow_views),
        memory(for_arch(check_instructions), marks.PIPELINE),
        memory(swizzle_tiles),
        memory(for_arch(place_shared_memory), needs="swizzle_tiles"),
        memory(check_registers, marks.WORKER_THREADS),
        memory(abi.widen_sizes, needs=("follow_views", "place_shared_memory")),
    ]


def _named(phase: str, run: Transform, *consumes: str, needs: str | tuple[str, ...] = ()) -> Pass:
    return Pass(getattr(run, "func", run).__name__, run, consumes, phase=phase, needs=needs)
