"""A Ray cluster of several nodes on this machine, to rehearse jobs on. It runs until Ctrl-C.

    python infra/local_cluster.py /tmp/ray-local --nodes 2
    source /tmp/ray-local/env.sh && ray job submit --working-dir . -- python -m xf2t ...

It takes a token and listens on loopback alone. A worker node that dies is replaced by one with an empty disk.
"""

import argparse
import os
import secrets
import shlex
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path

_ENVIRONMENT = {
    "RAY_AUTH_MODE": "token",
    "RAY_USAGE_STATS_ENABLED": "0",
    # Despite its name, on Linux too this is what keeps Ray on loopback.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
    # A job's `python` is this one.
    "PATH": os.pathsep.join((str(Path(sys.executable).parent), os.environ["PATH"])),
}
_NODE_DIRECTORIES = {
    "HOME": "home",
    "TMPDIR": "tmp",
    "XDG_CACHE_HOME": "cache",
    "HF_HOME": "cache/huggingface",
}
_NOT_INHERITED = {"RAY_ADDRESS", "RAY_API_SERVER_ADDRESS", "RAY_AUTH_TOKEN", "RAY_AUTH_TOKEN_PATH"}
# Ray's sockets lie some 70 characters below the directory, and macOS limits their paths to 103.
_MAX_DIRECTORY_LENGTH = 30

# An empty tmpfs hides the cluster's directory, and the node's own is bind-mounted back.
_HIDE_OTHER_NODES = (
    'mount -t tmpfs none "${PWD%/*}" && mkdir "$PWD" && mount --no-canonicalize --bind . "$PWD" '
    '&& cd "$PWD/work" && exec "$@"'
)
_ISOLATION_PREFIX = ("unshare", "--map-root-user", "--mount", "sh", "-c", _HIDE_OTHER_NODES, "sh")


class LocalCluster:
    """Starts nodes as processes, each with its own subdirectory of `directory` as its disk."""

    def __init__(self, directory: Path, cpus: int, isolated: bool, exit_stack: ExitStack) -> None:
        self._directory, self._cpus, self._isolated, self._exit_stack = directory, cpus, isolated, exit_stack
        self._token = secrets.token_hex(32)
        self._started_count = 0

    def start_head(self, port: int) -> subprocess.Popen[str]:
        """Start the head with its dashboard on `port`, and write `env.sh` for clients."""
        head, (self._address, dashboard) = self._start_node(f"--dashboard-port={port}")
        variables = {
            "RAY_API_SERVER_ADDRESS": f"http://{dashboard}",
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN_PATH": str(self._directory / "0/home/.ray/auth_token"),
        }
        exports = (f"export {name}={shlex.quote(value)}\n" for name, value in variables.items())
        (self._directory / "env.sh").write_text("".join(exports))
        return head

    def start_worker(self) -> subprocess.Popen[str]:
        return self._start_node(f"--address={self._address}")[0]

    def _start_node(self, role: str) -> tuple[subprocess.Popen[str], list[str]]:
        """Start a node, and return its process and the addresses that it prints when it is ready."""
        node_directory = self._directory / str(self._started_count)
        self._started_count += 1
        for name in ("work", "home/.ray", *_NODE_DIRECTORIES.values()):
            (node_directory / name).mkdir(parents=True, exist_ok=True)
        (node_directory / "home/.ray/auth_token").write_text(self._token)

        inherited = {name: value for name, value in os.environ.items() if name not in _NOT_INHERITED}
        node_variables = {name: str(node_directory / part) for name, part in _NODE_DIRECTORIES.items()}
        script = Path(__file__).resolve().with_name("local_node.py")
        node = subprocess.Popen(
            [
                *(_ISOLATION_PREFIX if self._isolated else ()),
                sys.executable,
                script,
                role,
                f"--cpus={self._cpus}",
            ],
            cwd=node_directory if self._isolated else node_directory / "work",
            env=inherited | _ENVIRONMENT | node_variables,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        self._exit_stack.enter_context(node)  # Exiting closes the node's stdin and waits for it.
        assert node.stdout
        if not (addresses := node.stdout.readline().split()):
            sys.exit(f"A node did not start. Its logs are under {node_directory}/tmp.")
        return node, addresses


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "directory", type=lambda name: Path(name).resolve(), help="a new directory for the disks"
    )
    parser.add_argument("--nodes", type=int, default=2, help="the head among them (2)")
    parser.add_argument("--cpus", type=int, default=1, help="of each node (1)")
    parser.add_argument("--port", type=int, default=8265, help="the dashboard's, or 0 for a free one (8265)")
    parser.add_argument("--isolated", action="store_true", help="hide each node's disk from the rest (Linux)")
    arguments = parser.parse_args()
    if min(arguments.nodes, arguments.cpus) < 1:
        parser.error("a cluster needs at least one node and one core")
    if len(bytes(arguments.directory)) > _MAX_DIRECTORY_LENGTH:
        parser.error(
            f"Ray's sockets need a directory whose path has at most {_MAX_DIRECTORY_LENGTH} characters"
        )
    if arguments.directory.exists():
        parser.error(f"{arguments.directory} exists: remove it, or name a new directory")
    return arguments


def main() -> None:
    arguments = _parse_arguments()
    os.umask(0o077)  # The directory holds the token.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), ExitStack() as exit_stack:
        cluster = LocalCluster(arguments.directory, arguments.cpus, arguments.isolated, exit_stack)
        head = cluster.start_head(arguments.port)
        workers = [cluster.start_worker() for _ in range(arguments.nodes - 1)]
        print(f"Ready. In another shell: source {arguments.directory / 'env.sh'}", flush=True)
        while head.poll() is None:
            workers = [node if node.poll() is None else cluster.start_worker() for node in workers]
            time.sleep(0.5)
        sys.exit("The head node died.")


if __name__ == "__main__":
    main()
