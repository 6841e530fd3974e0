import runpy
from pathlib import Path


def test_the_pages_tables_are_those_of_the_stored_json():
    script = runpy.run_path(Path(__file__).parents[2] / "scripts/update_results.py")
    text = script["PAGE"].read_text("utf-8")
    assert script["updated"](text) == text != script["updated"](text.replace("\n| ", "\n| 0"))
    assert all(f"<!-- {path.stem}: " in text for path in script["STORED"].iterdir())
