"""Which system calls the kernel may make, which fail, and which the warden decides."""

from __future__ import annotations

import errno
import os
import resource
import signal
import socket

from agent_repl.kernel.confine import QUIET_OPEN
from agent_repl.kernel.confine.linux import PR_SET_DUMPABLE
from agent_repl.kernel.confine.seccomp import (
    ALLOW,
    ASK_IF_KERNEL,
    ASK_WARDEN,
    FAIL_WITH,
    NEW_LISTENER,
    Rule,
    equals,
    has,
    is_below,
    rule,
)

REFUSE = FAIL_WITH + errno.EPERM
ABSENT = FAIL_WITH + errno.ENOSYS  # libraries then fall back on an older call

AT_FDCWD = -100
CLONE_NEWUSER = 0x10000000
CLONE_THREAD = 0x10000
PROT_WRITE, MAP_SHARED, MAP_FIXED, MAP_ANONYMOUS = 2, 1, 0x10, 0x20
MAP_NORESERVE = 0x4000
VAST = 2**40  # bytes: a mapping this large can only be a reservation
WRITING = os.O_ACCMODE | os.O_CREAT | os.O_TRUNC
SOCKET_TYPE = 0xF
IOCTLS = {
    "TIOCSTI": 0x5412,
    "TIOCLINUX": 0x541C,
    "FIOSETOWN": 0x8901,
    "SIOCSPGRP": 0x8902,
    "FS_IOC_SETFLAGS": 0x40086602,
    "FS_IOC_SETVERSION": 0x40087602,
    "FS_IOC_FSSETXATTR": 0x401C5820,
    "FS_IOC_ENABLE_VERITY": 0x40806685,
}
FCNTLS = {"F_SETOWN": 8, "F_SETOWN_EX": 15, "F_SETLEASE": 1024}
# With these, a socket that the warden connects on loopback could send its packets elsewhere.
ROUTING_OPTIONS = {
    "IP_OPTIONS": (0, 4),
    "SO_BINDTODEVICE": (1, 25),
    "SO_BINDTOIFINDEX": (1, 62),
    "IPV6_2292PKTOPTIONS": (41, 6),
    "IPV6_RTHDR": (41, 57),
}
# With these, code could take away the key that keeps other programs from its server.
SIGNING_OPTIONS = {"TCP_MD5SIG": (6, 14), "TCP_MD5SIG_EXT": (6, 32), "TCP_AO_ADD_KEY": (6, 38)}
# The C library's resolver insists on the first two. The last would put off connecting.
IGNORED_OPTIONS = {"IP_RECVERR": (0, 11), "IPV6_RECVERR": (41, 25), "TCP_FASTOPEN_CONNECT": (6, 30)}
IP_ADDRESS_SIZES = (16, 28)

AIMED_AT_A_PROCESS = """kill tkill tgkill rt_sigqueueinfo rt_tgsigqueueinfo prlimit64
    sched_setaffinity sched_setparam sched_setscheduler sched_setattr"""
OBSERVED = "clone fork vfork execve execveat ftruncate fallocate mmap sendto sendmsg"


def always() -> list[Rule]:
    """What no namespace and no Landlock rule covers."""
    stream = equals(1, socket.SOCK_STREAM, SOCKET_TYPE)
    packets = equals(1, socket.SOCK_SEQPACKET, SOCKET_TYPE)
    return [
        rule("ptrace process_vm_readv process_vm_writev pidfd_getfd perf_event_open", REFUSE),
        rule("keyctl add_key request_key bpf userfaultfd syslog unshare setns", REFUSE),
        rule("clone", REFUSE, has(0, CLONE_NEWUSER)),
        rule("seccomp", REFUSE, has(1, NEW_LISTENER)),
        # A filter cannot see the arguments of these.
        rule("clone3 openat2 io_uring_setup", ABSENT),
        *(rule("ioctl", REFUSE, equals(1, request)) for request in IOCTLS.values()),
        # Only sockets that reach nothing until they connect.
        rule("socket socketpair", ALLOW, equals(0, socket.AF_UNIX), stream),
        rule("socket socketpair", ALLOW, equals(0, socket.AF_UNIX), packets),
        *(
            rule("socket", ALLOW, equals(0, family), stream, equals(2, protocol))
            for family in (socket.AF_INET, socket.AF_INET6)
            for protocol in (0, socket.IPPROTO_TCP)
        ),
        rule("socket socketpair", FAIL_WITH + errno.EACCES),
        rule("sendto sendmmsg", REFUSE, has(3, socket.MSG_FASTOPEN)),
        rule("sendmsg", REFUSE, has(2, socket.MSG_FASTOPEN)),
    ]


def sockets() -> list[Rule]:
    """The warden makes, connects and binds for the kernel."""
    refused = ROUTING_OPTIONS | SIGNING_OPTIONS
    return [
        rule("socket", ASK_WARDEN, equals(0, socket.AF_INET)),
        rule("socket", ASK_WARDEN, equals(0, socket.AF_INET6)),
        rule("connect bind listen getsockname getpeername", ASK_WARDEN),
        *(
            rule("setsockopt", action, equals(1, level), equals(2, option))
            for action, options in ((REFUSE, refused), (FAIL_WITH, IGNORED_OPTIONS))
            for level, option in options.values()
        ),
        # These two only with an IP address, which is how UDP uses them.
        rule("recvfrom", ALLOW, equals(4, 0)),
        rule("recvfrom", ASK_WARDEN),
        *(
            rule("sendto", ASK_WARDEN, equals(5, size), equals(3, 0, socket.MSG_FASTOPEN))
            for size in IP_ADDRESS_SIZES
        ),
    ]


def without_namespaces() -> list[Rule]:
    """Keeps the user's other processes out of reach, and covers the gaps in Landlock."""
    return [
        rule(AIMED_AT_A_PROCESS, ALLOW, equals(0, 0)),
        rule(AIMED_AT_A_PROCESS + " setsid setpgid", ASK_WARDEN),
        rule("setpriority", ASK_WARDEN, equals(0, os.PRIO_PROCESS)),
        rule("setpriority ioprio_set fanotify_init", REFUSE),
        rule("inotify_add_watch", ASK_WARDEN),
        rule("pidfd_send_signal", ABSENT),
        *(rule("fcntl", REFUSE, equals(1, command)) for command in FCNTLS.values()),
        rule("shmget shmat shmctl semget semop semctl semtimedop", REFUSE),
        rule("msgget msgsnd msgrcv msgctl mq_open mq_unlink", REFUSE),
        # Before Linux 6.2, Landlock lets a file that is opened only to read be emptied.
        *_opening(REFUSE, os.O_TRUNC, os.O_TRUNC | os.O_ACCMODE),
        *_opening(REFUSE, os.O_ACCMODE),
    ]


def extended_attributes() -> list[Rule]:
    """An owner can change these on any file that is not on a read-only mount."""
    return [
        rule("getxattr lgetxattr setxattr lsetxattr fsetxattr", FAIL_WITH + errno.ENOTSUP),
        rule("removexattr lremovexattr fremovexattr", FAIL_WITH + errno.ENOTSUP),
    ]


def without_landlock() -> list[Rule]:
    """The warden opens every file."""
    return [
        *_opening(ALLOW, os.O_PATH),
        rule("open openat", ASK_WARDEN),
        rule("mknod mknodat", REFUSE),
    ]


def quiet_reading() -> list[Rule]:
    """Python's own open(). It comes first, for speed, where something else confines reading."""
    return _opening(ALLOW, QUIET_OPEN, QUIET_OPEN | WRITING)


def looked_at(kind: str, *, all_folders: bool) -> list[Rule]:
    """Programs as they start and, under Landlock, the opens that may be for /proc.

    Compilers, tar and grep open files in bulk, with O_NOCTTY or from a folder's descriptor.
    """
    plain = WRITING | os.O_NOCTTY | os.O_PATH
    opens = [
        rule("open", ASK_WARDEN, equals(1, 0, plain)),
        rule("openat", ASK_WARDEN, equals(0, AT_FDCWD), equals(2, 0, plain)),
        *(_opening(ASK_WARDEN, os.O_DIRECTORY, os.O_DIRECTORY | os.O_PATH) if all_folders else []),
    ]
    return [
        rule("execve", ASK_WARDEN),
        rule("prctl", FAIL_WITH, equals(0, PR_SET_DUMPABLE)),  # the warden must read its calls
        *(opens if kind == "landlock" else []),
    ]


def changes() -> list[Rule]:
    """The warden makes every change to a file, but for writing to one that is open."""
    return [
        *_opening(ALLOW, os.O_PATH),  # such a descriptor can neither read nor write
        *_opening(ASK_IF_KERNEL, 0, WRITING),
        rule("open openat creat truncate mkdir mkdirat mknod mknodat", ASK_WARDEN),
        rule("rmdir unlink unlinkat link linkat", ASK_WARDEN),
        rule("symlink symlinkat rename renameat renameat2", ASK_WARDEN),
        rule("chmod fchmod fchmodat fchmodat2 chown fchown lchown fchownat utimensat", ASK_WARDEN),
        rule("utime utimes futimesat", ABSENT),
    ]


def effects() -> list[Rule]:
    """What else the kernel needs to hear of. These come last, since each ends in allowing."""
    return [
        rule("clone", ASK_IF_KERNEL, equals(0, 0, CLONE_THREAD)),
        rule("fork vfork execve execveat kill ftruncate fallocate", ASK_IF_KERNEL),
        rule(
            "mmap",
            ASK_IF_KERNEL,
            has(2, PROT_WRITE),
            equals(3, MAP_SHARED, MAP_SHARED | MAP_FIXED | MAP_ANONYMOUS),
        ),
        # Native clients send with this flag. Python's sockets do not, and report for themselves.
        rule("sendto", ASK_IF_KERNEL, has(3, socket.MSG_NOSIGNAL)),
        rule("sendmsg", ASK_IF_KERNEL, has(2, socket.MSG_NOSIGNAL)),
    ]


def memory_cap() -> list[Rule]:
    """The warden makes each change to it."""
    return [
        rule("setrlimit", ASK_WARDEN, equals(0, resource.RLIMIT_DATA)),
        rule("prlimit64", ASK_WARDEN, equals(1, resource.RLIMIT_DATA)),
    ]


def reservations() -> list[Rule]:
    """A sanitizer maps terabytes that it never uses, which must not count as memory."""
    return [
        rule("mmap", ALLOW, is_below(1, VAST)),
        rule("mmap", ASK_WARDEN, has(2, PROT_WRITE), has(3, MAP_NORESERVE)),
    ]


def shell_handlers() -> list[Rule]:
    """A handler for SIGCHLD that is set as dash sets it: with no question about the old one."""
    return [rule("rt_sigaction", ASK_WARDEN, equals(0, signal.SIGCHLD), equals(2, 0))]


def _opening(action: int, flags: int, mask: int = 0) -> list[Rule]:
    return [
        rule("open", action, equals(1, flags, mask or flags)),
        rule("openat", action, equals(2, flags, mask or flags)),
    ]
