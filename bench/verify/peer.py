"""Runs math-verify on sets of cases, and prints its verdicts and CPU seconds as JSON."""

import json
import logging
import re
import sys
import time
from importlib.metadata import version

from math_verify import ExprExtractionConfig, LatexExtractionConfig, parse, verify

logging.disable(logging.CRITICAL)
BOXES_FIRST = [LatexExtractionConfig(boxed_match_priority=0), ExprExtractionConfig()]


def delimited(text):
    """Adds dollar signs if there are none, since math-verify reads LaTeX only between delimiters."""
    return text if re.search(r"(?<!\\)\$|\\[(\[]|\\boxed", text) else f"${text}$"


def by_default(case):
    return verify(parse(delimited(case["answer"])), parse(case["response"]))


def tuned(case):
    """Boxes come first, and a response that is only a formula is given its delimiters."""
    response = case["response"]
    is_prose = re.search(r"(?<![\\{\w])[A-Za-z]{2,}[ :]|####|\n", response)
    found = parse(response if is_prose else delimited(response), BOXES_FIRST)
    return verify(parse(delimited(case["answer"]), BOXES_FIRST), found)


with open(sys.argv[1], encoding="utf-8") as file:
    sets = json.load(file)
by_default({"answer": r"\frac{1}{2}", "response": "$0.5 + 0x$"})  # Its parser loads on first use.
results = {}
for name, cases in sets.items():
    start = time.process_time()
    verdicts = [by_default(case) for case in cases]
    results[name] = {"seconds": time.process_time() - start, "verdicts": [verdicts]}
for name, cases in sets.items():
    results[name]["verdicts"].append([tuned(case) for case in cases])
json.dump({"version": version("math-verify"), "sets": results}, sys.stdout)
