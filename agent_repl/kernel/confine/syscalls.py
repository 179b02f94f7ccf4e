"""Linux system call numbers, on x86_64 and on aarch64. -1: that machine has no such call."""

from __future__ import annotations

import os

from agent_repl.kernel.confine import Unconfined, linux

MACHINES = {"x86_64": (0, 0xC000003E), "aarch64": (1, 0xC00000B7)}
NEWEST_KNOWN = 462
# fmt: off
TABLE = {
    "socket": (41, 198), "socketpair": (53, 199), "connect": (42, 203), "bind": (49, 200),
    "listen": (50, 201), "sendto": (44, 206), "sendmsg": (46, 211), "sendmmsg": (307, 269),
    "getsockname": (51, 204), "getpeername": (52, 205), "recvfrom": (45, 207),
    "setsockopt": (54, 208),

    "open": (2, -1), "openat": (257, 56), "openat2": (437, 437), "creat": (85, -1),
    "mkdir": (83, -1), "mkdirat": (258, 34), "mknod": (133, -1), "mknodat": (259, 33),
    "rmdir": (84, -1), "unlink": (87, -1), "unlinkat": (263, 35), "truncate": (76, 45),
    "link": (86, -1), "linkat": (265, 37), "symlink": (88, -1), "symlinkat": (266, 36),
    "rename": (82, -1), "renameat": (264, 38), "renameat2": (316, 276),
    "chmod": (90, -1), "fchmod": (91, 52), "fchmodat": (268, 53), "fchmodat2": (452, 452),
    "chown": (92, -1), "fchown": (93, 55), "lchown": (94, -1), "fchownat": (260, 54),
    "utime": (132, -1), "utimes": (235, -1), "futimesat": (261, -1), "utimensat": (280, 88),
    "setxattr": (188, 5), "lsetxattr": (189, 6), "fsetxattr": (190, 7),
    "removexattr": (197, 14), "lremovexattr": (198, 15), "fremovexattr": (199, 16),
    "getxattr": (191, 8), "lgetxattr": (192, 9),
    "ftruncate": (77, 46), "fallocate": (285, 47), "mmap": (9, 222),
    "inotify_add_watch": (254, 27), "fanotify_init": (300, 262),

    "kill": (62, 129), "tkill": (200, 130), "tgkill": (234, 131), "pidfd_send_signal": (424, 424),
    "rt_sigqueueinfo": (129, 138), "rt_tgsigqueueinfo": (297, 240), "rt_sigaction": (13, 134),
    "setsid": (112, 157), "setpgid": (109, 154), "prlimit64": (302, 261), "setrlimit": (160, 164),
    "setpriority": (141, 140), "ioprio_set": (251, 30), "sched_setaffinity": (203, 122),
    "sched_setparam": (142, 118), "sched_setscheduler": (144, 119), "sched_setattr": (314, 274),
    "ptrace": (101, 117), "process_vm_readv": (310, 270), "process_vm_writev": (311, 271),
    "pidfd_getfd": (438, 438), "pidfd_open": (434, 434),

    "shmget": (29, 194), "shmat": (30, 196), "shmctl": (31, 195), "semget": (64, 190),
    "semop": (65, 193), "semctl": (66, 191), "semtimedop": (220, 192), "msgget": (68, 186),
    "msgsnd": (69, 189), "msgrcv": (70, 188), "msgctl": (71, 187), "mq_open": (240, 180),
    "mq_unlink": (241, 181), "keyctl": (250, 219), "add_key": (248, 217), "request_key": (249, 218),

    "clone": (56, 220), "clone3": (435, 435), "unshare": (272, 97), "setns": (308, 268),
    "fork": (57, -1), "vfork": (58, -1), "execve": (59, 221), "execveat": (322, 281),
    "open_tree": (428, 428), "move_mount": (429, 429), "mount_setattr": (442, 442),
    "ioctl": (16, 29), "fcntl": (72, 25), "seccomp": (317, 277), "syslog": (103, 116),
    "io_uring_setup": (425, 425), "bpf": (321, 280), "perf_event_open": (298, 241),
    "prctl": (157, 167), "userfaultfd": (323, 282), "landlock_create_ruleset": (444, 444),
    "landlock_add_rule": (445, 445), "landlock_restrict_self": (446, 446),
}
# fmt: on


def this_machine() -> tuple[dict[str, int], int]:
    """The numbers by name, and the code by which seccomp knows this architecture."""
    machine = os.uname().machine
    if machine not in MACHINES:
        raise Unconfined(f"it supports x86_64 and aarch64, and this machine is {machine}")
    column, architecture = MACHINES[machine]
    return {name: row[column] for name, row in TABLE.items() if row[column] >= 0}, architecture


NUMBERS, ARCHITECTURE = this_machine()


def syscall(name: str, *arguments: object) -> int:
    encoded = (os.fsencode(value) if isinstance(value, str) else value for value in arguments)
    return linux.call("syscall", NUMBERS[name], *encoded)
