"""From a slider's move to the frame with the new picture, in headless Chromium: python scripts/time_explorer.py"""

import shutil
import statistics
import subprocess
import sys

from playwright.sync_api import sync_playwright

CASES = [("pose-digits", "locate", "stage"), *(("pose-digits", view, "rotation") for view in ("locate", "tree"))]
CASES += [("figures", view, "rotation") for view in ("scores", "routing", "pose", "tree", "compare")]
CASES += [("figures", "pose", "dimension 0"), ("figures", "pose", "right"), ("mnist", "compare", "rotation")]
CASES += [("multimnist", view, "rotation") for view in ("scores", "routing")]
CASES += [(run, view, "right") for run in ("glom-glyphs", "glom-figures") for view in ("islands", "tree")]
MOVES = """async (slider) => {
  const times = [], frame = () => new Promise(requestAnimationFrame);
  for (let move = 0; move < 41; move++) {
    await frame();
    const start = performance.now();
    move % 8 < 4 ? slider.stepDown() : slider.stepUp();
    slider.dispatchEvent(new Event("input"));
    do await frame(); while (view.ariaBusy === "true");
    await new Promise((painted) => setTimeout(painted));
    times.push(performance.now() - start);
  }
  return times;
}"""

command = [sys.executable, "-m", "partwhole", "explore", "--no-browser"]
with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server, sync_playwright() as playwright:
    try:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=["--disable-gpu"]).new_page()
        page.goto(server.stdout.readline())
        for run, view, name in CASES:
            page.select_option("#run", label=run)
            page.click(f"#{view}")
            page.click("#reset")
            page.wait_for_selector("#view[aria-busy=false]")
            times = page.get_by_role("slider", name=name, exact=True).evaluate(MOVES)
            print(f"{run}, {view}, {name}: {statistics.median(times):.0f} ms")
    finally:
        server.terminate()
