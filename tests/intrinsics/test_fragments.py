import numpy as np
import pytest
import tvm

import intrinsics
from intrinsics.fragments import GROUP, LANE, Layout, quads


def every_layout():
    names = ("a_layout", "b_layout", "c_layout", "d_layout", "metadata_layout")
    return {getattr(form, name) for form in intrinsics.forms() for name in names} - {None}


def test_every_entry_has_one_owner_who_knows_it():
    for layout in every_layout():
        thread, element = np.indices((layout.threads, layout.elements))
        row, column = layout.coordinate(thread, element)
        assert (row.max() + 1, column.max() + 1) == layout.shape
        owner, held = layout.owner(row, column, layout.matrix(thread))
        assert np.all(owner == thread) and np.all(held == element)


def test_the_manuals_formula_for_a_of_m16n8k16():
    layout = intrinsics.lookup("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32").a_layout
    for lane, i in np.ndindex(32, 8):
        row = (lane >> 2) + (8 if i in (2, 3, 6, 7) else 0)
        column = lane % 4 * 2 + (i & 1) + (8 if i >= 4 else 0)
        assert layout.coordinate(lane, i) == (row, column)


def test_tir_indices_give_what_integers_do():
    layout = quads(64, 24, 2)
    symbolic = layout.coordinate(tvm.tirx.const(77, "int32"), tvm.tirx.const(10, "int32"))
    assert tuple(map(int, symbolic)) == layout.coordinate(77, 10) == (43, 18)


def test_a_packed_layout_counts_whole_registers():
    layout = quads(16, 32, 4)
    row, word = layout.packed(4).coordinate(13, 3)
    assert layout.coordinate(13, 3 * 4) == (row, word * 4)
    with pytest.raises(ValueError, match="neighbours"):
        layout.transposed().packed(4)


def test_a_factor_that_is_stored_nowhere_is_refused():
    with pytest.raises(ValueError, match="each factor"):
        Layout(rows=(GROUP,), columns=(LANE,), spread=(GROUP,), held=())
