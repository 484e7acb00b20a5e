"""Start Orthanc in the current folder, store files in it, and print its answers as JSON.

    unshare --map-root-user --net python archive.py ORTHANC FILE...

Debian's Orthanc cannot be told which address to listen on. In a network namespace of its own there is only
loopback, and every port is free.
"""

import fcntl
import json
import socket
import struct
import subprocess
import sys
import time
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path

PORT = 8042
SIOCSIFFLAGS, IFF_UP = 0x8914, 1


def ask(path, body=None):
    with closing(HTTPConnection("127.0.0.1", PORT, timeout=30)) as connection:
        connection.request("POST" if body else "GET", path, body)
        return json.load(connection.getresponse())


def store(program, files):
    with socket.socket() as handle:  # a new namespace's loopback starts down
        fcntl.ioctl(handle, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
    settings, log = Path("orthanc.json"), Path("orthanc.log")
    settings.write_text(
        json.dumps({"HttpPort": PORT, "RemoteAccessAllowed": False, "DicomServerEnabled": False})
    )
    with log.open("w") as file:
        server = subprocess.Popen([program, settings], stdout=file, stderr=file)
    try:
        deadline = time.monotonic() + 60
        while "Orthanc has started" not in log.read_text():
            assert server.poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.05)
        return {
            "stored": [ask("/instances", Path(file).read_bytes()) for file in files],
            "series": ask("/series?expand"),
        }
    finally:
        server.kill()
        server.wait()


if __name__ == "__main__":
    print(json.dumps(store(sys.argv[1], sys.argv[2:])))
