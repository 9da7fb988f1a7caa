"""Runs a command whose syncs are slow while the file `slow` exists, and fail while `broken` does."""

import contextlib
import ctypes
import errno
import fcntl
import os
import platform
import signal
import struct
import sys
import time

DELAY_SECONDS = 0.6
SECCOMP, FSYNC, FDATASYNC = {"x86_64": (317, 74, 75), "aarch64": (277, 82, 83)}[platform.machine()]
LOAD_WORD, JUMP_IF_EQUAL, RETURN = 0x20, 0x15, 0x06
RETURN_NOTIFY, RETURN_ALLOW = 0x7FC0_0000, 0x7FFF_0000
PR_SET_PDEATHSIG, PR_SET_NO_NEW_PRIVS = 1, 38
SET_MODE_FILTER, NEW_LISTENER = 1, 8
RECEIVE, SEND, NOTIFICATION_BYTES, CONTINUE = 0xC050_2100, 0xC018_2101, 80, 1

# Each is an operation, how far to jump if true and if false, and an operand.
INSTRUCTIONS = [
    (LOAD_WORD, 0, 0, 0),
    (JUMP_IF_EQUAL, 1, 0, FSYNC),
    (JUMP_IF_EQUAL, 0, 1, FDATASYNC),
    (RETURN, 0, 0, RETURN_NOTIFY),
    (RETURN, 0, 0, RETURN_ALLOW),
]

libc = ctypes.CDLL(None, use_errno=True)


def call(function, *arguments: int) -> int:
    result = function(*map(ctypes.c_ulong, arguments))
    if result < 0:
        raise OSError(ctypes.get_errno(), f"{function.__name__}{arguments} failed")
    return result


def answer_syncs(listener: int) -> None:
    call(libc.prctl, PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)
    while True:
        # A signal can withdraw a call that waits here.
        with contextlib.suppress(FileNotFoundError):
            notification = bytearray(NOTIFICATION_BYTES)
            fcntl.ioctl(listener, RECEIVE, notification)
            if os.path.exists("slow"):
                time.sleep(DELAY_SECONDS)
            error, flags = (-errno.EIO, 0) if os.path.exists("broken") else (0, CONTINUE)
            fcntl.ioctl(listener, SEND, notification[:8] + struct.pack("qiI", 0, error, flags))


code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *it) for it in INSTRUCTIONS))
program = ctypes.create_string_buffer(struct.pack("HP", len(INSTRUCTIONS), ctypes.addressof(code)))
call(libc.prctl, PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
listener = call(libc.syscall, SECCOMP, SET_MODE_FILTER, NEW_LISTENER, ctypes.addressof(program))
if os.fork() == 0:
    answer_syncs(listener)
os.execv(sys.argv[1], sys.argv[1:])
