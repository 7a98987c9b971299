"""A real S3 server, SeaweedFS, on loopback. The tests and the benchmark both use it."""

import json
import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from pyarrow import fs

KEY, SECRET, BUCKET = "key", "secret-of-the-tests", "lake"
PORTS = [f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]


@contextmanager
def s3_server(weed):
    """Yields the environment that leads Arrow's client to the server, and nowhere else."""
    with ExitStack() as probes:
        ports = {name: probes.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for name in PORTS}
    endpoint = f"http://127.0.0.1:{ports['s3.port']}"
    with tempfile.TemporaryDirectory() as folder, Path(folder, "log").open("w") as log:
        user = {"name": "tests", "credentials": [{"accessKey": KEY, "secretKey": SECRET}], "actions": ["Admin"]}
        Path(folder, "s3.json").write_text(json.dumps({"identities": [user]}))
        settings = ports | {"ip": "127.0.0.1", "ip.bind": "127.0.0.1", "s3.ip.bind": "127.0.0.1", "dir": folder}
        settings |= {"master.telemetry": "false", "s3.port.iceberg": 0, "s3.config": f"{folder}/s3.json"}
        settings |= {"master.volumeSizeLimitMB": 1024, "volume.max": 40, "volume.minFreeSpace": 0}
        command = [weed, "server", "-s3", *(f"-{name}={value}" for name, value in settings.items())]
        server = subprocess.Popen(command, stdout=log, stderr=log, cwd=folder)
        try:
            _make_bucket(endpoint, Path(log.name))
            credentials = {"AWS_ACCESS_KEY_ID": KEY, "AWS_SECRET_ACCESS_KEY": SECRET, "AWS_REGION": "us-east-1"}
            yield credentials | {
                "AWS_ENDPOINT_URL": endpoint,
                "AWS_EC2_METADATA_DISABLED": "true",
                "AWS_ALLOW_HTTP": "true",
            }
        finally:
            server.kill()
            server.wait()


def _make_bucket(endpoint, log):
    client = fs.S3FileSystem(
        access_key=KEY, secret_key=SECRET, region="us-east-1", endpoint_override=endpoint, allow_bucket_creation=True
    )
    deadline = time.monotonic() + 90
    while time.monotonic() < deadline:
        with suppress(OSError):
            client.create_dir(BUCKET)
            client.open_output_stream(f"{BUCKET}/ready").close()
            return
        time.sleep(0.3)
    raise TimeoutError(log.read_text()[-3000:])
