"""The servers that tests run on loopback."""

import os
import shlex
import shutil
import socket
import subprocess
import threading
import time
from contextlib import contextmanager

import fsspec
import httpx
import pytest

from onmtlite.cli.command import Command
from onmtlite.cli.serve import application
from onmtlite.serving.listening import HttpServer, listen
from tests.helpers import ROOT


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def wait_for_port(port, process):
    for _ in range(1200):
        assert process.poll() is None, "the server has ended"
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                return
        time.sleep(0.05)
    raise AssertionError("the server never listened")


def wait_until(condition):
    for _ in range(3000):
        if condition():
            return
        time.sleep(0.01)
    raise AssertionError("it never happened")


@contextmanager
def serving(flags):
    """`onmtlite serve` in a thread of this process. Gives a client."""
    app, options = application(Command("serve", shlex.split(f"{flags} -port 0")).resolve())
    server = HttpServer(app, options)
    with listen(options) as listener:
        address = f"http://127.0.0.1:{listener.getsockname()[1]}"
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            with httpx.Client(base_url=address, timeout=60, trust_env=False, verify=False) as client:
                yield client
        finally:
            server.should_exit = True
            thread.join()


@contextmanager
def s3_server(folder):
    """MinIO, and an environment that sends every s3:// URL to it. Gives its file system."""
    minio = shutil.which("minio", path=f"{ROOT}/.venv/minio/bin{os.pathsep}{os.environ['PATH']}")
    if not minio:
        pytest.skip("there is no `minio` program; .ci/run installs it with micromamba")
    port, user, password = free_port(), "onmtlite", "only-for-tests"
    offline = {"MINIO_BROWSER": "off", "MINIO_UPDATE": "off", "HOME": str(folder), "PATH": os.environ["PATH"]}
    server = subprocess.Popen(
        [minio, "server", "--quiet", "--address", f"127.0.0.1:{port}", folder / "data"],
        env={"MINIO_ROOT_USER": user, "MINIO_ROOT_PASSWORD": password, **offline},
    )
    try:
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{port}")
            patch.setenv("AWS_ACCESS_KEY_ID", user)
            patch.setenv("AWS_SECRET_ACCESS_KEY", password)
            patch.setenv("AWS_DEFAULT_REGION", "us-east-1")
            patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
            patch.setenv("NO_PROXY", "127.0.0.1")
            wait_for_port(port, server)
            yield fsspec.filesystem("s3")
    finally:
        server.kill()
        server.wait()
