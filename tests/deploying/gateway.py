"""A gateway in qemu: Debian with systemd on one emulated processor, and its owner's shell."""

import subprocess
import sysconfig
import time

from nightfleet.local_fleet import free_ports
from nightfleet_core.processes import start_child
from tests.fleet.shell import eventually

PATIENCE_SECONDS = 1800


class Gateway:
    """It reaches nothing but `ports` of this machine's loopback, as the same ports of its own."""

    def __init__(self, image, folder, ports):
        self._image, self._folder, self._ports = image, folder, ports
        self._disk, self._processes = folder / "disk.qcow2", []
        overlay = "-f", "qcow2", "-F", "raw", "-b", image / "disk.raw", self._disk
        subprocess.run(["qemu-img", "create", "-q", *overlay], check=True)
        # A coordinator's packages are too large to install here, so it borrows this Python's.
        self._packages = folder / "packages.raw"
        lent = "-d", sysconfig.get_path("purelib"), self._packages, "16G"
        subprocess.run(["mkfs.ext4", "-q", "-O", "^has_journal", *lent], check=True)

    def switch_on(self):
        """It has no way to the coordinator until `plug_in`."""
        [self._ssh_port] = free_ports(1)
        network = f"restrict=on,hostfwd=tcp:127.0.0.1:{self._ssh_port}-10.0.2.15:22"
        qemu = [
            *("qemu-system-x86_64", "-nodefaults", "-display", "none", "-serial", "stdio"),
            *("-accel", "tcg", "-cpu", "Westmere", "-m", "2048", "-device", "virtio-rng-pci"),
            *("-kernel", self._image / "vmlinuz", "-initrd", self._image / "initrd.img"),
            *("-append", "root=/dev/vda console=ttyS0 quiet mitigations=off"),
            *("-drive", f"file={self._disk},if=virtio"),
            *("-drive", f"file={self._packages},if=virtio,format=raw,readonly=on"),
            *("-nic", f"user,model=virtio-net-pci,{network}"),
        ]
        self._processes = [start_child(qemu, console := self._folder / "console.txt")]

        def answers():
            assert self._processes[0].poll() is None, console.read_text()
            return self.attempt("true").returncode == 0 or time.sleep(2)

        eventually(answers, PATIENCE_SECONDS)

    def plug_in(self):
        tunnels = (f"-R{port}:127.0.0.1:{port}" for port in self._ports)
        self._processes.append(start_child(self._ssh("-N", *tunnels), self._folder / "tunnels.txt"))

    def let_in(self, ports):
        """Lead these ports of this machine to the gateway's."""
        tunnels = (f"-L127.0.0.1:{port}:127.0.0.1:{port}" for port in ports)
        self._processes.append(start_child(self._ssh("-N", *tunnels), self._folder / "inward.txt"))

    def cut_power(self):
        """What its kernel has not yet written to the disk is lost."""
        for process in self._processes:
            process.kill()
            process.wait()

    def attempt(self, script, given=b""):
        # One login serves all commands, as each would cost seconds.
        shared = "ControlMaster=auto", "ControlPersist=yes", f"ControlPath={self._folder}/login"
        command = [*self._ssh(*(f"-o{each}" for each in shared)), f"set -e\n{script}"]
        done = subprocess.run(command, input=given, capture_output=True, timeout=PATIENCE_SECONDS)
        done.stdout, done.stderr = done.stdout.decode(), done.stderr.decode()
        return done

    def run(self, script, given=b""):
        done = self.attempt(script, given)
        assert done.returncode == 0, f"{script}\n{done.stdout}{done.stderr}"
        return done.stdout.strip()

    def receive(self, file):
        self.run(f"cat > {file.name}", file.read_bytes())

    def _ssh(self, *options):
        settings = "BatchMode=yes", "StrictHostKeyChecking=no", "UserKnownHostsFile=/dev/null"
        return [
            *("ssh", "-F", "none", "-i", self._image / "key", "-p", str(self._ssh_port)),
            *(f"-o{each}" for each in (*settings, "LogLevel=error", "ConnectTimeout=60")),
            *(*options, "owner@127.0.0.1"),
        ]
