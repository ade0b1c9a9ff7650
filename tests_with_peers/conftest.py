import os
import socket
import subprocess
import time
from pathlib import Path

import httpx
import pytest

LABEL_STUDIO = os.environ.get("LABEL_STUDIO_COMMAND") or (
    Path(__file__).parents[1] / ".venv-label-studio/bin/label-studio"
)
OFFLINE = {
    "COLLECT_ANALYTICS": "false",
    "LATEST_VERSION_CHECK": "false",
    "SENTRY_DSN": "",
    "FRONTEND_SENTRY_DSN": "",
}
LOOPBACK_ALLOWED = {
    "USE_DEFAULT_BANNED_SUBNETS": "false",
    "USER_ADDITIONAL_BANNED_SUBNETS": "10.0.0.0/8,169.254.0.0/16,172.16.0.0/12,192.168.0.0/16",
}
USER = {"email": "test@example.com", "password": "a-long-password"}


@pytest.fixture(scope="session")
def label_studio(tmp_path_factory):
    """Start a new Label Studio server, and return its address and its user's credentials."""
    folder = str(tmp_path_factory.mktemp("label-studio"))
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    variables = (
        OFFLINE
        | LOOPBACK_ALLOWED
        | {
            "LABEL_STUDIO_BASE_DATA_DIR": folder,
            "XDG_CONFIG_HOME": folder,
        }
    )
    command = [LABEL_STUDIO, "start", "--no-browser", "--internal-host", "127.0.0.1"]
    command += ["--port", str(port), "--username", USER["email"], "--password", USER["password"]]
    address = f"http://127.0.0.1:{port}"
    with subprocess.Popen(command, env=os.environ | variables) as server:
        try:
            while not _is_up(address):
                assert server.poll() is None
                time.sleep(1)
            yield address, USER
        finally:
            server.terminate()


def _is_up(address):
    try:
        return httpx.get(f"{address}/health", trust_env=False, verify=False).is_success
    except httpx.TransportError:
        return False
