import runpy
from pathlib import Path


def test_the_page_of_forms_is_current():
    script = runpy.run_path(str(Path(__file__).parents[2] / "scripts" / "document_intrinsics.py"))
    written = script["PAGE"].read_text(encoding="utf-8")
    assert written == script["page"](), "run: python scripts/document_intrinsics.py"
