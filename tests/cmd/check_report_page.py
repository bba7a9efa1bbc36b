#!/usr/bin/env python3
"""Drive a report in headless Chromium: check_report_page.py REPORT.html [SCREENSHOT.png].

Sorts and filters the tables, picks an op, and checks that every chart is drawn and that no script fails.
"""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

PROBE = """<script>
const problems = [];
const expect = (holds, what) => holds || problems.push(what);
const column = (i) => [...document.querySelectorAll("#ops tbody tr")].map((row) => row.cells[i].textContent);
const cycles = () => column(3).map((text) => Number(text.replaceAll(",", "")));
const drawnAt = performance.now();
try {
  for (const id of ["memory", "liveness", "timeline", "map"]) {
    const canvas = document.querySelector(`#${id} canvas`);
    const pixels = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height).data;
    expect(pixels.filter((value, i) => i % 4 === 3 && value).length > pixels.length / 200, `${id} is blank`);
  }
  expect(cycles()[0] === Math.max(...reports[0].ops.map((op) => op.cycles.total)), "the dearest op is not first");
  const shares = [...document.querySelectorAll("#by-kind tbody tr")].map((row) => parseFloat(row.cells[3].textContent));
  expect(Math.abs(shares.reduce((a, b) => a + b) - 100) <= shares.length / 2, "the shares do not add up");
  const { chips, pipeline } = reports[0];
  expect(document.querySelectorAll("#chips tbody tr").length === chips.length, "a chip has no row");
  expect(!pipeline || byId("pipeline-picture").textContent.includes(pipeline.picture[0]), "no pipeline is drawn");
  const kind = document.querySelector("#by-kind tbody tr");
  kind.click();
  expect(column(1).length && column(1).every((name) => name.startsWith(kind.cells[0].textContent)), "no ops by kind");
  document.querySelector("#by-kind tbody tr").click();
  expect(document.querySelector("#by-layer tbody tr"), "there are no layers");
  document.querySelectorAll("#ops th button")[3].click();
  expect(cycles().every((value, i, all) => !i || all[i - 1] <= value), "sorting failed");
  const nodes = column(2).at(-1);
  Object.assign(byId("op-filter"), { value: nodes }).dispatchEvent(new Event("input"));
  expect(column(2).length && column(2).every((text) => text.includes(nodes)), "filtering failed");
  document.querySelector("#ops tbody tr").click();
  expect(view.range && view.range[1] - view.range[0] === cycles()[0], "the timeline did not zoom to the op");
  expect(byId("comparison").hidden === (reports.length === 1), "the comparison is wrong");
  byId("tabs").lastChild?.click();
  expect(byId("verdict").textContent.startsWith(reports.at(-1).model), "the last report is not shown");
  expect(!document.querySelector("img"), "a name became markup");
} catch (error) {
  problems.push(error);
}
document.title = problems.length ? problems.join("; ") : `passed; drawn in ${Math.round(drawnAt)} ms`;
</script>"""


def chromium(page: Path, action: str) -> str:
    flags = ["--headless", "--no-sandbox", "--disable-gpu", "--disable-background-networking", "--hide-scrollbars"]
    command = ["chromium", *flags, "--window-size=1320,1400", action, page.resolve().as_uri()]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def main() -> int:
    page = Path(sys.argv[1])
    with tempfile.TemporaryDirectory() as folder:
        probed = Path(folder) / "probed.html"
        probed.write_text(page.read_text() + PROBE)
        verdict = re.findall("<title>(.*?)</title>", chromium(probed, "--dump-dom"))[0]
    if len(sys.argv) > 2:
        chromium(page, f"--screenshot={sys.argv[2]}")
    print(verdict)
    return 0 if verdict.startswith("passed;") else 1


if __name__ == "__main__":
    sys.exit(main())
