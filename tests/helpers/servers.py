"""Real servers on free loopback ports, and a slow or broken link to one."""

import contextlib
import http.client
import json
import os
import socket
import subprocess
import tempfile
import threading
import time

import redis


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class Valkey:
    """Runs for as long as its `with` block. `client` is for looking at it and configuring it."""

    def __init__(self, *options):
        self.port = free_port()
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


class Minio:
    """An S3 server with one bucket. A process reaches it with the variables in `environment`."""

    bucket = "kernels"

    def __init__(self):
        self.port, self.url = free_port(), f"s3://{self.bucket}"
        self._folder = tempfile.TemporaryDirectory()
        self.environment = {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{self.port}",
            "AWS_ACCESS_KEY_ID": "tester",
            "AWS_SECRET_ACCESS_KEY": "a-secret-for-tests",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        }

    def connect(self, service):
        import botocore.session

        return botocore.session.Session().create_client(
            service,
            self.environment["AWS_DEFAULT_REGION"],
            endpoint_url=self.environment["AWS_ENDPOINT_URL"],
            aws_access_key_id=self.environment["AWS_ACCESS_KEY_ID"],
            aws_secret_access_key=self.environment["AWS_SECRET_ACCESS_KEY"],
        )

    def reader(self):
        """The variables of a user who may get objects, and may neither list nor write them."""
        rule = {"Effect": "Allow", "Action": "s3:GetObject", "Resource": "arn:aws:s3:::*"}
        keys = self.connect("sts").assume_role(
            RoleArn="arn:minio:iam:::role/reader",
            RoleSessionName="reader",
            Policy=json.dumps({"Version": "2012-10-17", "Statement": [rule]}),
        )["Credentials"]
        return {
            "AWS_ACCESS_KEY_ID": keys["AccessKeyId"],
            "AWS_SECRET_ACCESS_KEY": keys["SecretAccessKey"],
            "AWS_SESSION_TOKEN": keys["SessionToken"],
        }

    def keys(self, prefix=""):
        found = self.client.list_objects_v2(Bucket=self.bucket, Prefix=prefix)
        return [each["Key"] for each in found.get("Contents", ())]

    def __enter__(self):
        variables = {
            "MINIO_ROOT_USER": self.environment["AWS_ACCESS_KEY_ID"],
            "MINIO_ROOT_PASSWORD": self.environment["AWS_SECRET_ACCESS_KEY"],
            "MINIO_UPDATE": "off",
            "MINIO_BROWSER": "off",
            "HOME": self._folder.name,
        }
        os.makedirs(f"{self._folder.name}/data/{self.bucket}")
        command = ["minio", "server", "--quiet", "--address", f"127.0.0.1:{self.port}", "data"]
        self.process = subprocess.Popen(
            command, cwd=self._folder.name, env=os.environ | variables, stdout=subprocess.DEVNULL
        )
        deadline = time.monotonic() + 60
        while not self._is_ready():
            if self.process.poll() is not None or time.monotonic() > deadline:
                self.__exit__()
                raise RuntimeError(f"{command} has not started")
            time.sleep(0.05)
        self.client = self.connect("s3")
        return self

    def _is_ready(self):
        probe = http.client.HTTPConnection("127.0.0.1", self.port, timeout=5)
        with contextlib.suppress(OSError), contextlib.closing(probe):
            probe.request("GET", "/minio/health/cluster")
            return probe.getresponse().status == 200

    def __exit__(self, *exc_info):
        self.process.kill()
        self.process.wait()
        self._folder.cleanup()


@contextlib.contextmanager
def link(port, rate=None, cut_after=None):
    """Give a port that relays `rate` bytes a second, or cuts a connection after so many bytes."""

    def relay(source, target):
        sent = 0
        with contextlib.suppress(OSError), source:
            while data := source.recv(2**14):
                sent += len(data)
                if cut_after and sent > cut_after:
                    break
                time.sleep(len(data) / rate if rate else 0)
                target.sendall(data)
        with contextlib.suppress(OSError):
            target.shutdown(socket.SHUT_RDWR)

    def accept():
        with contextlib.suppress(OSError):
            while True:
                ends = listener.accept()[0], socket.create_connection(("127.0.0.1", port))
                for pair in (ends, ends[::-1]):
                    threading.Thread(target=relay, args=pair, daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=accept, daemon=True).start()
        try:
            yield listener.getsockname()[1]
        finally:
            listener.shutdown(socket.SHUT_RDWR)
