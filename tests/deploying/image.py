"""A gateway's disk: a bare Debian 12, on which an older bundle's install.sh has run."""

import shutil
import subprocess
import tempfile
from pathlib import Path

SUITE, BUNDLE = "bookworm", "bundle.tar.gz"
PACKAGES = "systemd-sysv,dbus,linux-image-cloud-amd64,openssh-server,sudo,python3"
_FILES = {
    "etc/hostname": "gateway\n",
    "etc/hosts": "127.0.0.1 localhost gateway\n",
    "etc/fstab": "/dev/vda / ext4 defaults 0 1\n",
    "etc/systemd/network/wired.network": "[Match]\nType=ether\n[Network]\nAddress=10.0.2.15/24\n",
    "etc/sudoers.d/owner": "owner ALL=(ALL) NOPASSWD: ALL\n",
}
_SET_UP = """
useradd --create-home --password '*' owner
install -D -o owner /key.pub /home/owner/.ssh/authorized_keys
systemctl enable systemd-networkd
systemctl mask systemd-networkd-wait-online getty.target timers.target
apt-get clean
/root/nightfleet-*/install.sh
"""


def debian_mirror():
    """The one that this machine's apt uses, if it has read Debian's lists."""
    query = "apt-get", "indextargets", "--format", "$(REPO_URI)", "Label: Debian"
    return next(iter(subprocess.check_output(query, text=True).split()), None)


def is_built(folder):
    return (folder / "disk.raw").exists()


def build(folder, bundle):
    """Leave in `folder` the disk, what boots it, the owner's SSH key, and the bundle."""
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        root, options = Path(scratch, "root"), ("--variant=minbase", f"--include={PACKAGES}")
        subprocess.run(["debootstrap", *options, SUITE, root, debian_mirror()], check=True)
        _make_disk(folder, root, bundle)


def _make_disk(folder, root, bundle):
    key, disk = root.with_name("key"), root.with_name("disk.raw")
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key], check=True)
    for name, text in (_FILES | {"key.pub": key.with_suffix(".pub").read_text()}).items():
        (root / name).write_text(text)
    shutil.unpack_archive(bundle, root / "root")
    bare = "env", "-i", "PATH=/usr/sbin:/usr/bin"
    subprocess.run([*bare, "chroot", root, "sh", "-ec", _SET_UP], check=True)
    subprocess.run(["mkfs.ext4", "-q", "-d", root, disk, "6G"], check=True)
    for name in ("vmlinuz", "initrd.img"):
        shutil.copy(root / name, folder)
    shutil.copy(bundle, folder / BUNDLE)
    for made in (key, disk):  # the disk last, since it marks the folder as complete
        made.replace(folder / made.name)
