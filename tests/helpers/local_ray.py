"""A client of the cluster that infra/local_cluster.py starts, and fault injection for it."""

import os
import re
import shlex
import subprocess
import sys
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from threading import Lock

import psutil

ROOT = Path(__file__).parents[2]


@dataclass
class LocalRayCluster:
    directory: Path
    script: psutil.Process
    is_isolated: bool
    job_outputs: list = field(default_factory=list)

    def submit(self, *command, expected_status=0, **environment_overrides):
        """Run `python command` through `ray job submit`, assert its exit status, and return its output."""
        exports = (shlex.split(line)[1] for line in (self.directory / "env.sh").read_text().splitlines())
        environment = os.environ | dict(export.split("=", 1) for export in exports) | environment_overrides
        ray = Path(sys.executable).with_name("ray")
        result = subprocess.run(
            [ray, "job", "submit", "--working-dir", ".", "--", "python", *command],
            cwd=ROOT,
            env={name: value for name, value in environment.items() if value is not None},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=600,
        )
        self.job_outputs.append(result.stdout)
        assert result.returncode == expected_status, result.stdout
        return result.stdout

    def run(self, *arguments, expected_status=0):
        return self.submit("-m", "xf2t", "run", *arguments, expected_status=expected_status)

    def list_processes(self):
        return self.script.children(recursive=True)

    def get_node_index(self, process):
        """Return the index of the node that runs `process`. The head is 0."""
        return int(Path(process.environ()["HOME"]).relative_to(self.directory).parts[0])

    def kill_node_of(self, process):
        [node] = [parent for parent in process.parents() if parent.ppid() == self.script.pid]
        for member in [node, *node.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                member.kill()

    def kill_driver(self):
        [driver] = [
            process for process in self.list_processes() if get_command_line(process)[1:3] == ["-m", "xf2t"]
        ]
        driver.kill()


class FaultInjector:
    """Injects faults in order, each while a matching S3 request is held at the relay."""

    def __init__(self, cluster):
        self._cluster, self._pending_faults, self._lock = cluster, [], Lock()
        self.process_titles = []
        """For each injected fault, the title of the process that sent the request."""

    def add(self, pattern, inject_fault, skip_head_node=False):
        self._pending_faults.append((pattern, inject_fault, skip_head_node))

    def __call__(self, request):
        with self._lock:
            if not self._pending_faults or not re.search(self._pending_faults[0][0], request.line):
                return False
            (_, inject_fault, skip_head_node), sender = self._pending_faults[0], request.get_sender()
            if skip_head_node and self._cluster.get_node_index(sender) == 0:
                return False
            title = " ".join(get_command_line(sender))
            inject_fault(sender)
            self.process_titles.append(title)
            del self._pending_faults[0]
            return True


def get_listening_hosts(checked_processes):
    """Return the addresses on which the processes listen. Any of them may exit meanwhile."""
    pids = {process.pid for process in checked_processes}
    listeners = (
        connection
        for connection in psutil.net_connections()
        if connection.pid in pids and connection.status == psutil.CONN_LISTEN
    )
    return {listener.laddr.ip.removeprefix("::ffff:") for listener in listeners}


def get_command_line(process):
    with suppress(psutil.NoSuchProcess):
        return process.cmdline()
    return []
