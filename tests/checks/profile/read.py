"""usage: read.py FOLDER SCENE

Has the probe in FOLDER play a scene, and checks the three files that it writes.
"""

import collections
import json
import re
import subprocess
import sys
from decimal import Decimal
from pathlib import Path
from xml.etree import ElementTree

SVG = "{http://www.w3.org/2000/svg}"
BAD = "\ufffd"

# Each label, and the text that it must come back as.
LABELS = {
    b'"},{"ph":"X" </text><script/>': '"},{"ph":"X" </text><script/>',
    b"back\\slash \\u0041 \\": "back\\slash \\u0041 \\",
    b"<&> &amp; ]]> <!-- '": "<&> &amp; ]]> <!-- '",
    b"%n%s%s%999999d%": "%n%s%s%999999d%",
    b"a\x01\x1b[2J\t\r\nb": "a\x01\x1b[2J\t\r\nb",
    "d\xe9j\xe0 \u6771\u4eac \U0001f680".encode(): "d\xe9j\xe0 \u6771\u4eac \U0001f680",
    b"stray \x80\xff\xf8 cut \xe6\x9d": f"stray {BAD * 3} cut {BAD * 2}",
    b"overlong \xc0\xa2\xe0\x80\xbc": f"overlong {BAD * 5}",
    b"surrogate \xed\xa0\x80": f"surrogate {BAD * 3}",
    b"no letter \xef\xbf\xbf\xf4\x90\x80\x80": f"no letter {BAD * 7}",
    b"x" * 61 + "\U0001f680".encode(): "x" * 61,
    b'"' * 500: '"' * 63,
}


class Run:
    def __init__(self, folder, scene):
        labels = list(LABELS) if scene == "labels" else []
        subprocess.run([folder / "probe", scene, *labels], cwd=folder, check=True)
        self.table = (folder / "run.txt").read_bytes().decode()
        self.trace = json.loads(
            (folder / "run.json").read_bytes().decode(), parse_float=Decimal
        )
        self.slices = [
            event for event in self.trace["traceEvents"] if event["ph"] == "X"
        ]
        self.picture = ElementTree.parse(folder / "run.svg").getroot()
        self.picture_size = (folder / "run.svg").stat().st_size

    def texts(self, tag):
        return [element.text for element in self.picture.iter(SVG + tag)]

    def count(self, name):
        return sum(each["name"] == name for each in self.slices)


def parents(run):
    """Gives each slice with the one that it is in, as a viewer finds them. All must nest."""
    open_slices = collections.defaultdict(list)
    for each in sorted(run.slices, key=lambda each: (each["ts"], -each["dur"])):
        each["end"] = each["ts"] + each["dur"]
        stack = open_slices[each["pid"], each["tid"]]
        while stack and stack[-1]["end"] <= each["ts"]:
            stack.pop()
        assert each["ts"] >= 0 and each["dur"] >= 0, each
        assert not stack or each["end"] <= stack[-1]["end"], (
            f"{each} sticks out of {stack[-1]}"
        )
        yield each, stack[-1] if stack else None
        stack.append(each)


def check_any(run):
    events = run.trace["traceEvents"]
    named = {
        (each["pid"], each["tid"]) for each in events if each["name"] == "thread_name"
    }
    for each, _ in parents(run):
        assert (each["pid"], each["tid"]) in named, each
    for element in run.picture.iter():
        assert element.tag[len(SVG) :] in {"svg", "rect", "path", "text", "title"}, (
            element.tag
        )
        for name in {"x", "y", "width", "height"} & set(element.attrib):
            assert re.fullmatch(r"\d{1,4}(\.\d)?|100%", element.get(name)), (
                element.attrib
            )
    for line in run.table.split("\n")[2:-2]:
        assert re.match(r" *\d+\.\d{3} +\d+( +\d+\.\d\d){3,4} +[a-z]+  ", line), line


def check_empty(run):
    assert not run.slices and not run.texts("title")


def check_labels(run):
    assert run.trace["otherData"]["label"] == next(iter(LABELS.values()))
    assert next(iter(LABELS.values())) in run.texts("text")
    for text in LABELS.values():
        own = [each for each in run.slices if each["args"]["stream"] == text]
        found = sorted(
            (each["cat"], each["name"], each["args"]["label"]) for each in own
        )
        assert found == [
            ("copy", "fill", text),
            ("graph", text, text),
            ("zone", text, ""),
        ], found
        plain = re.sub("[\x01-\x1f]", " ", text)
        assert f"zone    {plain}\n" in run.table, plain
        assert any(title.startswith(plain + ", ") for title in run.texts("title")), (
            plain
        )
        shown = plain if len(plain) <= 17 else plain[:16] + "\N{HORIZONTAL ELLIPSIS}"
        assert shown in run.texts("text"), plain


def check_zones(run):
    """No zone may be in one that it was not pushed in."""
    outer = {
        "long frame": [],
        "frame": ["long frame"],
        "pass": ["frame", "long frame"],
        "fill": [],
    }
    for each, parent in parents(run):
        assert not parent or parent["name"] in outer[each["name"]], (
            f"{each} is in {parent}"
        )


def check_frames(run):
    assert [run.count(name) for name in ("frame", "pass", "fill")] == [200, 400, 400]
    assert "The last zone" in run.texts("text")
    check_zones(run)


def check_drifting(run):
    assert "Timed by CUPTI" in run.table
    assert [run.count(name) for name in ("long frame", "frame", "pass")] == [4, 4, 8]
    check_zones(run)


def check_shared(run):
    assert run.count("fill") == 15000


def check_long(run):
    assert len(run.slices) == 250000
    assert "Dropped the first 10000 of 260000" in run.trace["otherData"]["note"]
    assert len(run.texts("title")) > 100
    assert run.picture_size < 500000, run.picture_size


CHECKS = {
    "empty": check_empty,
    "labels": check_labels,
    "rounded": check_frames,
    "comma": check_frames,
    "drifting": check_drifting,
    "shared": check_shared,
    "long": check_long,
}


def main():
    folder, scene = sys.argv[1:]
    run = Run(Path(folder), scene)
    check_any(run)
    CHECKS[scene](run)


if __name__ == "__main__":
    main()
