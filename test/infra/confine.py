"""PROFILE COMMAND...: runs a command under a container's seccomp profile, compiled by libseccomp as runc does."""

import ctypes
import json
import os
import sys

ALLOW, ERRNO = 0x7FFF0000, 0x00050000
OPERATORS = {"SCMP_CMP_EQ": 4, "SCMP_CMP_MASKED_EQ": 7}


class Comparison(ctypes.Structure):
    _fields_ = [("index", ctypes.c_uint), ("op", ctypes.c_int), ("a", ctypes.c_uint64), ("b", ctypes.c_uint64)]


def confine(profile: dict) -> None:
    library = ctypes.CDLL("libseccomp.so.2")
    library.seccomp_init.restype = ctypes.c_void_p
    context = ctypes.c_void_p(library.seccomp_init(ERRNO | profile["defaultErrnoRet"]))
    for rule in profile["syscalls"]:
        action = ALLOW if rule["action"] == "SCMP_ACT_ALLOW" else ERRNO | rule["errnoRet"]
        args = [
            Comparison(a["index"], OPERATORS[a["op"]], a["value"], a.get("valueTwo", 0)) for a in rule.get("args", [])
        ]
        for name in rule["names"]:
            call = library.seccomp_syscall_resolve_name(name.encode())
            # As in runc, a call that is newer than the library is left out.
            if call != -1:
                assert (
                    library.seccomp_rule_add_array(context, action, call, len(args), (Comparison * len(args))(*args))
                    == 0
                )
    assert library.seccomp_load(context) == 0


with open(sys.argv[1]) as file:
    confine(json.load(file))
os.execvp(sys.argv[2], sys.argv[2:])
