"""A stand-in for a patched clang: the real one, with a tensor added to its interactive channel.

    python patched_clang.py REAL_CLANG FOLDER ARGUMENTS...

The tensor, `callee_shape`, is two floats: the callee's blocks for each user, and its users.
"""

import json
import os
import struct
import subprocess
import sys
import threading

CHANNEL = "-inliner-interactive-channel-base="
ADDED = {"name": "callee_shape", "type": "float", "port": 0, "shape": [2]}


def relay(inner, outer):
    with (
        open(f"{inner}.in", "r+b", 0) as to_clang,
        open(f"{inner}.out", "rb") as from_clang,
        open(f"{outer}.in", "rb", 0) as from_driver,
        open(f"{outer}.out", "wb", 0) as to_driver,
    ):
        for line in from_clang:
            message = json.loads(line)
            if "features" in message:
                names = [spec["name"] for spec in message["features"]]
                message["features"].insert(0, ADDED)
                line = json.dumps(message).encode() + b"\n"
            if "observation" not in message:
                to_driver.write(line)
                continue
            tensors = from_clang.read(8 * len(names) + 1)
            values = dict(zip(names, struct.unpack(f"{len(names)}qx", tensors), strict=True))
            users = values["callee_users"]
            added = struct.pack("2f", values["callee_basic_block_count"] / (users + 0.5), users)
            to_driver.write(line + added + tensors)
            to_clang.write(from_driver.read(8))


def main(clang, folder, *arguments):
    if arguments == ("--version",):
        version = subprocess.check_output([clang, "--version"], text=True).splitlines()[0]
        print(f"{version} (patched)\nInstalledDir: {folder}")  # a build tree: it has no headers
        return 0
    outer = next((a.removeprefix(CHANNEL) for a in arguments if a.startswith(CHANNEL)), None)
    if outer is None:
        os.execv(clang, [clang, *arguments])
    inner = f"{outer}-inner"
    for end in ("in", "out"):
        os.mkfifo(f"{inner}.{end}")
    relaying = threading.Thread(target=relay, args=(inner, outer), daemon=True)
    relaying.start()
    status = subprocess.call(
        [clang, *(a.replace(CHANNEL + outer, CHANNEL + inner) for a in arguments)]
    )
    relaying.join(5)
    for end in ("in", "out"):
        os.unlink(f"{inner}.{end}")
    return status


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
