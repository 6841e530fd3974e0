"""Write the manual's tables from docs/results/*.json: python scripts/update_results.py [STUDY_FOLDER...]

Each folder's results.json is copied there first. A table follows a line such as <!-- routing: MNIST -->.
"""

import json
import re
import sys
from pathlib import Path

from partwhole.studies.tables import markdown

DOCS = Path(__file__).parents[1] / "docs"
PAGES = (DOCS / "results.md", DOCS / "recipes.md")
STORED = DOCS / "results"
TIME = "training, s"  # the column that goes last


def command(arguments: dict[str, str]) -> str:
    """A row's commands, from scripts/measure_runs.py. A plain `evaluate` of a trained run goes without saying."""
    if "train" not in arguments:
        return f"`evaluate {arguments['evaluate']}`"
    options = arguments["evaluate"].partition(" ")[2]
    return f"`train {arguments['train']}`" + (f", `evaluate RUN {options}`" if options else "")


def table(found: re.Match[str]) -> str:
    record = json.loads((STORED / f"{found['study']}.json").read_bytes())
    rows = record["tables"][found["title"]]
    if "commands" in record:
        columns = sorted(dict.fromkeys(key for row in rows.values() for key in row), key=lambda key: key == TIME)
        rows = {name: {column: row.get(column) for column in columns} for name, row in rows.items()}
        cells = ["command", "---", *(command(record["commands"][found["title"]][name]) for name in rows)]
        text = "\n".join(f"{line} {cell} |" for line, cell in zip(markdown(rows).splitlines(), cells, strict=True))
    else:
        text = markdown({name: row | {"seeds": [len(next(iter(row.values())))]} for name, row in rows.items()})
    return f"{found['mark']}\n{text}\n"


def updated(text: str) -> str:
    return re.sub(r"(?P<mark><!-- (?P<study>[\w-]+): (?P<title>.*) -->)\n(\|.*\n)*", table, text)


if __name__ == "__main__":
    for folder in map(Path, sys.argv[1:]):
        record = json.loads((folder / "results.json").read_bytes())
        (STORED / f"{folder.name}.json").write_text(json.dumps(record) + "\n")
    for page in PAGES:
        page.write_text(updated(page.read_text("utf-8")), "utf-8")
