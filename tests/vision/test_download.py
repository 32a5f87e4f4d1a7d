"""Only ever against a server on loopback."""

import hashlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from click.testing import CliRunner

from nightfleet.cli import nightfleet
from nightfleet_core.errors import Refusal
from nightfleet_tasks.vision.records.download import SETS, File, PublicSet, download
from tests.vision.builders import noise

CONTENT = noise(50_000).tobytes()
FILE = File("set.bin", len(CONTENT), hashlib.sha256(CONTENT).hexdigest())


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server, wanted = self.server, self.headers.get("Range")
        server.asked.append(wanted)
        if self.path != "/sets/set.bin":
            self.send_error(404)
            return
        start = int(wanted[6:-1]) if wanted and server.resumes else 0
        self.send_response(206 if start else 200)
        self.send_header("Content-Length", str(len(server.content) - start))
        self.end_headers()
        self.wfile.write(server.content[start : server.breaks_at])

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.content, server.resumes, server.breaks_at, server.asked = CONTENT, True, None, []
        server.address = f"http://127.0.0.1:{server.server_port}"
        server.public = PublicSet(f"{server.address}/sets/", "By nobody.", (FILE,))
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def test_the_command_fetches_from_a_mirror_and_only_once(server, tmp_path, monkeypatch):
    monkeypatch.setitem(SETS, "svhn", PublicSet(f"{server.address}/gone", "By nobody.", (FILE,)))
    command = ["download", "svhn", "--out", str(tmp_path), "--mirror", f"{server.address}/sets"]
    for _ in range(2):
        assert "By nobody." in CliRunner().invoke(nightfleet, command).stdout
    assert [(path.name, path.read_bytes()) for path in tmp_path.iterdir()] == [("set.bin", CONTENT)]
    assert server.asked == [None]


@pytest.mark.parametrize("resumes", [True, False])
def test_a_broken_download_has_no_name_yet_and_goes_on_where_it_ended(server, tmp_path, resumes):
    server.breaks_at, server.resumes = 20_000, resumes
    with pytest.raises(Refusal, match="broke off after 20,000 of 50,000 bytes"):
        download(server.public, tmp_path, None, print)
    assert not (tmp_path / "set.bin").exists()

    server.breaks_at = None
    download(server.public, tmp_path, None, print)

    assert (tmp_path / "set.bin").read_bytes() == CONTENT
    assert server.asked == [None, "bytes=20000-"]


@pytest.mark.parametrize("sent", [CONTENT[::-1], CONTENT * 2, b"<html>"], ids=len)
def test_what_has_another_checksum_is_deleted(server, tmp_path, sent):
    server.content = sent
    with pytest.raises(Refusal, match="does not have the published checksum"):
        download(server.public, tmp_path, None, print)
    assert not list(tmp_path.iterdir())


def test_someone_elses_file_is_not_overwritten(server, tmp_path):
    (tmp_path / "set.bin").write_text("mine")
    with pytest.raises(Refusal, match="is not the published file"):
        download(server.public, tmp_path, None, print)
    assert (tmp_path / "set.bin").read_text() == "mine"


def test_a_wrong_mirror_is_refused_with_its_cause(server, tmp_path):
    for mirror, cause in ((server.address, "404"), (tmp_path.as_uri(), "starts with http")):
        with pytest.raises(Refusal, match=cause):
            download(server.public, tmp_path, mirror, print)
