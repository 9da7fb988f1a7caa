"""Runs a command with io_uring_setup refused, as Docker's default seccomp profile does."""

import ctypes
import errno
import os
import struct
import sys

IO_URING_SETUP = 425
LOAD_WORD, JUMP_IF_EQUAL, RETURN = 0x20, 0x15, 0x06
RETURN_ERRNO, RETURN_ALLOW = 0x0005_0000, 0x7FFF_0000
PR_SET_SECCOMP, PR_SET_NO_NEW_PRIVS, SECCOMP_MODE_FILTER = 22, 38, 2

# Each is an operation, how far to jump if true and if false, and an operand.
INSTRUCTIONS = [
    (LOAD_WORD, 0, 0, 0),
    (JUMP_IF_EQUAL, 0, 1, IO_URING_SETUP),
    (RETURN, 0, 0, RETURN_ERRNO | errno.EPERM),
    (RETURN, 0, 0, RETURN_ALLOW),
]


def prctl(option: int, first: int, second: int = 0) -> None:
    arguments = map(ctypes.c_ulong, (first, second, 0, 0))
    if ctypes.CDLL(None, use_errno=True).prctl(option, *arguments) != 0:
        raise OSError(ctypes.get_errno(), f"prctl({option}) failed")


code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *it) for it in INSTRUCTIONS))
program = ctypes.create_string_buffer(struct.pack("HP", len(INSTRUCTIONS), ctypes.addressof(code)))
prctl(PR_SET_NO_NEW_PRIVS, 1)
prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, ctypes.addressof(program))
os.execv(sys.argv[1], sys.argv[1:])
