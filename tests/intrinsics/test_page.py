import runpy
from pathlib import Path


def test_the_page_of_forms_is_current():
    script = runpy.run_path(str(Path(__file__).parents[2] / "scripts" / "document_intrinsics.py"))
    written = script["PAGE"].read_text(encoding="utf-8")
    assert written == script["page"](), "run: python scripts/document_intrinsics.py"


def test_the_manuals_example_runs(backend, monkeypatch):
    monkeypatch.setenv("TIRK_BACKEND", backend)
    manual = (Path(__file__).parents[2] / "docs" / "intrinsics.md").read_text(encoding="utf-8")
    names = {}
    exec(manual.partition("```python\n")[2].partition("```")[0], names)
    assert names["d"].all()
