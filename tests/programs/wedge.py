"""usage: COMM=NAME wedge.py FOLDER COUNT [--hang | --join]

Mounts a FUSE file system on FOLDER that never completes a write, and starts COUNT processes that
must write a dirty page of it back. Each then sleeps in the kernel holding its memory-map lock, as under a
hung driver: SIGKILL does not end it, and its cmdline cannot be read. Prints their pids.
With --hang, the file system then stops answering altogether. Closing standard input ends it all.
With --join, it mounts nothing, and wedges itself on the file named COUNT of such a FOLDER.
"""

import ctypes
import mmap
import os
import select
import struct
import sys

libc = ctypes.CDLL(None, use_errno=True)
folder, count, name = sys.argv[1], int(sys.argv[2]), os.environ["COMM"]
PAGE = mmap.PAGESIZE


def attributes(node):
    return struct.pack(
        "<6Q10I", node, PAGE, 0, 0, 0, 0, 0, 0, 0, 0o40755 if node == 1 else 0o100644, 1, *[0] * 5
    )


def serve(fuse):
    """Answers one request, and says whether it was a write."""
    request = os.read(fuse, 1 << 21)
    _, operation, serial, node = struct.unpack_from("<IIQQ", request)
    if operation == 1:  # LOOKUP: every number names a file of its own.
        node = 2 + int(request[40:].rstrip(b"\0"))
    direct_io = operation == 14 and request[40] & os.O_ACCMODE == os.O_RDONLY
    replies = {
        1: struct.pack("<4Q2I", node, 0, 600, 600, 0, 0) + attributes(node),
        3: struct.pack("<Q2I", 600, 0, 0) + attributes(node),  # GETATTR
        14: struct.pack("<Q2I", 0, direct_io, 0),  # OPEN
        15: bytes(PAGE),  # READ
        26: struct.pack("<4I2HI", 7, 22, 0, 0, 1000, 1000, PAGE),  # INIT
    }
    if operation not in (2, 16, 36, 42):  # FORGET, WRITE, INTERRUPT and BATCH_FORGET get no reply.
        reply = replies.get(operation, b"")
        os.write(fuse, struct.pack("<IiQ", 16 + len(reply), 0 if reply else -38, serial) + reply)
    return operation == 16


def wedge_myself(number):
    """Mapping a file that is open for direct I/O waits for its dirty pages, on old kernels too."""
    libc.prctl(15, name.encode())
    direct = os.open(f"{folder}/{number}", os.O_RDONLY)
    page = mmap.mmap(os.open(f"{folder}/{number}", os.O_RDWR), PAGE)
    page[0] = 1
    mmap.mmap(direct, PAGE, mmap.MAP_PRIVATE, mmap.PROT_READ)


if "--join" in sys.argv:
    sys.exit(wedge_myself(count))
fuse = os.open("/dev/fuse", os.O_RDWR)
if libc.mount(
    b"wedge",
    folder.encode(),
    b"fuse",
    0,
    f"fd={fuse},rootmode=40000,user_id=0,group_id=0,allow_other".encode(),
):
    sys.exit(f"cannot mount: {os.strerror(ctypes.get_errno())}")
serve(fuse)
pids = []
for number in range(count):
    pids.append(os.fork())
    if not pids[-1]:
        os.closerange(0, fuse + 1)
        wedge_myself(number)
        os._exit(0)
    while not serve(fuse):
        pass
print(*pids, flush=True)
while select.select([fuse, 0], [], [], 120)[0] == [fuse]:
    os.read(fuse, 1 << 21) if "--hang" in sys.argv else serve(fuse)
os.close(fuse)
for pid in pids:
    os.waitpid(pid, 0)
libc.umount2(folder.encode(), 2)
