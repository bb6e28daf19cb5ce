"""A real `valkey-server` on a free loopback port."""

import contextlib
import socket
import subprocess
import tempfile
import time

import redis


class Valkey:
    """Runs for as long as its `with` block. `client` is for looking at it and configuring it."""

    def __init__(self, *options):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self.url = f"redis://127.0.0.1:{self.port}"
        self._options = [str(option).format(port=self.port) for option in options]
        self._folder = tempfile.TemporaryDirectory()
        self.socket = f"{self._folder.name}/socket"
        self.client = redis.Redis(unix_socket_path=self.socket)

    def start(self):
        command = ["valkey-server", "--bind", "127.0.0.1", "--port", str(self.port), "--save", ""]
        command += ["--dir", self._folder.name, "--unixsocket", self.socket, *self._options]
        self.process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
        while self.process.poll() is None:
            with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX) as probe:
                return probe.connect(self.socket)
            time.sleep(0.01)
        raise RuntimeError(f"{command} has exited")

    def stop(self):
        self.process.kill()
        self.process.wait()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *exc_info):
        self.stop()
        self._folder.cleanup()
