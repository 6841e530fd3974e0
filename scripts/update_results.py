"""Write the tables of docs/results.md from docs/results/*.json: python scripts/update_results.py [STUDY_FOLDER...]

Each folder's results.json is copied there first. A table follows a line such as <!-- routing: MNIST -->.
"""

import json
import re
import sys
from pathlib import Path

from partwhole.studies.tables import markdown

PAGE = Path(__file__).parents[1] / "docs/results.md"
STORED = PAGE.with_suffix("")


def table(found: re.Match[str]) -> str:
    rows = json.loads((STORED / f"{found['study']}.json").read_bytes())["tables"][found["title"]]
    counted = {name: row | {"seeds": [len(next(iter(row.values())))]} for name, row in rows.items()}
    return f"{found['mark']}\n{markdown(counted)}\n"


def updated(text: str) -> str:
    return re.sub(r"(?P<mark><!-- (?P<study>[\w-]+): (?P<title>.*) -->)\n(\|.*\n)*", table, text)


if __name__ == "__main__":
    for folder in map(Path, sys.argv[1:]):
        record = json.loads((folder / "results.json").read_bytes())
        (STORED / f"{folder.name}.json").write_text(json.dumps(record) + "\n")
    PAGE.write_text(updated(PAGE.read_text("utf-8")), "utf-8")
