"""Any sequence of verbs and stock primitives is refused with a cause or gives the right result."""

import contextlib
import random

import pytest
from tvm import s_tir

from tir_kernels import Problem, build, schedules

from .judging import refusal_or_right
from .programs import Drawing


class Steps:
    """A schedule that draws each step as it goes, and draws the same steps each time it is run."""

    def __init__(self, seed, operand_type):
        self.seed, self.operand_type = seed, operand_type

    def __call__(self, sch):
        self.rng, self.sch = random.Random(self.seed), sch
        self.mm = schedules.find_matmul(sch)
        steps = self._verbs()
        for _ in range(self.rng.choice((0, 1, 1, 2, 3))):
            place = len(steps) - int(abs(self.rng.gauss(0, len(steps) / 2))) % (len(steps) + 1)
            steps.insert(place, (self._primitive,))
        if self.rng.random() < 0.15:
            steps.insert(self.rng.randrange(len(steps)), steps.pop(self.rng.randrange(len(steps))))
        if self.rng.random() < 0.05:
            steps.append(self.rng.choice(steps))
        for function, *arguments in steps:
            print(function.__name__, *arguments)
            function(self.mm, *arguments)

    def _verbs(self):
        rng, pick = self.rng, self.rng.choice
        has_tensor_cores = self.operand_type in ("float16", "bfloat16", "int8")
        family = pick(["simt", "mma", "mma", "wgmma", "wgmma"] if has_tensor_cores else ["simt"])
        depth = pick([32, 64] if self.operand_type == "int8" else [16, 32, 64])
        block, workers = {
            "simt": (
                (pick([8, 16, 32]), pick([8, 16, 32]), pick([8, 16])),
                pick([(4, 8), (8, 4), (8, 4), (2, 2)]),
            ),
            "mma": ((pick([32, 64]), pick([16, 32, 64]), depth), pick([(1, 1), (2, 1), (2, 2)])),
            "wgmma": ((pick([64, 128]), pick([32, 40, 64]), depth), pick([(1, 1), (1, 1), (1, 2)])),
        }[family]
        copy, stages = pick(["threads", "cp.async", "tma", "tma"]), pick([1, 2, 2, 3, 4])
        swizzle = pick([32, 64, 128] if family == "wgmma" else [0, 0, 32, 128])
        is_tma, is_wgmma = copy == "tma", family == "wgmma"
        chances = [
            (0.1, schedules.swap_operands),
            (1 if self.operand_type == "int8" else 0.1, schedules.repack),
            (1, schedules.tile, block, workers),
            (1, schedules.stage, copy, swizzle),
            (0.7 * (family == "simt"), schedules.load_registers),
            (family != "simt", schedules.tensorize, family, pick([None, None, None, "reg"])),
            (0.8, schedules.pipeline, stages, pick([0, 0, is_wgmma and stages > 1])),
            (0.3, schedules.persist, pick([1, 2, 8]), pick([1, 1, 2])),
            (0.2, schedules.rasterize, pick([2, 3])),
            (0.3, schedules.split_k, pick([2, 3, 5]), pick(["workspace", "cluster"])),
            (0.15, schedules.stream_k),
            (0.01 + 0.3 * (family == "mma" and not is_tma), schedules.load_ahead),
            (0.02 + 0.4 * is_tma, schedules.specialize_warps),
            (0.02 + 0.1 * is_tma, schedules.ping_pong),
            (0.02 + 0.3 * is_tma, schedules.multicast, pick([(2, 1), (1, 2), (2, 2)])),
            (
                0.02 + 0.4 * (family != "simt"),
                schedules.store,
                pick(["tma", "auto"]),
                rng.random() < 0.2,
                rng.random() < 0.05,
            ),
            (0.02 + 0.15 * (family == "simt"), schedules.share_block, pick([2, 3])),
            (0.02 + 0.1 * is_tma, schedules.evict_first),
            (0.01 + 0.05 * is_tma, schedules.stagger),
            (0.05, schedules.share_sm, 2),
            (0.1, schedules.overlap_launch, is_tma and rng.random() < 0.5),
        ]
        return [tuple(step) for chance, *step in chances if rng.random() < chance]

    def _primitive(self, _):
        """Most draws are illegal, and TVM then leaves the schedule as it was."""
        for _ in range(4):
            with contextlib.suppress(s_tir.ScheduleError):
                return self._try_primitive()
        return self._try_primitive()

    def _try_primitive(self):
        sch, pick = self.sch, self.rng.choice
        block = pick(sch.get_child_blocks(sch.get_sblock("root")))
        if self.rng.random() < 0.4:
            block = self.mm.block
        loops = list(sch.get_loops(block))
        place = max(len(loops) - 1 - int(abs(self.rng.gauss(0, 2.5))), 0)
        loop, pair = loops[place], loops[max(place - 1, 0) :][:2]
        name, *arguments = pick([
            ("split", loop, [None, pick([2, 3, 4, 8])]),
            ("split", loop, [pick([2, 3]), None]),
            ("reorder", *pair[::-1]),
            ("reorder", *pair[::-1]),
            ("fuse", *pair),
            ("unroll", loop),
            ("unroll", loop),
            ("vectorize", loops[-1]),
            ("parallel", loop),
            ("bind", loop, pick(["threadIdx.x", "blockIdx.z", "vthread.x"])),
            ("add_unit_loop", loop),
            ("compute_inline", block),
            ("reverse_compute_inline", block),
            ("compute_at", block, pick(sch.get_loops(self.mm.block))),
            ("reverse_compute_at", block, pick(sch.get_loops(self.mm.block))),
            ("cache_read", block, 0, pick(["local", "shared", "global"])),
            ("cache_write", block, 0, pick(["local", "shared", "global"])),
            ("set_scope", block, 0, pick(["local", "shared"])),
            ("storage_align", block, 0, 0, 32, 8),
            ("decompose_reduction", block, loop),
            ("rfactor", loop, 0),
            ("loop_partition", loop, [None, 3]),
            ("blockize", loop),
        ])  # fmt: skip
        print(" ", name, sch.get(block).name_hint, f"loop {place} of {len(loops)}", arguments[1:])
        getattr(sch, name)(*arguments)


def drawn(seed):
    rng = random.Random(seed)
    drawing = Drawing(rng, oddness=0.02)
    return drawing.program, Steps(rng.getrandbits(32), drawing.operand_type)


def test_a_drawn_schedule_is_refused_or_right(seed, backend, record_property):
    program, schedule = drawn(seed)
    print(program.source, program.sizes, sep="\n")
    record_property("refusal", refusal_or_right(program, schedule, backend))


def test_a_fragment_that_is_cached_in_other_registers(assert_golden):
    def schedule(sch):
        mm = schedules.find_matmul(sch)
        schedules.tile(mm, (32, 32, 32))
        schedules.stage(mm, "cp.async", 32)
        schedules.tensorize(mm, "mma")
        sch.cache_write(sch.get_consumers(mm.copies[0])[0], 0, "local")

    assert_golden(Problem(shape=(40, 24, 48), layout="tn"), schedule)


@pytest.mark.parametrize(
    ("is_tensorized", "reason"), [(False, "loop nest around one block"), (True, "same offsets")]
)
def test_a_partition_that_would_crash_tvm(is_tensorized, reason):
    def schedule(sch):
        mm = schedules.find_matmul(sch)
        schedules.tile(mm, (32, 64, 32), (2, 1))
        schedules.stage(mm, "cp.async", 32)
        if is_tensorized:
            schedules.tensorize(mm, "mma")
        sch.loop_partition(sch.get_loops(mm.block)[-1] if is_tensorized else mm.step, [None, 3])

    with pytest.raises(schedules.ScheduleError, match=reason):
        build(Problem(), schedule, arch="sm_90a")


def blockized_first(mm):
    mm.sch.blockize(mm.sch.get_loops(mm.block)[0])
    schedules.tile(mm, (16, 16, 8), (2, 2))


def repeated_mainloop(mm, parts=3):
    schedules.tile(mm, (64, 32, 16), (2, 1))
    schedules.stage(mm, "threads", 0)
    schedules.tensorize(mm, "mma")
    schedules.split_k(mm, parts, "cluster")
    rows, columns = mm.sch.get_loops(mm.block)[2:4]
    mm.sch.reorder(columns, rows)
    mm.sch.unroll(rows)


def cached_update(mm):
    schedules.tile(mm, (32, 16, 8), (8, 4))
    mm.sch.blockize(mm.sch.get_loops(mm.block)[-3])
    mm.sch.cache_write(mm.block, write_buffer_index=0, storage_scope="local")


def shared_with_a_producer(mm):
    schedules.tile(mm, (16, 8, 16), (8, 4))
    schedules.stage(mm, "cp.async", 0)
    schedules.pipeline(mm, 2)
    schedules.specialize_warps(mm)
    schedules.share_block(mm, 3)


@pytest.mark.parametrize(
    ("number", "steps", "reason"),
    [
        (848, blockized_first, "axes for M, N and K"),
        (1299, repeated_mainloop, "each worker runs once"),
        (1380, cached_update, "a copy that nothing has filled"),
        (1461, shared_with_a_producer, "can't have a producer"),
    ],
)
def test_a_schedule_that_was_drawn_once_is_refused(number, steps, reason):
    program, _ = drawn(number)
    assert reason in refusal_or_right(program, lambda sch: steps(schedules.find_matmul(sch)), "sim")


def test_a_causal_mask_with_a_loop_around_the_mainloop(backend):
    def schedule(sch):
        repeated_mainloop(schedules.find_matmul(sch), parts=1)

    assert refusal_or_right(drawn(1299)[0], schedule, backend) is None


def test_a_cache_of_registers_that_are_partly_written(backend):
    def schedule(sch):
        mm = schedules.find_matmul(sch)
        schedules.repack(mm)
        schedules.tile(mm, (16, 16, 8), (4, 4))
        schedules.stage(mm, "threads", 0)
        blocks = sch.get_child_blocks(sch.get_sblock("root"))
        write_back = next(x for x in blocks if sch.get(x).name_hint == "B_global_local")
        sch.cache_read(write_back, 0, "local")

    assert refusal_or_right(drawn(1762)[0], schedule, backend) is None


@pytest.mark.slow
def test_a_cache_of_a_guarded_block(backend):
    def schedule(sch):
        mm = schedules.find_matmul(sch)
        schedules.tile(mm, (8, 32, 16), (2, 2))
        sch.cache_write(sch.get_sblock("A_local"), 0, "local")
        schedules.stage(mm, "threads", 32)
        schedules.load_registers(mm)
        schedules.pipeline(mm, 4)

    program, _ = drawn(737)
    assert refusal_or_right(program, schedule, backend) is None
