"""An HTTP proxy on loopback that adds delay and faults. `object_storage.py` starts and steers it.

It has a process of its own, so that its work is not charged to the client under test.
"""

import asyncio
import json
import re
import socket
import struct
import sys

CONTROL = b"POST /_control "


class Proxy:
    def __init__(self, upstream_port):
        self.upstream_port = upstream_port
        self.delay_s = 0
        self.faults = []
        self.log = []
        self.bytes = 0

    async def serve(self, reader, writer):
        upstream = None
        try:
            while head := await reader.readuntil(b"\r\n\r\n"):
                body = await reader.readexactly(content_length(head))
                if head.startswith(CONTROL):
                    writer.write(answer(200, json.dumps(self.control(**json.loads(body))).encode()))
                    continue
                request = head.split(b" HTTP/")[0].decode()
                self.log.append(request)
                fault = self.fault_for(request)
                if self.delay_s:
                    await asyncio.sleep(self.delay_s)
                if isinstance(fault, int):
                    # As S3 does, the error repeats the access key.
                    writer.write(answer(fault, b"" if head.startswith(b"HEAD") else head))
                    continue
                if fault == "reset":
                    return reset(writer)
                upstream = upstream or await asyncio.open_connection(
                    "127.0.0.1", self.upstream_port, limit=2**20
                )
                upstream[1].write(head + body)
                if not await self.relay(upstream[0], writer, request, cut=fault == "cut"):
                    return None
        except (asyncio.IncompleteReadError, ConnectionError):
            pass
        finally:
            writer.close()
            if upstream:
                upstream[1].close()

    async def relay(self, source, writer, request, cut):
        """Pass on one response, or half of it. Returns whether the connection can go on."""
        head = await source.readuntil(b"\r\n\r\n")
        writer.write(head)
        if request.startswith("HEAD"):
            pass
        elif b"transfer-encoding: chunked" in head.lower():
            while True:
                line = await source.readline()
                writer.write(line + await source.readexactly(int(line, 16) + 2))
                if not int(line, 16):
                    break
        else:
            left = content_length(head) // (2 if cut else 1)
            while left and (piece := await source.read(min(left, 2**20))):
                left -= len(piece)
                self.bytes += len(piece)
                writer.write(piece)
                await writer.drain()
        return not cut and b"connection: close" not in head.lower()

    def fault_for(self, request):
        for fault in self.faults:
            if re.search(fault["match"], request) and fault["times"] != 0:
                if fault["after"]:
                    fault["after"] -= 1
                    continue
                fault["times"] -= 1
                return fault["how"]
        return None

    def control(self, delay_s=None, fault=None, clear=False):
        if clear:
            self.delay_s, self.faults, self.log, self.bytes = 0, [], [], 0
        if delay_s is not None:
            self.delay_s = delay_s
        if fault:
            self.faults.append(fault)
        return {"delay_s": self.delay_s, "log": self.log, "bytes": self.bytes}


def content_length(head):
    found = re.search(rb"(?i)\r\ncontent-length: *(\d+)", head)
    return int(found[1]) if found else 0


def answer(status, body):
    return b"HTTP/1.1 %d Injected\r\nContent-Length: %d\r\n\r\n%s" % (status, len(body), body)


def reset(writer):
    linger = struct.pack("ii", 1, 0)
    writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, linger)
    writer.transport.abort()


async def main(upstream_port):
    server = await asyncio.start_server(Proxy(upstream_port).serve, "127.0.0.1", 0, backlog=1024)
    print(server.sockets[0].getsockname()[1], flush=True)
    await asyncio.to_thread(sys.stdin.read)  # Ends with the process that started it.


if __name__ == "__main__":
    asyncio.run(main(int(sys.argv[1])))
