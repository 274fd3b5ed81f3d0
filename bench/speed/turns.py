"""The protocol of a timed process, in Python. See turns.ts."""

import json
import os
import sys


def read_job():
    with open(sys.argv[1], encoding="utf-8") as file:
        return json.load(file)


def await_turn():
    os.write(3, b"\n")
    if not os.read(0, 1):
        sys.exit(1)


def report(figures):
    os.write(3, json.dumps(figures).encode() + b"\n")
